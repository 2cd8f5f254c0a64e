"""Checks every chained row against the hash chain. It trusts no value that it reads, nor the value's type."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import Boolean, Column, Connection, Integer, select, type_coerce
from sqlalchemy.types import NullType

from eviction_planner.schemas.audit import Verification
from eviction_planner.store import chain, coverage, tables
from eviction_planner.store.columns import AnyRow, AnySelect, Timestamp, unescape, utc_text


def verify(connection: Connection, earlier_head: str | None) -> Verification:
    problems: list[str] = []
    purged = _purged_entries(connection)
    subjects: dict[str, set[str]] = {kind: set() for kind in chain.COVERED}
    number, head, passed_earlier = 0, chain.FIRST_HASH, earlier_head in (None, chain.FIRST_HASH)
    for entry in _entries(connection):
        name = f"{tables.chain.name} entry {entry.entry}"
        linked = chain.entry_hash(head, entry.entry, entry.kind, entry.subject, entry.content_hash, entry.version)
        sound, known = entry.hash == linked, entry.version in coverage.VERSIONS
        if entry.entry != number + 1:
            problems.append(f"{tables.chain.name} entry {number + 1} was deleted.")
        elif not sound:
            problems.append(f"{name} was edited, moved or inserted.")
        elif not known:
            problems.append(f"{name} has version {entry.version}, which this release cannot check.")
        if entry.salt is not None and entry.kind in subjects:
            subjects[entry.kind].add(entry.subject)
        if entry.salt is None and entry.row_hashes is None:
            if entry.entry not in purged:
                problems.append(f"{name} was erased, and no purge accounts for it.")
        elif entry.content_hash != chain.content_hash(entry.salt, entry.row_hashes):
            problems.append(f"{name} has edited row hashes.")
        elif sound and known and entry.kind in subjects:
            problems.extend(_changed_rows(connection, entry))
        number, head = entry.entry, str(entry.hash)
        passed_earlier = passed_earlier or head == earlier_head
    recorded = connection.execute(select(tables.chain_head.c.entry, tables.chain_head.c.hash)).first()
    if tuple(recorded or (0, chain.FIRST_HASH)) != (number, head):
        problems.append(f"{tables.chain.name} ends at entry {number}, which is not what {tables.chain_head.name} says.")
    if not passed_earlier:
        problems.append(f"No entry has the hash {earlier_head}, so the chain was rewritten or cut short since.")
    problems.extend(_unchained_rows(connection, subjects))
    return Verification(entries=number, head_hash=head, problems=tuple(problems))


def _entries(connection: Connection) -> Iterator[AnyRow]:
    """In pages, so that memory does not grow with the log."""
    entry = tables.chain.c.entry
    page = _as_stored(tables.chain.columns).order_by(entry).limit(100)
    rows = connection.execute(page).all()
    while rows:
        yield from rows
        rows = connection.execute(page.where(entry > rows[-1].entry)).all()


def _purged_entries(connection: Connection) -> set[int]:
    purged: set[int] = set()
    for listed in connection.scalars(select(tables.purges.c.erased_entries)):
        with suppress(ValueError, TypeError):  # the purge's own entry names an edited row
            purged.update(json.loads(listed))
    return purged


def _as_stored(columns: Iterable[Column[Any]]) -> AnySelect:
    """Without conversions, which would fail on an edited value before it could be named."""
    return select(*(type_coerce(column, NullType()).label(column.name) for column in columns))


def _hashes_now(connection: Connection, owner: Column[Any], entry: AnyRow) -> dict[str, str]:
    """Columns that were added after the entry's version were NULL in its rows, so any value there is an edit."""
    table = owner.table
    covered = coverage.VERSIONS[entry.version].get(table.name, ())
    accounted_for = {*covered, *coverage.WORKING_STATE.get(table.name, ())}
    columns = [table.c[name] for name in covered] + [each for each in table.c if each.name not in accounted_for]
    key = [column.name for column in columns].index(chain.row_key(table))
    subject = int(entry.subject) if isinstance(owner.type, Integer) else unescape(entry.subject)
    found = {}
    for values in _rows(connection, _as_stored(columns).where(owner == subject), columns):
        is_extended = any(value is not None for value in values[len(covered) :])
        found[str(values[key])] = chain.row_hash(entry.salt, values if is_extended else values[: len(covered)])
    return found


def _rows(connection: Connection, query: AnySelect, columns: list[Column[Any]]) -> Iterator[list[Any]]:
    """With the two kinds of value that a driver does not give back as it got them."""
    converted = [index for index, column in enumerate(columns) if isinstance(column.type, Boolean | Timestamp)]
    for row in connection.execute(query):
        values = list(row)
        for index in converted:
            value = values[index]
            values[index] = (
                utc_text(value) if isinstance(value, datetime) else bool(value) if value in (0, 1) else value
            )
        yield values


def _changed_rows(connection: Connection, entry: AnyRow) -> Iterator[str]:
    logged: dict[str, dict[str, str]] = json.loads(entry.row_hashes)
    for owner in chain.COVERED[entry.kind]:
        table = owner.table
        then, now = logged.get(table.name, {}), _hashes_now(connection, owner, entry)
        for value in then | now:
            if then.get(value) != now.get(value):
                change = "inserted" if value not in then else "edited" if value in now else "deleted"
                where = {owner.name: entry.subject, chain.row_key(table): value}
                yield f"{table.name} row {', '.join(f'{k}={v}' for k, v in where.items())} was {change}."


def _unchained_rows(connection: Connection, subjects: dict[str, set[str]]) -> Iterator[str]:
    for kind, owners in chain.COVERED.items():
        for owner in owners:
            if owner.table is tables.reviews:  # a review joins the chain with its decision
                continue
            for value in connection.scalars(select(type_coerce(owner, NullType())).distinct()):
                if str(value) not in subjects[kind]:
                    yield f"{owner.table.name} has rows with {owner.name}={value} that no entry covers."
