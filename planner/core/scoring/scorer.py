"""Step 3: what a scorer is asked, and what it answers. Ours and a user's own are called alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from eviction_planner.schemas.plan import Attempt, Guidance, InventoryItem, ItemScore, Strategy
from eviction_planner.schemas.settings import Weights

JUDGED = Guidance(line_leverage=16.0)
"""For marks from someone who has read the items. They know more than the ranking of lines does."""


@dataclass(frozen=True)
class ScoringRequest:
    """A snapshot. It holds no lock, and later calls of the task do not change it."""

    items: Sequence[InventoryItem]
    """Oldest first."""
    goal: str
    """What the agent is working on."""
    latest: str
    """A person's latest turns, then the agent's newest."""
    keep_tokens: int
    """The room for all that is not IMMUTABLE."""
    weights: Weights
    deadline: float
    """When the answer is due, by `time.monotonic()`."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """By item id, the full text where the planner has it."""
    rejection: str | None = None
    """On a retry, what the gate found wrong with the last answer."""

    def marks(self, item_id: str, *, recency: int, relevance: int, dependency: int, reasoning: str) -> ItemScore:
        """An item's three marks, each from 1 to 5, with the score that the weights make of them."""
        score = self.weights.score(recency, relevance, dependency)
        return ItemScore(
            item_id=item_id,
            recency=recency,
            relevance=relevance,
            dependency=dependency,
            score=score,
            reasoning=reasoning,
        )


class Scorer(Protocol):
    def score(self, request: ScoringRequest) -> Iterable[ItemScore]:
        """One score for each item. IMMUTABLE items may be left out."""


@dataclass(frozen=True)
class Plan:
    """Scores that have yet to pass the gate, with what the audit log says of where they came from."""

    scores: Sequence[ItemScore]
    strategy: Strategy
    guidance: Guidance = field(default_factory=Guidance)
    attempts: tuple[Attempt, ...] = ()
    prompt_version: str | None = None
    fallback_reason: str | None = None

    def __iter__(self) -> Iterator[ItemScore]:
        return iter(self.scores)


class PlanScorer(Scorer, Protocol):
    """A scorer that accounts for itself, and never raises."""

    def score(self, request: ScoringRequest) -> Plan: ...
