import asyncio
import base64
import json

import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    ModelHTTPError,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    SystemPromptPart,
    TextPart,
    Tool,
    ToolAvailabilityDeltaPart,
    ToolCallPart,
    ToolReturnPart,
    UsageLimits,
    UserPromptPart,
)
from pydantic_ai.capabilities import Capability, ModelFallback
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from eviction_planner import CannotFit, ReviewPending, RunCapExceeded
from eviction_planner.integrations.pydantic_ai import Eviction
from support import audit, replies, wire
from support.provider import Call, Reply, ScriptedProvider

RUN = {"conversation_id": "conversation-1", "usage_limits": UsageLimits(request_limit=None)}


def openai(provider, model="gpt-4o", kind=OpenAIChatModel):
    return kind(model, provider=OpenAIProvider(base_url=f"{provider.url}/v1", api_key="none"))


def claude(provider, model="claude-sonnet-4-5"):
    settings = {"max_tokens": audit.REPLY_TOKENS}
    return AnthropicModel(model, provider=AnthropicProvider(base_url=provider.url, api_key="none"), settings=settings)


def agent_with(model, *capabilities, tools=(audit.read_page,), instructions=audit.INSTRUCTIONS):
    return Agent(model, instructions=instructions, tools=tools, capabilities=capabilities)


def run(agent, *arguments, **options):
    return asyncio.run(agent.run(*arguments, **options))


def history(pages):
    """An audit that has read its pages two at a time."""
    messages = [ModelRequest([UserPromptPart(audit.task(pages=pages))])]
    for pair in zip(range(1, pages, 2), range(2, pages + 1, 2), strict=True):
        calls = [ToolCallPart("read_page", {"ledger": "north", "page": page}, f"old_{page}") for page in pair]
        results = [
            ToolReturnPart("read_page", audit.read_page("north", page), f"old_{page}", metadata=page) for page in pair
        ]
        messages += [ModelResponse(calls), ModelRequest(results)]
    return messages


def test_without_the_capability_the_agent_overflows():
    with audit.provider() as provider, pytest.raises(ModelHTTPError, match="maximum context length"):
        run(agent_with(openai(provider)), message_history=history(audit.TOO_MANY_PAGES))


def test_an_openai_agent_finishes_sixty_calls_and_its_history_stays_whole(planner):
    with audit.provider("The next page is due.") as provider:
        agent = agent_with(openai(provider, "gpt-5", OpenAIResponsesModel), Eviction(planner))
        result = run(agent, audit.task(), **RUN)
    assert result.output == audit.answer()
    audit.assert_well_run(provider, planner, "conversation-1")
    parts = [part for message in result.all_messages() for part in message.parts if isinstance(part, ToolReturnPart)]
    assert [part.content for part in parts[:-1]] == [audit.read_page("north", page) for page in range(1, 61)]
    kinds = [item.get("type") for item in provider.bodies[-1]["input"]]
    assert kinds.count("reasoning") == kinds.count("function_call") > 1


def test_a_streamed_claude_agent_loses_its_thinking_only_at_cuts(planner):
    async def read_events(ctx, events):
        async for _ in events:
            pass

    with audit.provider("The next page is due.") as provider:
        agent = agent_with(claude(provider, "claude-opus-5-5"), Eviction(planner))
        result = run(agent, audit.task(pages=audit.SHORT_PAGES), event_stream_handler=read_events, **RUN)
    assert result.output == audit.answer()
    assert all(body["stream"] for body in provider.bodies)
    audit.assert_well_run(provider, planner, "conversation-1")
    thoughts = [len(list(wire.thinking_signatures(body))) for body in provider.bodies]
    cut = wire.moved_prefixes(provider.bodies)[0]
    assert thoughts[: cut + 2] == [*range(cut), 0, 1]


def test_what_stays_is_the_callers_own_parts_and_copies_keep_their_metadata(planner):
    seen, given = [], history(audit.TOO_MANY_PAGES)

    def model(messages, info):
        seen.extend(part for message in messages for part in message.parts)
        return ModelResponse([TextPart("Done.")])

    run(agent_with(FunctionModel(model, model_name="gpt-4o"), Eviction(planner)), message_history=given)
    own = [part for message in given for part in message.parts]
    copies = [part for part in seen if not any(part is each for each in own)]
    assert 0 < len(copies) <= 2 < len(seen) < len(own)
    assert all(copy.tool_call_id == f"old_{copy.metadata}" for copy in copies)
    assert own[3].content == audit.read_page("north", 1)


