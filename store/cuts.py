"""Writes a cut with all that belongs to it, and reads the audit log."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from functools import cache, lru_cache
from itertools import batched
from typing import Any, NamedTuple, TypedDict, Unpack

from sqlalchemy import Column, Connection, Table, bindparam, exists, select

from eviction_planner.schemas.audit import OriginalRequest, ScorerUse
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import (
    Action,
    Cut,
    CutFingerprint,
    CutRecord,
    Event,
    Kind,
    Layout,
    RecallFingerprint,
    Trigger,
)
from eviction_planner.schemas.errors import NotFound
from eviction_planner.schemas.plan import Strategy
from eviction_planner.schemas.reviews import Review
from eviction_planner.store import archive, chain, documents, preparations, reviews, tables, tasks
from eviction_planner.store.columns import KEYS_A_QUERY, AnyRow, AnySelect, between, to_json
from eviction_planner.store.tables import cuts, events, layouts

_ATTEMPTS = ("attempts", "checkpoint_attempts")
_REQUESTED = ("plan", "continuation")
_ROWS_A_STATEMENT = 2_000  # SQLAlchemy makes two more copies of each
_EVENT = [events.c[name] for name in Event.model_fields]

# Every cut runs these, and building one takes longer than running it.
_IDS = select(cuts.c.id).where(cuts.c.task_id == bindparam("task")).order_by(cuts.c.id)
_WITH_HISTORY = _IDS.where((cuts.c.kind == "cut") | (cuts.c.kind == "continuation"))
_SHADOW_IDS = _IDS.where(cuts.c.shadow)
_LINKS = _IDS.add_columns(cuts.c.link).where(cuts.c.kind == bindparam("kind"))
_WINDOWS = _IDS.add_columns(cuts.c.model, cuts.c.window_tokens).filter_by(kind="cut", review_id=None)
_ADD = cuts.insert().returning(cuts.c.id)


class CutFilter(TypedDict, total=False):
    """A filter that is None lets every cut through."""

    task_id: str | None
    kind: Kind | None
    """Without it or `every_kind`, the entries that took something out: cuts, plans and continuations."""
    every_kind: bool
    trigger: Trigger | None
    strategy: Strategy | None
    since: datetime | None
    until: datetime | None
    before_id: int | None
    item_id: str | None
    action: Action | None
    """With `item_id`, it narrows each cut's events too, and leaves out the cuts that have none left."""


class ItemEvent(NamedTuple):
    cut_id: int
    timestamp: datetime
    kind: Kind
    event: Event


def add(connection: Connection, record: CutRecord, version: str | None, flag: Review | None) -> Cut | None:
    cut, task_id = record.cut, record.cut.task_id
    is_applied = cut.kind not in _REQUESTED
    task = tasks.lock_at(connection, task_id, version) if is_applied else tasks.lock(connection, task_id)[0]
    reviewed = None if flag and flag.id == cut.review_id else cut.review_id
    if task is None or (reviewed and reviews.get(connection, reviewed).cut_id is not None):
        return None
    cut_id = _write(connection, record, flag)
    paid_usd = preparations.use(connection, record.preparation_id, cut_id) if record.preparation_id else 0.0
    changes: Json = {"spent_usd": task.spent_usd + (cut.scorer_cost_usd - paid_usd)}
    if record.fingerprint:
        changes["head_cut_id"] = cut_id
    if is_applied or reviewed:
        changes["version"] = tasks.new_version()
    tasks.update(connection, task_id, **changes)
    if reviewed:
        reviews.mark_applied(connection, reviewed, cut_id)
    return cut.model_copy(update={"id": cut_id})


def _write(connection: Connection, record: CutRecord, flag: Review | None) -> int:
    cut, row = record.cut, _cut_row(record)
    cut_id: int = connection.execute(_ADD, row).scalar_one()
    parts: dict[Table, Iterable[Json]] = {
        events: (_event_row(cut, cut_id, number, event) for number, event in enumerate(cut.events)),
        layouts: [_layout_row(record, cut_id)],
        tables.messages: archive.message_rows(
            connection, cut_id, record.messages, _elsewhere(connection, cut, row["parent_id"])
        ),
        tables.chunks: archive.index_passages(connection, cut.task_id, cut_id, row["parent_id"], record.passages),
    }
    hashes = chain.RowHashes()
    hashes.add(cuts, [row | {"id": cut_id}])
    for table, rows in parts.items():
        hashes.add(table, ())  # one with no rows is listed too
        for batch in batched(rows, _ROWS_A_STATEMENT, strict=False):
            connection.execute(table.insert(), batch)
            hashes.add(table, batch)
    if flag:
        reviews.insert(connection, flag.model_copy(update={"cut_id": cut_id}), {}, {})
    chain.append_hashed(connection, "cut", cut_id, hashes)
    return cut_id


