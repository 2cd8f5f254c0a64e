import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRequest,
    ModelResponse,
    ModelRetryMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from openai import BadRequestError

from eviction_planner import CannotFit, ReviewPending, RunCapExceeded
from eviction_planner.integrations.langchain import EvictionMiddleware
from support import audit, replies, wire
from support.provider import Call, Reply, ScriptedProvider

THREAD = {"configurable": {"thread_id": "thread-1"}}
BOUND_CLAUDE = "claude-opus-5-5"


def openai(provider, model="gpt-4o", **options):
    return ChatOpenAI(model=model, base_url=f"{provider.url}/v1", api_key="none", max_retries=0, **options)


def claude(provider, model="claude-sonnet-4-5", **options):
    return ChatAnthropic(model=model, base_url=provider.url, api_key="none", max_tokens=audit.REPLY_TOKENS, **options)


def agent_with(model, *middleware, tools=(audit.read_page,), **options):
    return create_agent(model, tools, system_prompt=audit.INSTRUCTIONS, middleware=middleware, **options)


def ask(ledger="north", pages=audit.SHORT_PAGES):
    return {"messages": [HumanMessage(audit.task(ledger, pages))]}


def history(pages, ledger="north"):
    """An audit that has read all its pages."""
    messages = ask(ledger, pages)["messages"]
    for page in range(1, pages + 1):
        call = {"name": "read_page", "args": {"ledger": ledger, "page": page}, "id": f"old_{page}"}
        result = ToolMessage(audit.read_page(ledger, page), tool_call_id=call["id"], artifact=page)
        messages += [AIMessage("", tool_calls=[call]), result]
    return {"messages": messages}


def final(state):
    return state["messages"][-1].text


def test_without_the_middleware_the_agent_overflows():
    with audit.provider() as provider, pytest.raises(BadRequestError, match="maximum context length"):
        agent_with(openai(provider)).invoke(history(audit.TOO_MANY_PAGES))


def test_an_openai_agent_finishes_sixty_calls_and_its_state_stays_whole(planner):
    with audit.provider() as provider:
        state = agent_with(openai(provider), EvictionMiddleware(planner)).invoke(ask(pages=60), THREAD)
    assert final(state) == audit.answer()
    audit.assert_well_run(provider, planner, "thread-1")
    results = [message.content for message in state["messages"] if message.name == "read_page"]
    assert results == [audit.read_page("north", page) for page in range(1, 61)]


@pytest.mark.parametrize("output_version", ["v0", "v1"])
def test_a_streamed_claude_agent_loses_its_thinking_only_at_cuts(planner, output_version):
    async def stream(agent):
        return [item async for item in agent.astream(ask(), THREAD, stream_mode=["messages", "values"])]

    with audit.provider("The next page is due.") as provider:
        model = claude(provider, BOUND_CLAUDE, thinking={"type": "adaptive"}, output_version=output_version)
        *_, (_, state) = asyncio.run(stream(agent_with(model, EvictionMiddleware(planner))))
    assert final(state) == audit.answer()
    assert all(body["stream"] for body in provider.bodies)
    audit.assert_well_run(provider, planner, "thread-1")
    thoughts = [len(list(wire.thinking_signatures(body))) for body in provider.bodies]
    cut = wire.moved_prefixes(provider.bodies)[0]
    assert thoughts[: cut + 2] == [*range(cut), 0, 1]


def test_reasoning_items_stay_with_their_calls(planner):
    with audit.provider("The next page is due.") as provider:
        model = openai(provider, "gpt-5", use_responses_api=True, store=False)
        assert final(agent_with(model, EvictionMiddleware(planner)).invoke(ask(), THREAD)) == audit.answer()
    audit.assert_well_run(provider, planner, "thread-1")
    kinds = [item["type"] for item in provider.bodies[-1]["input"]]
    assert kinds.count("reasoning") == kinds.count("function_call") > 1


