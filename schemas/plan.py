"""The inventory that is scored, and the scores that come back."""

from typing import Literal

from pydantic import Field

from eviction_planner.schemas.base import MAX_COUNT, Frozen, PerItem

IMMUTABLE = "IMMUTABLE"
"""The tag of what never leaves."""
PROTECTED = "PROTECTED"
"""The tag of what leaves last, whatever its score."""

Strategy = Literal["model", "custom", "local", "oldest_first"]


class InventoryItem(PerItem):
    """One thing that can stay or leave, as a scorer sees it."""

    item_id: str = Field(min_length=1, max_length=200)
    content_summary: str
    tokens: int = Field(ge=0, le=MAX_COUNT)
    age_in_turns: int = Field(default=0, ge=0, le=MAX_COUNT)
    source_type: str = "document"
    depends_on: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()


class ItemScore(PerItem):
    """Three marks from 1 to 5, and their weighted sum scaled to 0-1. The gate checks the ranges."""

    item_id: str
    recency: int
    relevance: int
    dependency: int
    score: float
    reasoning: str


class EvictionPlan(Frozen):
    """A scorer's reply."""

    eviction_plan: list[ItemScore]


class Attempt(Frozen):
    """One request to a model."""

    model: str
    part: int
    """Which part of the input it covered, from 1."""
    number: int
    """1, or 2 and 3 for the retries."""
    error: str | None
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    """None where the model has no known price."""
    latency_seconds: float


class Guidance(Frozen):
    """How a cut should use a scorer's marks. Each scorer says so, and no other step asks which scorer it was."""

    by_age: bool = False
    """Whether the marks only give the order of age. Then the latest items stay, whatever the thresholds."""
    line_leverage: float = 2.0
    """How many times more a line is worth in an item scored 1 than in one scored 0."""
    lines_first_tokens: int = 0
    """How much room goes to the digest's lines before any goes to whole items."""
    wants_review: bool = False
    """Whether a person should look at the cut afterwards."""
    late_from: int | None = None
    """The position from which the items came after the scorer had begun. No checkpoint tells of those."""


class Scoring(Frozen):
    """A plan that has passed the gate, and how it was reached."""

    strategy: Strategy
    scores: dict[str, ItemScore]
    """By item id, for every item of the inventory."""
    guidance: Guidance = Guidance()
    attempts: tuple[Attempt, ...] = ()
    prompt_version: str | None = None
    fallback_reason: str | None = None
