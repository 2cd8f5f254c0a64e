import asyncio
import functools
import json
from contextlib import suppress

import litellm
import pytest
from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

from eviction_planner.integrations.litellm import EvictionCallback, acompletion, completion
from support import audit, wire
from support.histories import prose, talk, tool_loop, user
from support.provider import ScriptedProvider
from support.sql import run_sql

CLAUDE = "anthropic/claude-opus-5-5"
AWS = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "aws_region_name": "us-east-1"}


def reach(provider, model="gpt-4o"):
    return {"model": model, "api_base": provider.url + ("" if "claude" in model else "/v1"), "api_key": "none"}


def opening(ledger="north", pages=audit.SHORT_PAGES):
    return [{"role": "system", "content": audit.INSTRUCTIONS}, {"role": "user", "content": audit.task(ledger, pages)}]


async def logged():
    """LiteLLM runs its success callbacks in the background."""
    await asyncio.sleep(0)
    await GLOBAL_LOGGING_WORKER.flush()


async def agent(ask, planner, task_id, messages):
    """A plain tool loop. `ask` takes the request's fields, and gives a response or a stream."""
    tools = [audit.READ_PAGE_SCHEMA, planner.recall_tool()]
    while True:
        response = await ask(messages=list(messages), tools=tools, max_tokens=audit.REPLY_TOKENS)
        if not isinstance(response, litellm.ModelResponse):
            response = litellm.stream_chunk_builder([chunk async for chunk in response])
        await logged()
        message = response.choices[0].message
        messages.append(message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            arguments = json.loads(call.function.arguments)
            reading = call.function.name == "read_page"
            result = audit.read_page(**arguments) if reading else planner.recall(task_id, **arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


@pytest.fixture
def router_for(monkeypatch):
    """The proxy serves each request through such a router, with the callback registered in the same way."""
    for name in (
        "callbacks",
        "success_callback",
        "failure_callback",
        "_async_success_callback",
        "_async_failure_callback",
    ):
        monkeypatch.setattr(litellm, name, [])

    def make(provider, planner):
        litellm.callbacks.append(EvictionCallback(planner))
        deployments = {"fast": reach(provider), "deep": reach(provider, CLAUDE)}
        return litellm.Router([{"model_name": name, "litellm_params": each} for name, each in deployments.items()])

    return make


def test_without_the_adapter_the_agent_overflows():
    with audit.provider() as provider, pytest.raises(litellm.ContextWindowExceededError):
        litellm.completion(messages=audit.chat_history(audit.TOO_MANY_PAGES), **reach(provider))


def test_a_streamed_claude_agent_is_cached_and_loses_its_thinking_only_at_cuts(planner):
    with audit.provider("The next page is due.") as provider:
        options = {"task_id": "task-1", "stream": True, "thinking": {"type": "adaptive"}, **reach(provider, CLAUDE)}
        answer = asyncio.run(
            agent(lambda **call: acompletion(planner, **call, **options), planner, "task-1", opening())
        )
    assert answer == audit.answer()
    audit.assert_well_run(provider, planner, "task-1")
    thoughts = [len(list(wire.thinking_signatures(body))) for body in provider.bodies]
    cut = wire.moved_prefixes(provider.bodies)[0]
    assert thoughts[: cut + 2] == [*range(cut), 0, 1]


def test_an_overflow_gets_one_deeper_cut_and_the_stream_that_follows_is_billed(planner):
    with ScriptedProvider(window_tokens=2000) as provider:
        chunks = completion(
            planner, task_id="task-1", messages=audit.chat_history(audit.FEW_PAGES), stream=True, **reach(provider)
        )
        assert litellm.stream_chunk_builder(list(chunks)).choices[0].message.content == "Done."
    assert [bool(received.refusal) for received in provider.requests] == [True, False]
    assert planner.store.calls("task-1")[-1].usage.input_tokens == provider.requests[-1].tokens


def test_a_stream_that_is_left_early_is_logged(planner):
    with ScriptedProvider() as provider:
        chunks = completion(planner, task_id="run", messages=opening(), stream=True, **reach(provider))
        next(chunks)
        chunks.close()
    assert [call.reported for call in planner.store.calls("run")] == [False]


def test_a_conversation_resumed_after_a_restart_keeps_its_prefix(make_planner):
    messages = audit.chat_history(audit.TOO_MANY_PAGES)
    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        reply = completion(make_planner(), task_id="task-1", messages=messages, **reach(provider)).choices[0].message
        messages += [reply, {"role": "user", "content": "Thank you."}]
        completion(make_planner(), task_id="task-1", messages=messages, **reach(provider))
    wire.assert_stable(provider.bodies)
    assert len(make_planner().store.cuts(limit=9)) == 1


def test_through_the_router_an_agent_finishes_sixty_calls_under_an_alias(planner, router_for):
    with audit.provider() as provider:
        router = router_for(provider, planner)
        ask = functools.partial(router.acompletion, model="fast", litellm_session_id="session-1")
        assert asyncio.run(agent(ask, planner, "session-1", opening(pages=60))) == audit.answer()
    audit.assert_well_run(provider, planner, "session-1")


def test_callers_with_different_keys_do_not_mix_under_one_session_id(planner, router_for):
    async def conversation(router, ledger):
        def ask(**call):
            return router.acompletion("fast", litellm_session_id="s", metadata={"user_api_key_hash": ledger}, **call)

        return await agent(ask, planner, f"{ledger}/s", opening(ledger))

    async def both(router):
        return await asyncio.gather(conversation(router, "north"), conversation(router, "south"))

    with audit.provider() as provider:
        assert asyncio.run(both(router_for(provider, planner))) == [audit.answer("north"), audit.answer("south")]
    audit.assert_apart(provider, planner, ["north", "south"])


@pytest.mark.parametrize("model", ["fast", "deep"])
@pytest.mark.parametrize("route", ["aanthropic_messages", "aresponses"])
def test_each_route_is_fitted_once_even_where_litellm_translates_it(planner, router_for, route, model):
    messages = [{"role": "user", "content": audit.task()}]
    for page in range(1, audit.TOO_MANY_PAGES + 1):
        messages += [
            {"role": "assistant", "content": f"Show page {page}."},
            {"role": "user", "content": audit.read_page("north", page)},
        ]
    fields = (
        {"input": messages, "max_output_tokens": 99}
        if route == "aresponses"
        else {"messages": messages, "max_tokens": 99}
    )

    async def call(router):
        await getattr(router, route)(model=model, **fields)
        await logged()

    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        asyncio.run(call(router_for(provider, planner)))
    assert provider.refused == []
    (cut,) = planner.store.cuts(limit=9)
    assert [call.usage.input_tokens for call in planner.store.calls(cut.task_id)] == [provider.requests[0].tokens]


@pytest.mark.parametrize(("route", "model"), [("acompletion", "fast"), ("aanthropic_messages", "deep")])
def test_the_record_has_the_providers_fields_and_none_of_the_routers(make_planner, router_for, route, model):
    planner, fields = make_planner(record=True), {"max_tokens": 99, "temperature": 1}
    fields["messages"] = [{"role": "user", "content": audit.task()}]
    with ScriptedProvider() as provider:
        asyncio.run(getattr(router_for(provider, planner), route)(model=model, litellm_session_id="s", **fields))
    shown = planner.show("s", 1)
    assert {name: value for name, value in shown.items() if name not in ("model", "timeout") and value} == fields


def test_the_planners_errors_are_a_400_and_reach_no_provider(make_planner, router_for):
    with ScriptedProvider() as provider, pytest.raises(litellm.BadRequestError, match=r"ReviewPending.*/reviews/"):
        asyncio.run(
            router_for(provider, make_planner(review=True)).acompletion(
                "fast", audit.chat_history(audit.TOO_MANY_PAGES)
            )
        )
    assert provider.requests == []


def test_after_an_overflow_the_callers_next_request_is_cut_deeper(planner, router_for):
    async def twice(router):
        with pytest.raises(litellm.ContextWindowExceededError):
            await router.acompletion("fast", audit.chat_history(audit.FEW_PAGES))
        await router.acompletion("fast", audit.chat_history(audit.FEW_PAGES))

    with ScriptedProvider(window_tokens=2000) as provider:
        asyncio.run(twice(router_for(provider, planner)))
    assert [bool(received.refusal) for received in provider.requests] == [True, False]


def test_a_reply_is_returned_although_its_usage_cannot_be_logged(planner, sqlite_url, caplog):
    run_sql(sqlite_url, "DROP TABLE eviction_calls")
    with ScriptedProvider() as provider:
        response = completion(planner, task_id="run", messages=opening(), **reach(provider))
    assert response.choices[0].message.content == "Done."
    assert "usage was not recorded" in caplog.text


@pytest.mark.parametrize("tail", [tool_loop("chat", 1), talk("chat", 0, "Which one?", "North.")], ids=["tool", "user"])
@pytest.mark.parametrize(
    ("route", "marker"),
    [
        ({"model": "anthropic/claude-sonnet-4-5", "api_key": "none"}, "cache_control"),
        ({"model": "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", **AWS}, "cachePoint"),
    ],
)
def test_our_markers_reach_claude_on_the_task_and_on_the_tail(make_planner, route, marker, tail):
    messages = [opening()[0], user(prose("task", 100)), *tail]
    call = route | {"messages": messages, "tools": [audit.READ_PAGE_SCHEMA]}
    # The provider has no Bedrock route, and only the request matters here.
    with ScriptedProvider() as provider, suppress(litellm.NotFoundError):
        completion(make_planner(context_limit=None), task_id="run", api_base=provider.url, **call)
    first, *_, last = json.loads(provider.requests[0].raw)["messages"]
    assert marker in first["content"][-1]
    assert marker in last["content"][-1]