def test_tools_and_instructions_are_counted(planner):
    manual = Tool(lambda: "", name="manual", description="A long manual. " * 500)
    with ScriptedProvider() as provider:
        run(agent_with(openai(provider), Eviction(planner), tools=[manual], instructions="Be exact. " * 100), "Go.")
        with pytest.raises(CannotFit):
            run(agent_with(openai(provider), Eviction(planner), tools=[manual], instructions="Be exact. " * 800), "Go.")
    assert len(provider.requests) == 1


def test_screenshots_leave_in_a_batch_and_the_newest_arrives_as_it_was(make_planner):
    def screenshot():
        return ["The screen:", BinaryContent(base64.b64decode(audit.PNG), media_type="image/png")]

    def script(received):
        return Reply(calls=[Call("screenshot", {})]) if received.step < 5 else Reply("Done.")

    with ScriptedProvider(script) as provider:
        run(agent_with(claude(provider), Eviction(make_planner(max_images=3)), tools=[screenshot]), "Go.")
    assert provider.refused == []
    assert [json.dumps(body).count(audit.PNG) for body in provider.bodies] == [0, 1, 2, 3, 1, 2]


def test_parallel_delegates_that_share_a_conversation_id_are_separate_tasks(planner):
    def lead(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("delegate", {"ledger": ledger}) for ledger in ("north", "south")])
        return ModelResponse([TextPart(" ".join(part.content for part in messages[-1].parts))])

    async def delegate(ctx: RunContext, ledger: str) -> str:
        return (await auditor.run(audit.task(ledger, audit.SHORT_PAGES), conversation_id=ctx.conversation_id)).output

    with audit.provider() as provider:
        auditor = agent_with(openai(provider), Eviction(planner))
        result = run(agent_with(FunctionModel(lead), Eviction(planner), tools=[delegate]), "Audit both.", **RUN)
    assert result.output == f"{audit.answer('north')} {audit.answer('south')}"
    audit.assert_apart(provider, planner, ["north", "south"])
    assert len(planner.store.tasks(parent_task_id=RUN["conversation_id"])) == 2
    planner.purge(RUN["conversation_id"])
    assert planner.store.tasks() == []


def test_a_conversation_resumed_from_json_after_a_restart_keeps_its_prefix(make_planner):
    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        first = run(
            agent_with(openai(provider), Eviction(make_planner())), message_history=history(audit.TOO_MANY_PAGES)
        )
        stored = ModelMessagesTypeAdapter.validate_json(first.all_messages_json())
        run(agent_with(openai(provider), Eviction(make_planner())), "Thank you.", message_history=stored)
    wire.assert_stable(provider.bodies)
    assert len(provider.bodies) == 2
    assert [cut.task_id for cut in make_planner().store.cuts(limit=9)] == [first.conversation_id]


def test_the_planners_errors_stop_the_run_despite_a_fallback(make_planner):
    with audit.provider() as provider:
        fallback = ModelFallback(claude(provider), fallback_on=(Exception,))
        with pytest.raises(RunCapExceeded):
            run(agent_with(openai(provider), fallback, Eviction(make_planner(max_steps=2))), audit.task())
        with pytest.raises(ReviewPending):
            run(
                agent_with(openai(provider), fallback, Eviction(make_planner(review=True))),
                message_history=history(audit.TOO_MANY_PAGES),
            )
    assert len(provider.requests) == 2


def test_a_fallback_model_is_fitted_and_billed_as_itself(planner):
    def script(received):
        return replies.error("chat", 404, "Gone.") if received.format == "chat" else Reply("Done.")

    with ScriptedProvider(script, window_tokens=audit.WINDOW_TOKENS) as provider:
        agent = agent_with(openai(provider), Eviction(planner), ModelFallback(claude(provider)))
        assert run(agent, message_history=history(audit.TOO_MANY_PAGES), **RUN).output == "Done."
    assert provider.refused == []
    assert [call.model for call in planner.store.calls("conversation-1") if call.reported] == ["claude-sonnet-4-5"]