def test_what_stays_is_the_callers_own_objects_and_only_the_digests_carrier_is_a_copy(planner):
    seen = []

    @wrap_model_call
    def watch(request, handler):
        seen.append(request.messages)
        return handler(request)

    given = history(audit.TOO_MANY_PAGES)["messages"]
    with ScriptedProvider() as provider:
        agent_with(openai(provider), EvictionMiddleware(planner), watch).invoke({"messages": given})
    (copy,) = [message for message in seen[0] if not any(message is own for own in given)]
    (original,) = [message for message in given if message.id == copy.id]
    assert len(seen[0]) < len(given)
    assert copy.content != original.content == audit.read_page("north", copy.artifact)


def test_a_message_edited_in_place_is_noticed(planner):
    given = history(3)
    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        agent = agent_with(openai(provider), EvictionMiddleware(planner))
        agent.invoke(given, THREAD)
        given["messages"][1].tool_calls[0]["args"]["ledger"] = "very long " * 3000
        agent.invoke(given, THREAD)
    assert provider.refused == []
    assert len(planner.store.cuts(task_id="thread-1", limit=9)) == 1


def test_tools_and_the_system_prompt_are_counted(planner):
    @tool(description="A long manual. " * 500)
    def manual() -> str:
        return ""

    with ScriptedProvider() as provider:
        middleware = [EvictionMiddleware(planner)]
        create_agent(openai(provider), [manual], system_prompt="Be exact. " * 100, middleware=middleware).invoke(ask())
        with pytest.raises(CannotFit):
            create_agent(openai(provider), [manual], system_prompt="Be exact. " * 800, middleware=middleware).invoke(
                ask()
            )
    assert len(provider.requests) == 1


def test_a_system_prompt_that_changes_at_each_call_does_not_repeat_the_cut(planner):
    @dynamic_prompt
    def counting(request):
        return f"You have seen {len(request.messages)} messages."

    with audit.provider() as provider:
        agent_with(openai(provider), counting, EvictionMiddleware(planner)).invoke(
            history(audit.TOO_MANY_PAGES), THREAD
        )
    assert len(provider.bodies) == 2
    assert len(planner.store.cuts(task_id="thread-1", limit=9)) == 1


def test_screenshots_leave_in_a_batch_and_the_newest_arrives_as_it_was(make_planner):
    def screenshot():
        """Take a screenshot."""
        return [
            {"type": "text", "text": "The screen:"},
            {"type": "image", "base64": audit.PNG, "mime_type": "image/png"},
        ]

    def script(received):
        return Reply(calls=[Call("screenshot", {})]) if received.step < 5 else Reply("Done.")

    with ScriptedProvider(script) as provider:
        agent_with(claude(provider), EvictionMiddleware(make_planner(max_images=3)), tools=[screenshot]).invoke(ask())
    assert provider.refused == []
    assert [json.dumps(body).count(audit.PNG) for body in provider.bodies] == [0, 1, 2, 3, 1, 2]


@pytest.mark.parametrize("config", [THREAD, {}], ids=["one thread", "no thread"])
def test_parallel_sub_agents_are_separate_tasks(planner, config):
    with audit.provider() as provider:
        auditor = agent_with(openai(provider), EvictionMiddleware(planner))
        graph = StateGraph(MessagesState)
        for ledger in ("north", "south"):
            graph.add_node(ledger, lambda state, ledger=ledger: {"messages": final(auditor.invoke(ask(ledger)))})
            graph.add_edge(START, ledger)
        state = graph.compile(checkpointer=InMemorySaver() if config else None).invoke({"messages": []}, config)
    assert [message.text for message in state["messages"]] == [audit.answer("north"), audit.answer("south")]
    audit.assert_apart(provider, planner, ["north", "south"])
    assert {task.parent_task_id for task in planner.store.tasks()} == {"thread-1" if config else None}
    if config:
        planner.purge("thread-1")
        assert planner.store.tasks() == []


def test_two_conversations_at_once_without_a_thread_do_not_mix(planner):
    with audit.provider() as provider:
        states = agent_with(openai(provider), EvictionMiddleware(planner)).batch(
            [ask("north"), ask("south")], {"recursion_limit": 99}
        )
    assert [*map(final, states)] == [audit.answer("north"), audit.answer("south")]
    audit.assert_apart(provider, planner, ["north", "south"])


