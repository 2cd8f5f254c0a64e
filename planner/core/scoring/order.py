"""The order in which scores let items stay, for a cut, a plan and a continuation alike."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from eviction_planner.schemas.plan import ItemScore
from eviction_planner.schemas.settings import Settings


class _Named(Protocol):
    @property
    def item_id(self) -> str: ...


def best_first[T: _Named](oldest_first: Sequence[T], scores: Mapping[str, ItemScore]) -> list[T]:
    """Of equals, the newest is first."""
    return sorted(reversed(oldest_first), key=lambda item: -scores[item.item_id].score)


def composite(score: ItemScore, settings: Settings) -> float:
    return settings.weights.composite(score.recency, score.relevance, score.dependency)


def may_stay_whole(score: ItemScore, settings: Settings) -> bool:
    return composite(score, settings) > settings.preservation_threshold
