"""What a reviewer may change in a cut, a plan or a continuation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from eviction_planner.core.inventory.item import Item
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.errors import InvalidDecision
from eviction_planner.schemas.plan import IMMUTABLE, InventoryItem


@dataclass(frozen=True)
class Edits:
    keep: Collection[str] = ()
    """The ids of items, and of single lines."""
    evict: Collection[str] = ()
    lift: Collection[str] = ()
    """The ids of earlier decisions that are to hold no longer."""
    archived: Sequence[Passage] = ()
    """The whole texts of the named items that earlier cuts removed."""
    quoted: Sequence[Passage] = ()
    """What the request quotes before this cut, in the digest or brought back."""
    proposed: Sequence[Passage] = ()
    """The digest's lines as they were proposed, which an edit of something else must not cost."""

    def __bool__(self) -> bool:
        return bool(self.keep or self.evict or self.lift)

    def check(self, inventory: Sequence[InventoryItem | Item], others: Collection[str] = ()) -> None:
        """`others` are the ids that may be named beside the inventory's."""
        tags = {item.item_id: item.tags for item in inventory}
        for item_id in (*self.keep, *self.evict):
            if item_id not in tags and item_id not in others:
                raise InvalidDecision(f"There is no item {item_id!r:.60} in this review.")
            if item_id in self.keep and item_id in self.evict:
                raise InvalidDecision(f"{item_id} cannot be both kept and evicted.")
            if item_id in self.evict and IMMUTABLE in tags.get(item_id, ()):
                raise InvalidDecision(f"{item_id} is IMMUTABLE, so it cannot be evicted.")

    def check_lifts(self, standing_ids: Collection[str]) -> None:
        for name in sorted({*self.lift}.difference(standing_ids)):
            raise InvalidDecision(f"No earlier decision on {name!r:.60} is in force, so none can be lifted.")


NO_EDITS = Edits()