@pytest.mark.parametrize("kept_by", ["thread", "caller", "parent graph"])
def test_a_conversation_resumed_after_a_restart_keeps_its_prefix(make_planner, kept_by):
    saver = InMemorySaver()

    def turn(provider, messages):
        agent = agent_with(
            openai(provider), EvictionMiddleware(make_planner()), checkpointer=saver if kept_by == "thread" else None
        )
        if kept_by == "parent graph":
            agent = StateGraph(MessagesState).add_node("auditor", agent).add_edge(START, "auditor").compile(saver)
        return agent.invoke({"messages": messages}, {} if kept_by == "caller" else THREAD)["messages"]

    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        messages = turn(provider, history(audit.TOO_MANY_PAGES)["messages"])
        turn(provider, [*(messages if kept_by == "caller" else ()), HumanMessage("Thank you.")])
    wire.assert_stable(provider.bodies)
    assert len(provider.bodies) == 2
    assert len(make_planner().store.cuts(limit=9)) == 1


@pytest.mark.parametrize("position", [0, 1, 2])
def test_the_planners_errors_stop_the_run_wherever_the_middleware_stands(make_planner, position):
    with audit.provider() as provider:
        middleware = [ModelRetryMiddleware(initial_delay=0), ModelFallbackMiddleware(claude(provider))]
        middleware.insert(position, EvictionMiddleware(make_planner(max_steps=2)))
        with pytest.raises(RunCapExceeded, match="max_steps"):
            agent_with(openai(provider), *middleware).invoke(ask())
    assert len(provider.requests) == 2


def test_a_fallback_model_is_fitted_and_billed_as_itself(planner):
    def script(received):
        return replies.error("chat", 500, "Down.") if received.format == "chat" else Reply("Done.")

    with ScriptedProvider(script, window_tokens=audit.WINDOW_TOKENS) as provider:
        middleware = ModelFallbackMiddleware(claude(provider)), EvictionMiddleware(planner)
        assert final(agent_with(openai(provider), *middleware).invoke(history(audit.TOO_MANY_PAGES), THREAD)) == "Done."
    assert provider.refused == []
    assert [call.model for call in planner.store.calls("thread-1") if call.reported] == ["claude-sonnet-4-5"]


def test_a_fallback_that_later_middleware_chose_is_billed_as_itself(planner):
    def script(received):
        return replies.error("chat", 500, "Down.") if received.format == "chat" else Reply("Done.")

    with ScriptedProvider(script) as provider:
        middleware = EvictionMiddleware(planner), ModelFallbackMiddleware(claude(provider))
        agent_with(openai(provider), *middleware).invoke(history(1), THREAD)
    assert [call.model for call in planner.store.calls("thread-1")] == ["claude-sonnet-4-5"]


@pytest.mark.parametrize("position", [0, 1])
def test_cache_markers_agree_with_langchains_own_in_either_order(planner, position):
    middleware = [AnthropicPromptCachingMiddleware(ttl="1h")]
    middleware.insert(position, EvictionMiddleware(planner))
    with ScriptedProvider() as provider:
        agent_with(claude(provider), *middleware).invoke(history(audit.TOO_MANY_PAGES))
    markers = [node["cache_control"] for node in wire.nodes(provider.bodies[0]) if "cache_control" in node]
    assert markers == [{"type": "ephemeral", "ttl": "1h"}] * 3


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("anthropic/claude-sonnet-4.5", {}, [audit.INSTRUCTIONS, "Now page 2."]),
        ("claude-sonnet-4-5", {"extra_body": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}, [None]),
        ("claude-sonnet-4-5", {"use_responses_api": True}, []),
        ("claude-sonnet-4-5", {"output_version": "responses/v1"}, []),
        ("gpt-4o", {}, []),
    ],
)
def test_claude_at_a_gateway_is_marked_up_to_the_users_latest_turn(planner, model, options, expected):
    state = history(3)
    state["messages"].insert(3, HumanMessage("Now page 2."))
    with ScriptedProvider() as provider:
        agent_with(openai(provider, model, **options), EvictionMiddleware(planner)).invoke(state)
    assert [node.get("text") for node in wire.nodes(provider.bodies[0]) if "cache_control" in node] == expected
    assert state["messages"][3].content == "Now page 2."


