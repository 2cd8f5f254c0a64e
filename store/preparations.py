"""Scoring that is under way or done, so that replicas share it and its cost is logged even if no cut uses it."""

import json
import time
from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, case, exists, func, select

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Prefix
from eviction_planner.schemas.preparations import Preparation, Progress
from eviction_planner.store import documents, tasks
from eviction_planner.store.columns import between, to_json
from eviction_planner.store.tables import cuts, preparations

LEASE_SECONDS = 12.0
"""Running work whose process has not renewed it for this long is taken to have ended with that process."""

_HELD = preparations.c
_PREFIXES = ("seen", "whole")
_IS_OPEN = _HELD.status.in_(("running", "ready"))


def since_last_cut(connection: Connection, task_id: str, cut_id: int | None) -> list[Preparation]:
    """Oldest first. A batch of images or results leaves the scores and the checkpoint as good as they were."""
    superseded = exists().where(
        cuts.c.task_id == task_id,
        cuts.c.id > func.coalesce(_HELD.parent_id, 0),
        cuts.c.id <= (cut_id or 0),
        cuts.c.trigger.in_(("watermark", "overflow")),
    )
    is_earlier = func.coalesce(_HELD.parent_id, 0) <= (cut_id or 0)
    return _find(connection, None, _HELD.task_id == task_id, _HELD.status != "used", is_earlier, ~superseded)


def unused(
    connection: Connection, task_id: str | None, since: datetime | None, until: datetime | None, limit: int | None
) -> list[Preparation]:
    of_task = [] if task_id is None else [_HELD.task_id == task_id]
    return _find(connection, limit, _HELD.status != "used", *of_task, *between(_HELD.started_at, since, until))


def _find(connection: Connection, limit: int | None, *conditions: Any) -> list[Preparation]:
    has_lapsed = (_HELD.status == "running") & (_HELD.renewed_at < time.time() - LEASE_SECONDS)
    status = case((has_lapsed, "dropped"), else_=_HELD.status).label("status")
    plain = (column for column in _HELD if column.name not in ("status", "renewed_at", "results"))
    query = select(status, *plain).where(*conditions).order_by(_HELD.started_at.desc()).limit(limit)
    found = []
    for row in map(dict, connection.execute(query).mappings()):
        prefixes = {name: Prefix(length=row.pop(f"{name}_length"), hash=row.pop(f"{name}_hash")) for name in _PREFIXES}
        found.append(Preparation(**row, **prefixes))
    return found[::-1]


def claim(
    connection: Connection, new: Preparation, known: Collection[str], outdated: Collection[str], version: str | None
) -> bool:
    """False if the task is past `version`, or if another process has claimed work since `known` was read."""
    if tasks.lock_at(connection, new.task_id, version) is None:
        return False
    if {each.id for each in since_last_cut(connection, new.task_id, new.parent_id)}.difference(known):
        return False
    connection.execute(
        preparations.update().where(_HELD.id.in_(outdated), _IS_OPEN).values(status="dropped", results=None)
    )
    row = new.model_dump(exclude={*_PREFIXES}) | {"renewed_at": time.time()}
    for name in _PREFIXES:
        row |= {f"{name}_{part}": value for part, value in getattr(new, name)}
    connection.execute(preparations.insert(), row)
    return True


def renew(connection: Connection, ids: Collection[str]) -> None:
    connection.execute(preparations.update().where(_HELD.id.in_(ids)).values(renewed_at=time.time()))


def finish(connection: Connection, done: Preparation, results: Json | None) -> None:
    """Its cost counts at once. Work that was dropped meanwhile stays so, and that of a purged task leaves nothing."""
    if tasks.get(connection, done.task_id) is None:
        return
    task, _ = tasks.lock(connection, done.task_id)
    own = preparations.update().where(_HELD.id == done.id)
    if connection.execute(own.values(scorer_tokens=done.scorer_tokens, scorer_cost_usd=done.scorer_cost_usd)).rowcount:
        stored = to_json(documents.stamped(results)) if results else None
        connection.execute(own.where(_HELD.status == "running").values(status=done.status, results=stored))
        tasks.update(connection, done.task_id, spent_usd=task.spent_usd + done.scorer_cost_usd)


def status(connection: Connection, preparation_id: str) -> Progress:
    return next((each.status for each in _find(connection, 1, _HELD.id == preparation_id)), "dropped")


def results(connection: Connection, preparation_id: str) -> Json | None:
    stored = connection.scalar(select(_HELD.results).where(_HELD.id == preparation_id))
    return documents.upgraded("preparation", json.loads(stored)) if stored else None


def use(connection: Connection, preparation_id: str, cut_id: int) -> float:
    """Returns the cost that the task has already been charged for it."""
    used = preparations.update().where(_HELD.id == preparation_id).values(status="used", cut_id=cut_id, results=None)
    return connection.scalar(used.returning(_HELD.scorer_cost_usd)) or 0.0
