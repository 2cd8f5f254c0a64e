"""Writes one call into the record, and onto the hash chain."""

from collections.abc import Mapping
from itertools import batched
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.record import RecordedCall
from eviction_planner.store import chain, direct, recorded, tasks
from eviction_planner.store.columns import KEYS_A_QUERY, to_json
from eviction_planner.store.packing import Delta, delta_of
from eviction_planner.store.tables import requests, texts

RECENT_CALLS = 4
"""How many of a task's calls a new one may be a delta of. Side calls come between those of a conversation."""

_OF_TASK = requests.c.task_id == bindparam("task")
_LAST_NUMBER = select(func.max(requests.c.number)).where(_OF_TASK)
_BASE = select(requests.c.id).where(requests.c.id == bindparam("base"))
_ADD = requests.insert().returning(requests.c.id)
_KNOWN = select(texts.c.hash).where(
    texts.c.task_id == bindparam("task"), texts.c.hash.in_(bindparam("hashes", expanding=True))
)
_ADD_TEXTS = texts.insert()


class Packed(NamedTuple):
    """A request and its history, as packing.py has them."""

    fields: str
    """A reference to the request without its messages."""
    sent: Delta
    history: Delta
    archived: int
    """How many messages come before `history`, which the archive of the call's cut holds."""
    texts: Mapping[str, str]


class Written(NamedTuple):
    id: int
    number: int


def add(connection: Connection, call: RecordedCall, packed: Packed | None, base_id: int | None) -> Written | None:
    """Without `packed`, only the call's facts are stored."""
    task_id = call.task_id
    tasks.lock(connection, task_id)
    if base_id is not None and not direct.run(connection, _BASE, {"base": base_id}):
        return None
    last_number = direct.run(connection, _LAST_NUMBER, {"task": task_id})[0][0] or 0
    if packed and base_id is None and last_number:
        base_id, packed = _on_a_stored_call(connection, task_id, packed)
    row: Json = {name: getattr(call, name) for name in recorded.FACTS} | {
        "number": last_number + 1,
        "base_id": base_id,
        "fields": packed and packed.fields,
        "sent": packed and to_json(packed.sent),
        "history": packed and to_json(packed.history),
        "archived": packed and packed.archived,
    }
    row["id"] = direct.run(connection, _ADD, row)[0][0]
    fresh = _add_texts(connection, task_id, row["id"], packed.texts if packed else {})
    tasks.update(connection, task_id)
    chain.append(connection, "call", row["id"], {requests: [row], texts: fresh})
    return Written(row["id"], row["number"])


def _on_a_stored_call(connection: Connection, task_id: str, whole: Packed) -> tuple[int | None, Packed]:
    """A process that is new to a task lists every message. Stored so, each restart would add the history's length."""
    sent, history = [*map(str, whole.sent)], [*map(str, whole.history)]
    choices = [(None, whole)] + [
        (
            base_id,
            whole._replace(
                sent=delta_of(sent, base.sent, sent.__getitem__),
                history=delta_of(history, base.history, history.__getitem__),
            ),
        )
        for base_id, base in recorded.latest_lists(connection, task_id, RECENT_CALLS).items()
    ]
    return min(choices, key=lambda choice: len(choice[1].sent) + len(choice[1].history))


def _add_texts(connection: Connection, task_id: str, request_id: int, given: Mapping[str, str]) -> list[Json]:
    known: set[str] = set()
    for hashes in batched(given, KEYS_A_QUERY, strict=False):
        known.update(connection.scalars(_KNOWN, {"task": task_id, "hashes": hashes}))
    rows = [
        {"task_id": task_id, "hash": key, "request_id": request_id, "text": text}
        for key, text in given.items()
        if key not in known
    ]
    if rows:
        connection.execute(_ADD_TEXTS, rows)
    return rows
