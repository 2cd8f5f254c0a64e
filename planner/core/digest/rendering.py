"""The digest as it is sent: one record, or one for each stretch of the history."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple, get_args

from eviction_planner.prompts.checkpoint import checkpoint_text
from eviction_planner.prompts.fence import fence
from eviction_planner.schemas.digest import Digest, Passage, Voice

GAP = "…"
OTHER_TOOLS = "others"
_RESULT = "→"
_CHECKPOINT = "[A model's notes on the steps up to here]"
_QUOTED_TURN_CHARACTERS = 40
_VOICES = "|".join(get_args(Voice))
_OUR_WORDS = (
    rf"m\d+\W{{1,9}}(?:{_VOICES})|record of earlier steps|a model's notes|not shown:"
    r"|after the user wrote"
)
# Where a line of content starts as ours do, whatever stands for its bracket and whatever ended the line before.
_LOOKALIKE = re.compile(rf"([\n\r\v\f\x1c-\x1e\x85\u2028\u2029])(?=[^\w\n\r]{{0,200}}+(?i:{_OUR_WORDS})|{_RESULT})")
_LABEL = re.compile(rf"^\[(m\d+) (?:{_VOICES})", re.MULTILINE)
_ENDS_A_LINE = re.compile(r"\n\s*\Z")


Notes = Mapping[tuple[int, int], str]
"""By block, what its label adds."""


class Turn(NamedTuple):
    """A person's turn that stands in the request."""

    position: int
    text: str


@dataclass(frozen=True)
class Record:
    """The part of a digest that one message holds."""

    start: int = -1
    end: float = float("inf")
    """It holds what stood from `start` up to, but not at, `end`."""
    position: float = float("inf")
    """Where it stands itself."""
    turns: Sequence[Turn] = ()
    elsewhere: Collection[tuple[int, int]] = ()
    """The blocks of the replies that show their excerpts themselves."""
    recall_tool: str | None = None
    fenced: bool = False
    """True in a user message, and False in place of a call's result."""
    recall_handle: str | None = None

    def text(self, digest: Digest) -> str:
        """Empty if none of the digest falls to it."""
        is_first, excerpts = self.start < 0, self._excerpts(digest)
        notes = _notes(digest, excerpts, self.position)
        lines = [*self._unlisted(digest)] if is_first else []
        checkpoint = digest.checkpoint if self.start <= digest.checkpoint_position < self.end else None
        before = sum(each.position <= digest.checkpoint_position for each in excerpts) if checkpoint else len(excerpts)
        lines += self._in_stretches(excerpts[:before], notes, digest)
        if checkpoint:
            lines += [_CHECKPOINT, _quoted(checkpoint_text(checkpoint))]
        lines += self._in_stretches(excerpts[before:], notes, digest)
        if not lines:
            return ""
        text = "\n".join([self._header(is_first), *lines])
        return fence("observation", text) if self.fenced else text

    def _excerpts(self, digest: Digest) -> list[Passage]:
        """Without what stands in the request anyway: in a reply, or as the carrier's own words."""
        first, last = (
            bisect_left(digest.excerpts, place, key=attrgetter("position")) for place in (self.start, self.end)
        )
        own = None if self.fenced else (self.position, "agent")
        return [
            each
            for each in digest.excerpts[first:last]
            if each.block_id not in self.elsewhere and (each.position, each.voice) != own
        ]

    def _header(self, is_first: bool) -> str:
        sentences = ["Record of earlier steps." if self.fenced else "Record of earlier steps, not this call's output."]
        if is_first:
            sentences.append(f"{GAP} marks a gap.")
        if self.recall_tool:
            handle = f', with handle "{self.recall_handle}"' if self.recall_handle else ""
            sentences.append(f"{_name(self.recall_tool[-64:])} can find the rest{handle}.")
        return f"[{' '.join(sentences)}]"

    def _unlisted(self, digest: Digest) -> Iterator[str]:
        if turns := digest.spine.unlisted_turns:
            yield f"[Not shown: {turns} of the user's messages, which may have changed earlier ones, and the answers.]"
        calls = Counter(digest.spine.unlisted_calls)
        calls -= Counter(tool if tool in calls else OTHER_TOOLS for _, tool in counted_but_shown(digest))
        if calls:
            counts = ", ".join(f"{_name(tool)} ({times})" for tool, times in calls.items())
            yield f"[Not shown: older calls that may have changed something: {counts}.]"

    def _in_stretches(self, excerpts: Sequence[Passage], notes: Notes, digest: Digest) -> Iterator[str]:
        """What did not happen in the record's own stretch says which of a person's turns it followed."""

        def stretch(position: float) -> int:
            return bisect_left(self.turns, position, key=lambda turn: turn.position)

        current, calls = stretch(self.position), digest.call_blocks
        for number, group in groupby(excerpts, key=lambda each: stretch(each.position)):
            if number != current and number:
                words = " ".join(self.turns[number - 1].text[: 4 * _QUOTED_TURN_CHARACTERS].split())
                opening = shorten(words, _QUOTED_TURN_CHARACTERS)
                yield f"[After the user wrote {json.dumps(opening, ensure_ascii=False)}]"
            current = number
            yield from attributed([*group], notes, calls)


