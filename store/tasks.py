"""A task's own row, its pins and its calls."""

import json
import secrets
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache

from sqlalchemy import Connection, bindparam, func, select, text

from eviction_planner.schemas.audit import TaskSummary
from eviction_planner.schemas.calls import Calibration, Call, TaskRow, Usage
from eviction_planner.store import direct, documents, tables
from eviction_planner.store.columns import AnyText, between, to_json
from eviction_planner.store.tables import calls, pins, tasks
from eviction_planner.store.transactions import Database

_ROW = select(*(tasks.c[name] for name in TaskRow._fields)).where(tasks.c.task_id == bindparam("task"))
_OPENING = select(tasks.c.opening).where(tasks.c.task_id == bindparam("task"))
_LOCKED_ROW = _ROW.with_for_update()
_MAKE = text(
    f"INSERT INTO {tasks.name} (task_id, version, active_at, spent_tokens, spent_usd, calibrations) "
    "VALUES (:task, :version, :now, 0, 0, '{}') ON CONFLICT DO NOTHING RETURNING version"
).bindparams(bindparam("task", type_=AnyText))
_UPDATE = tasks.update().where(tasks.c.task_id == bindparam("task"))
_DELETE = tasks.delete().where(tasks.c.task_id == bindparam("task"))
_PINS = select(pins.c.message_hash).where(pins.c.task_id == bindparam("task"))
_ADD_CALL = calls.insert()
_DROP_ESTIMATE = (
    calls.delete()
    .where(calls.c.task_id == bindparam("task"), calls.c.request_hash == bindparam("hash"), ~calls.c.reported)
    .returning(calls.c.input_tokens + calls.c.output_tokens, calls.c.cost_usd)
)


def read(database: Database, task_id: str) -> TaskRow | None:
    return _task_row(database.read_one(_ROW, {"task": task_id}))


def opening(database: Database, task_id: str) -> str | None:
    return next((each for (each,) in database.read_one(_OPENING, {"task": task_id})), None)


def get(connection: Connection, task_id: str) -> TaskRow | None:
    return _task_row(direct.run(connection, _ROW, {"task": task_id}))


def _task_row(found: direct.Rows) -> TaskRow | None:
    for *fields, calibrations, steps in found:
        return TaskRow._make((*fields, dict(_calibrations(calibrations)), steps))
    return None


@lru_cache(maxsize=1024)
def _calibrations(stored: str) -> dict[str, Calibration]:
    return {model: Calibration(**documents.upgraded("calibration", each)) for model, each in json.loads(stored).items()}


def new_version() -> str:
    return secrets.token_hex(8)


def lock(connection: direct.Target, task_id: str) -> tuple[TaskRow, bool]:
    """The task's row, and whether it had to be made. Every write takes this lock first, so none can deadlock."""
    made = False
    while (row := _task_row(direct.run(connection, _LOCKED_ROW, {"task": task_id}))) is None:
        made = bool(direct.run(connection, _MAKE, {"task": task_id, "version": new_version(), "now": time.time()}))
    return row, made


def lock_at(connection: Connection, task_id: str, version: str | None) -> TaskRow | None:
    """The task's row, unless another writer has changed it since `version`."""
    row, made = lock(connection, task_id)
    return row if version == (None if made else row.version) else None


def update(connection: direct.Target, task_id: str, **values: object) -> None:
    direct.run(connection, _UPDATE, values | {"task": task_id, "active_at": time.time()})


def add_pins(connection: Connection, task_id: str, hashes: Iterable[str]) -> None:
    lock(connection, task_id)
    if fresh := set(hashes) - pinned(connection, task_id):
        connection.execute(pins.insert(), [{"task_id": task_id, "message_hash": each} for each in fresh])
        update(connection, task_id, version=new_version())


def pinned(connection: Connection, task_id: str) -> frozenset[str]:
    return frozenset(each for (each,) in direct.run(connection, _PINS, {"task": task_id}))


def calibrated(row: TaskRow, model: str, calibration: Calibration | None) -> str:
    """The row's calibrations as they are stored, with this one among them."""
    known = row.calibrations | ({model: calibration} if calibration else {})
    return to_json({name: documents.stamped(each) for name, each in known.items()})


