"""Promises 3 and 4: which units never leave, and which leave last."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from eviction_planner.core.formats import gaps
from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.message import Message, Result
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.item import Item, Output, reads_as_failure
from eviction_planner.core.inventory.speakers import PIN_PREFIX, harness_kind
from eviction_planner.schemas.plan import IMMUTABLE, PROTECTED

_MOST_ERRORS = 3
_ERRORS_EXAMINED = 12
_SAME_CALL_OVERLAP = 1 / 3
_HEAD_CHARACTERS = 200
_LIST_TOOL = re.compile(r"to_?do|update_?plan|task_?list", re.IGNORECASE)
_NOTICE_CHARACTERS = 2_000
_STUB = re.compile(r"unchanged|not (?:been )?(?:modified|changed)|(?:earlier|previous|last) (?:read|call|result)", re.I)
_STUB_CHARACTERS = 400
_WORD = re.compile(r"\w+")


def tag_immutable(items: list[Item], pins: Collection[str], pin_tools: Collection[str], form: Format) -> None:
    """Also lists each unit's outputs, which are the results and observations that are not pinned."""
    first_turn = next((item for item in items if item.source_type in ("user", "task")), None)
    for item in items:
        pinned = [each for each in item.messages if (pins and each.parsed.pin in pins) or _pins_itself(item, each)]
        turns = {each.turn for each in pinned if each.message.role == "assistant"}  # a pinned call holds its results
        held = {each.position for each in pinned} | {each.position for each in item.messages if each.turn in turns}
        item.outputs = [
            each for each in _outputs(item, form) if each.position not in held and each.tool not in pin_tools
        ]
        is_opening = item.source_type in ("system", "task") or item is first_turn
        if is_opening or any(each.message.fixed for each in item.messages):
            item.tag(IMMUTABLE)
        if pinned or (not item.carries_digest and _calls_any(item, pin_tools)):
            item.tag(IMMUTABLE, "pinned")
    first = next((item for item in items if item.source_type != "system"), None)
    if first and first.messages[0].message.is_reference:  # it may stand for the task
        first.tag(IMMUTABLE)
    for item in _awaiting_results(items):
        item.tag(IMMUTABLE, "pending_call")


def _is_a_turn(item: Item) -> bool:
    """Not an item that we cannot read, nor a result that came by itself."""
    said = (each.message for each in item.messages if each.message.role == "assistant")
    return item.by_model and any(
        each.texts or each.calls or each.media or each.is_reference or not each.unknown for each in said
    )


def _calls_any(item: Item, tools: Collection[str]) -> bool:
    return any(call.name in tools for each in item.messages for call in each.message.calls)


def _pins_itself(item: Item, each: PositionedMessage) -> bool:
    """Only a user message can, so that no tool's result and no digest makes itself permanent."""
    message = each.message
    if message.role not in ("user", "tool") or each.change == "inserted":
        return False
    if message.role == "user" and item.by_model:  # an observation
        return False
    return any(text.value.lstrip().startswith(PIN_PREFIX) for text in message.texts[:1])


def _outputs(item: Item, form: Format) -> Iterator[Output]:
    def is_long(content: Result | Message, message: Message) -> bool:
        return bool(content.media or message.unknown) or len(content.text) > len(gaps.emptied(item.item_id))

    tools: dict[str, str] = {}
    for each in item.messages:
        message = each.message
        tools.update((call.id, call.name) for call in message.calls)
        for result in message.results:
            if result.path:
                yield Output(each.position, result.path, tools.get(result.call_id) or "tool", is_long(result, message))
        if message.role == "user" and item.by_model:
            yield Output(each.position, (form.content_field,), "", is_long(message, message))


def _awaiting_results(items: list[Item]) -> list[Item]:
    """From the oldest call of the current turn that has no result, to the end."""
    first = len(items)
    for index in reversed(range(len(items))):
        item = items[index]
        if item.source_type in ("user", "task"):
            break
        made = Counter(call.id for each in item.messages for call in each.message.calls if not call.is_async)
        answered = Counter(result.call_id for each in item.messages for result in each.message.results)
        if (made - answered).keys() - item.severed:
            first = index
    return items[first:]


def tag_protected(items: list[Item]) -> None:
    live = [item for item in items if not item.carries_digest]
    task = next((item.position for item in items if item.source_type == "task"), -1)
    newest = max([task, *(item.position for item in items if _is_a_turn(item))])
    for item in live:
        if item.messages[-1].position >= newest and item.source_type not in ("system", "task", "ignored"):
            item.tag(PROTECTED, "newest")
    _tag_speakers(items)
    for stub, original in stubs(live):
        if "newest" in stub.tags:
            original.tag(PROTECTED, "referred_to")
    rounds = [item for item in live if item.by_model]
    for item in _unresolved_errors(rounds):
        item.tag(PROTECTED, "unresolved_error")
    if todo := next((item for item in reversed(rounds) if _lists_actions(item)), None):
        todo.tag(PROTECTED, "pending_actions")


def _tag_speakers(items: list[Item]) -> None:
    """A person's words are protected. Of a harness's notices, only the newest of each kind is."""
    notices: dict[str | None, Item] = {}
    for item in items:
        voices = {each.voice for each in item.passages}
        if item.source_type == "user" and "harness" in voices:
            item.tag("harness")
            notices[harness_kind(item.passages[0].text)] = item
        elif item.source_type == "user" or (item.by_model and "user" in voices):
            item.tag(PROTECTED, "person")
    for item in notices.values():
        if len(item.passages[0].text) <= _NOTICE_CHARACTERS:
            item.tag(PROTECTED, "latest_notice")


def stubs(items: list[Item]) -> Iterator[tuple[Item, Item]]:
    """Each item whose result only says "unchanged", with the earlier one that holds what it stands for."""
    full: dict[tuple[str, str], Item] = {}
    for item in items:
        for call, result, _ in item.steps:
            if len(result.text) > _STUB_CHARACTERS or not _STUB.search(result.text):
                full[call.tool, call.text] = item
            elif original := full.get((call.tool, call.text)):
                yield item, original


def _lists_actions(item: Item) -> bool:
    turns = [each.message for each in item.messages if each.message.role == "assistant"]
    return any("- [ ] " in turn.text or any(_LIST_TOOL.search(call.name) for call in turn.calls) for turn in turns)


def _unresolved_errors(rounds: list[Item]) -> list[Item]:
    """The latest few failed calls that were not tried again. A retry resolves an error, or takes its place."""
    later: dict[str, list[set[str]]] = {}
    unresolved: list[Item] = []
    examined = 0
    for item in reversed(rounds):
        calls = {call.id: call for each in item.messages for call in each.message.calls}
        for result in (result for each in item.messages for result in each.message.results):
            head = result.texts[0].value[:_HEAD_CHARACTERS] if result.texts else ""
            call = calls.get(result.call_id)
            if call and not gaps.is_emptied(head) and (result.is_error or reads_as_failure(head)):
                examined += 1
                words = _words(call.arguments)
                if not any(_alike(words, other) for other in later.get(call.name, ())):
                    unresolved.append(item)
        if len(unresolved) >= _MOST_ERRORS or examined >= _ERRORS_EXAMINED:
            break
        for call in calls.values():
            later.setdefault(call.name, []).append(_words(call.arguments))
    return unresolved


def _words(arguments: str) -> set[str]:
    return set(_WORD.findall(arguments[:_HEAD_CHARACTERS]))


def _alike(ours: set[str], theirs: set[str]) -> bool:
    return len(ours & theirs) >= _SAME_CALL_OVERLAP * len(ours | theirs)
