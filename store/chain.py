"""The hash chain over cuts, recorded calls, decisions and purges.

An entry lists a salted hash of each row that it covers, and the chain covers the hash of that list. A purge drops the
rows, the salt and the list. What stays still links up, and confirms no guess at the text. The entry's version
says which columns of those rows are hashed.
"""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from hashlib import sha256
from typing import Any, Literal

from sqlalchemy import Column, Connection, Table, text

from eviction_planner.schemas.base import Json
from eviction_planner.store import coverage, direct, tables
from eviction_planner.store.columns import AnyText, Timestamp, escape, to_json, utc_text

EntryKind = Literal["cut", "call", "decision", "purge"]

FIRST_HASH = "0" * 64
_NULL = "\uffff"  # `escape` never writes it alone
_ADVANCE = text(
    f"INSERT INTO {tables.chain_head.name} (id, entry, hash) VALUES (1, 1, '{FIRST_HASH}') "
    f"ON CONFLICT (id) DO UPDATE SET entry = {tables.chain_head.name}.entry + 1 RETURNING entry, hash"
)
_SET_HEAD, _ADD = tables.chain_head.update(), tables.chain.insert()

COVERED: dict[str, tuple[Column[Any], ...]] = {
    "cut": (
        tables.cuts.c.id,
        tables.events.c.cut_id,
        tables.layouts.c.cut_id,
        tables.messages.c.cut_id,
        tables.chunks.c.cut_id,
    ),
    "call": (tables.requests.c.id, tables.texts.c.request_id),
    "decision": (tables.decisions.c.review_id, tables.reviews.c.id),
    "purge": (tables.purges.c.id,),
}
"""For each kind of entry, the columns that hold its subject in the rows that it covers."""


def content_hash(salt: str, row_hashes: str) -> str:
    return sha256(f"{salt}{row_hashes}".encode()).hexdigest()


def entry_hash(previous: str, entry: int, kind: str, subject: str, content: str, version: int) -> str:
    """The version is hashed too, so it cannot be swapped for one that covers less. Version 1 is marked by absence."""
    fields = [previous, entry, kind, subject, content, *([] if version == 1 else [version])]
    return sha256(json.dumps(fields, default=repr).encode()).hexdigest()


def row_hash(salt: str, values: Iterable[object]) -> str:
    """Of values as the database holds them. Stored text has no NUL, so NUL sets them apart."""
    joined = "\0".join([salt, *[_NULL if value is None else str(value) for value in values]])
    return sha256(joined.encode()).hexdigest()[:32]


def row_key(table: Table) -> str:
    """The column that tells apart the rows of one subject."""
    return table.primary_key.columns.values()[-1].name


class RowHashes:
    """An entry's list. It takes the rows in batches, so that a large cut never holds them all."""

    def __init__(self) -> None:
        self.salt, self.version = secrets.token_hex(16), max(coverage.VERSIONS)
        self._members: dict[str, list[str]] = {}

    def add(self, table: Table, rows: Sequence[Json]) -> None:
        members = self._members.setdefault(table.name, [])
        if rows:
            members.append(to_json(_row_hashes(table, rows, self.salt, self.version))[1:-1])

    def as_json(self) -> str:
        held = (f"{to_json(name)}:{{{','.join(members)}}}" for name, members in self._members.items())
        return f"{{{','.join(held)}}}"


def append(connection: Connection, kind: EntryKind, subject: int | str, rows: Mapping[Table, Sequence[Json]]) -> None:
    """`append_hashed`, for a few rows."""
    hashes = RowHashes()
    for table, held in rows.items():
        hashes.add(table, held)
    append_hashed(connection, kind, subject, hashes)


def append_hashed(connection: Connection, kind: EntryKind, subject: int | str, hashes: RowHashes) -> None:
    """Call it last in a transaction: from here to the commit, every other writer to the chain waits."""
    salt, version, row_hashes = hashes.salt, hashes.version, hashes.as_json()
    content = content_hash(salt, row_hashes)
    entry, previous = direct.run(connection, _ADVANCE, {})[0]
    linked = entry_hash(previous, entry, kind, escape(str(subject)), content, version)
    direct.run(connection, _SET_HEAD, {"hash": linked})
    values = {
        "entry": entry,
        "kind": kind,
        "subject": str(subject),
        "salt": salt,
        "row_hashes": row_hashes,
        "content_hash": content,
        "hash": linked,
        "version": version,
    }
    direct.run(connection, _ADD, values)


def _row_hashes(table: Table, rows: Sequence[Json], salt: str, version: int) -> dict[str, str]:
    columns = [_as_stored(table.c[name], rows) for name in coverage.VERSIONS[version][table.name]]
    keys = _as_stored(table.c[row_key(table)], rows)
    return {str(key): row_hash(salt, values) for key, *values in zip(keys, *columns, strict=True)}


def _as_stored(column: Column[Any], rows: Sequence[Json]) -> list[Any]:
    name = column.name
    values = [row.get(name) for row in rows]
    if isinstance(column.type, AnyText):
        return [value and escape(value) for value in values]
    if isinstance(column.type, Timestamp):
        as_text = cache(utc_text)  # a cut's events all have the same time
        return [value and as_text(value) for value in values]
    return values
