import asyncio
import json

import pytest
from agents import (
    Agent,
    AgentHooks,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    SQLiteSession,
    function_tool,
)
from agents.extensions.models.litellm_model import LitellmModel
from openai import AsyncOpenAI, BadRequestError
from openai.types.shared import Reasoning

from eviction_planner import CannotFit, InvalidSettings, RunCapExceeded
from eviction_planner.integrations.openai_agents import task_id_of, with_eviction
from support import audit, wire
from support.provider import Call, Reply, ScriptedProvider

READ_PAGE = function_tool(audit.read_page)


def openai(provider, model="gpt-5", kind=OpenAIResponsesModel):
    return kind(model, AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="none"))


def auditor(model, **options):
    return Agent(name="auditor", model=model, **{"instructions": audit.INSTRUCTIONS, "tools": [READ_PAGE]} | options)


def run(agent, items, **options):
    return asyncio.run(Runner.run(agent, items, max_turns=100, **options))


def run_streamed(agent, items, **options):
    async def read():
        result = Runner.run_streamed(agent, items, max_turns=100, **options)
        return result, [event async for event in result.stream_events()]

    return asyncio.run(read())


def history(pages):
    items = [{"role": "user", "content": audit.task(pages=pages)}]
    for page in range(1, pages + 1):
        arguments = json.dumps({"ledger": "north", "page": page})
        items += [
            {"type": "function_call", "call_id": f"old_{page}", "name": "read_page", "arguments": arguments},
            {"type": "function_call_output", "call_id": f"old_{page}", "output": audit.read_page("north", page)},
        ]
    return items


def test_without_the_adapter_the_agent_overflows():
    with audit.provider() as provider, pytest.raises(BadRequestError, match="exceeds the context window"):
        run(auditor(openai(provider)), history(audit.TOO_MANY_PAGES))


def test_a_streamed_agent_finishes_sixty_calls_and_its_session_stays_whole(planner):
    session = SQLiteSession("session-1")
    with audit.provider("The next page is due.") as provider:
        result, _ = run_streamed(with_eviction(auditor(openai(provider)), planner), audit.task(), session=session)
    assert result.final_output == audit.answer()
    audit.assert_well_run(provider, planner, task_id_of("session-1"))
    outputs = [item["output"] for item in asyncio.run(session.get_items()) if "output" in item]
    assert outputs[:-1] == [audit.read_page("north", page) for page in range(1, 61)]
    assert "prompt_cache_key" not in provider.bodies[0], "the SDK sends it only to OpenAI's own address"


@pytest.mark.parametrize("runner", [run, run_streamed])
def test_a_model_that_takes_the_adapters_place_stops_the_run_at_its_first_reply(planner, runner):
    with audit.provider() as provider, pytest.raises(InvalidSettings, match="RunConfig"):
        agent = with_eviction(auditor(openai(provider)), planner)
        runner(agent, audit.task(), run_config=RunConfig(model=openai(provider, "gpt-4o")))
    assert len(provider.bodies) == 1


def test_the_agents_own_hooks_still_run(planner):
    heard = []

    class Hooks(AgentHooks):
        async def on_llm_start(self, *_):
            heard.append("asked")

        async def on_llm_end(self, *_):
            heard.append("answered")

        async def on_end(self, *_):
            heard.append("ended")

    with ScriptedProvider() as provider:
        run(with_eviction(auditor(openai(provider), hooks=Hooks()), planner), "Say done.")
    assert heard == ["asked", "answered", "ended"]


def test_a_claude_agent_is_cached_and_loses_its_thinking_only_at_cuts(planner):
    settings = ModelSettings(max_tokens=audit.REPLY_TOKENS, reasoning=Reasoning(effort="low"))
    with audit.provider("The next page is due.") as provider:
        model = LitellmModel("anthropic/claude-opus-5-5", base_url=provider.url, api_key="none")
        result = run(
            with_eviction(auditor(model, model_settings=settings), planner), audit.task(pages=audit.SHORT_PAGES)
        )
    assert result.final_output == audit.answer()
    audit.assert_well_run(provider, planner, *audit.task_ids(planner))
    thoughts = [len(list(wire.thinking_signatures(body))) for body in provider.bodies]
    cut = wire.moved_prefixes(provider.bodies)[0]
    assert thoughts[: cut + 2] == [*range(cut), 0, 1]


