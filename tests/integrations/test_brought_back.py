"""Each adapter hands its framework the messages that bring evicted text back."""

import asyncio

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import convert_to_messages
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from eviction_planner.integrations.langchain import EvictionMiddleware
from eviction_planner.integrations.openai_agents import with_eviction
from eviction_planner.integrations.pydantic_ai import Eviction
from support import audit, wire
from support.provider import ScriptedProvider

QUESTION = "What was the amount of northx3x4?"
LINE = audit.read_page("north", 3).splitlines()[5]
PAGES = range(1, audit.TOO_MANY_PAGES + 1)
CLAUDE = "claude-sonnet-4-5"


def through_langchain(planner, url):
    model = ChatAnthropic(model=CLAUDE, base_url=url, api_key="none", max_tokens=audit.REPLY_TOKENS)
    history = [*audit.chat_history(len(PAGES)), {"role": "user", "content": QUESTION}]
    agent = create_agent(model, [audit.read_page], middleware=[EvictionMiddleware(planner)])
    return agent.invoke({"messages": convert_to_messages(history)})["messages"]


def through_pydantic_ai(planner, url):
    """The question shares a request with the last result."""
    history = [pydantic_ai.ModelRequest([pydantic_ai.UserPromptPart(audit.task())])]
    for page in PAGES:
        call = pydantic_ai.ToolCallPart("read_page", {"ledger": "north", "page": page}, f"old_{page}")
        result = pydantic_ai.ToolReturnPart("read_page", audit.read_page("north", page), f"old_{page}")
        history += [pydantic_ai.ModelResponse([call]), pydantic_ai.ModelRequest([result])]
    history[-1] = pydantic_ai.ModelRequest([result, pydantic_ai.UserPromptPart(QUESTION)])
    provider = AnthropicProvider(base_url=url, api_key="none")
    model = AnthropicModel(CLAUDE, provider=provider, settings={"max_tokens": audit.REPLY_TOKENS})
    agent = pydantic_ai.Agent(model, tools=[audit.read_page], capabilities=[Eviction(planner)])
    return asyncio.run(agent.run(message_history=history)).all_messages()


def through_openai_agents(planner, url):
    items = [{"role": "user", "content": audit.task()}]
    for page in PAGES:
        items += [
            {"type": "function_call", "call_id": f"old_{page}", "name": "read_page", "arguments": "{}"},
            {"type": "function_call_output", "call_id": f"old_{page}", "output": audit.read_page("north", page)},
        ]
    model = agents.OpenAIResponsesModel("gpt-4o", AsyncOpenAI(base_url=f"{url}/v1", api_key="none"))
    agent = agents.Agent(name="auditor", model=model, tools=[agents.function_tool(audit.read_page)])
    run = agents.Runner.run(with_eviction(agent, planner), [*items, {"role": "user", "content": QUESTION}])
    return asyncio.run(run).to_input_list()


@pytest.mark.parametrize("run", [through_langchain, through_pydantic_ai, through_openai_agents])
def test_the_provider_gets_it_in_a_result_and_the_frameworks_history_does_not(make_planner, run):
    planner = make_planner(low_watermark=0.01)
    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        history = run(planner, provider.url)
    (body,) = provider.bodies
    results = [node for node in wire.nodes(body) if node.get("type") in ("tool_result", "function_call_output")]
    assert LINE in "\n".join(wire.strings(results[-1]))
    assert QUESTION in wire.strings(wire.messages_of(body)[-1])
    assert "brought back" not in str(history)
