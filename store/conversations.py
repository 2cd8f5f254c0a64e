"""How a request's task is found from its history. It holds only hashes.

Tasks that are versions of one conversation, before and after an edit, share a `family`. A purge erases them together.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Integer, bindparam, cast, exists, func, literal_column, or_, select, union_all

from eviction_planner.store import direct, tasks
from eviction_planner.store.columns import AnySelect
from eviction_planner.store.tables import conversations, cuts, reviews
from eviction_planner.store.transactions import Database

LOOKBACK_TURNS = 3
"""How many model turns a harness may add between two calls that we see."""
_MOST_EXCHANGES = 2_000
"""From each end of a history. Both databases limit the parameters of a statement."""
_NO_REQUEST = "-"
_OPENING_EXCHANGES, _MOST_HOLDERS = 3, 3
"""An opening exchange that more conversations hold is boilerplate. A later one has been edited after, that often."""


class Position(NamedTuple):
    """Where a conversation stands."""

    request_hash: str
    without_note_hash: str
    first_exchange: str | None
    """Like `last_exchange`, None for no change. The first is set once."""
    last_exchange: str | None


class Match(NamedTuple):
    turns_back: int
    is_exact: int
    """0 if the conversation's latest request matches only without its note."""
    task_id: str
    request_hash: str
    senders: int
    """How many calls with that request were answered, or are still open."""
    moves: int
    is_shared: int
    """Whether an earlier request had more than one sender."""
    holds_text: int

    @property
    def is_repeat(self) -> bool:
        return bool(self.is_exact) and not self.turns_back


_held = conversations.c
_FAMILY = func.coalesce(_held.family, _held.task_id)


def _number(value: int) -> Any:
    return literal_column(str(value), Integer)


def _matching(turns_back: int, is_exact: bool) -> AnySelect:
    """Two rows are enough to tell that a match is not the only one."""
    holds_text = or_(*(exists().where(table.c.task_id == _held.task_id) for table in (cuts, reviews)))
    facts = (
        *(_held.task_id, _held.request_hash, _held.senders, _held.moves),
        *(_held.is_shared, cast(holds_text, Integer).label("holds_text")),
    )
    column = _held.request_hash if is_exact else _held.without_note_hash
    query = select(_number(turns_back).label("turns_back"), _number(int(is_exact)).label("is_exact"), *facts)
    return select(query.where(column == bindparam(f"hash{turns_back}")).limit(_number(2)).offset(_number(0)).subquery())


_FIND = select(
    union_all(*(_matching(back, exact) for back in range(LOOKBACK_TURNS + 1) for exact in (True, False))).subquery()
)
_OF_TASK = conversations.update().where(_held.task_id == bindparam("task"))
_EXCHANGES = {
    "first_exchange": func.coalesce(_held.first_exchange, bindparam("first")),
    "last_exchange": func.coalesce(bindparam("last"), _held.last_exchange),
}
_PUT = _OF_TASK.values(
    request_hash=bindparam("request"),
    without_note_hash=bindparam("without_note"),
    senders=_number(1),
    moves=_held.moves + _number(1),
    is_shared=or_(_held.is_shared, _held.senders > _number(1)),
    **_EXCHANGES,
).returning(_held.is_shared)
_MOVE = _PUT.where(_held.request_hash == bindparam("old_hash"))
_MARK = _OF_TASK.values(**_EXCHANGES)


def find(database: Database, hashes: Sequence[str]) -> list[Match]:
    values = {f"hash{back}": hashes[back] if back < len(hashes) else "" for back in range(LOOKBACK_TURNS + 1)}
    return [Match(*row) for row in database.read_one(_FIND, values)]


def move(connection: direct.Target, task_id: str, old_request_hash: str, position: Position) -> bool | None:
    moved = direct.run(connection, _MOVE, _values(task_id, position) | {"old_hash": old_request_hash})
    return bool(moved[0][0]) if moved else None


def put(connection: Connection, task_id: str, position: Position, exchanges: Sequence[str], is_shared: bool) -> bool:
    tasks.lock(connection, task_id)  # a purge finds a task by its own row
    if is_shared:
        connection.execute(_OF_TASK.values(is_shared=True), {"task": task_id})
    if moved := direct.run(connection, _PUT, _values(task_id, position)):
        return bool(moved[0][0])
    row = {"task_id": task_id, "family": _family_with(connection, exchanges), "is_shared": is_shared}
    connection.execute(conversations.insert(), position._asdict() | row)
    return is_shared


def hand_over(connection: Connection, former_id: str, heir_id: str, request_hash: str) -> bool:
    tasks.lock(connection, former_id)
    at_request = _held.request_hash == request_hash
    renamed = _OF_TASK.where(at_request).values(task_id=heir_id, is_shared=False, family=_FAMILY)
    if family := connection.scalar(renamed.returning(_held.family), {"task": former_id}):
        left = {"task_id": former_id, "request_hash": _NO_REQUEST, "without_note_hash": _NO_REQUEST, "family": family}
        connection.execute(conversations.insert(), left)
        tasks.carry_over(connection, former_id, heir_id)
    return bool(connection.scalar(select(func.count()).where(at_request, _held.task_id == heir_id)))


def mark(connection: Connection, task_id: str, first_exchange: str, last_exchange: str) -> None:
    direct.run(connection, _MARK, {"task": task_id, "first": first_exchange, "last": last_exchange})


def count_sender(connection: Connection, task_id: str, request_hash: str, change: int) -> bool:
    counted = _OF_TASK.where(_held.request_hash == request_hash).values(senders=_held.senders + change)
    return connection.execute(counted, {"task": task_id}).rowcount > 0


def relatives(connection: Connection, task_id: str) -> list[str]:
    family = connection.scalar(select(_FAMILY).where(_held.task_id == task_id))
    query = select(_held.task_id).where(or_(_held.family == family, _held.task_id == family))
    return [*connection.scalars(query)] if family else []


def _values(task_id: str, position: Position) -> dict[str, str | None]:
    return {"task": task_id, **dict(zip(("request", "without_note", "first", "last"), position, strict=True))}


def _family_with(connection: Connection, exchanges: Sequence[str]) -> str | None:
    """The family that holds the latest of these exchanges that only one family holds."""
    wanted = [*dict.fromkeys([*exchanges[:_MOST_EXCHANGES], *exchanges[-_MOST_EXCHANGES:]])]
    families: dict[str, str] = {}
    for column in (_held.first_exchange, _held.last_exchange) if wanted else ():
        is_own = or_(func.count() <= _MOST_HOLDERS, column.not_in(wanted[:_OPENING_EXCHANGES]))
        query = select(column, func.min(_FAMILY)).where(column.in_(wanted)).group_by(column)
        query = query.having(is_own, func.min(_FAMILY) == func.max(_FAMILY))
        families.update((exchange, family) for exchange, family in connection.execute(query))
    return next((families[each] for each in reversed(wanted) if each in families), None)