def counted_as(call: Passage) -> str:
    return call.tool[:64] or "actions"


def counted_but_shown(digest: Digest) -> tuple[tuple[int, str], ...]:
    """A count that included these would make the agent think that it had made each call twice."""
    calls = {each.block_id: (each.position, counted_as(each)) for each in digest.excerpts if each.voice == "call"}
    results = {(each.position, counted_as(each)) for each in digest.excerpts if each.voice == "result"}
    return tuple((Counter(digest.spine.counted) & (Counter(calls.values()) | Counter(results))).elements())


def shorten(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    end = text.rfind(" ", characters // 2, characters + 1)
    return text[: end if end > 0 else characters] + GAP


def render(digest: Digest, *, recall_tool: str | None, fenced: bool) -> str:
    """All of it as one record."""
    return Record(recall_tool=recall_tool, fenced=fenced).text(digest)


def attributed(
    excerpts: Sequence[Passage], notes: Notes | None = None, call_blocks: Mapping[tuple[int, int], int] | None = None
) -> Iterator[str]:
    """Excerpts that are in order, each block under its label, with a mark wherever text is left out.

    A result stands directly after its own call, behind an arrow.
    """
    notes, call_blocks = notes or {}, call_blocks or {}

    def call_of(passage: Passage) -> tuple[int, int]:
        before = passage.block - (passage.voice == "result")
        return passage.position, call_blocks.get(passage.block_id, before)

    blocks = [[*group] for _, group in groupby(excerpts, key=lambda excerpt: excerpt.block_id)]
    for before, block in pairwise([[], *sorted(blocks, key=lambda block: call_of(block[0]))]):
        first, text = block[0], _quoted(with_gaps(block))
        follows = before and before[0].voice == "call" and before[0].block_id == call_of(first)
        heading = _RESULT if follows else label(first, notes.get(first.block_id, ""))
        is_listing = "\n" in text and (text[0].isspace() or text.startswith(f"{GAP}\n"))
        is_inline = (follows or first.voice == "call") and not is_listing
        yield f"{heading} {text}".rstrip() if is_inline else f"{heading}\n{text}"


def label(passage: Passage, note: str = "") -> str:
    """Who wrote it, in which item."""
    return f"[{passage.item_id} {passage.voice}{note}] {_name(passage.tool)}".rstrip()


def items_in(records: Iterable[str]) -> tuple[str, ...]:
    """The ids of the items that these texts of records quote."""
    return tuple(dict.fromkeys(item_id for text in records for item_id in _LABEL.findall(text)))


def _notes(digest: Digest, excerpts: Sequence[Passage], carrier_position: float) -> Notes:
    """The call that carries a record must not seem to have been made twice."""
    above = {"call": ", the call above", "result": " of the call above"}
    own = (each for each in excerpts if each.position == carrier_position and each.tool)
    notes = {each.block_id: above[each.voice] for each in own}
    for entry in (each for each in digest.spine.entries if each.ending or each.times > 1):
        repeats = f"the last of {entry.times} like it" if entry.times > 1 and entry.kind != "open" else ""
        more = "".join(f", {note}" for note in (entry.ending, repeats) if note)
        notes[entry.block_id] = notes.get(entry.block_id, "") + more
    return notes


def _name(tool: str) -> str:
    return re.sub(r"[^\w.:-]", "_", tool[:64])


def with_gaps(excerpts: Sequence[Passage], mark: str = GAP) -> str:
    """Excerpts of one block. A gap between lines has a line of its own, and one inside a line is marked in place."""
    pieces, end = [""], 0
    for excerpt in excerpts:
        if excerpt.start > end:
            before = pieces.pop()
            if _ENDS_A_LINE.search(before[-80:]) or (not before and "\n" in excerpt.text.rstrip()):
                pieces.append(f"{before.rstrip()}\n{mark}\n" if before else f"{mark}\n")
            else:
                pieces.append(before + mark)
        pieces.append(excerpt.text if excerpt.start == end > 0 else excerpt.text.lstrip("\n"))
        end = excerpt.end
    last_mark = ("\n" if _ENDS_A_LINE.search(pieces[-1][-80:]) else "") + mark
    return "".join(pieces).rstrip() + last_mark * (end < excerpts[-1].block_length)


def _quoted(text: str) -> str:
    """Content, with a mark on each line that could pass for a label."""
    return _LOOKALIKE.sub(r"\1(quoted) ", "\n" + text)[1:]
