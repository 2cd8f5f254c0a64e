"""Small records for tests that drive the store without a planner."""

from datetime import UTC, datetime

from eviction_planner.schemas.calls import Call, Usage
from eviction_planner.schemas.cuts import Cut, CutFingerprint, CutRecord, Event, Layout, Prefix, Slot
from eviction_planner.schemas.digest import Digest, Passage
from eviction_planner.schemas.plan import Attempt
from eviction_planner.schemas.record import RecordedCall
from eviction_planner.schemas.reviews import Decision, Review
from eviction_planner.store.packing import Packer
from eviction_planner.store.recording import Packed

NOON = datetime(2026, 3, 1, 12, 0, 0, 250, tzinfo=UTC)


def passage(position, text, block=0):
    return Passage(position, block, 0, len(text), "result", "lookup", text)


def event(item_id, action="evicted", text="summary"):
    return Event(
        item_id=item_id,
        action=action,
        score=0.25,
        recency=1,
        relevance=2,
        dependency=3,
        reasoning=f"Not used since: {text}",
        rule="under_threshold",
        tokens=120,
        tokens_kept=0,
        age_in_turns=4,
        source_type="tool_round",
        tags=(),
        content_summary=text,
    )


def attempt(error=None, cost_usd=0.01):
    return Attempt(
        model="scorer",
        part=1,
        number=1,
        error=error,
        input_tokens=900,
        output_tokens=80,
        cost_usd=cost_usd,
        latency_seconds=1.5,
    )


def record(texts, *, task_id="run", parent_id=None, action="evicted", excerpts=(), **fields):
    """A cut that removes one item for each text, given by its position."""
    cut = {
        "task_id": task_id,
        "timestamp": NOON,
        "kind": "cut",
        "trigger": "watermark",
        "strategy": "local",
        "model": "gpt-4o",
        "format": "chat",
        "window_tokens": 1000,
        "tokens_before": 850,
        "tokens_after": 400,
        "events": [event(f"m{position}", action, text[:100]) for position, text in texts.items()],
    } | fields
    if cut["kind"] != "cut":
        return CutRecord(cut=Cut(**cut))
    seen = Prefix(length=max(texts, default=0) + 1, hash="seen")
    return CutRecord(
        cut=Cut(**cut),
        fingerprint=CutFingerprint(parent_id=parent_id, seen=seen, anchor=seen, replaces=seen, sent=seen),
        layout=Layout(slots=[Slot(position=0, turn=0)], digest=Digest(excerpts=excerpts)),
        messages={position: {"role": "user", "content": text} for position, text in texts.items()},
        passages=[passage(position, text) for position, text in texts.items()],
    )


def add(store, texts, *, task_id="run", **options):
    """Logs a cut on top of the task's head, unless `parent_id` names another place."""
    task = store.task(task_id)
    options.setdefault("parent_id", task and task.head_cut_id)
    return store.add_cut(record(texts, task_id=task_id, **options), version=task and task.version)


def call(request_hash="first", *, task_id="run", input_tokens=1000, cache_read_tokens=0, **fields):
    usage = Usage(input_tokens=input_tokens, output_tokens=10, cache_read_tokens=cache_read_tokens)
    defaults = {"timestamp": NOON, "step": 1, "model": "gpt-4o", "cut_id": None, "reported": True, "cost_usd": 0.5}
    return Call(task_id=task_id, request_hash=request_hash, counted_tokens=990, usage=usage, **defaults | fields)


def review(review_id="r1", *, task_id="run", **fields):
    defaults = {"kind": "cut", "opened_at": NOON, "parent_id": None, "seen": Prefix(length=3, hash="seen")}
    return Review(id=review_id, task_id=task_id, **defaults | fields)


def open_review(store, review_id="r1", *, task_id="run", text="text", **fields):
    opened = review(review_id, task_id=task_id, **fields)
    assert store.open_review(opened, {"draft": text}, {"proposal": text}, version=store.state(task_id).version)
    return opened


def decision(approved=True, reviewer="reviewer-a", **fields):
    return Decision(approved=approved, reviewer=reviewer, timestamp=NOON, **fields)


def record_call(store, task_id="run-42"):
    facts = {"step": 1, "model": "gpt-4o", "format": "chat", "cut_id": None, "tokens": 9, "request_hash": "h"}
    call, packer = RecordedCall(task_id=task_id, number=0, timestamp=datetime.now(UTC), **facts), Packer()
    store.record_call(call, Packed(packer.stored({"input": "Hello."}), [], [], 0, packer.texts), None)
