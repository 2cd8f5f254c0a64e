"""What a provider's own tools and its compaction wrote stays whole through the adapters."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic_ai import messages as ai

from eviction_planner.integrations import langchain_messages, pydantic_ai_messages
from support import audit

TASK = audit.task()


def page(number):
    return audit.read_page("north", number)


def through_langchain(planner, model, turns, *, standard=False):
    def block(kind, key):
        if kind == "compaction":
            return {"type": "compaction", "content": key}
        if kind == "call":
            fields = {"type": "server_tool_call", "args": {}} if standard else {"type": "server_tool_use", "input": {}}
            return {"id": key, "name": "web_search", **fields}
        if standard:
            return {"type": "server_tool_result", "tool_call_id": key, "status": "success", "output": []}
        return {"type": "web_search_tool_result", "tool_use_id": key, "content": []}

    messages = [HumanMessage(TASK)]
    for number, blocks in enumerate(turns):
        call = {"name": "read_page", "args": {"page": number}, "id": f"c{number}"}
        messages.append(AIMessage([block(*each) for each in blocks], tool_calls=[call]))
        messages.append(ToolMessage(page(number), tool_call_id=call["id"]))
    dicts = [*map(langchain_messages.to_dict, messages)]
    fit = planner.fit(dicts, task_id="task", model=model, cache_markers=False)
    sent = [each for message in langchain_messages.from_fit(fit, messages, dicts) for each in message.content]
    return fit, [each for turn in turns for each in turn if block(*each) in sent]


def through_pydantic_ai(planner, model, turns):
    def part(kind, key):
        if kind == "compaction":
            return ai.CompactionPart(key, provider_name="anthropic")
        if kind == "call":
            return ai.NativeToolCallPart("web_search", {}, key)
        return ai.NativeToolReturnPart("web_search", [], key)

    parts, messages = (
        {each: part(*each) for turn in turns for each in turn},
        [ai.ModelRequest([ai.UserPromptPart(TASK)])],
    )
    for number, blocks in enumerate(turns):
        call = ai.ToolCallPart("read_page", {"page": number}, f"c{number}")
        messages.append(ai.ModelResponse([*map(parts.get, blocks), call]))
        messages.append(ai.ModelRequest([ai.ToolReturnPart("read_page", page(number), f"c{number}")]))
    units = pydantic_ai_messages.Units(messages)
    dicts = [*map(pydantic_ai_messages.to_dict, units.units)]
    fit = planner.fit(dicts, task_id="task", model=model, cache_markers=False)
    sent = [each for message in units.from_fit(fit, dicts) for each in message.parts]
    return fit, [each for each, made in parts.items() if made in sent]


through_each = pytest.mark.parametrize(
    "through",
    [through_langchain, lambda *given: through_langchain(*given, standard=True), through_pydantic_ai],
    ids=["langchain", "langchain's standard blocks", "pydantic-ai"],
)


@through_each
@pytest.mark.parametrize("every", [1, 2], ids=["chained", "in pairs"])
def test_a_server_call_stays_or_leaves_with_its_late_result(planner, through, every):
    turns = [[] for _ in range(30)]
    for number in range(0, 29, every):
        turns[number].append(("call", f"s{number}"))
        turns[number + 1].append(("result", f"s{number}"))
    fit, left = through(planner, "claude-sonnet-4-5", turns)
    assert fit.cut
    assert ("result", "s28") in left
    assert [key for kind, key in left if kind == "call"] == [key for kind, key in left if kind == "result"]


@through_each
def test_a_compaction_goes_back_to_the_provider(planner, through):
    fit, left = through(planner, "claude-sonnet-4-5", [[("compaction", "Half read.")] * (n == 3) for n in range(30)])
    assert fit.cut
    assert left == [("compaction", "Half read.")]


@through_each
@pytest.mark.parametrize(("model", "is_cut"), [("claude-sonnet-4-5", False), ("gpt-4o", True)])
def test_what_precedes_claudes_compaction_counts_again_for_another_model(planner, through, model, is_cut):
    fit, _ = through(planner, model, [[("compaction", "Half read.")] * (n == 29) for n in range(30)])
    assert bool(fit.cut) == is_cut