@pytest.mark.parametrize("group_id", [None, "one-group"])
def test_two_runs_at_once_on_one_agent_do_not_mix(planner, group_id):
    async def both(agent):
        config = RunConfig(group_id=group_id)
        runs = (
            Runner.run(agent, audit.task(each, audit.SHORT_PAGES), max_turns=30, run_config=config)
            for each in ("north", "south")
        )
        return [result.final_output for result in await asyncio.gather(*runs)]

    with audit.provider() as provider:
        agent = with_eviction(auditor(openai(provider, "gpt-4o", OpenAIChatCompletionsModel)), planner)
        assert asyncio.run(both(agent)) == [audit.answer("north"), audit.answer("south")]
    audit.assert_apart(provider, planner, ["north", "south"])


def test_runs_of_one_group_with_the_same_opening_are_tasks_apart(planner):
    with audit.provider() as provider:
        for _ in range(2):
            agent = with_eviction(auditor(openai(provider)), planner)
            run(agent, audit.task(pages=2), run_config=RunConfig(group_id="one-group"))
    assert [task.calls for task in planner.store.tasks()] == [len(provider.bodies) // 2] * 2


def test_an_agent_used_as_a_tool_is_a_task_apart_from_its_callers_session(planner):
    def script(received):
        return Reply(calls=[Call("ask", {"input": "Look."})]) if received.step == 0 else Reply("Done.")

    with ScriptedProvider(script) as provider:
        helper = with_eviction(auditor(openai(provider)), planner).as_tool("ask", "Ask the helper.")
        run(with_eviction(auditor(openai(provider), tools=[helper]), planner), "Go.", session=SQLiteSession("s"))
    counts = {task_id == task_id_of("s"): len(planner.store.calls(task_id)) for task_id in audit.task_ids(planner)}
    assert counts == {True: 2, False: 1}


def test_a_session_resumed_after_a_restart_keeps_its_prefix(make_planner):
    session = SQLiteSession("session-1")
    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        for items in (history(audit.TOO_MANY_PAGES), "Thank you."):
            run(with_eviction(auditor(openai(provider)), make_planner()), items, session=session)
    wire.assert_stable(provider.bodies)
    assert len(provider.bodies) == 2
    assert len(make_planner().store.cuts(limit=9)) == 1


def test_tools_handoffs_and_instructions_are_counted(planner):
    manual = function_tool(lambda: "", name_override="manual", description_override="A long manual. " * 300)
    options = {"tools": [manual], "handoffs": [Agent(name="expert", handoff_description="A long manual. " * 300)]}
    with ScriptedProvider() as provider:
        run(with_eviction(auditor(openai(provider), **options), planner), "Go.")
        with pytest.raises(CannotFit):
            run(with_eviction(auditor(openai(provider), instructions="Be exact. " * 650, **options), planner), "Go.")
    assert len(provider.requests) == 1


def test_the_planners_errors_stop_the_run_despite_retries(make_planner):
    settings = ModelSettings(retry=ModelRetrySettings(2, {"initial_delay": 0}, policy=lambda context: True))
    with audit.provider() as provider, pytest.raises(RunCapExceeded):
        run(with_eviction(auditor(openai(provider), model_settings=settings), make_planner(max_steps=2)), audit.task())
    assert len(provider.requests) == 2


def test_an_overflow_inside_a_stream_is_retried_before_any_event_is_seen(planner):
    with ScriptedProvider(window_tokens=2000, overflow_in_stream=True) as provider:
        result, events = run_streamed(with_eviction(auditor(openai(provider)), planner), history(audit.FEW_PAGES))
    assert result.final_output == "Done."
    assert [bool(received.refusal) for received in provider.requests] == [True, False]
    assert [event.data.type for event in events if hasattr(event, "data")].count("response.created") == 1


def test_a_history_that_the_provider_holds_is_left_alone(planner):
    with ScriptedProvider() as provider:
        run(
            with_eviction(auditor(openai(provider)), planner),
            history(audit.TOO_MANY_PAGES),
            previous_response_id="reply_0",
        )
    assert provider.bodies[0]["input"] == history(audit.TOO_MANY_PAGES)