def test_a_deployment_name_stands_for_the_planners_model(make_planner):
    planner = make_planner(model="gpt-4o", context_limit=None)
    with ScriptedProvider() as provider:
        agent_with(openai(provider, "production-eu"), EvictionMiddleware(planner)).invoke(ask(), THREAD)
    assert provider.bodies[0]["model"] == "production-eu"
    assert [call.model for call in planner.store.calls("thread-1")] == ["gpt-4o"]


def test_an_overflow_at_the_provider_gets_one_deeper_cut_and_one_retry(planner):
    with ScriptedProvider(window_tokens=2000) as provider:
        assert (
            final(agent_with(openai(provider), EvictionMiddleware(planner)).invoke(history(audit.FEW_PAGES))) == "Done."
        )
    assert [bool(received.refusal) for received in provider.requests] == [True, False]


def test_a_second_overflow_is_raised(planner):
    with ScriptedProvider(lambda received: replies.overflow("chat", 3000, 2500)) as provider:
        with pytest.raises(BadRequestError, match="maximum context length"):
            agent_with(openai(provider), EvictionMiddleware(planner)).invoke(history(audit.FEW_PAGES))
        assert len(provider.requests) == 2


def test_a_pending_review_is_an_interrupt_that_only_a_decision_lifts(make_planner):
    planner = make_planner(review=True)
    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        middleware = ModelRetryMiddleware(), EvictionMiddleware(planner)
        agent = agent_with(openai(provider), *middleware, checkpointer=InMemorySaver())
        (pause,) = agent.invoke(history(audit.TOO_MANY_PAGES), THREAD)["__interrupt__"]
        (again,) = asyncio.run(agent.ainvoke(Command(resume="approve"), THREAD))["__interrupt__"]
        assert again.value == pause.value
        assert provider.requests == []
        planner.reviews.approve(pause.value["review_id"], reviewer="reviewer-a")
        assert final(agent.invoke(Command(resume=True), THREAD)) == "Done."


def test_a_pending_review_is_raised_where_there_is_no_thread_to_resume(make_planner):
    with ScriptedProvider() as provider, pytest.raises(ReviewPending, match="/reviews/"):
        agent_with(openai(provider), EvictionMiddleware(make_planner(review=True))).invoke(
            history(audit.TOO_MANY_PAGES)
        )


def test_where_observations_come_as_human_messages_the_digest_is_one_too(make_planner):
    messages = ask()["messages"]
    for page in range(1, audit.TOO_MANY_PAGES + 1):
        messages += [AIMessage(f"Show page {page}."), HumanMessage(audit.read_page("north", page))]
    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        middleware = EvictionMiddleware(make_planner(user_messages="observations"))
        agent_with(claude(provider), middleware).invoke({"messages": messages})
    (digest,) = [message for message in provider.bodies[0]["messages"] if audit.RECALL in json.dumps(message)]
    assert digest["role"] == "user"


def test_recall_searches_its_own_branch_though_another_fork_of_the_thread_called_last(planner):
    def script(received):
        if received.step == 0:
            agent.invoke(history(audit.TOO_MANY_PAGES, "south"), THREAD)
            return Reply(calls=[Call(audit.RECALL, {"query": "northx3x4 southx3x4"})])
        return Reply("Done.")

    with ScriptedProvider(script) as provider:
        agent = agent_with(openai(provider), EvictionMiddleware(planner))
        recalled = agent.invoke(history(audit.TOO_MANY_PAGES), THREAD)["messages"][-2].text
    assert "northx3x4 was booked" in recalled
    assert "southx3x4 was booked" not in recalled


def test_chat_anthropics_default_output_limit_does_not_use_up_a_context_limit(planner):
    with ScriptedProvider() as provider:
        model = ChatAnthropic(model="claude-sonnet-4-6", base_url=provider.url, api_key="none", streaming=True)
        assert final(agent_with(model, EvictionMiddleware(planner)).invoke(ask())) == "Done."
    assert provider.bodies[0]["max_tokens"] > audit.WINDOW_TOKENS


def test_a_request_made_outside_a_graph_is_fitted_too(planner):
    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        request = ModelRequest(model=openai(provider), **history(audit.TOO_MANY_PAGES))
        response = EvictionMiddleware(planner).wrap_model_call(
            request, lambda fitted: ModelResponse([fitted.model.invoke(fitted.messages)])
        )
    assert response.result[0].text == "Done."
