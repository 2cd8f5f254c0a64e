"""The record of every call."""

from datetime import datetime
from typing import NamedTuple

from eviction_planner.schemas.base import FormatName, Frozen, Json
from eviction_planner.schemas.calls import Call


class RecordedCall(Frozen):
    """One request that went out. It holds no content."""

    task_id: str
    number: int
    """From 1, in the order in which the task's calls were stored. A retry has its own."""
    timestamp: datetime
    step: int
    """One more than the model's turns in its history."""
    model: str
    format: FormatName
    cut_id: int | None
    """The cut that was in force."""
    tokens: int
    """The planner's own count."""
    request_hash: str
    shadow: bool = False
    """Whether it went out as it came, in shadow mode."""
    shadow_cut_id: int | None = None
    """The cut that enforcing would then have had in force."""
    shadow_refusal: str | None = None
    """Why enforcing would have stopped it, if no cut could make it fit."""
    is_lost: bool = False
    """Whether its request could not be kept until the store was back."""
    steps_missing: int = 0
    """How many steps just before this one have no recorded call."""
    bill: Call | None = None
    """If the provider's usage was recorded."""

    @property
    def calls_missing(self) -> int:
        """Those just before it that the record lacks, and itself if its request was lost."""
        return self.steps_missing + self.is_lost

    @property
    def gap(self) -> str:
        """What the record lacks here, for a person. Empty if nothing."""
        first, last = self.step - self.steps_missing, self.step - 1
        steps = f"step {last:,}" if first == last else f"steps {first:,} to {last:,}"
        missing = f"No call was recorded for {steps}. " if self.steps_missing else ""
        return (missing + "Its request was lost while the store was unavailable." * self.is_lost).strip()


class CallContent(NamedTuple):
    """The calls of a run share the objects that they have in common, so do not edit them."""

    call: RecordedCall
    request: Json
    """As it went out."""
    history: list[Json]
    """The caller's messages, had nothing ever been evicted. Cache markers are left out."""
