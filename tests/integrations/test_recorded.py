"""Through each adapter, the record holds the messages, tools and settings that the provider got."""

import asyncio
import json

import pytest

from support import audit, wire

PAGES = audit.TOO_MANY_PAGES


def langchain(planner, url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from eviction_planner.integrations.langchain import EvictionMiddleware

    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="SECRET", temperature=0.25)
    middleware = [EvictionMiddleware(planner)]
    agent = create_agent(model, [audit.read_page], system_prompt=audit.INSTRUCTIONS, middleware=middleware)
    agent.invoke({"messages": audit.task(pages=PAGES)})


def pydantic_ai(planner, url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from eviction_planner.integrations.pydantic_ai import Eviction

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key="SECRET"))
    agent = Agent(model, instructions=audit.INSTRUCTIONS, tools=[audit.read_page], capabilities=[Eviction(planner)])
    settings = {"temperature": 0.25, "extra_headers": {"x-gateway": "SECRET"}}
    asyncio.run(agent.run(audit.task(pages=PAGES), model_settings=settings))


def openai_agents(planner, url):
    from agents import Agent, ModelSettings, OpenAIResponsesModel, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    from eviction_planner.integrations.openai_agents import with_eviction

    model = OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=url, api_key="SECRET"))
    settings = ModelSettings(temperature=0.25, extra_headers={"x-gateway": "SECRET"})
    tools = [function_tool(audit.read_page)]
    agent = Agent("auditor", instructions=audit.INSTRUCTIONS, tools=tools, model=model, model_settings=settings)
    options = {"run_config": RunConfig(tracing_disabled=True), "max_turns": 30}
    asyncio.run(Runner.run(with_eviction(agent, planner), audit.task(pages=PAGES), **options))


def litellm(planner, url):
    from eviction_planner.integrations.litellm import completion

    fields = {"model": "openai/gpt-4o", "tools": [audit.READ_PAGE_SCHEMA], "temperature": 0.25}
    for pages in (1, PAGES):
        completion(planner, task_id="run", messages=audit.chat_history(pages), api_base=url, api_key="SECRET", **fields)


def said(request):
    """Each text that the model is shown, in order, with the system prompt first."""
    system = [request[name] for name in ("system", "instructions") if name in request]
    texts = wire.strings([system, wire.messages_of(request)])
    return [json.loads(text) if text.startswith("{") else text for text in texts if text not in ("system", "text")]


@pytest.mark.parametrize("run", [langchain, pydantic_ai, openai_agents, litellm])
def test_each_call_is_recorded_as_the_provider_got_it(make_planner, run):
    planner = make_planner(record=True)
    with audit.provider() as provider:
        run(planner, f"{provider.url}/v1")
    (task_id,) = planner.store.recorded_tasks()
    calls = planner.calls(task_id)
    assert calls[-1].cut_id
    for call, body in zip(calls, provider.bodies, strict=True):
        shown = planner.show(task_id, call.number)
        assert sorted(map(str, said(shown))) == sorted(map(str, said(body)))
        assert [each for each in said(shown) if len(each) > 30] == [each for each in said(body) if len(each) > 30]
        assert (shown["temperature"], len(shown["tools"])) == (0.25, len(body["tools"]))
        assert shown["model"].endswith(body["model"])
        assert call.bill.usage.input_tokens == wire.request_tokens(body)
        assert "SECRET" not in json.dumps(shown)
