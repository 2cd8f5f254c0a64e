"""What, of all that has left, best answers a person's new turn."""

import re
import time
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.recall.aftermath import with_aftermath
from eviction_planner.core.recall.concern import Turn, concern_of
from eviction_planner.core.recall.excerpts import CallBlocks
from eviction_planner.core.recall.query import Query
from eviction_planner.core.recall.search import Hit, Ranking, is_short_turn
from eviction_planner.core.recall.sources import Archive, passages_of
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.archive import NEAR_TURNS, Matches
from eviction_planner.store.fulltext import PREFIX
from eviction_planner.store.words import folded

_CHUNKS_READ = 60
_MOST_HITS = 80
_WHOLLY_ASKED = 0.9
_LEAST_BUDGET_SHARE = 0.2
"""A turn that is all question gets the whole budget, and one that only mentions something gets its best few lines."""
_WORST_LINE_SHARE = 0.6
"""Of the best score. A line out of a long text says less alone than a whole turn does, so it must match better."""
_MOST_OTHER_LINES = 4
_STANDING_TURNS = 8
_PLACES_READ = 40
_PLACE_CHARACTERS = 150


class Answer(NamedTuple):
    ranking: Ranking
    groups: list[list[Passage]]
    """Best first. Each is a line that the request does not show, and then what must be shown with it."""
    call_blocks: CallBlocks
    budget_share: float
    started: float
    """When the search began, by `time.monotonic()`."""


def answer_for(archive: Archive, request: Sequence[PositionedMessage]) -> Answer | None:
    """For the turn that ends `request`."""
    started, turn = time.monotonic(), Turn.of(request[-1].message)
    query = Query(turn.text)
    if not query.content:
        return None
    standing = [*passages_of(request[:-1])]
    ranking = Ranking(query, _matches(query, archive, standing))
    hits = ranking.hits[:_MOST_HITS]
    reply = next((each.message.text for each in reversed(request) if each.message.role == "assistant"), "")
    concern = concern_of(turn, ranking, hits, reply)
    if concern is None:
        return None
    shown = "\n".join(_texts(request[:-1]))
    is_explained = _is_explained(ranking, concern.known, shown)
    # To a plain question, the request may only mention the thing and not hold the answer.
    if is_explained and concern.asked_share < _WHOLLY_ASKED:
        return None
    hits = [*_worthy(hits, shown, None if is_explained else concern.known)]
    if not hits:
        return None
    groups, call_blocks = with_aftermath(hits, ranking, archive, standing)
    return Answer(ranking, groups, call_blocks, max(concern.asked_share**2, _LEAST_BUDGET_SHARE), started)


def _worthy(hits: Sequence[Hit], shown: str, missing: frozenset[str] | None) -> Iterator[Hit]:
    """Any number of turns, and of lines that have all the terms which the request lacks. Of other lines, a few."""
    other_lines = 0
    for hit in hits:
        if hit.passage.text.strip() in shown:
            continue
        if is_short_turn(hit.passage):
            yield hit
        elif hit.score >= _WORST_LINE_SHARE * hits[0].score:
            is_whole = missing is not None and missing <= hit.stems
            other_lines += not is_whole
            if is_whole or other_lines <= _MOST_OTHER_LINES:
                yield hit


def _matches(query: Query, archive: Archive, standing: Sequence[Passage]) -> Matches:
    """A turn may stay while its reply leaves, so the request's best turns count too, with their neighbours."""
    found = archive.matches(query.lookups, _CHUNKS_READ)
    held = {each: len(query.held_by(each.text) & query.content) for each in standing if is_short_turn(each)}
    turns = nlargest(_STANDING_TURNS, filter(held.get, held), key=held.__getitem__)
    near = archive.said({each.position + step for each in turns for step in range(-NEAR_TURNS, NEAR_TURNS + 1)})
    return found._replace(chunks=[*dict.fromkeys([*found.chunks, *turns, *near])])


def _texts(messages: Sequence[PositionedMessage]) -> Iterator[str]:
    for each in messages:
        message = each.message
        yield message.text
        yield from (call.arguments for call in message.calls)
        yield from (result.text for result in message.results)


def _is_explained(ranking: Ranking, known: frozenset[str], shown: str) -> bool:
    """Whether one place in the request has all the words that the archive's best place has."""
    rarest = max(sorted(known), key=ranking.weights.__getitem__)
    start, text = ranking.query.terms[rarest].lookups[0].removesuffix(PREFIX), folded(shown)
    places = islice(re.finditer(re.escape(start), text), _PLACES_READ)
    around = (text[max(0, each.start() - _PLACE_CHARACTERS) : each.end() + _PLACE_CHARACTERS] for each in places)
    return any(known <= ranking.query.held_by(each) for each in around)
