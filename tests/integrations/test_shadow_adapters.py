"""In shadow mode a provider cannot tell an agent with an adapter from one without."""

import asyncio

import agents
import litellm
import pydantic_ai
import pytest
from agents.extensions.models.litellm_model import LitellmModel
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from eviction_planner.integrations.langchain import EvictionMiddleware
from eviction_planner.integrations.litellm import EvictionCallback, completion
from eviction_planner.integrations.openai_agents import with_eviction
from eviction_planner.integrations.pydantic_ai import Eviction
from support import audit, histories
from support.provider import Call, Reply, ScriptedProvider

CLAUDE, CALLS = "claude-sonnet-4-5", 8
TASK = audit.task(pages=CALLS)


def reads_pages(received):
    page = received.step + 1
    return Reply(calls=[Call("read_page", {"ledger": "north", "page": page})]) if page < CALLS else Reply("Done.")


def langchain(url, planner, *, is_async=False):
    model = ChatAnthropic(model=CLAUDE, base_url=url, api_key="none", max_tokens=100)
    agent = create_agent(model, [audit.read_page], middleware=[EvictionMiddleware(planner)] if planner else [])
    asyncio.run(agent.ainvoke({"messages": [TASK]})) if is_async else agent.invoke({"messages": [TASK]})


def langchain_async(url, planner):
    langchain(url, planner, is_async=True)


def pydantic(url, planner):
    model = AnthropicModel(CLAUDE, provider=AnthropicProvider(base_url=url, api_key="none"))
    agent = pydantic_ai.Agent(model, tools=[audit.read_page], capabilities=[Eviction(planner)] if planner else [])
    asyncio.run(agent.run(TASK, model_settings={"max_tokens": 100}))


def agents_sdk(url, planner, group_id=None):
    model, settings = LitellmModel(f"anthropic/{CLAUDE}", url, "none"), agents.ModelSettings(max_tokens=100)
    agent = agents.Agent("auditor", model=model, model_settings=settings, tools=[agents.function_tool(audit.read_page)])
    config = agents.RunConfig(group_id=group_id)
    asyncio.run(agents.Runner.run(with_eviction(agent, planner) if planner else agent, TASK, run_config=config))


def agents_sdk_in_a_group(url, planner):
    agents_sdk(url, planner, "group")


def requests_of_a_loop():
    messages = [histories.user(TASK), *histories.tool_loop("chat", CALLS)]
    return ({"messages": messages[: 2 * n + 1], "max_tokens": 100, "api_key": "none"} for n in range(CALLS))


def litellm_stream(url, planner):
    for request in requests_of_a_loop():
        request |= {"model": "gpt-4o", "api_base": f"{url}/v1", "stream": True}
        list(completion(planner, task_id="task", **request) if planner else litellm.completion(**request))


def litellm_callback(url, planner):
    async def run():
        for request in requests_of_a_loop():
            await litellm.acompletion(model=f"anthropic/{CLAUDE}", api_base=url, **request)
            await asyncio.sleep(0)
            await GLOBAL_LOGGING_WORKER.flush()

    with pytest.MonkeyPatch.context() as patch:
        for name in ("success_callback", "failure_callback", "_async_success_callback", "_async_failure_callback"):
            patch.setattr(litellm, name, [])
        patch.setattr(litellm, "callbacks", [EvictionCallback(planner)] if planner else [])
        asyncio.run(run())


def sent_by(agent, planner):
    with ScriptedProvider(reads_pages) as provider:
        agent(provider.url, planner)
    return [received.raw for received in provider.requests]


@pytest.mark.parametrize(
    "agent", [langchain, langchain_async, pydantic, agents_sdk, agents_sdk_in_a_group, litellm_stream, litellm_callback]
)
def test_the_provider_gets_the_same_bytes_and_the_log_gets_shadow_cuts(make_planner, agent):
    # Where another model is enforced, the agent is built with the recall tool.
    tables = {"models": {"gpt-5": {"mode": "enforce"}}} if agent in (langchain, pydantic, agents_sdk) else {}
    planner = make_planner(mode="shadow", context_limit=1300, review=True, max_steps=1, **tables)
    assert sent_by(agent, planner) == sent_by(agent, None)
    planner.catch_up()
    (task,) = planner.store.tasks()
    assert {cut.shadow for cut in planner.store.cuts()} == {True}
    assert [call.reported for call in planner.store.calls(task.task_id)] == [agent is not litellm_stream] * CALLS
