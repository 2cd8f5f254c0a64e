"""What left a task's context: whole messages for `restore`, and chunks of their text for search."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from heapq import nlargest
from itertools import batched
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.digest import Passage
from eviction_planner.store import tables
from eviction_planner.store.columns import AnySelect, to_json
from eviction_planner.store.fulltext import NUMBER_BITS, index_for
from eviction_planner.store.words import CHUNK_CHARACTERS, joined, pieces_of, words_of

MAX_QUERY_WORDS = 256
MAX_HOLDERS = 1000
"""A word in more chunks than this counts only for the newest, so a search does not slow down as a run grows."""

NEAR_TURNS = 2
_CHUNKS_A_BATCH = 2_000
_PASSAGE = [tables.chunks.c[name] for name in Passage._fields]


class Lookup(NamedTuple):
    """One term of a query."""

    words: tuple[str, ...]
    """A chunk holds the term if it holds any of these. Each may end in `fulltext.PREFIX`."""
    weight: float


class Matches(NamedTuple):
    """What a ranking needs: a bounded number of chunks, and counts that stand for the rest."""

    chunks: list[Passage]
    """The likeliest, the turns around them, and the starts of the calls and results beside them."""
    unread_holders: Mapping[str, int]
    """By term, how many other chunks hold it."""
    total: int


def branch(connection: Connection, task_id: str, cut_id: int | None) -> list[int]:
    """A cut and its ancestors, oldest first. It is empty unless the cut is the task's."""
    return list(connection.scalars(_branch_query(), {"task_id": task_id, "cut_id": cut_id}))


@cache
def _branch_query() -> AnySelect:
    cuts = tables.cuts.c
    line = (
        select(cuts.id, cuts.parent_id)
        .filter_by(id=bindparam("cut_id"), task_id=bindparam("task_id"))
        .cte(recursive=True)
    )
    line = line.union(select(cuts.id, cuts.parent_id).where(cuts.id == line.c.parent_id))
    return select(line.c.id).order_by(line.c.id)


def _among(column: ColumnElement[int], numbers: Iterable[int]) -> ColumnElement[bool]:
    """The numbers go into the statement itself, since both databases limit how many parameters it has."""
    return column.in_(bindparam(None, list(numbers), expanding=True, literal_execute=True))


def messages(connection: Connection, cut_ids: Sequence[int], positions: Collection[int] | None) -> dict[int, Json]:
    """For each position, the message of the newest of those cuts. It is empty if the harness had deleted it."""
    held = tables.messages.c
    query = select(held.position, held.message).where(_among(held.cut_id, cut_ids))
    if positions is not None:
        query = query.where(_among(held.position, positions))
    nearest = {row.position: row.message for row in connection.execute(query.order_by(held.cut_id))}
    found = {position: json.loads(nearest[position]) for position in sorted(nearest)}
    pointers: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for position, message in found.items():
        if isinstance(message, list):
            pointers[message[0]][position] = message[1]
    for cut_id, targets in pointers.items():
        originals = messages(connection, [cut_id], set(targets.values()))
        found |= {position: originals[target] for position, target in targets.items()}
    return found


def message_rows(
    connection: Connection, cut_id: int, new: Mapping[int, Json], elsewhere: Sequence[int]
) -> Iterator[Json]:
    """A message that one of the cuts `elsewhere` already holds is written as `[cut_id, position]`."""
    texts: Iterable[str] = map(to_json, new.values())
    if elsewhere and new:
        texts = _pointing(connection, [*texts], elsewhere)
    return (
        {"cut_id": cut_id, "position": position, "message": text} for position, text in zip(new, texts, strict=True)
    )


def _pointing(connection: Connection, texts: list[str], elsewhere: Sequence[int]) -> list[str]:
    wanted, pointers, held = set(texts), {}, tables.messages.c
    query = select(held.cut_id, held.position, held.message).where(_among(held.cut_id, elsewhere))
    for row in connection.execute(query.execution_options(yield_per=100)):
        if row.message in wanted:
            pointers[row.message] = to_json([row.cut_id, row.position])
    return [pointers.get(text, text) for text in texts]


def chunks(connection: Connection, cut_ids: Sequence[int], positions: Collection[int] | None) -> list[Passage]:
    """In the order in which they were archived."""
    held = tables.chunks.c
    query = select(*_PASSAGE).where(_among(held.cut_id, cut_ids))
    if positions is not None:
        query = query.where(_among(held.position, positions))
    return list(map(Passage._make, connection.execute(query.order_by(held.id))))


def blocks(connection: Connection, cut_ids: Sequence[int], position: int | None) -> list[Passage]:
    """The passages that were archived, put together again, in the order of the history."""
    return sorted(joined(chunks(connection, cut_ids, None if position is None else [position])))


