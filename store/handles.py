"""A task's handle: the name by which a tool call, which does not say where it is from, asks for the task's text."""

import re
import secrets
from base64 import b32encode

from sqlalchemy import bindparam, select

from eviction_planner.store import tasks
from eviction_planner.store.tables import tasks as task_rows
from eviction_planner.store.transactions import Database

_RANDOM_BYTES = 10
_SHAPE = re.compile(r"[a-z2-7]{16}")
_OF_TASK = select(task_rows.c.handle).where(task_rows.c.task_id == bindparam("task"))
_HOLDER = select(task_rows.c.task_id).where(task_rows.c.handle == bindparam("handle"))


def of_task(database: Database, task_id: str) -> str:
    handle: str | None = next((each for (each,) in database.read_one(_OF_TASK, {"task": task_id})), None)
    if handle is None:
        with database.write() as connection:
            tasks.lock(connection, task_id)
            if (handle := connection.scalar(_OF_TASK, {"task": task_id})) is None:
                handle = b32encode(secrets.token_bytes(_RANDOM_BYTES)).decode().lower()
                tasks.update(connection, task_id, handle=handle)
    return handle


def holder(database: Database, handle: str) -> str | None:
    found = database.read_one(_HOLDER, {"handle": handle}) if _SHAPE.fullmatch(handle) else ()
    return next((task_id for (task_id,) in found), None)
