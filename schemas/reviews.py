"""A person's review of a cut."""

from datetime import datetime
from typing import Literal

from eviction_planner.schemas.base import Frozen
from eviction_planner.schemas.cuts import Cut, Event, Kind, Prefix, Standing
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.fates import AtRisk, Piece

Status = Literal["pending", "stale", "approved", "rejected"]


class Decision(Frozen):
    approved: bool
    reviewer: str
    timestamp: datetime
    note: str = ""
    keep: tuple[str, ...] = ()
    evict: tuple[str, ...] = ()
    """With `keep`, the reviewer's edits, by the ids of items and of lines."""


class Review(Frozen):
    id: str
    task_id: str
    kind: Kind
    opened_at: datetime
    parent_id: int | None
    """The cut that was in force."""
    seen: Prefix
    """The history that the review is about, without a passing note at its end.

    For a plan or a continuation it is all of the history, and the hash covers the arguments too.
    """
    after_the_fact: bool = False
    """True for a fallback cut that applied without review. The decision is a record, and changes nothing."""
    stale: bool = False
    """True if it was undecided when the task moved on to something else. It ends if the task comes back."""
    blocked_at: datetime | None = None
    """When a call first stopped to wait for it."""
    decision: Decision | None = None
    cut_id: int | None = None
    """Set once the cut has applied."""

    @property
    def status(self) -> Status:
        if self.decision is None:
            return "stale" if self.stale else "pending"
        return "approved" if self.decision.approved else "rejected"


class ItemPreview(Frozen):
    event: Event
    text: str
    """The item in full."""
    stays: str
    """What would be sent of it."""
    pieces: tuple[Piece, ...] = ()
    """Its text, split wherever its fate changes."""

    @property
    def item_id(self) -> str:
        return self.event.item_id


class EarlierItem(Frozen):
    """An item that an earlier cut removed, of which the request holds lines before or after this one."""

    item_id: str
    pieces: tuple[Piece, ...]


class SideEffects(Frozen):
    """What a reviewer's edits change beside what they name, against the cut as it was proposed."""

    lost: tuple[Passage, ...] = ()
    gained: tuple[Passage, ...] = ()
    checkpoint_lost: tuple[str, ...] = ()


class Preview(Frozen):
    """A review's cut as it would apply, with the given edits."""

    review: Review
    cut: Cut
    items: tuple[ItemPreview, ...]
    checkpoint: str
    """The model's checkpoint as it would be sent, or empty."""
    earlier_lines: str = ""
    """What the digest would still quote of items that earlier cuts removed."""
    limit_tokens: int
    """The most that the result may hold."""
    earlier: tuple[EarlierItem, ...] = ()
    checkpoint_lost: tuple[str, ...] = ()
    """The statements of the last cut's checkpoint that this one does not repeat."""
    at_risk: tuple[AtRisk, ...] = ()
    watch_words: tuple[str, ...] = ()
    side_effects: SideEffects = SideEffects()
    standing: Standing = Standing()
    """The decisions that earlier reviews left in force."""
    lifted: tuple[str, ...] = ()
    """The ids of those that the edits lift."""
    carried_before: dict[str, tuple[str, ...]] = {}
    """For each item that carried a record of the last digest, the ids of the items in it."""
    carriers: tuple[str, ...] = ()
    """The ids of the items that would carry the new digest."""
    goal: str = ""
    escalation: str | None = None
    """Why a continuation is not safe to go on from."""
