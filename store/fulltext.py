"""Each database's full-text index: FTS5 on SQLite, and tsvector on PostgreSQL.

Every word is indexed behind a tag of its task. A look-up then reads that task's entries alone, however many other
tasks used the word.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import batched

from sqlalchemy import Connection, text

from eviction_planner.schemas.base import Json
from eviction_planner.store.columns import escape
from eviction_planner.store.words import words_of

NUMBER_BITS = 24
"""A chunk's id is its cut's id and then this many bits, so the index can keep to a branch without a join."""
PREFIX = "*"
"""After a word that is looked up, it stands for any ending. No word holds it."""
_DOCUMENTS_A_STATEMENT = 50


def _tag(task_id: str) -> str:
    return sha256(escape(task_id).encode()).hexdigest()[:8]


def _quoted(word: str, quote: str, any_ending: str) -> str:
    return quote + word.removesuffix(PREFIX) + quote + (any_ending if word.endswith(PREFIX) else "")


def _documents(task_id: str, texts: Mapping[int, str]) -> Iterator[tuple[Json, ...]]:
    """In batches. Each set of words is dropped at once, since it takes many times the memory of its text."""
    tag = _tag(task_id)
    words = ((chunk_id, words_of(each)) for chunk_id, each in texts.items())
    documents = ({"id": chunk_id, "words": tag + f" {tag}".join(held)} for chunk_id, held in words if held)
    return batched(documents, _DOCUMENTS_A_STATEMENT, strict=False)


@dataclass
class Fts5:
    connection: Connection

    def create(self) -> None:
        self.connection.exec_driver_sql(
            "CREATE VIRTUAL TABLE eviction_search USING fts5"
            "(words, content='', detail=none, columnsize=0, tokenize=\"ascii tokenchars '_'\")"
        )
        self.connection.exec_driver_sql(
            "CREATE VIRTUAL TABLE eviction_search_words USING fts5vocab(eviction_search, instance)"
        )

    def add(self, task_id: str, texts: Mapping[int, str]) -> None:
        for documents in _documents(task_id, texts):
            self.connection.execute(text("INSERT INTO eviction_search (rowid, words) VALUES (:id, :words)"), documents)

    def holders(self, task_id: str, cut_ids: Sequence[int], words: Sequence[str], limit: int) -> list[list[int]]:
        """For each word, the newest chunks of those cuts that hold it."""
        tag = _tag(task_id)
        query = text(
            f"""SELECT (SELECT json_group_array(id) FROM (
                    SELECT rowid AS id FROM eviction_search
                    WHERE eviction_search MATCH word.value
                        AND eviction_search.rowid >> {NUMBER_BITS} IN (SELECT value FROM json_each(:cuts))
                    ORDER BY rowid DESC LIMIT :limit))
                FROM json_each(:words) AS word"""
        )
        values = {
            "cuts": json.dumps(cut_ids),
            "limit": limit,
            "words": json.dumps([_quoted(tag + word, '"', "*") for word in words]),
        }
        return [json.loads(ids) for ids in self.connection.scalars(query, values)]

    def remove(self, task_id: str, cut_ids: Sequence[int]) -> None:
        """An index that keeps no text must be told each word to forget, so they are read from the index itself."""
        tag = _tag(task_id)
        query = text(
            f"""SELECT doc, group_concat(term, ' ') FROM eviction_search_words
                WHERE term >= :first AND term < :end AND doc >> {NUMBER_BITS} IN (SELECT value FROM json_each(:cuts))
                GROUP BY doc ORDER BY doc"""
        )
        found = self.connection.execute(query, {"first": tag, "end": tag + "\U0010ffff", "cuts": json.dumps(cut_ids)})
        if documents := [{"id": chunk_id, "words": words} for chunk_id, words in found]:
            self.connection.execute(
                text("INSERT INTO eviction_search (eviction_search, rowid, words) VALUES ('delete', :id, :words)"),
                documents,
            )

    def compact(self) -> None:
        """Until its segments are merged, FTS5 holds removed words twice: as entries, and as their deletions."""
        self.connection.exec_driver_sql("INSERT INTO eviction_search (eviction_search) VALUES ('optimize')")


@dataclass
class TsVector:
    connection: Connection

    def create(self) -> None:
        self.connection.exec_driver_sql("CREATE TABLE eviction_search (id BIGINT PRIMARY KEY, words TSVECTOR NOT NULL)")
        self.connection.exec_driver_sql(
            "CREATE INDEX eviction_search_words ON eviction_search USING gin (words) WITH (fastupdate = off)"
        )

    def add(self, task_id: str, texts: Mapping[int, str]) -> None:
        for documents in _documents(task_id, texts):
            self.connection.execute(
                text("INSERT INTO eviction_search VALUES (:id, array_to_tsvector(string_to_array(:words, ' ')))"),
                documents,
            )

    def holders(self, task_id: str, cut_ids: Sequence[int], words: Sequence[str], limit: int) -> list[list[int]]:
        tag = _tag(task_id)
        # `id + 0` keeps the planner from walking the whole table in key order to spare itself a sort.
        query = text(
            f"""SELECT ARRAY(
                    SELECT id FROM eviction_search
                    WHERE words @@ CAST(word AS tsquery) AND id >> {NUMBER_BITS} = ANY(CAST(:cuts AS bigint[]))
                    ORDER BY id + 0 DESC LIMIT :limit)
                FROM unnest(CAST(:words AS text[])) AS word"""
        )
        values = {"cuts": list(cut_ids), "limit": limit, "words": [_quoted(tag + word, "'", ":*") for word in words]}
        return list(self.connection.scalars(query, values))

    def remove(self, task_id: str, cut_ids: Sequence[int]) -> None:
        self.connection.execute(
            text("DELETE FROM eviction_search WHERE id >= :first AND id < :end"),
            [{"first": cut_id << NUMBER_BITS, "end": (cut_id + 1) << NUMBER_BITS} for cut_id in cut_ids],
        )


def index_for(connection: Connection) -> Fts5 | TsVector:
    return Fts5(connection) if connection.dialect.name == "sqlite" else TsVector(connection)
