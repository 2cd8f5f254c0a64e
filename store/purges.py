"""The only way in which content leaves the store."""

from collections.abc import Iterable
from datetime import UTC, datetime

from sqlalchemy import Connection, Text, and_, cast, or_, select

from eviction_planner.schemas.audit import Purge
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store import chain, tables, tasks
from eviction_planner.store.columns import between, to_json
from eviction_planner.store.direct import driver_of
from eviction_planner.store.fulltext import Fts5, index_for
from eviction_planner.store.transactions import Database


def purge(database: Database, task_ids: Iterable[str], idle_since: datetime | None) -> list[Purge]:
    done = []
    for task_id in task_ids:
        with database.write() as connection:
            if tasks.get(connection, task_id) is None:
                continue
            task, _ = tasks.lock(connection, task_id)
            if idle_since is None or task.active_at < idle_since.timestamp():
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
    own_entries = or_(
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
    for table in (tables.cuts, tables.reviews, tables.calls, tables.pins, tables.conversations, tables.tasks):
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
