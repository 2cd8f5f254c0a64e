"""Reads the record: a task's calls, the request of one, and a whole run."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Call
from eviction_planner.schemas.errors import NotFound, StoreUnavailable
from eviction_planner.schemas.record import CallContent, RecordedCall
from eviction_planner.store import cuts, tasks
from eviction_planner.store.columns import KEYS_A_QUERY, AnyRow, to_json
from eviction_planner.store.packing import MESSAGES, Unpacker, apply
from eviction_planner.store.tables import requests, texts

FACTS = [name for name in RecordedCall.model_fields if name in requests.c]


class Lists(NamedTuple):
    """A call's messages, or references to them."""

    sent: list[Any]
    history: list[Any]

    def advance(self, row: AnyRow, resolve: Callable[[str], Any] = str) -> None:
        """From those of the row's base to its own."""
        apply(json.loads(row.sent), self.sent, resolve)
        apply(json.loads(row.history), self.history, resolve)


def calls(connection: Connection, task_id: str) -> list[RecordedCall]:
    return _calls(connection, task_id, _rows(connection, task_id).values())


def task_ids(connection: Connection) -> list[str]:
    """In the order of their first calls."""
    return [*connection.scalars(select(requests.c.task_id).where(requests.c.number == 1).order_by(requests.c.id))]


def request(connection: Connection, task_id: str, number: int) -> Json:
    rows = _rows(connection, task_id)
    row = next((each for each in rows.values() if each.number == number), None)
    if not rows:
        raise not_recorded(task_id)
    if row is None:
        raise NotFound(f"Task {task_id!r} has no call {number}. Its calls are 1 to {len(rows)}.")
    if row.fields is None:
        raise NotFound(f"The request of call {number} of task {task_id!r} was lost while the store was unavailable.")
    with _trusting_the_rows():
        unpacker = Unpacker(partial(_texts, connection, task_id))
        fields, *messages = unpacker.unpacked([row.fields, *_lists_of(row, rows).sent])
        found = _request(fields, messages)
    apart: Json = json.loads(to_json(found))  # equal values are one object, and a caller may edit one
    return apart


def not_recorded(task_id: str) -> NotFound:
    return NotFound(f"Task {task_id!r} has no recorded call. Calls are stored only with record=True.")


def run(connection: Connection, task_id: str) -> Iterator[CallContent]:
    """All is read at once, so the iterator outlasts the connection. Calls whose request was lost are left out."""
    rows = _rows(connection, task_id)
    held = dict(connection.execute(select(texts.c.hash, texts.c.text).where(texts.c.task_id == task_id)).all())
    archive = cache(partial(cuts.messages, connection, positions=None))
    starts = {
        (cut_id, length): [message for position, message in archive(cut_id).items() if position < length]
        for cut_id, length in {(row.cut_id, row.archived) for row in rows.values() if row.archived}
    }
    return _contents(_calls(connection, task_id, rows.values()), rows, Unpacker(lambda _: held), starts)


def latest_lists(connection: Connection, task_id: str, most: int) -> dict[int, Lists]:
    """By the id of each call. A damaged record has none, and so does not stop the next call from being stored."""
    rows = _rows(connection, task_id)
    try:
        with _trusting_the_rows():
            return {row.id: _lists_of(row, rows) for row in [*rows.values()][-most:] if row.fields}
    except StoreUnavailable:
        return {}


def _contents(
    made: list[RecordedCall],
    rows: Mapping[int, AnyRow],
    unpacker: Unpacker,
    starts: Mapping[tuple[int, int], list[Json]],
) -> Iterator[CallContent]:
    last_use = {row.base_id: row.id for row in rows.values()}
    bases: dict[int, Lists] = {}
    for call, row in zip(made, rows.values(), strict=True):
        if call.is_lost:
            continue
        with _trusting_the_rows():
            base = bases[row.base_id] if row.base_id else Lists([], [])
            if last_use[row.base_id] == row.id:
                bases.pop(row.base_id, None)
            lists = Lists([*base.sent], [*base.history])
            lists.advance(row, lambda reference: unpacker.unpacked([reference])[0])
            if row.id in last_use:
                bases[row.id] = lists
            history = starts.get((row.cut_id, row.archived), []) + lists.history
            content = CallContent(call, _request(unpacker.unpacked([row.fields])[0], [*lists.sent]), history)
        yield content


