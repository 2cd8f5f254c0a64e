"""What came after the lines that answer a turn, in the archive or in the request: news of them, and their outcomes."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from eviction_planner.core.recall.context import Context, values_in
from eviction_planner.core.recall.excerpts import CallBlocks, opening
from eviction_planner.core.recall.search import LINE_CHARACTERS, Hit, Ranking, lines_of
from eviction_planner.core.recall.sources import Archive
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.archive import Lookup
from eviction_planner.store.fulltext import PREFIX

_MOST_VALUES = 40
_CHUNKS_READ = 30
_LINES_READ = 100
_STRETCH_MESSAGES = 400
"""How far past a person's turn its closing reply is looked for."""
_OUTCOME_CHARACTERS = 100


def with_aftermath(
    hits: Sequence[Hit], ranking: Ranking, archive: Archive, standing: Sequence[Passage]
) -> tuple[list[list[Passage]], CallBlocks]:
    """For each hit, the passages that are shown together or not at all. `standing` holds the request's texts."""
    found = (value for hit in hits for value in sorted(values_in(hit.passage.text)) if len(value) > 1)
    values = [*dict.fromkeys(found)][:_MOST_VALUES]
    quoting = archive.matches({value: Lookup((value,), 1) for value in values}, _CHUNKS_READ).chunks
    terms = (term for term in ranking.query.terms.values() if term.is_content)
    starts = [*values, *(word.removesuffix(PREFIX) for term in terms for word in term.lookups)]
    next_turns = {hit.passage.position + step for hit in hits for step in (1, 2)}
    others = [
        *_lines_with(starts, (each for each in quoting if each.voice != "call")),
        *_lines_with(starts, reversed(standing)),
        *(next(lines_of(each, LINE_CHARACTERS)) for each in standing if each.position in next_turns),
    ]
    context = Context(ranking, archive, others)
    groups = [*map(context.of, hits)]
    turns = {each.position for group in groups for each in group if each.voice == "user"}
    outcomes = _outcomes(turns, archive, standing)
    for group in groups:
        group += [outcomes[each.position] for each in group if each.voice == "user" and each.position in outcomes]
    return groups, context.call_blocks


def _lines_with(starts: Sequence[str], passages: Iterable[Passage]) -> Iterator[Passage]:
    """The first lines that hold any of those starts of words."""
    pattern = re.compile("|".join(map(re.escape, starts)))
    holders = (each for each in passages if pattern.search(each.text.lower()))
    lines = (line for each in holders for line in lines_of(each, LINE_CHARACTERS))
    return islice((line for line in lines if pattern.search(line.text.lower())), _LINES_READ)


def _outcomes(turns: Collection[int], archive: Archive, standing: Sequence[Passage]) -> dict[int, Passage]:
    """By the position of a person's turn, the opening of the agent's last words before a person spoke again."""
    said = archive.said({position for turn in turns for position in range(turn, turn + _STRETCH_MESSAGES)})
    by_position = {each.position: each for each in (*standing, *said) if each.voice in ("user", "agent")}
    positions = sorted(by_position)
    outcomes = {}
    for turn in turns:
        reply = None
        for position in islice(positions, bisect_right(positions, turn), None):
            if by_position[position].voice == "agent":
                reply = by_position[position]
            elif reply:
                break
        if reply:
            outcomes[turn] = opening(reply, _OUTCOME_CHARACTERS)
    return outcomes