def test_a_chain_of_models_is_cut_deeper_when_its_fallback_overflows(planner):
    def script(received):
        if received.format == "chat":
            return replies.error("chat", 404, "Gone.")
        return replies.overflow("anthropic", received.tokens, 2000) if received.tokens > 2000 else Reply("Done.")

    with ScriptedProvider(script) as provider:
        agent = agent_with(FallbackModel(openai(provider), claude(provider)), Eviction(planner))
        assert run(agent, message_history=history(audit.FEW_PAGES)).output == "Done."
    assert [received.format for received in provider.requests] == ["chat", "anthropic"] * 2
    assert "cache_control" in provider.bodies[-1]
    assert [call.model for call in planner.store.calls(None)] == ["claude-sonnet-4-5"]


def test_an_overflow_at_the_provider_gets_one_deeper_cut_and_one_retry(planner):
    with ScriptedProvider(window_tokens=2000) as provider:
        assert (
            run(agent_with(openai(provider), Eviction(planner)), message_history=history(audit.FEW_PAGES)).output
            == "Done."
        )
    assert [bool(received.refusal) for received in provider.requests] == [True, False]


def test_a_second_overflow_is_raised(planner):
    with ScriptedProvider(lambda received: replies.overflow("chat", 3000, 2500)) as provider:
        with pytest.raises(ModelHTTPError):
            run(agent_with(openai(provider), Eviction(planner)), message_history=history(audit.FEW_PAGES))
        assert len(provider.requests) == 2


def test_where_observations_come_as_prompts_the_digest_is_one_too_and_the_frameworks_records_stay(make_planner):
    seen, record = [], ToolAvailabilityDeltaPart(tools_added=["read_page"])
    given = [ModelRequest([SystemPromptPart("Be exact."), UserPromptPart(audit.task())])]
    for page in range(1, audit.TOO_MANY_PAGES + 1):
        parts = [UserPromptPart(audit.read_page("north", page)), *([record] if page == 2 else [])]
        given += [ModelResponse([TextPart(f"Show page {page}.")]), ModelRequest(parts)]

    class Watch(Eviction):
        async def prepare_model_request(self, ctx, request_context):
            seen.extend((await super().prepare_model_request(ctx, request_context)).messages)
            return request_context

    with ScriptedProvider(window_tokens=audit.WINDOW_TOKENS) as provider:
        run(agent_with(openai(provider), Watch(make_planner(user_messages="observations"))), message_history=given)
    parts = [part for message in seen for part in message.parts]
    (digest,) = [part for part in parts if not any(part is own for message in given for own in message.parts)]
    assert parts[:2] == given[0].parts
    assert record in parts
    assert isinstance(digest, UserPromptPart)
    assert audit.RECALL in json.dumps(provider.bodies[0]["messages"])


def test_structured_results_and_retry_prompts_keep_their_calls(planner):
    def read_page(ledger: str, page: int) -> dict:
        if page % 3 == 0:
            raise ModelRetry(audit.read_page(ledger, page))
        return {"lines": audit.read_page(ledger, page).splitlines()}

    with audit.provider() as provider:
        run(
            agent_with(claude(provider), Eviction(planner), tools=[read_page]),
            audit.task(pages=audit.SHORT_PAGES),
            **RUN,
        )
    audit.assert_well_run(provider, planner, "conversation-1")


def test_a_capability_loaded_on_demand_keeps_its_instructions_and_tools_through_a_cut(planner):
    def script(received):
        return audit.auditor()(received) if received.step else Reply(calls=[Call("load_capability", {"id": "ledgers"})])

    ledgers = Capability(
        id="ledgers", description="Ledgers.", instructions="Never round.", tools=[audit.read_page], defer_loading=True
    )
    with ScriptedProvider(script, window_tokens=audit.WINDOW_TOKENS) as provider:
        agent = agent_with(claude(provider), ledgers, Eviction(planner), tools=())
        assert run(agent, audit.task(pages=audit.SHORT_PAGES), **RUN).output == audit.answer()
    assert planner.store.cuts(limit=1)
    assert "Never round." in json.dumps(provider.bodies[-1]["messages"])
