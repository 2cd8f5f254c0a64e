"""The only way in which content leaves the store."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import UTC, datetime

from sqlalchemy import Column, ColumnElement, Connection, Text, and_, cast, func, or_, select, union

from eviction_planner.schemas.audit import Purge
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import NotFound, StoreUnavailable
from eviction_planner.store import chain, conversations, tables, tasks, trees
from eviction_planner.store.columns import between, escape, to_json
from eviction_planner.store.direct import driver_of
from eviction_planner.store.fulltext import Fts5, index_for
from eviction_planner.store.transactions import Database

_NO_HARNESS = "~key"
"""How the service marks a caller on loopback who has a credential and no token."""
_GRAPH_NODE, _DELEGATE = re.compile(r"/.+#[0-9a-f]{24}"), re.compile(r"/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""What the adapters append to a task's id for a sub-agent. Those that an earlier release stored have no parent."""


def tasks_named(connection: Connection, name: str) -> list[str]:
    """With its sub-agents, and the other versions of each conversation. Empty for a name that has been purged."""
    held = tables.tasks.c
    # A parent that was never cut has no row, and is known only to its sub-agents.
    stored = union(*(select(column).where(_is_named(column, name)) for column in (held.task_id, held.parent_task_id)))
    purged = connection.scalars(select(tables.purges.c.task_id).where(_is_named(tables.purges.c.task_id, name)))
    named = _of_one_harness(name, [*connection.scalars(stored)])
    named += _of_sub_agents(connection, name)
    if not (named or [*purged]):
        raise NotFound(f"There is no task {name!r} in the store.")
    return _with_relatives(connection, named)


def tasks_of_user(connection: Connection, user_id: str, harness: str | None) -> list[str]:
    own = [each for each in trees.of_user(connection, user_id) if harness in (None, harness_of(each))]
    if not own:
        raise NotFound(f"No task {f'of the harness {harness!r} ' if harness else ''}in the store names that user.")
    return _with_relatives(connection, own)


def harness_of(task_id: str) -> str | None:
    _, mark, owner = task_id.rpartition("~")
    harness = owner.partition(".")[0]
    return harness if mark and harness and f"~{harness}" != _NO_HARNESS else None


def _with_relatives(connection: Connection, task_ids: list[str]) -> list[str]:
    """Each comes before the one by which it was found, so that a purge that is interrupted can be run again."""
    found, waiting = dict[str, None](), deque(sorted(task_ids, reverse=True))
    while waiting:
        if (task_id := waiting.popleft()) not in found:
            found[task_id] = None
            waiting += (*trees.children(connection, task_id), *conversations.relatives(connection, task_id))
    return [each for each in reversed(found) if tasks.get(connection, each)]


def _of_one_harness(name: str, task_ids: list[str]) -> list[str]:
    """A name is one harness's own, under any credential. Another's task of that name is not what the caller meant."""
    by_harness = defaultdict(list)
    for task_id in task_ids:
        harness = task_id[len(name) :].partition(".")[0]
        by_harness["" if harness == _NO_HARNESS else harness].append(task_id)
    if name in task_ids or len(by_harness) < 2:
        return by_harness[""] if name in task_ids else task_ids
    choices = ", ".join(repr(name + (harness or _NO_HARNESS)) for harness in sorted(by_harness))
    raise NotFound(f"Several harnesses have a task {name!r}, so none was erased. Name one of {choices}.")


def _of_sub_agents(connection: Connection, name: str) -> list[str]:
    task_id = tables.tasks.c.task_id
    below = connection.scalars(select(task_id).where(_starts_with(task_id, f"{name}/")))
    has_own_task = tasks.get(connection, name) is not None
    return [
        each
        for each in below
        if _GRAPH_NODE.fullmatch(each, len(name)) or (has_own_task and _DELEGATE.fullmatch(each, len(name)))
    ]