def _elsewhere(connection: Connection, cut: Cut, parent_id: int | None) -> list[int]:
    """The cuts that may hold a new cut's messages: its parent, and the later ones, which are on other branches."""
    return [each for each in with_history(connection, cut.task_id) if each >= (parent_id or 0)]


def with_history(connection: Connection, task_id: str) -> list[int]:
    return list(connection.scalars(_WITH_HISTORY, {"task": task_id}))


def stored(connection: Connection, task_id: str, cut_id: int | None) -> int | None:
    cut_ids = with_history(connection, task_id)
    if cut_id is not None and cut_id not in cut_ids:
        raise NotFound(f"Task {task_id!r} has no cut {cut_id}.")
    task = tasks.get(connection, task_id)
    return cut_id or (task and task.head_cut_id) or max(cut_ids, default=None)


def lines(connection: Connection, task_id: str, cut_id: int | None) -> list[list[int]]:
    found = []
    while cut_ids := archive.branch(connection, task_id, cut_id):
        found.append(cut_ids)
        cut_id = _link(_applied_part(connection, cut_ids[0], cuts.c.link)).follows
    return found


def windows(connection: Connection, task_id: str) -> dict[int, tuple[str, int]]:
    rows = connection.execute(_WINDOWS, {"task": task_id})
    return {cut_id: (model, window_tokens) for cut_id, model, window_tokens in rows}


def shadow_ids(connection: Connection, task_id: str) -> frozenset[int]:
    return frozenset(connection.scalars(_SHADOW_IDS, {"task": task_id}))


def _cut_row(record: CutRecord) -> Json:
    cut, fingerprint = record.cut, record.fingerprint or record.recall
    row = cut.model_dump(exclude={"id", "events"})
    return row | {
        **{name: to_json([documents.stamped(each) for each in row[name]]) for name in _ATTEMPTS},
        "scorer_cost_usd": float(cut.scorer_cost_usd),
        "latency_seconds": cut.latency_seconds + 0.0,
        "parent_id": fingerprint.parent_id if fingerprint else None,
        "link": to_json(documents.stamped(fingerprint)) if fingerprint else None,
    }


def _event_row(cut: Cut, cut_id: int, number: int, event: Event) -> Json:
    return vars(event) | {
        "cut_id": cut_id,
        "number": number,
        "task_id": cut.task_id,
        "timestamp": cut.timestamp,
        "score": event.score + 0.0,  # SQLite reads -0.0 back as 0.0, which would not match its hash
        "tags": to_json(event.tags),
    }


def _layout_row(record: CutRecord, cut_id: int) -> Json:
    return {
        "cut_id": cut_id,
        "layout": to_json(documents.stamped(record.layout)) if record.layout else None,
        "tools": to_json(record.tools),
        "system": to_json(record.system),
    }


def find(connection: Connection, limit: int | None, **wanted: Unpack[CutFilter]) -> list[Cut]:
    given: Json = {name: value for name, value in wanted.items() if value is not None}
    of_event = [events.c[name] == given.pop(name) for name in ("item_id", "action") if name in given]
    query = select(cuts).order_by(cuts.c.id.desc()).limit(limit)
    if not given.pop("every_kind", False) and "kind" not in given:
        query = query.where(cuts.c.kind.in_(tables.REMOVING_KINDS))
    if of_event:
        query = query.where(exists().where(events.c.cut_id == cuts.c.id, *of_event))
    query = query.where(*between(cuts.c.timestamp, given.pop("since", None), given.pop("until", None)))
    if "before_id" in given:
        query = query.where(cuts.c.id < given.pop("before_id"))
    query = query.filter_by(**given)
    held = defaultdict(list)
    chosen = events.c.cut_id.in_(query.with_only_columns(cuts.c.id).correlate(None))
    for row in connection.execute(
        select(*_EVENT, events.c.cut_id).where(chosen, *of_event).order_by(*events.primary_key)
    ):
        held[row.cut_id].append(_event(row))
    return [_cut(row, held[row.id]) for row in reversed(connection.execute(query).all())]


def get(connection: Connection, cut_id: int) -> Cut:
    row = _row_of(connection, cut_id, *cuts.columns)
    held = connection.execute(select(*_EVENT).where(events.c.cut_id == cut_id).order_by(events.c.number))
    return _cut(row, [_event(each) for each in held])


def summarised(connection: Connection, task_id: str, matches: Callable[[str], object]) -> set[str]:
    """Two bare columns, since building every event of a long task would take seconds."""
    unapplied = select(cuts.c.id).where(cuts.c.task_id == task_id, cuts.c.kind.in_(_REQUESTED))
    query = select(events.c.item_id, events.c.content_summary)
    rows = connection.execute(query.where(events.c.action != "kept", events.c.cut_id.in_(unapplied)))
    return {item_id for item_id, summary in rows if matches(summary)}


