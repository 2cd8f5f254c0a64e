"""Ranks what has left against a query: BM25 over stems, with some weight from the lines and turns around a hit."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple

from eviction_planner.core.recall.query import Query
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.archive import Matches
from eviction_planner.store.words import pieces_of

LINE_CHARACTERS = 200
_TURN_CHARACTERS = 600
"""What a person or the agent said is ranked whole up to this length, and line by line beyond it."""
_SATURATION, _LENGTH_EFFECT, _USUAL_CHARACTERS = 1.2, 0.3, 200
"""BM25's k1, b and mean length. A term counts once, however often a line has it."""
_NEAR_LINES = 2
_NEAR_LINE_WEIGHT, _SAME_CHUNK_WEIGHT = 0.5, 0.25
_NEAR_TURN_WEIGHTS = {-2: 0.3, -1: 0.5, 1: 0.3, 2: 0.2}
"""By a neighbour's distance in messages. The one before counts most, since a reply seldom repeats its question."""
_WORST_SHARE = 0.25
"""A line that scores less than this share of the best is left out, though there be room."""


class Hit(NamedTuple):
    passage: Passage
    score: float
    stems: frozenset[str]
    """The query's terms that it has itself."""
    nearby_stems: frozenset[str]
    """Those, and the ones in the lines and turns next to it."""


class Ranking:
    def __init__(self, query: Query, matches: Matches, line_characters: int = LINE_CHARACTERS) -> None:
        self.query, self._line_characters = query, line_characters
        self.chunk_count = matches.total
        """Of all that was searched."""
        self._held = {chunk: query.held_by(chunk.text) for chunk in matches.chunks}
        self.weights = self._weights(matches)
        """By stem. The fewer chunks hold a term, the more it counts."""
        self._said: defaultdict[int, set[str]] = defaultdict(set)
        self.rounds: defaultdict[int, list[Passage]] = defaultdict(list)
        """The starts of the calls and results, by their item's position."""
        for chunk, stems in self._held.items():
            if chunk.voice in ("user", "agent"):
                self._said[chunk.position] |= stems
            elif chunk.tool and chunk.start == 0:
                self.rounds[chunk.position].append(chunk)
        hits = sorted((hit for chunk in self._held for hit in self._hits_in(chunk)), key=_rank, reverse=True)
        self.lines = [hit.passage for hit in hits]
        """Every line that was scored, however low."""
        self.hits = list(_without_repeats(hit for hit in hits if hit.score >= _WORST_SHARE * hits[0].score))
        """Best first."""

    def weight(self, stems: Iterable[str]) -> float:
        return math.fsum(self.weights[stem] for stem in stems)

    def _weights(self, matches: Matches) -> dict[str, float]:
        seen = Counter(stem for stems in self._held.values() for stem in stems)
        weights = {}
        for stem, term in self.query.terms.items():
            holders = seen[stem] + matches.unread_holders.get(stem, 0)
            rarity = math.log(1 + (max(matches.total - holders, 0) + 0.5) / (max(holders, 1) + 0.5))
            weights[stem] = term.weight * rarity
        return weights

    def _hits_in(self, chunk: Passage) -> Iterator[Hit]:
        is_said, in_chunk = chunk.voice in ("user", "agent"), self._held[chunk]
        around: dict[str, float] = {}
        for distance, share in _NEAR_TURN_WEIGHTS.items() if is_said else ():
            for stem in self._said.get(chunk.position + distance, ()):
                around[stem] = max(share, around.get(stem, 0))
        if not (in_chunk or around):
            return
        is_whole = is_short_turn(chunk) and self._line_characters == LINE_CHARACTERS
        lines = [chunk] if is_whole else list(lines_of(chunk, self._line_characters))
        held = [in_chunk] if is_whole else [self.query.held_by(line.text) for line in lines]
        if chunk.voice == "result":
            calls = (each for each in self.rounds[chunk.position] if each.voice == "call")
            around = {stem: _NEAR_LINE_WEIGHT for call in calls for stem in self._held[call]}
        for index, line in enumerate(lines):
            near = frozenset().union(*held[max(0, index - _NEAR_LINES) : index + _NEAR_LINES + 1])
            if line.text.strip() and (near or is_whole):
                shares = dict.fromkeys(in_chunk, _SAME_CHUNK_WEIGHT) | dict.fromkeys(near, _NEAR_LINE_WEIGHT)
                shares |= dict.fromkeys(held[index], _by_length(line.text))
                yield Hit(line, self._score(shares, around), held[index], near.union(around))

    def _score(self, shares: Mapping[str, float], around: Mapping[str, float]) -> float:
        return math.fsum(
            self.weights[stem] * max(shares.get(stem, 0), around.get(stem, 0)) for stem in {*shares, *around}
        )


def matches_in(blocks: Sequence[Passage], query: Query, limit: int) -> Matches:
    """A search inside one item. Ranking each line of a giant result would take many times as long."""
    held = {chunk: query.held_by(chunk.text) for block in blocks for chunk in pieces_of(block)}
    holders = Counter(stem for stems in held.values() for stem in stems)
    best = nlargest(limit, held, key=lambda chunk: math.fsum(1 / holders[stem] for stem in held[chunk]))
    return Matches(best, holders - Counter(stem for chunk in best for stem in held[chunk]), len(held))


def is_short_turn(passage: Passage) -> bool:
    return passage.voice in ("user", "agent") and passage.block_length <= _TURN_CHARACTERS


def lines_of(passage: Passage, characters: int) -> Iterator[Passage]:
    start = passage.start
    for line in passage.text.splitlines(keepends=True):
        yield from pieces_of(passage._replace(start=start, text=line), characters)
        start += len(line)


def _by_length(text: str) -> float:
    length = 1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(text) / _USUAL_CHARACTERS
    return (_SATURATION + 1) / (_SATURATION * length + 1)


def _rank(hit: Hit) -> tuple[float, int]:
    """Ties go to the newest."""
    return hit.score, hit.passage.position


def _without_repeats(hits: Iterable[Hit]) -> Iterator[Hit]:
    """A file that was read twice is shown once. Short lines repeat by nature, and hold their neighbours together."""
    first_seen: dict[str, tuple[int, int]] = {}
    for hit in hits:
        line = hit.passage
        if len(line.text.strip()) < 24 or first_seen.setdefault(line.text, line.block_id) == line.block_id:
            yield hit
