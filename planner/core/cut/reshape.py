"""The few ways in which a cut changes a message that stays. Each returns new messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from eviction_planner.core.digest.rendering import with_gaps
from eviction_planner.core.formats import gaps
from eviction_planner.core.formats.markers import unmarked
from eviction_planner.core.formats.message import Media, Message, Path, Text
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.formats.plain import replaced
from eviction_planner.core.inventory.cut_input import CutInput
from eviction_planner.core.inventory.item import Item, Output
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Change
from eviction_planner.schemas.digest import Passage

Edit = tuple[int, Path, object]
"""The position of a message, a place in it, and what goes there."""

_LEAST_END_TOKENS = 8
_SPARE_SPACES = re.compile(r"(?<=\s) (?=\[…\])|(?<=\[…\]) (?=\s)")


def edited(
    cut_input: CutInput, messages: list[PositionedMessage], edits: Iterable[Edit], change: Change
) -> list[PositionedMessage]:
    parsed = {each.position: each.parsed for each in messages}
    raws: dict[int, Json] = {}
    for position, path, value in edits:
        raw = raws.get(position) or unmarked(parsed[position].raw)
        raws[position] = replaced(
            raw, path, cut_input.form.text_at(raw, path, value) if isinstance(value, str) else value
        )
    return [
        replace(each, parsed=each.parsed.edited(raws[each.position]), change=_after(each.change, change))
        if each.position in raws
        else each
        for each in messages
    ]


def _after(earlier: Change | None, change: Change) -> Change:
    """A message of our own stays ours, and a carrier stays one when only media beside the digest goes."""
    if earlier == "inserted" or (earlier == "carrier" and change == "shortened"):
        return earlier
    return change


def rewritten(
    cut_input: CutInput, messages: list[PositionedMessage], outputs: Iterable[Output], text: str, change: Change
) -> list[PositionedMessage]:
    return edited(cut_input, messages, ((each.position, each.path, text) for each in outputs), change)


def emptied(
    cut_input: CutInput, item: Item, messages: list[PositionedMessage], outputs: Iterable[Output]
) -> list[PositionedMessage]:
    return rewritten(cut_input, messages, outputs, gaps.emptied(item.item_id), "emptied")


def calls_only(cut_input: CutInput, item: Item, messages: list[PositionedMessage]) -> list[PositionedMessage]:
    """The least of a unit that can stay: its calls, with a marker for each output that is longer than one."""
    return emptied(cut_input, item, messages, (output for output in item.outputs if output.is_long))


def reply_text(item: Item) -> Passage | None:
    """The text of a reply that calls nothing, if it is one text and may be edited."""
    texts = [text for each in item.messages for text in each.message.texts]
    is_plain = item.source_type == "assistant" and not item.carries_digest and len(texts) == 1 and texts[0].path
    return item.passages[0] if is_plain and item.passages else None


def excerpted(
    cut_input: CutInput, messages: list[PositionedMessage], excerpts: Sequence[Passage]
) -> list[PositionedMessage]:
    """A reply with only these parts of its `reply_text`."""
    text = excerpted_text(excerpts)
    edits = (
        (each.position, path, text) for each in messages for old, path in each.message.texts if path and old != text
    )
    return edited(cut_input, messages, edits, "shortened")


def excerpted_text(excerpts: Sequence[Passage]) -> str:
    if len(excerpts[0].text) == excerpts[0].block_length:
        return excerpts[0].text
    text = with_gaps(excerpts, gaps.IN_REPLY).replace(gaps.IN_REPLY, f" {gaps.IN_REPLY} ")
    return _SPARE_SPACES.sub("", text).strip() + "\n```" * (text.count("```") % 2)


def without_media(
    cut_input: CutInput, item: Item, messages: list[PositionedMessage], media: Iterable[tuple[int, Media]]
) -> list[PositionedMessage]:
    block = cut_input.form.text_block
    edits = ((position, each.path, block(gaps.media_gone(each, item.item_id))) for position, each in media if each.path)
    return edited(cut_input, messages, edits, "shortened")


def severed(cut_input: CutInput, item: Item) -> list[PositionedMessage]:
    def holds_a_half(message: Message) -> bool:
        return not item.severed.isdisjoint(
            [*(each.id for each in message.calls), *(each.call_id for each in message.results)]
        )

    without = cut_input.form.without_calls
    left = {
        each.position: without(each.parsed.raw, item.severed) for each in item.messages if holds_a_half(each.message)
    }
    messages = [each for each in item.messages if left.get(each.position, True)]
    return edited(cut_input, messages, ((position, (), raw) for position, raw in left.items() if raw), "shortened")


def without_thinking(cut_input: CutInput, messages: list[PositionedMessage]) -> list[PositionedMessage]:
    """A message that held nothing else goes."""
    stripped = []
    for each in messages:
        raw = cut_input.form.without_thinking(each.parsed.raw)
        if raw is each.parsed.raw:
            stripped.append(each)
        elif raw is not None:
            stripped.append(replace(each, parsed=each.parsed.edited(raw), change=each.change or "restated"))
    return stripped


def shortened(
    cut_input: CutInput, item: Item, messages: list[PositionedMessage], most_tokens: int
) -> list[PositionedMessage] | None:
    """Within `most_tokens`, by dropping the oldest media and the middle of the longest texts. None if that is too few.

    A call's arguments are never clipped, since models imitate the marks of clipping in their next calls.
    """
    counter = cut_input.counter
    # A provider's own tool can tie many turns into one unit. The model has already read all but the last results.
    last_turn = min(each.position for each in item.messages if each.turn == item.messages[-1].turn)
    messages = emptied(
        cut_input, item, messages, (each for each in item.outputs if each.is_long and each.position < last_turn)
    )
    media = [(each.position, one) for each in _loose(item, messages) for one in each.message.all_media if one.path]
    spare_tokens = most_tokens - cut_input.tokens(without_media(cut_input, item, messages, media))
    text_tokens = sum(counter.text(text.value) for _, text in _loose_texts(item, messages))
    media_room = max(spare_tokens, (spare_tokens + text_tokens) // 2)
    while media and counter.media(media[-1][1]) <= media_room:
        media_room -= counter.media(media.pop()[1])
    messages = without_media(cut_input, item, messages, media)

    texts = [(position, text, counter.text(text.value)) for position, text in _loose_texts(item, messages)]
    marker = gaps.middle(item.item_id)
    room_tokens = most_tokens - cut_input.tokens(messages) + sum(tokens for _, _, tokens in texts)
    share_tokens = fair_share([tokens for _, _, tokens in texts], room_tokens)
    end_tokens = (share_tokens - counter.text(marker)) // 2 - 2  # tokens can split differently where texts meet
    long_texts = [(position, text) for position, text, tokens in texts if tokens > share_tokens]
    if room_tokens < 0 or (long_texts and end_tokens < _LEAST_END_TOKENS):
        return None
    edits = (
        (position, text.path, counter.head(text.value, end_tokens) + marker + counter.tail(text.value, end_tokens))
        for position, text in long_texts
        if text.path
    )
    messages = edited(cut_input, messages, edits, "shortened")
    return messages if cut_input.tokens(messages) <= most_tokens else None


def _loose(item: Item, messages: list[PositionedMessage]) -> list[PositionedMessage]:
    if item.immutable:
        positions = {output.position for output in item.outputs}
        return [each for each in messages if each.position in positions]
    return [each for each in messages if each.message.role != "assistant"]


def _loose_texts(item: Item, messages: list[PositionedMessage]) -> Iterator[tuple[int, Text]]:
    unpinned = {(output.position, output.path) for output in item.outputs}
    for each in _loose(item, messages):
        results = [one for one in each.message.results if not item.immutable or (each.position, one.path) in unpinned]
        for text in (*(text for result in results for text in result.texts), *each.message.texts):
            if text.path:
                yield each.position, text


def fair_share(sizes: list[int], room_tokens: int) -> int:
    """The cap under which all the sizes fit the room. The small ones stay whole, and leave their share to the rest."""
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > room_tokens:
            return room_tokens // (len(sizes) - done)
        room_tokens -= size
    return max(sizes, default=0)
