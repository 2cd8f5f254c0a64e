"""What must be shown with a line so that it does not mislead: its corrections, and the other half of a call."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from eviction_planner.core.digest.cues import CORRECTING
from eviction_planner.core.recall.excerpts import opening
from eviction_planner.core.recall.search import Hit, Ranking
from eviction_planner.core.recall.sources import Archive
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.words import words_of

_ROUND_CHARACTERS = 160
_LINE_NUMBER = re.compile(r"\A(?:\s*\d+[\t→:|-]|\S+:\d+:)")
_SAME_SUBJECT_SHARE = 0.6
"""How much of the weight of a line's terms a later line must have, to be taken for news of the same thing."""
_NEXT_TURN_MESSAGES = 2
_MOST_UPDATES = 4


class _Line(NamedTuple):
    passage: Passage
    stems: frozenset[str]
    values: frozenset[str]
    corrects: bool
    """Whether it calls itself a correction."""


class Context:
    """`others` are lines that the search did not find, and that may be news of one that it did."""

    def __init__(self, ranking: Ranking, archive: Archive, others: Iterable[Passage] = ()) -> None:
        self._ranking, self._archive = ranking, archive
        self.call_blocks: dict[tuple[int, int], int] = {}
        """For each result that has been shown, the block of its call."""
        self._paired: set[int] = set()
        self._newest_first = sorted({*ranking.lines, *others}, reverse=True)
        self._line = cache(self._read)

    def of(self, hit: Hit) -> list[Passage]:
        """The hit, and all that goes with it."""
        lines = [self._line(hit.passage)]
        lines += [news for news in [next(self._on_its_subject(lines[0]), None)] if news]
        for line in lines:  # grows, since a correction may have been corrected in turn
            if len(lines) <= _MOST_UPDATES:
                lines += [each for each in dict.fromkeys(self._corrections(line)) if each not in lines]
        passages = [line.passage for line in lines]
        return [*passages, *(call for passage in passages for call in self._round_of(passage))]

    def _read(self, passage: Passage) -> _Line:
        text = passage.text
        corrects = not CORRECTING.isdisjoint(words_of(text))
        return _Line(passage, self._ranking.query.held_by(text), values_in(text), corrects)

    def _later(self, line: _Line) -> Iterator[_Line]:
        return map(self._line, takewhile(lambda each: each.position > line.passage.position, self._newest_first))

    def _on_its_subject(self, line: _Line) -> Iterator[_Line]:
        weight = self._ranking.weight
        least = _SAME_SUBJECT_SHARE * weight(line.stems)
        shared = ((later, later.stems & line.stems) for later in self._later(line))
        return (later for later, stems in shared if stems and weight(stems) >= least)

    def _corrections(self, line: _Line) -> Iterator[_Line]:
        """The newest of each kind: it names the subject, it quotes the value, or it is the speaker's next turn."""

        def revises(later: _Line) -> bool:
            return later.corrects or bool(line.values and later.values - line.values)

        def is_next_turn(later: _Line) -> bool:
            distance = later.passage.position - line.passage.position
            return later.passage.voice == line.passage.voice == "user" and distance <= _NEXT_TURN_MESSAGES

        # Numbers in a tool's output meet by chance, so there it takes a correcting word.
        quoting = (
            each for each in self._later(line) if each.values & line.values and (each.corrects or not each.passage.tool)
        )
        for candidates in (self._on_its_subject(line), quoting, filter(is_next_turn, self._later(line))):
            if correction := next(filter(revises, candidates), None):
                yield correction

    def _round_of(self, passage: Passage) -> Iterator[Passage]:
        """The start of its call, and for a call the start of its result."""
        starts = self._ranking.rounds.get(passage.position, ()) if passage.tool else ()
        if starts and passage.position not in self._paired:
            self._paired.add(passage.position)
            self.call_blocks |= self._archive.call_blocks(starts)
        call_block = self.call_blocks.get(passage.block_id, passage.block)
        for start in starts:
            is_paired = self.call_blocks.get(start.block_id, start.block) == call_block
            if is_paired and "call" in (start.voice, passage.voice):
                yield opening(start, _ROUND_CHARACTERS)


def values_in(text: str) -> frozenset[str]:
    """Amounts, ids and versions: the words with a digit, but for a listing's line number."""
    words = words_of(_LINE_NUMBER.sub("", text))
    return frozenset(word for word in words if not word.isalpha() and any(map(str.isdigit, word)))
