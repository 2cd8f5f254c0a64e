"""`planner.plan`: the same scoring, gate and log for a harness that has its own inventory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import ValidationError

from eviction_planner.core.cut.edits import Edits
from eviction_planner.core.inventory.item import clipped
from eviction_planner.core.models.credentials import masked
from eviction_planner.core.models.tokens import counter_for
from eviction_planner.core.review.proposal import Draft, Proposal
from eviction_planner.core.scoring.order import best_first
from eviction_planner.core.scoring.scorer import PlanScorer
from eviction_planner.core.scoring.session import score_inventory
from eviction_planner.core.watch import too_many_tokens
from eviction_planner.schemas.base import Frozen, first_problem
from eviction_planner.schemas.cuts import CutRecord, event_of
from eviction_planner.schemas.errors import CannotFit, InvalidHistory
from eviction_planner.schemas.plan import IMMUTABLE, PROTECTED, InventoryItem
from eviction_planner.schemas.settings import Settings

MAX_ITEMS = 100_000


class Inventory(Frozen):
    items: tuple[InventoryItem, ...]
    contents: dict[str, str]
    """By item id, the full text where the caller gave it. It is stored only for a review."""

    @property
    def oldest_first(self) -> list[InventoryItem]:
        return sorted(self.items, key=lambda item: -item.age_in_turns)


def read_inventory(items: Iterable[InventoryItem | Mapping[str, Any]], model: str) -> Inventory:
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise InvalidHistory(f"`items` must be a list of inventory items, and is a {type(items).__name__}.")
    inventory, contents = [], {}
    for index, item in enumerate(items):
        if index >= MAX_ITEMS:
            raise InvalidHistory(f"The inventory is over the limit of {MAX_ITEMS:,} items.")
        try:
            given = InventoryItem.model_validate(_with_measures(item, model))
        except ValidationError as error:
            raise InvalidHistory(f"items[{index}] is not an inventory item. {first_problem(error)}.") from None
        inventory.append(given.model_copy(update={"content_summary": masked(given.content_summary)}))
        if isinstance(item, Mapping) and "content" in item:
            contents[inventory[-1].item_id] = item["content"]
    for item_id, count in Counter(item.item_id for item in inventory).most_common(1):
        if count > 1:
            raise InvalidHistory(f"{count} items have the id {item_id!r}. Give each its own.")
    return Inventory(items=tuple(inventory), contents=contents)


def _with_measures(item: object, model: str) -> object:
    match item:
        case {"content": str(content), **fields}:
            return {"content_summary": clipped(content), "tokens": counter_for(model).text(content), **fields}
    return item


class PlanDraft(Draft):
    inventory: Inventory
    keep_tokens: int
    model: str
    goal: str = ""

    @classmethod
    def scored(
        cls, task_id: str, inventory: Inventory, goal: str, keep_tokens: int, own: PlanScorer | None, settings: Settings
    ) -> Self:
        floor_tokens = sum(item.tokens for item in inventory.items if IMMUTABLE in item.tags)
        if floor_tokens > keep_tokens:
            raise CannotFit(f"The IMMUTABLE items hold {floor_tokens:,} tokens, and keep_tokens is {keep_tokens:,}.")
        items, room_tokens = inventory.oldest_first, keep_tokens - floor_tokens
        results = score_inventory(
            task_id, own, settings, items, goal=goal, latest="", keep_tokens=room_tokens, texts=dict(inventory.contents)
        )
        return cls(results=results, inventory=inventory, keep_tokens=keep_tokens, model=settings.model or "", goal=goal)

    def propose(self, settings: Settings, edits: Edits) -> Proposal:
        edits.check(self.inventory.items)
        edits.check_lifts(())
        kept = self._kept() | dict.fromkeys(edits.keep, "a reviewer kept it")
        scores, events = self.results.scoring.scores, []
        for item in self.inventory.items:
            if item.item_id in kept and item.item_id not in edits.evict:
                events.append(event_of(item, scores[item.item_id], "kept", kept[item.item_id], item.tokens))
            else:
                rule = "a reviewer evicted it" if item.item_id in edits.evict else "no room for it"
                events.append(event_of(item, scores[item.item_id], "evicted", rule, 0))
        tokens = sum(event.tokens_kept for event in events)
        cut = self.results.cut(
            kind="plan",
            trigger="requested",
            model=self.model,
            format=None,
            window_tokens=self.keep_tokens,
            tokens_before=sum(item.tokens for item in self.inventory.items),
            tokens_after=tokens,
            events=events,
        )
        problem = too_many_tokens(tokens, self.keep_tokens) if tokens > self.keep_tokens else None
        return Proposal(
            CutRecord(cut=cut), self.keep_tokens, problem, self.inventory.contents.copy, dict, goal=self.goal
        )

    def _kept(self) -> dict[str, str]:
        """By tag, then by score, while there is room. An item brings along what it depends on, if that fits too."""
        scoring, by_id = self.results.scoring, {item.item_id: item for item in self.inventory.items}
        kept = {item.item_id: IMMUTABLE for item in self.inventory.items if IMMUTABLE in item.tags}
        free_tokens = self.keep_tokens - sum(by_id[item_id].tokens for item_id in kept)
        ranked = sorted(
            best_first(self.inventory.oldest_first, scoring.scores), key=lambda item: PROTECTED not in item.tags
        )
        for item in ranked:
            if item.item_id not in kept and item.tokens <= free_tokens:
                kept[item.item_id] = "protected" if PROTECTED in item.tags else "among the best that fit"
                free_tokens -= item.tokens
            elif item.item_id not in kept and scoring.guidance.by_age and PROTECTED not in item.tags:
                break
            wanted = item.item_id in kept and PROTECTED not in item.tags and not scoring.guidance.by_age
            for needed in (by_id[each] for each in item.depends_on if wanted and each in by_id):
                if needed.item_id not in kept and needed.tokens <= free_tokens:
                    kept[needed.item_id] = "a kept item depends on it"
                    free_tokens -= needed.tokens
        return kept
