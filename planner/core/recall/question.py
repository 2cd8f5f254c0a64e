"""Whether a person's new turn concerns something that has left, and what of that answers it best."""

import re
import time
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.speakers import is_harness_text
from eviction_planner.core.recall.aftermath import with_aftermath
from eviction_planner.core.recall.excerpts import CallBlocks
from eviction_planner.core.recall.query import Query
from eviction_planner.core.recall.search import Ranking, is_short_turn
from eviction_planner.core.recall.sources import Archive, passages_of
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.archive import NEAR_TURNS, Matches
from eviction_planner.store.fulltext import PREFIX
from eviction_planner.store.words import folded

_SENTENCE = re.compile(r"(?:[^.!?\n。！？؟।]|[.!?](?=\w))+([?？؟\u037e])?")
_QUERY_CHARACTERS = 400
"""A longer turn holds a paste or a brief. What it asks stands at its start or its end."""
_CHUNKS_READ = 60
_MOST_HITS = 80
_QUESTION_COVERAGE, _STATEMENT_COVERAGE = 0.3, 0.6
"""How much of the weight of its content words one place in the archive must have: for a question, and for the rest."""
_WHOLLY_ASKED = 0.9
_LEAST_BUDGET_SHARE = 0.2
"""A turn that is all question gets the whole budget, and one that only mentions something gets its best few lines."""
_WORST_LINE_SHARE = 0.6
"""Of the best score. A line out of a long text says less alone than a whole turn does, so it must match better."""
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
    started = time.monotonic()
    text, asked_share = _what_it_asks(request[-1].message)
    query = Query(text)
    content = query.content
    if not content:
        return None
    standing = [*passages_of(request[:-1])]
    ranking = Ranking(query, _matches(query, archive, standing))
    hits = ranking.hits[:_MOST_HITS]
    known = max((hit.nearby_stems & content for hit in hits), key=ranking.weight, default=frozenset())
    least_share = _QUESTION_COVERAGE if asked_share else _STATEMENT_COVERAGE
    if ranking.weight(known) < least_share * ranking.weight(content) or len(known) < (1 if asked_share else 2):
        return None
    shown = "\n".join(_texts(request[:-1]))
    if _is_explained(ranking, known, shown):
        if asked_share < _WHOLLY_ASKED:
            return None
        asked_share = 0  # the request may only mention the thing, and not hold the answer
    worthy = (hit for hit in hits if is_short_turn(hit.passage) or hit.score >= _WORST_LINE_SHARE * hits[0].score)
    hits = [hit for hit in worthy if hit.passage.text.strip() not in shown]
    if not hits:
        return None
    groups, call_blocks = with_aftermath(hits, ranking, archive, standing)
    return Answer(ranking, groups, call_blocks, max(asked_share**2, _LEAST_BUDGET_SHARE), started)


def _matches(query: Query, archive: Archive, standing: Sequence[Passage]) -> Matches:
    """A turn may stay while its reply leaves, so the request's best turns count too, with their neighbours."""
    found = archive.matches(query.lookups, _CHUNKS_READ)
    held = {each: len(query.held_by(each.text) & query.content) for each in standing if is_short_turn(each)}
    turns = nlargest(_STANDING_TURNS, filter(held.get, held), key=held.__getitem__)
    near = archive.said({each.position + step for each in turns for step in range(-NEAR_TURNS, NEAR_TURNS + 1)})
    return found._replace(chunks=[*dict.fromkeys([*found.chunks, *turns, *near])])


def asks(turn: Message) -> bool:
    return _what_it_asks(turn)[1] > 0


def _what_it_asks(message: Message) -> tuple[str, float]:
    """Its two ends, and the share of them that is in sentences which end with a question mark."""
    turn = "\n".join(text.value for text in message.texts if not is_harness_text(text.value))
    half = _QUERY_CHARACTERS // 2
    text = turn if len(turn) <= _QUERY_CHARACTERS else f"{turn[:half]}\n{turn[-half:]}"
    sentences = [*_SENTENCE.finditer(text)]
    asked = sum(len(each[0]) for each in sentences if each[1])
    return text, asked and asked / sum(len(each[0]) for each in sentences)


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