def removals(connection: Connection, task_id: str, item_ids: Collection[str]) -> list[ItemEvent]:
    query = select(*_EVENT, events.c.cut_id, events.c.number, events.c.timestamp, cuts.c.kind)
    query = query.join(cuts, cuts.c.id == events.c.cut_id).where(events.c.action.not_in(("kept", "recalled")))
    query, ids = query.where(events.c.task_id == task_id), list(item_ids)
    rows: list[AnyRow] = []
    for start in range(0, len(ids), KEYS_A_QUERY):
        rows += connection.execute(query.where(events.c.item_id.in_(ids[start : start + KEYS_A_QUERY])))
    rows.sort(key=lambda row: (row.cut_id, row.number))
    return [ItemEvent(row.cut_id, row.timestamp, row.kind, _event(row)) for row in rows]


def _event(row: AnyRow) -> Event:
    values = dict(zip(Event.model_fields, row, strict=False))
    return Event.model_validate(values | {"tags": json.loads(values["tags"])})


def _cut(row: AnyRow, held: list[Event]) -> Cut:
    values = {name: value for name, value in row._mapping.items() if name in Cut.model_fields}
    for name in _ATTEMPTS:
        values[name] = [documents.upgraded("attempt", each) for each in json.loads(values[name])]
    return Cut.model_validate(values | {"events": held, "shadow": bool(row.shadow)})


@lru_cache(maxsize=4096)
def _recall_link(text: str) -> RecallFingerprint:
    """A task's state is read again after each entry, and a long chat has many of these."""
    return RecallFingerprint.model_validate(documents.upgraded("recall_link", json.loads(text)))


def _link(text: str) -> CutFingerprint:
    return CutFingerprint.model_validate(documents.upgraded("link", json.loads(text)))


@cache
def _by_id(*columns: Column[Any]) -> AnySelect:
    return select(*columns).where(columns[0].table.primary_key.columns[0] == bindparam("cut"))


def _row_of(connection: Connection, cut_id: int, *columns: Column[Any]) -> AnyRow:
    row = connection.execute(_by_id(*columns), {"cut": cut_id}).first() if 0 < cut_id < 2**63 else None
    if row is None:
        raise NotFound(f"There is no cut {cut_id}.")
    return row


def fingerprints(connection: Connection, task_id: str) -> dict[int, CutFingerprint]:
    return {cut_id: _link(link) for cut_id, link in connection.execute(_LINKS, {"task": task_id, "kind": "cut"})}


def recalls(connection: Connection, task_id: str) -> dict[int, RecallFingerprint]:
    rows = connection.execute(_LINKS, {"task": task_id, "kind": "recall"})
    return {cut_id: _recall_link(link) for cut_id, link in rows}


def messages(connection: Connection, cut_id: int, positions: Collection[int] | None) -> dict[int, Json]:
    task_id, kind = _row_of(connection, cut_id, cuts.c.task_id, cuts.c.kind)
    if kind == "recall":
        raise NotFound(f"Entry {cut_id} only brought text back, so it has no history.")
    length = fingerprint(connection, cut_id).seen.length
    cut_ids = archive.branch(connection, task_id, cut_id)
    found = archive.messages(connection, cut_ids, positions).items()
    return {position: message for position, message in found if message and position < length}


def scorer_use(connection: Connection, task_id: str) -> ScorerUse:
    query = select(cuts.c.id, cuts.c.fallback_reason, cuts.c.attempts, cuts.c.checkpoint_attempts)
    rows = connection.execute(query.filter_by(task_id=task_id).order_by(cuts.c.id)).all()
    attempts = [documents.upgraded("attempt", each) for row in rows for kind in row[2:] for each in json.loads(kind)]
    costs = [each["cost_usd"] for each in attempts if each["cost_usd"] is not None]
    failed = sum(bool(each["error"]) for each in attempts)
    return ScorerUse(len(attempts), failed, sum(costs) if costs else None, [row.id for row in rows if row[1]])


def fingerprint(connection: Connection, cut_id: int) -> CutFingerprint:
    return _link(_applied_part(connection, cut_id, cuts.c.link))


def layout(connection: Connection, cut_id: int) -> Layout:
    stored = json.loads(_applied_part(connection, cut_id, layouts.c.layout))
    return Layout.model_validate(documents.upgraded("layout", stored))


def _applied_part(connection: Connection, cut_id: int, column: Column[str]) -> str:
    part: str | None = _row_of(connection, cut_id, column)[0]
    if part is None:
        raise NotFound(f"Cut {cut_id} is a plan, so it has no history.")
    return part


def request(connection: Connection, cut_id: int, positions: Collection[int] | None) -> OriginalRequest:
    model, format_name = _row_of(connection, cut_id, cuts.c.model, cuts.c.format)
    tools, system = map(json.loads, _row_of(connection, cut_id, layouts.c.tools, layouts.c.system))
    return OriginalRequest(format_name, model, system, tools, list(messages(connection, cut_id, positions).values()))
