"""Which characters of a history a request shows, and from two requests, the fate of each."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

from eviction_planner.core.digest.candidates import merged
from eviction_planner.core.formats import gaps
from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Change
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.fates import Fate, Piece, part_named


class SentMessage(NamedTuple):
    position: int
    change: Change | None
    message: Message
    raw: Json

    @classmethod
    def of(cls, each: PositionedMessage) -> Self:
        return cls(each.position, each.change, each.message, each.parsed.raw)

    @property
    def own_texts(self) -> list[str]:
        """Without a digest, and without what was brought back."""
        message = self.message
        if self.change in ("inserted", "recalled"):
            return []
        results = [] if self.change == "carrier" else [result.text for result in message.results]
        return [message.text, *(call.arguments for call in message.calls), *results]

    @property
    def quoting_texts(self) -> list[str]:
        """A digest, or what was brought back."""
        results = [result.text for result in self.message.results]
        if self.change in ("inserted", "recalled"):
            return [self.message.text, *results]
        return results if self.change == "carrier" else []


class Shown(NamedTuple):
    """What one request shows of some passages."""

    in_place: Sequence[Passage]
    quoted: Sequence[Passage]

    @classmethod
    def by(
        cls, request: Sequence[SentMessage], quoted: Sequence[Passage], known: Iterable[Passage], starts: Iterable[int]
    ) -> Self:
        """Read from the messages themselves. `starts` are the positions at which the request's items begin."""
        bounds, texts = sorted(starts), defaultdict[int, list[str]](list)
        for each in request:
            if index := bisect_right(bounds, each.position):
                texts[bounds[index - 1]] += each.own_texts
        return cls([part for passage in known for part in _standing(passage, texts[passage.position])], quoted)


def _standing(passage: Passage, texts: Sequence[str]) -> Iterator[Passage]:
    """The parts of it that these texts of its own item show."""
    is_part = len(passage.text) < passage.block_length
    if passage.text in texts or (is_part and any(passage.text in text for text in texts)):
        yield passage
        return
    for parts in map(gaps.between_markers, texts):
        end = 0
        for number, part in enumerate(map(str.strip, parts if len(parts) > 1 else ()), 1):
            find = passage.text.rfind if number == len(parts) else passage.text.find
            if part and (start := find(part, end)) >= 0:
                yield passage.part(start, end := start + len(part))


def pieces_of(known: Iterable[Passage], before: Shown, after: Shown) -> list[Piece]:
    """All of `known`, in the order of the history, split wherever its fate changes."""
    layers: dict[Fate, _Spans] = {
        "stays": _Spans(after.in_place),
        "quoted": _Spans(after.quoted),
        "leaves": _Spans([*before.in_place, *before.quoted]),
    }
    pieces: list[Piece] = []
    for passage in merged(known):
        edges = {passage.start, passage.end}.union(*(spans.edges_in(passage) for spans in layers.values()))
        runs: list[tuple[int, Fate]] = []
        for start, end in pairwise(sorted(edges)):
            fate: Fate = next((name for name, spans in layers.items() if spans.holds(passage, start)), "gone")
            is_blank = passage.text[start - passage.start : end - passage.start].isspace()
            if not runs or (fate != runs[-1][1] and not is_blank):
                runs.append((start - passage.start, fate))
        ends = [start for start, _ in runs[1:]] + [len(passage.text)]
        pieces += (Piece(passage.part(start, end), fate) for (start, fate), end in zip(runs, ends, strict=True))
    return pieces


def pieces_in(line_id: str, pieces: Iterable[Piece]) -> list[Piece]:
    return [Piece(part, fate) for passage, fate in pieces if (part := part_named(line_id, passage))]


def loses_text(pieces: Iterable[Piece]) -> bool:
    return any(fate == "leaves" and passage.text.strip() for passage, fate in pieces)


class _Spans:
    def __init__(self, passages: Iterable[Passage]) -> None:
        self._edges: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for passage in merged(passages):
            self._edges[passage.block_id] += (passage.start, passage.end)

    def edges_in(self, passage: Passage) -> list[int]:
        edges = self._edges[passage.block_id]
        return edges[bisect_left(edges, passage.start) : bisect_right(edges, passage.end)]

    def holds(self, passage: Passage, character: int) -> bool:
        return bisect_right(self._edges[passage.block_id], character) % 2 == 1
