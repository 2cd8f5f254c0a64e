"""A cut: what the audit log says of it, and the frozen data that applies it."""

from datetime import datetime
from typing import Literal

from eviction_planner.schemas.base import FormatName, Frozen, Json
from eviction_planner.schemas.digest import Digest, Passage
from eviction_planner.schemas.plan import Attempt, InventoryItem, ItemScore, Strategy

Kind = Literal["cut", "plan", "continuation"]
"""Made by `fit`, by `plan` or by `continuation`. Only the first changes what later calls send."""

Trigger = Literal["watermark", "overflow", "images", "results", "bytes", "requested"]

Action = Literal["kept", "shortened", "excerpted", "evicted"]
"""Whole; in place with text or images taken out; gone but for lines in the digest; gone."""


class Event(Frozen):
    """What one cut did with one item, and why."""

    item_id: str
    action: Action
    score: float
    recency: int
    relevance: int
    dependency: int
    reasoning: str
    """The scorer's reason for the marks."""
    rule: str
    """The rule that turned the score into the action."""
    tokens: int
    tokens_kept: int
    age_in_turns: int
    source_type: str
    tags: tuple[str, ...]
    content_summary: str


def event_of(item: InventoryItem, score: ItemScore, action: Action, rule: str, tokens_kept: int) -> Event:
    facts = {name: value for name, value in vars(item).items() if name != "depends_on"}
    return Event(**facts | vars(score), action=action, rule=rule, tokens_kept=tokens_kept)


class Cut(Frozen):
    """One entry of the audit log."""

    id: int = 0
    """Given by the store."""
    task_id: str
    timestamp: datetime
    kind: Kind
    trigger: Trigger
    strategy: Strategy
    model: str
    format: FormatName | None
    window_tokens: int
    tokens_before: int
    tokens_after: int
    events: tuple[Event, ...]
    attempts: tuple[Attempt, ...] = ()
    checkpoint_attempts: tuple[Attempt, ...] = ()
    prompt_version: str | None = None
    fallback_reason: str | None = None
    latency_seconds: float = 0.0
    review_id: str | None = None

    @property
    def scorer_cost_usd(self) -> float:
        return sum(attempt.cost_usd or 0.0 for attempt in (*self.attempts, *self.checkpoint_attempts))

    @property
    def kept(self) -> list[str]:
        """The ids of the items that stay in place."""
        return [event.item_id for event in self.events if event.action in ("kept", "shortened")]

    @property
    def evicted(self) -> list[str]:
        """The ids of the items that leave."""
        return [event.item_id for event in self.events if event.action in ("excerpted", "evicted")]


class Prefix(Frozen):
    """The first `length` messages of a history, known by their hash."""

    length: int
    hash: str


class CutFingerprint(Frozen):
    """How a cut is recognised in a later history. It holds no content."""

    parent_id: int | None
    """The cut that was in force when this one was made."""
    seen: Prefix
    """The original history at the time."""
    anchor: Prefix
    """The start of it that a later history must share. Harnesses add passing notes after the model's last turn."""
    replaces: Prefix
    """The start of the original history that the layout stands in for. The rest is sent as it comes."""
    sent: Prefix
    """The layout's own messages, as a harness that keeps our history sends them back."""


Change = Literal["restated", "shortened", "emptied", "carrier", "inserted"]
"""Only thinking removed; text or media taken out; results replaced by a marker, or by the digest; the digest alone."""


class Slot(Frozen):
    """One message of a cut request."""

    position: int
    turn: int
    change: Change | None = None
    message: Json | None = None
    """What is sent in place of the original, if it was changed."""


class Layout(Frozen):
    """What is sent in place of the start of a history."""

    slots: tuple[Slot, ...] = ()
    digest: Digest = Digest()


class CutRecord(Frozen):
    """Everything that one transaction writes for a cut."""

    cut: Cut
    fingerprint: CutFingerprint | None = None
    layout: Layout | None = None
    """Like `fingerprint`, None for a plan. A continuation has both, for recall, but never applies."""
    messages: dict[int, Json] = {}
    """Original messages by position. They outrank those that earlier cuts of the branch archived."""
    passages: tuple[Passage, ...] = ()
    """The whole blocks of what leaves, for search."""
    tools: list[Json] = []
    """The request's tool schemas, for `evict export`."""
    system: str | list[Json] | None = None
    """The request's separate system prompt, for `evict export`."""
