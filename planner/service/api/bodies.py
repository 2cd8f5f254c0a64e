"""What the API takes and gives, beside the shared types."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from eviction_planner.schemas.base import FormatName, Frozen, Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.cuts import Cut
from eviction_planner.schemas.reviews import Review, Status

MAX_INTEGER = 2**31 - 1
"""Of the store's columns."""
Whole = Annotated[int, Field(ge=0, le=MAX_INTEGER)]
Tokens = Annotated[int, Field(gt=0, le=MAX_INTEGER)]
Limit = Annotated[int, Field(ge=1, le=1000)]


class Body(Frozen):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=False)  # FastAPI warns if it is deferred


class TaskBody(Body):
    task_id: str


class FitBody(TaskBody):
    """Every other field is the rest of the provider's request: `tools`, `system`, the output limit and so on."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    messages: list[Json]
    parent_task_id: str | None = None
    user_id: str | None = None
    goal: str | None = None
    pinned: tuple[int, ...] = ()
    format: FormatName | None = None


class FitReply(Frozen):
    messages: list[Json]
    request: Json
    """The provider's whole request."""
    tokens: int
    cut: Cut | None
    """The cut that this call made."""
    format: FormatName
    receipt: Receipt
    """For `/v1/usage` and `/v1/overflow`, on any replica."""
    call: int | None
    """Its number in the record."""


class ContinuationBody(FitBody):
    max_output_tokens: Tokens


class PlanBody(TaskBody):
    items: list[Json]
    """Each has `item_id`, and either `content` or both `content_summary` and `tokens`."""
    goal: str
    keep_tokens: Whole
    parent_task_id: str | None = None
    user_id: str | None = None


class PlanReply(Frozen):
    kept: list[str]
    evicted: list[str]
    cut: Cut


class RecallBody(TaskBody):
    query: str
    max_tokens: Tokens = 500
    cut_id: Whole | None = None
    """The cut in force for the call that asks. By default, that of the task's latest call."""


class Recalled(Frozen):
    text: str


class Restored(Frozen):
    messages: list[Json]


class UsageBody(Body):
    receipt: Receipt
    usage: Json | list[Json] | None
    """The provider's usage, its whole response, or its stream's events."""


class OverflowBody(Body):
    receipt: Receipt
    error: Json | list[Any] | str
    """The provider's error body, or its text."""


class Overflowed(Frozen):
    overflowed: bool
    """If true, the next fit cuts deeper."""


class ReviewReply(Frozen):
    status: Status
    url: str
    review: Review


class Edits(Body):
    keep: tuple[str, ...] = ()
    evict: tuple[str, ...] = ()
    lift: tuple[str, ...] = ()


class Rejection(Body):
    note: str = ""


class Approval(Edits, Rejection):
    pass


class PurgeBody(Body):
    task_id: str | None = None
    user_id: str | None = None
    harness: str | None = None
    """With `user_id`: only this harness's tasks."""


class Purged(Frozen):
    task_ids: list[str]