def _rows(connection: Connection, task_id: str) -> dict[int, AnyRow]:
    query = select(requests).where(requests.c.task_id == task_id).order_by(requests.c.number)
    return {row.id: row for row in connection.execute(query)}


def _lists_of(row: AnyRow, rows: Mapping[int, AnyRow]) -> Lists:
    line, lists = [row], Lists([], [])
    while base_id := line[-1].base_id:
        if base_id >= line[-1].id:
            raise ValueError("A call is a delta of an earlier one.")
        line.append(rows[base_id])
    for each in reversed(line):
        lists.advance(each)
    return lists


def _request(fields: Json, messages: list[Json]) -> Json:
    return {name: messages if value is MESSAGES else value for name, value in fields.items()}


def _texts(connection: Connection, task_id: str, hashes: list[str]) -> dict[str, str]:
    query = select(texts.c.hash, texts.c.text).where(texts.c.task_id == task_id)
    batches = batched(hashes, KEYS_A_QUERY, strict=False)
    return {key: text for each in batches for key, text in connection.execute(query.where(texts.c.hash.in_(each)))}


@contextmanager
def _trusting_the_rows() -> Iterator[None]:
    try:
        yield
    except LookupError, ValueError, TypeError, AttributeError:
        raise StoreUnavailable("The record of that task has a damaged row. `evict verify` names it.") from None


def _calls(connection: Connection, task_id: str, rows: Iterable[AnyRow]) -> list[RecordedCall]:
    listed = [*rows]
    bills = _bills(listed, tasks.latest_calls(connection, task_id, None, None, None))
    with _trusting_the_rows():
        missing = _steps_missing(listed)
    return [
        RecordedCall(
            **{name: getattr(row, name) for name in FACTS} | {"shadow": bool(row.shadow)},
            is_lost=row.fields is None,
            steps_missing=missing[row.id],
            bill=bills.get(row.id),
        )
        for row in listed
    ]


def _steps_missing(rows: list[AnyRow]) -> dict[int, int]:
    """For each call, how many steps just before its own have none. It is told once, at the first call after them.

    Steps start again when a harness compacts its history, so only calls since the one that it continues count.
    """
    by_id, lengths, missing, told = {row.id: row for row in rows}, {}, {}, set()
    latest = {row.step: row.timestamp for row in sorted(rows, key=lambda row: row.timestamp)}
    for row in rows:
        runs = [each if isinstance(each, list) else [-1, 0] for each in json.loads(row.history or "[]")]
        lengths[row.id] = sum(stop - start for start, stop in runs)
        continued = by_id[row.base_id] if any(stop == lengths.get(row.base_id) for _, stop in runs if stop) else None
        first = row.step
        while first > 1 and not (first - 1 in latest and (not continued or latest[first - 1] >= continued.timestamp)):
            first -= 1
        is_new = not (continued and continued.step >= row.step) and (first, row.step) not in told
        missing[row.id] = row.step - first if is_new else 0
        told.add((first, row.step))
    return missing


def _bills(rows: list[AnyRow], billed: list[Call]) -> dict[int, Call]:
    """A retry has the hash of the attempt before it, so a bill goes to the last attempt that was made before it."""
    unbilled, bills = defaultdict(list), {}
    for row in rows:
        unbilled[row.request_hash].append(row)
    for bill in billed:
        if bill.reported and (attempts := unbilled[bill.request_hash]):
            row = next((each for each in reversed(attempts) if each.timestamp <= bill.timestamp), attempts[0])
            attempts.remove(row)
            bills[row.id] = bill
    return bills
