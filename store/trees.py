"""Whose a task is: the task that started it as a sub-agent, and the end users that its requests name."""

from collections.abc import Collection
from hashlib import sha256

from sqlalchemy import CTE, Connection, bindparam, func, select

from eviction_planner.schemas.calls import Spending
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.store import conversations, tasks
from eviction_planner.store.columns import AnyText
from eviction_planner.store.tables import tasks as task_rows
from eviction_planner.store.tables import users
from eviction_planner.store.transactions import Database

_HELD = task_rows.c
_TASK = bindparam("task", type_=AnyText)


def _upwards() -> CTE:
    """A task and its ancestors. A parent need not have a row of its own."""
    line = select(func.coalesce(_TASK, _TASK).label("task_id")).cte("line", recursive=True)
    return line.union(select(_HELD.parent_task_id).join(line, _HELD.task_id == line.c.task_id))


def _downwards(tops: CTE) -> CTE:
    tree = select(tops.c.task_id).cte("tree", recursive=True)
    return tree.union(select(_HELD.task_id).join(tree, _HELD.parent_task_id == tree.c.task_id))


_ANCESTORS = select(_upwards().c.task_id)
_SPENT_BY_OTHERS = select(func.sum(_HELD.steps), func.sum(_HELD.spent_tokens), func.sum(_HELD.spent_usd)).where(
    _HELD.task_id.in_(select(_downwards(_upwards()).c.task_id)), _HELD.task_id != _TASK, _HELD.continued_as.is_(None)
)


def spent_by_others(database: Database, task_id: str) -> Spending:
    ((steps, tokens, usd),) = database.read_one(_SPENT_BY_OTHERS, {"task": task_id})
    return Spending(int(steps or 0), int(tokens or 0), usd or 0.0)


def link(connection: Connection, task_id: str, parent_task_id: str | None, user_ids: Collection[str]) -> None:
    tasks.lock(connection, task_id)
    if parent_task_id is not None:
        _set_parent(connection, task_id, parent_task_id)
    known = connection.scalars(select(users.c.user_hash).where(users.c.task_id == task_id))
    if fresh := {*map(_hash, user_ids)}.difference(known):
        connection.execute(users.insert(), [{"task_id": task_id, "user_hash": each} for each in fresh])


def _set_parent(connection: Connection, task_id: str, parent_task_id: str) -> None:
    """It is set once, or a purge of the first parent would miss the task."""
    known = connection.scalar(select(_HELD.parent_task_id).where(_HELD.task_id == task_id))
    if known is None:
        if task_id in connection.scalars(_ANCESTORS, {"task": parent_task_id}).all():
            raise InvalidSettings(f"parent_task_id would make task {task_id!r} a sub-agent of itself.")
        tasks.update(connection, task_id, parent_task_id=parent_task_id)
    elif _name(known) != _name(parent_task_id) and known not in conversations.relatives(connection, parent_task_id):
        raise InvalidSettings(f"Task {task_id!r} is a sub-agent of {known!r}. Give each sub-agent its own task_id.")


def _name(task_id: str) -> str:
    """Without the credential that the service appends, which may rotate."""
    return task_id.rpartition("~")[0] or task_id


def children(connection: Connection, task_id: str) -> list[str]:
    return [*connection.scalars(select(_HELD.task_id).where(_HELD.parent_task_id == task_id))]


def of_user(connection: Connection, user_id: str) -> list[str]:
    return [*connection.scalars(select(users.c.task_id).where(users.c.user_hash == _hash(user_id)))]


def _hash(user_id: str) -> str:
    return sha256(user_id.encode(errors="surrogatepass")).hexdigest()