def _is_named(task_id: Column[str], name: str) -> ColumnElement[bool]:
    """The service stores `run-42` as `run-42~harness.credential`."""
    starts = [f"{name}~", *([f"{name}."] if "~" in name else [])]
    return or_(task_id == name, *(_starts_with(task_id, each) for each in starts))


def _starts_with(task_id: Column[str], start: str) -> ColumnElement[bool]:
    """LIKE would ignore case on SQLite."""
    return func.substr(task_id, 1, len(escape(start))) == escape(start)


def purge(database: Database, task_ids: Iterable[str], idle_since: datetime | None) -> list[Purge]:
    done = []
    for task_id in task_ids:
        with database.write() as connection:
            if tasks.get(connection, task_id) is None:
                continue
            task, is_new = tasks.lock(connection, task_id)
            if is_new:  # another process has just erased it
                connection.rollback()
            elif idle_since is None or task.active_at < idle_since.timestamp():
                done.append(_erase(connection, task_id))
    # Also when nothing was found, so that a purge which was interrupted here is finished by running it again.
    if database.is_sqlite:
        try:
            _rewrite_file(database)
        except StoreUnavailable as error:
            raise StoreUnavailable(f"{error} The rows are deleted, but not yet from the file. Purge again.") from None
    return done


def _erase(connection: Connection, task_id: str) -> Purge:
    cuts, reviews, entries = tables.cuts.c, tables.reviews.c, tables.chain.c
    own_cuts = select(cuts.id).where(cuts.task_id == task_id)
    own_reviews = select(reviews.id).where(reviews.task_id == task_id)
    own_calls = select(cast(tables.requests.c.id, Text)).where(tables.requests.c.task_id == task_id)
    own_entries = or_(
        and_(entries.kind == "call", entries.subject.in_(own_calls)),
        and_(entries.kind == "cut", entries.subject.in_(own_cuts.with_only_columns(cast(cuts.id, Text)))),
        and_(entries.kind == "decision", entries.subject.in_(own_reviews)),
    )
    forget = tables.chain.update().where(own_entries).values(salt=None, row_hashes=None)
    erased = sorted(connection.scalars(forget.returning(entries.entry)))
    if cut_ids := connection.scalars(own_cuts).all():
        index_for(connection).remove(task_id, cut_ids)
    for table in (tables.events, tables.layouts, tables.messages, tables.chunks):
        connection.execute(table.delete().where(table.c.cut_id.in_(own_cuts)))
    connection.execute(tables.decisions.delete().where(tables.decisions.c.review_id.in_(own_reviews)))
    working_state = tables.calls, tables.pins, tables.conversations, tables.preparations, tables.users, tables.tasks
    for table in (tables.cuts, tables.reviews, tables.requests, tables.texts, *working_state):
        connection.execute(table.delete().where(table.c.task_id == task_id))

    done = Purge(task_id=task_id, timestamp=datetime.now(UTC), cuts=len(cut_ids))
    row: Json = done.model_dump() | {"erased_entries": to_json(erased)}
    row["id"] = connection.execute(tables.purges.insert().returning(tables.purges.c.id), row).scalar_one()
    chain.append(connection, "purge", row["id"], {tables.purges: [row]})
    return done


def _rewrite_file(database: Database) -> None:
    """Deleted text lingers in the search index, in free space and in the WAL, until each is written anew."""
    with database.write() as connection:
        Fts5(connection).compact()
    with database.connect() as connection:
        driver = driver_of(connection)
        driver.execute("VACUUM")
        if driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
            raise StoreUnavailable(f"Another connection to {database.place} keeps a transaction open.")


def logged(connection: Connection, task_id: str | None, since: datetime | None, until: datetime | None) -> list[Purge]:
    held = tables.purges.c
    query = (
        select(held.task_id, held.timestamp, held.cuts).where(*between(held.timestamp, since, until)).order_by(held.id)
    )
    rows = connection.execute(query if task_id is None else query.where(held.task_id == task_id))
    return [Purge(**row._asdict()) for row in rows]
