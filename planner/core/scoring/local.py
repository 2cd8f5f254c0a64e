"""The scorer that needs no model. Its marks and reasons come from what the agent went on to do."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eviction_planner.core.digest.evidence import Evidence, Reuse
from eviction_planner.core.digest.term_matrix import Flags, TermMatrix, best_of_each
from eviction_planner.core.digest.terms import Kind, Vocabulary
from eviction_planner.core.inventory.item import Item
from eviction_planner.core.scoring.scorer import Plan, ScoringRequest
from eviction_planner.schemas.digest import item_id_at
from eviction_planner.schemas.plan import IMMUTABLE, Guidance, InventoryItem, ItemScore
from eviction_planner.schemas.settings import Weights

_DEPENDANTS_FOR_MARKS = (1, 2, 3, 5)
"""How many later steps must have built on an item for a dependency of 2, 3, 4 and 5."""
_SHORTEST_WORD_BYTES = 5
_QUOTE_CHARACTERS = 48
_CLOSENESS = (
    "nothing in common with {}",
    *(f"in the {quarter} quarter of items by words shared with {{}}" for quarter in ("last", "third", "second", "top")),
)
_GUIDANCE = Guidance(lines_first_tokens=8_000)
"""The ranking of lines has seen the same evidence, and picks better than these marks pick whole items."""


@dataclass(frozen=True)
class LocalScorer:
    evidence: Evidence | None = None
    """None for a harness's own items, of which only the summaries and the stated dependencies are known."""

    def score(self, request: ScoringRequest) -> Plan:
        if self.evidence is None:
            return Plan(inventory_scores(request.items, request.goal, request.weights), "local", _GUIDANCE)
        return Plan(local_scores(self.evidence.items, self.evidence, request.weights), "local", _GUIDANCE)


class Mark(NamedTuple):
    value: int
    reason: str


def local_scores(items: Sequence[Item], evidence: Evidence, weights: Weights) -> list[ItemScore]:
    """One score for each item, oldest first."""
    vocabulary = evidence.vocabulary
    focus = vocabulary.among(evidence.asked) | evidence.written.held(evidence.latest, len(vocabulary))
    relevances = _relevances(evidence.held, focus, vocabulary, "the task or the latest steps")
    ages = [items[-1].turn - item.turn for item in items]
    scores = []
    for item, recency, relevance in zip(items, _recencies(ages), relevances, strict=True):
        dependency = _reuse(evidence.reuses.get(item.position, ()))
        if rerun := evidence.superseded.get(item.position):
            dependency = Mark(1, f"superseded by {item_id_at(rerun)}, which made the same call")
        scores.append(_score(item.item_id, item.tags, (recency, relevance, dependency), weights))
    return scores


def inventory_scores(inventory: Sequence[InventoryItem], goal: str, weights: Weights) -> list[ItemScore]:
    vocabulary = Vocabulary()
    held = vocabulary.read([item.content_summary.casefold() for item in inventory]).matrix
    wanted = vocabulary.read([goal.casefold()]).matrix
    relevances = _relevances(held, wanted.holders(len(vocabulary)) > 0, vocabulary, "the goal")
    recencies = _recencies([item.age_in_turns for item in inventory])
    dependants = defaultdict(list)
    for item in inventory:
        for needed in dict.fromkeys(item.depends_on):
            dependants[needed].append(item.item_id)
    return [
        _score(item.item_id, item.tags, (recency, relevance, _dependency(dependants[item.item_id])), weights)
        for item, recency, relevance in zip(inventory, recencies, relevances, strict=True)
    ]


def _score(item_id: str, tags: Sequence[str], marks: tuple[Mark, Mark, Mark], weights: Weights) -> ItemScore:
    recency, relevance, dependency = (5, 5, 5) if IMMUTABLE in tags else (mark.value for mark in marks)
    reasoning = "IMMUTABLE" if IMMUTABLE in tags else "; ".join(mark.reason for mark in reversed(marks))
    return ItemScore(
        item_id=item_id,
        recency=recency,
        relevance=relevance,
        dependency=dependency,
        score=weights.score(recency, relevance, dependency),
        reasoning=reasoning,
    )


def _recencies(ages_in_turns: Sequence[int]) -> list[Mark]:
    span = max(ages_in_turns, default=0) + 1
    return [
        Mark(5 - 5 * age // span, f"{age} turn{'s' * (age > 1)} old" if age else "of the latest turn")
        for age in ages_in_turns
    ]


def _relevances(held: TermMatrix, focus: Flags, vocabulary: Vocabulary, name: str) -> list[Mark]:
    """Items are ranked by how densely they hold the terms of `focus`, the rare ones counting most."""
    shared = held.only(focus & (vocabulary.kinds != Kind.WORDING) & (vocabulary.sizes >= _SHORTEST_WORD_BYTES))
    rarity = np.log((held.row_count + 1) / np.maximum(shared.holders(len(vocabulary)), 1))
    densities = shared.total(rarity) / np.sqrt(held.sizes + 1)
    ranked = np.sort(densities[densities > 0])
    values = 1 + np.ceil(4 * np.searchsorted(ranked, densities, "right") / max(len(ranked), 1))
    marks = [Mark(int(value), _CLOSENESS[int(value) - 1].format(name)) for value in values]
    # Only a path, an id or the like is evidence that a person would accept. Any two texts share plain words.
    literals = shared.only(vocabulary.kinds == Kind.LITERAL)
    best = best_of_each(literals.rows, (rarity * vocabulary.sizes)[literals.terms])
    for row, example in zip(literals.rows[best].tolist(), vocabulary.named(literals.terms[best]), strict=True):
        marks[row] = Mark(marks[row].value, f"names {_quoted(example)}, which is also in {name}")
    return marks


def _reuse(reuses: Sequence[Reuse]) -> Mark:
    if not reuses:
        return Mark(1, "no later step reused what it introduced")
    what = _quoted(reuses[-1].example) if reuses[-1].example else "a line"
    others = len(reuses) - 1
    reason = f"{item_id_at(reuses[-1].by)} reused {what} from it"
    reason += f", and {others} more step{'s' * (others > 1)} drew on it" if others else ""
    return _depended_on(len(reuses), reason)


def _dependency(dependants: Sequence[str]) -> Mark:
    if not dependants:
        return Mark(1, "nothing depends on it")
    others = f" and {len(dependants) - 1} more" if len(dependants) > 1 else ""
    return _depended_on(len(dependants), f"needed by {dependants[-1]}{others}")


def _depended_on(dependant_count: int, reason: str) -> Mark:
    return Mark(1 + bisect_right(_DEPENDANTS_FOR_MARKS, dependant_count), reason)


def _quoted(term: str) -> str:
    return f'"{term}"' if len(term) <= _QUOTE_CHARACTERS else f'"…{term[-_QUOTE_CHARACTERS:]}"'
