"""What the store tells of tasks, purges and its own integrity."""

from datetime import datetime
from typing import NamedTuple

from eviction_planner.schemas.base import FormatName, Frozen, Json
from eviction_planner.schemas.cuts import CutFingerprint, Event, Kind, RecallFingerprint
from eviction_planner.schemas.reviews import Review


class TaskState(NamedTuple):
    """One consistent snapshot of all that decides what a task sends."""

    version: str | None
    """None for a task that the store has not seen."""
    fingerprints: dict[int, CutFingerprint]
    """By cut id, oldest first."""
    pins: frozenset[str]
    reviews: tuple[Review, ...]
    """Those whose cut has not applied, oldest first."""
    recalls: dict[int, RecallFingerprint] = {}
    """By their ids in the log, oldest first."""
    windows: dict[int, tuple[str, int]] = {}
    """By cut, the model and the window that it was made for. A reviewed cut holds for any, and is left out."""
    hidden: frozenset[int] = frozenset()
    """The shadow cuts that the rest leaves out."""


class OriginalRequest(NamedTuple):
    """The parts of a request. Its format knows which field each belongs in."""

    format: FormatName
    model: str
    system: str | list[Json] | None
    tools: list[Json]
    messages: list[Json]


class TaskSummary(Frozen):
    task_id: str
    active_at: datetime
    cuts: int
    calls: int
    shadow_cuts: int = 0
    """Those of `cuts` that were only logged."""
    pending_reviews: int
    spent_tokens: int
    spent_usd: float
    parent_task_id: str | None = None
    unpriced_calls: int = 0
    """Those whose cost is not known, and so is not in `spent_usd`."""


class ScorerUse(NamedTuple):
    """A task's requests to a model, for scores and for checkpoints."""

    requests: int
    failed_requests: int
    cost_usd: float | None
    """None if no request has a price."""
    fallback_cut_ids: list[int]


class Purge(Frozen):
    """All that the log keeps of a purged task."""

    task_id: str
    timestamp: datetime
    cuts: int


class Verification(Frozen):
    entries: int
    head_hash: str
    problems: tuple[str, ...]
    """Each names a row. There are none if the log is intact."""


class Finding(Frozen):
    """One time that the agent lost some text, or the word that it never did."""

    cut_id: int
    """The cut after which the request no longer held it. If it was never lost, the last that dealt with its item."""
    kind: Kind = "cut"
    timestamp: datetime
    event: Event
    """Of the item that held it last."""
    item_cut_id: int | None = None
    """The cut of `event`, if that was an earlier one and the text lived on in the digest."""
    is_lost: bool = True
    first_call: int | None = None
    last_call: int | None = None
    """The calls that lacked it, counted from 1. There is no last one unless the store has seen it come back."""
    excerpt: str
    """The text with a little of what stood around it."""
    in_digest: bool
    """Whether the digest now in force shows the text."""
    shadow: bool = False
    """Whether the cut was only logged, so that the agent would have lost the text and did not."""
    on_branch: bool = True
    """False if the cut was made for an earlier or another version of the task's history."""

    @property
    def has_original(self) -> bool:
        """Whether the archive holds its item's text."""
        return self.kind != "plan" and self.event.action != "kept"
