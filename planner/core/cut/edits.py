"""What a reviewer may change in a cut, a plan or a continuation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from eviction_planner.schemas.errors import InvalidDecision
from eviction_planner.schemas.plan import IMMUTABLE, InventoryItem


@dataclass(frozen=True)
class Edits:
    keep: Collection[str] = ()
    evict: Collection[str] = ()

    def check(self, inventory: Sequence[InventoryItem]) -> None:
        tags = {item.item_id: item.tags for item in inventory}
        for item_id in (*self.keep, *self.evict):
            if item_id not in tags:
                raise InvalidDecision(f"There is no item {item_id!r:.60} in this review.")
            if item_id in self.keep and item_id in self.evict:
                raise InvalidDecision(f"{item_id} cannot be both kept and evicted.")
            if item_id in self.evict and IMMUTABLE in tags[item_id]:
                raise InvalidDecision(f"{item_id} is IMMUTABLE, so it cannot be evicted.")


NO_EDITS = Edits()
