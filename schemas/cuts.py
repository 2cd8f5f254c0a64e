"""A cut: what the audit log says of it, and the frozen data that applies it."""

from datetime import datetime
from typing import Literal

from eviction_planner.schemas.base import FormatName, Frozen, Json, PerItem
from eviction_planner.schemas.digest import Digest, Passage
from eviction_planner.schemas.plan import Attempt, InventoryItem, ItemScore, Strategy

Kind = Literal["cut", "plan", "continuation", "recall"]
"""A cut by `fit`, the result of `plan` or of `continuation`, or what `fit` brought back for a person's turn."""

Trigger = Literal["watermark", "overflow", "images", "results", "bytes", "requested", "question"]

Action = Literal["kept", "shortened", "excerpted", "evicted", "recalled"]
"""Whole; in place with text or images taken out; gone but for lines in the digest; gone; brought back in part."""


class Event(PerItem):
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
    shadow: bool = False
    """Whether it was only logged, in shadow mode. No request is ever sent with it."""

    @property
    def title(self) -> str:
        """For a person, such as "Shadow cut 3"."""
        return f"{'shadow ' * self.shadow}{self.kind} {self.id}".capitalize()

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
    follows: int | None = None
    """For the first cut after a harness has compacted its history: the last one before that."""


class RecallFingerprint(Frozen):
    """How a later history is known to hold the turn for which something was brought back. It holds no content."""

    parent_id: int
    """The cut that was in force. The next cut ends it."""
    position: int
    """Of the person's turn."""
    place: str
    """A hash of that turn and of the message before it."""
    added: tuple[str, ...]
    """The hashes of the messages that were sent for it, as a harness that keeps our history sends them back."""


Change = Literal["restated", "shortened", "emptied", "carrier", "inserted", "recalled"]
"""Only thinking removed; text or media taken out; results replaced by a marker, or by the digest; the digest alone.

The last is a message that brings text back, before a person's turn.
"""


class Slot(Frozen):
    """One message of a cut request."""

    position: int
    turn: int
    change: Change | None = None
    message: Json | None = None
    """What is sent in place of the original, if it was changed."""


class Standing(Frozen):
    """Reviewers' decisions that hold in every later cut of a branch, until a reviewer lifts them."""

    keep: tuple[str, ...] = ()
    """The ids of the items that stay as they are."""
    lines: tuple[Passage, ...] = ()
    """What the digest goes on quoting."""
    evict: tuple[str, ...] = ()
    """The ids of the items of which nothing is quoted or brought back."""


class Layout(Frozen):
    """What is sent in place of the start of a history."""

    slots: tuple[Slot, ...] = ()
    digest: Digest = Digest()
    standing: Standing = Standing()
    first_call: int | None = None
    """For a reviewed cut, the call at which it applied. The history may have grown while it waited."""


class CutRecord(Frozen):
    """Everything that one transaction writes for a cut."""

    cut: Cut
    fingerprint: CutFingerprint | None = None
    recall: RecallFingerprint | None = None
    """In place of `fingerprint`, for what was brought back. Its layout holds only the added messages."""
    layout: Layout | None = None
    """Like `fingerprint`, None for a plan. A continuation has both, for recall, but never applies."""
    messages: dict[int, Json] = {}
    """Original messages by position. They outrank those of the branch's earlier cuts. An empty one was deleted."""
    passages: tuple[Passage, ...] = ()
    """The whole blocks of what leaves, for search."""
    tools: list[Json] = []
    """The request's tool schemas, for `evict export`."""
    system: str | list[Json] | None = None
    """The request's separate system prompt, for `evict export`."""
    preparation_id: str | None = None
    """Of the scorer's work, which was charged to the task when it ended."""