def add_call(connection: direct.Target, call: Call, calibration: Calibration | None) -> None:
    row, _ = lock(connection, call.task_id)
    tokens, usd = call.usage.input_tokens + call.usage.output_tokens, call.cost_usd or 0.0
    for old_tokens, old_usd in direct.run(
        connection, _DROP_ESTIMATE, {"task": call.task_id, "hash": call.request_hash}
    ):
        tokens, usd = tokens - old_tokens, usd - (old_usd or 0.0)
    values = vars(call) | vars(call.usage)
    del values["usage"]
    direct.run(connection, _ADD_CALL, values)
    update(
        connection,
        call.task_id,
        spent_tokens=row.spent_tokens + tokens,
        spent_usd=row.spent_usd + usd,
        steps=max(row.steps, call.step),
        calibrations=calibrated(row, call.model, calibration),
    )


def carry_over(connection: Connection, former_id: str, task_id: str) -> None:
    row, _ = lock(connection, task_id)
    former = get(connection, former_id) or row
    tokens, usd = max(row.spent_tokens, former.spent_tokens), max(row.spent_usd, former.spent_usd)
    update(connection, task_id, spent_tokens=tokens, spent_usd=usd, calibrations=calibrated(former, "", None))
    # It also takes the former's place in its tree, where what both hold must count once.
    parent_id = connection.scalar(select(tasks.c.parent_task_id).where(tasks.c.task_id == former_id))
    inherited = {"parent_task_id": parent_id} if parent_id else {}
    update(connection, task_id, steps=max(row.steps, former.steps), continued_as=None, **inherited)
    connection.execute(tasks.update().where(tasks.c.task_id == former_id).values(continued_as=task_id))
    connection.execute(tasks.update().where(tasks.c.parent_task_id == former_id).values(parent_task_id=task_id))


def try_write(connection: Connection) -> None:
    """Leaves nothing behind. A transaction without a row in it would pass on a full disk or a standby."""
    lock(connection, task_id := new_version())
    direct.run(connection, _DELETE, {"task": task_id})


def latest_calls(
    connection: Connection, task_id: str | None, since: datetime | None, until: datetime | None, limit: int | None
) -> list[Call]:
    query = select(calls).where(*between(calls.c.timestamp, since, until)).order_by(calls.c.id.desc()).limit(limit)
    found = []
    for row in connection.execute(query if task_id is None else query.filter_by(task_id=task_id)).mappings():
        usage = Usage(**{name: row[name] for name in Usage.model_fields})
        found.append(Call(**{name: row[name] for name in Call.model_fields if name != "usage"}, usage=usage))
    return found[::-1]


def summaries(
    connection: Connection, holding: str, limit: int | None, offset: int, **wanted: str | None
) -> list[TaskSummary]:
    page = select(tasks).filter_by(**{name: value for name, value in wanted.items() if value is not None})
    if holding:
        page = page.where(tasks.c.task_id.icontains(holding, autoescape=True))
    task = page.order_by(tasks.c.active_at.desc(), tasks.c.task_id).limit(limit).offset(offset).subquery().c
    pending = ~tables.reviews.c.stale & ~tables.reviews.c.id.in_(select(tables.decisions.c.review_id))
    is_cut = tables.cuts.c.kind.in_(tables.REMOVING_KINDS)
    query = select(
        task.task_id,
        task.active_at,
        task.spent_tokens,
        task.spent_usd,
        task.parent_task_id,
        select(func.count()).where(tables.cuts.c.task_id == task.task_id, is_cut).label("cuts"),
        select(func.count())
        .where(tables.cuts.c.task_id == task.task_id, is_cut, tables.cuts.c.shadow)
        .label("shadow_cuts"),
        select(func.count()).where(calls.c.task_id == task.task_id).label("calls"),
        select(func.count()).where(calls.c.task_id == task.task_id, calls.c.cost_usd.is_(None)).label("unpriced_calls"),
        select(func.count()).where(tables.reviews.c.task_id == task.task_id, pending).label("pending_reviews"),
    ).order_by(task.active_at.desc(), task.task_id)
    return [
        TaskSummary.model_validate({**row, "active_at": datetime.fromtimestamp(row["active_at"], UTC)})
        for row in connection.execute(query).mappings()
    ]


def idle(connection: Connection, before: datetime) -> list[str]:
    query = select(tasks.c.task_id).where(tasks.c.active_at < before.timestamp()).order_by(tasks.c.active_at)
    return list(connection.scalars(query))
