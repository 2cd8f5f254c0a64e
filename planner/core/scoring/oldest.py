"""The plan of last resort: the older an item, the sooner it goes."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from eviction_planner.core.scoring.scorer import Plan, ScoringRequest
from eviction_planner.schemas.plan import IMMUTABLE, Attempt, Guidance, InventoryItem, ItemScore

logger = logging.getLogger("eviction_planner")


class OldestFirstScorer:
    def score(self, request: ScoringRequest) -> Plan:
        return Plan(oldest_first_scores(request.items), "oldest_first")


def fallback(
    request: ScoringRequest, scorer: str, reason: str, attempts: tuple[Attempt, ...] = (), version: str | None = None
) -> Plan:
    """What stands in for the plan that `scorer` did not give."""
    logger.warning("%s gave no plan, so this cut is oldest-first. %s", scorer, reason)
    plan, guidance = OldestFirstScorer().score(request), Guidance(by_age=True, wants_review=True)
    return replace(plan, guidance=guidance, attempts=attempts, prompt_version=version, fallback_reason=reason)


def oldest_first_scores(inventory: Sequence[InventoryItem]) -> list[ItemScore]:
    """Marks that rise by fifths of the inventory. The cut breaks ties by age, so the order is exact."""
    evictable = [item.item_id for item in inventory if IMMUTABLE not in item.tags]
    scores = []
    for rank, item_id in enumerate(evictable):
        mark = 1 + 5 * rank // len(evictable)
        scores.append(
            ItemScore(
                item_id=item_id,
                recency=mark,
                relevance=mark,
                dependency=mark,
                score=(mark - 1) / 4,
                reasoning=f"oldest first: {rank + 1} of {len(evictable)}",
            )
        )
    return scores
