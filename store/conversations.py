"""How the proxy finds the task of a request that names none. It holds only hashes."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, or_, select, text

from eviction_planner.store import tasks
from eviction_planner.store.columns import AnyText
from eviction_planner.store.tables import conversations

_held = conversations.c
_FIND = (
    select(_held.task_id, _held.request_hash)
    .where(or_(_held.request_hash == bindparam("hash"), _held.turn_hash == bindparam("hash")))
    .limit(1)
)
_MOVE = conversations.update().where(_held.task_id == bindparam("task"), _held.request_hash == bindparam("old_hash"))
_BEGIN = text(
    f"INSERT INTO {conversations.name} (task_id, request_hash, turn_hash) "
    "VALUES (:task, :request_hash, :turn_hash) ON CONFLICT DO NOTHING"
).bindparams(bindparam("task", type_=AnyText))


def find(connection: Connection, hashes: Sequence[str]) -> tuple[str, str] | None:
    for each in hashes:
        if row := connection.execute(_FIND, {"hash": each}).first():
            return row.task_id, row.request_hash
    return None


def move(connection: Connection, task_id: str, old_request_hash: str | None, request_hash: str, turn_hash: str) -> bool:
    values = {"task": task_id, "request_hash": request_hash, "turn_hash": turn_hash}
    if old_request_hash is not None:
        return connection.execute(_MOVE, values | {"old_hash": old_request_hash}).rowcount > 0
    tasks.lock(connection, task_id)  # a purge finds a task by its own row
    return connection.execute(_BEGIN, values).rowcount > 0
