"""Model calls, and what a task has learned from them."""

from datetime import datetime
from typing import NamedTuple

from eviction_planner.schemas.base import Frozen


class Usage(Frozen):
    """A provider's bill for one call, in one shape."""

    input_tokens: int
    """The whole prompt, cache reads and writes included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_hour_tokens: int = 0
    """Those of the writes that live for an hour."""
    context_tokens: int | None = None
    """The size of the prompt in the window. None where the bill adds up several inner calls and does not tell."""


class Call(Frozen):
    """One model call of a task."""

    task_id: str
    timestamp: datetime
    step: int
    request_hash: str
    """The same for a retry. A reported call replaces the unreported one with its hash."""
    model: str
    cut_id: int | None
    """The cut that was in force."""
    counted_tokens: int
    """The planner's own count of the request."""
    reported: bool
    """Whether `usage` is the provider's, and not the planner's own count."""
    usage: Usage
    cost_usd: float | None
    cache_warning: str | None = None

    @property
    def cache_read_share(self) -> float | None:
        return (
            self.usage.cache_read_tokens / self.usage.input_tokens
            if self.reported and self.usage.input_tokens
            else None
        )


class Calibration(Frozen):
    """What the provider has said about our counts for one model in one task."""

    counted_tokens: int = 0
    reported_tokens: int = 0
    """The provider's size for the request that we counted as `counted_tokens`."""
    ceiling_tokens: int | None = None
    """By our count, the most that the provider takes. Known after an overflow."""
    ceiling_bytes: int | None = None
    """The same, after a refusal of a request that was mostly media."""
    refused_step: int = 0
    hold_steps: int = 0
    """For how many steps from the latest refusal the ceilings hold. It outlasts them, to grow with the next one."""

    @property
    def has_ceiling(self) -> bool:
        return self.ceiling_tokens is not None or self.ceiling_bytes is not None

    def lifted(self) -> Calibration:
        return self.model_copy(update={"ceiling_tokens": None, "ceiling_bytes": None})


class TaskRow(NamedTuple):
    """The one small row that an ordinary call reads."""

    version: str
    """A random token that changes with each cut and pin, and with each review's status."""
    head_cut_id: int | None
    """The cut in force on the latest call's branch."""
    active_at: float
    """Seconds since the epoch."""
    spent_tokens: int
    spent_usd: float
    """Calls and scorer requests."""
    calibrations: dict[str, Calibration]
    """By model."""
    steps: int = 0
    """As of its latest logged call."""


class Spending(NamedTuple):
    """What the caps of a run count."""

    steps: int = 0
    tokens: int = 0
    usd: float = 0.0


class Receipt(Frozen):
    """All that is needed to record a call's usage or overflow later, on any replica. It holds no content."""

    task_id: str
    model: str
    name: str | None = None
    """What the request called that model, if it used an alias."""
    step: int
    request_hash: str
    cut_id: int | None
    head_cut_id: int | None = None
    """The task's current cut after the call. It differs from `cut_id` for a side call, and after a compaction."""
    follows: int | None = None
    """The last cut before the harness compacted this history."""
    raw_tokens: int
    """Our count of the request, before calibration."""
    tokens: int
    stable_tokens: int
    """How much of the request the previous call sent too, as far as this process saw."""
    caller_changed: str | None
    """What the caller changed inside that part, if anything."""
    size_bytes: int = 0
    image_count: int = 0
    is_partial: bool = False
    """Whether it refers to items that the provider holds, so that our count may be far too low."""
    shadow: bool = False
    """Whether the request went out as it came, in shadow mode. The counts are then of that request."""