def index_passages(
    connection: Connection, task_id: str, cut_id: int, parent_id: int | None, passages: Sequence[Passage]
) -> Iterator[Json]:
    """Yields the rows of the chunks that the branch does not hold yet, and indexes them as it goes."""
    known = set(chunks(connection, branch(connection, task_id, parent_id), {passage.position for passage in passages}))
    fresh = (chunk for passage in dict.fromkeys(passages) for chunk in pieces_of(passage) if chunk not in known)
    for batch in batched(enumerate(fresh, cut_id << NUMBER_BITS), _CHUNKS_A_BATCH, strict=False):
        index_for(connection).add(task_id, {chunk_id: chunk.text for chunk_id, chunk in batch})
        yield from ({"id": chunk_id, "cut_id": cut_id, **chunk._asdict()} for chunk_id, chunk in batch)


def search(connection: Connection, task_id: str, cut_id: int | None, query: str, limit: int) -> list[Passage]:
    """Chunks ranked by how rare in this branch the query's words that they hold are. Ties go to the newest.

    The databases' own ranks will not do: FTS5 weighs a word by every task in the store, and PostgreSQL not at all.
    """
    possible = [word for word in words_of(query) if len(word) <= CHUNK_CHARACTERS]
    words = nlargest(MAX_QUERY_WORDS, possible, key=lambda word: (len(word), word))
    cut_ids = branch(connection, task_id, cut_id)
    if not words or not cut_ids:
        return []
    holders = index_for(connection).holders(task_id, cut_ids, words, MAX_HOLDERS)
    return _read(connection, _best([(1.0, each) for each in holders], limit))


def matches(
    connection: Connection, task_id: str, cut_ids: Sequence[int], lookups: Mapping[str, Lookup], limit: int
) -> Matches:
    words = [word for lookup in lookups.values() for word in lookup.words]
    if not words or not cut_ids:
        return Matches([], {}, 0)
    found = iter(index_for(connection).holders(task_id, cut_ids, words, MAX_HOLDERS))
    holders = {name: {chunk_id for _ in lookup.words for chunk_id in next(found)} for name, lookup in lookups.items()}
    best = _best([(lookups[name].weight, each) for name, each in holders.items()], limit)
    read = _read(connection, best)
    # The starts of turns and calls, by the index on items. A neighbour may have left in any cut of the branch.
    held = tables.chunks.c
    near = {chunk.position + step for chunk in read if not chunk.tool for step in range(-NEAR_TURNS, NEAR_TURNS + 1)}
    query = select(held.id, *_PASSAGE).where(
        _among(held.cut_id, cut_ids),
        _among(held.position, near | {chunk.position for chunk in read}),
        held.start == 0,
        (held.voice != "result") | _among(held.position, {chunk.position for chunk in read if chunk.tool}),
    )
    around = {row[0]: Passage._make(row[1:]) for row in connection.execute(query.order_by(held.id))}
    unread = {name: len(each.difference(best, around)) for name, each in holders.items()}
    return Matches(list(dict.fromkeys([*read, *around.values()])), unread, _count(connection, cut_ids))


def said(connection: Connection, cut_ids: Sequence[int], positions: Collection[int]) -> list[Passage]:
    held = tables.chunks.c
    query = select(*_PASSAGE).where(_among(held.cut_id, cut_ids), _among(held.position, positions), held.start == 0)
    return sorted(map(Passage._make, connection.execute(query.where(held.voice.in_(("user", "agent"))))))


def _best(holders: Iterable[tuple[float, Collection[int]]], limit: int) -> list[int]:
    """Chunk ids, from the weight and the holders of each word."""
    scores: defaultdict[int, float] = defaultdict(float)
    for weight, chunk_ids in holders:
        rarity = math.log(1 + MAX_HOLDERS / max(len(chunk_ids), 1))
        for chunk_id in chunk_ids:
            scores[chunk_id] += weight * rarity
    return [chunk_id for _, chunk_id in nlargest(limit, zip(scores.values(), scores, strict=True))]


def _read(connection: Connection, chunk_ids: Sequence[int]) -> list[Passage]:
    rows = connection.execute(select(tables.chunks.c.id, *_PASSAGE).where(_among(tables.chunks.c.id, chunk_ids)))
    found = {row[0]: Passage._make(row[1:]) for row in rows}
    return [found[chunk_id] for chunk_id in chunk_ids if chunk_id in found]


def _count(connection: Connection, cut_ids: Sequence[int]) -> int:
    """A cut's chunks are numbered from 0, so the last id tells how many it has, without a scan."""
    chunk_id, cut_id, step = tables.chunks.c.id, tables.cuts.c.id, 1 << NUMBER_BITS
    last = select(func.max(chunk_id)).where(chunk_id >= cut_id * step, chunk_id < (cut_id + 1) * step)
    found = connection.scalars(select(last.scalar_subquery()).select_from(tables.cuts).where(_among(cut_id, cut_ids)))
    return sum(each % step + 1 for each in found if each is not None)
