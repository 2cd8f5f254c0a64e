"""Whether a person's new turn concerns something that has left, or only shares some words with it."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from eviction_planner.core.formats.message import Message
from eviction_planner.core.inventory.speakers import is_harness_text
from eviction_planner.core.recall.search import Hit, Ranking, is_short_turn

_SENTENCE = re.compile(r"(?:[^.!?\n。！？؟।]|[.!?](?=\w))+([?？؟\u037e])?")
_QUERY_CHARACTERS = 400
"""A longer turn holds a paste or a brief. What it asks stands at its start or its end."""
_QUESTION_COVERAGE, _STATEMENT_COVERAGE = 0.3, 0.6
"""How much of the weight of its content words one place in the archive must have: for a question, and for the rest."""
_CHANCE_PLACES = 8
"""Words that would meet in more places than this by chance point to none of them."""
_ECHO_WEIGHT = 0.5
"""For a word of the agent's last reply. The person has probably taken it from there, and not from the past."""


class Turn(NamedTuple):
    text: str
    """The two ends of what the person wrote."""
    questions: str
    """Its sentences that end with a question mark."""
    asked_share: float

    @classmethod
    def of(cls, message: Message) -> Turn:
        whole = "\n".join(text.value for text in message.texts if not is_harness_text(text.value))
        half = _QUERY_CHARACTERS // 2
        text = whole if len(whole) <= _QUERY_CHARACTERS else f"{whole[:half]}\n{whole[-half:]}"
        sentences = [*_SENTENCE.finditer(text)]
        questions = "".join(each[0] for each in sentences if each[1])
        return cls(text, questions, len(questions) / (sum(len(each[0]) for each in sentences) or 1))


class Concern(NamedTuple):
    known: frozenset[str]
    """The turn's content terms that the archive's best place has."""
    asked_share: float


def concern_of(turn: Turn, ranking: Ranking, hits: Sequence[Hit], reply: str) -> Concern | None:
    """`reply` is the agent's last. A turn whose questions match nothing may still match as a statement."""
    query, content = ranking.query, frozenset(ranking.query.content)
    echoed, least_evidence = query.held_by(reply), math.log(max(ranking.chunk_count / _CHANCE_PLACES, 1))

    def evidence(stems: frozenset[str]) -> float:
        return ranking.weight(stems - echoed) + _ECHO_WEIGHT * ranking.weight(stems & echoed)

    def best(terms: frozenset[str], places: Sequence[frozenset[str]], coverage: float) -> frozenset[str]:
        """Stop words count as evidence too, since the lists hold words such as "open" and "work"."""
        least_known = coverage * ranking.weight(terms & content)
        telling = (place & terms & content for place in places if evidence(place & terms) >= least_evidence)
        known = max(telling, key=ranking.weight, default=frozenset())
        return known if ranking.weight(known) >= least_known else frozenset()

    asked = query.held_by(turn.questions)
    if known := best(asked, [hit.nearby_stems for hit in hits], _QUESTION_COVERAGE):
        return Concern(known, turn.asked_share)
    # Five turns together hold most of any small talk, so a statement must match one.
    places = [hit.stems if is_short_turn(hit.passage) else hit.nearby_stems for hit in hits]
    known = best(content, places, _STATEMENT_COVERAGE)
    return Concern(known, 0) if len(known) > 1 else None
