"""The tables. Users query them, so docs/audit-log.md describes each one.

A new column needs a revision in migrations/versions/, and `REVISION` in schema.py must name it. In a table on the hash
chain it also needs a place in coverage.py, and must stay NULL in existing rows. Renaming or removing a field of a
stored class needs a step in documents.py.
"""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, false, text
from sqlalchemy.types import TypeEngine

from eviction_planner.store.columns import AnyText, Timestamp

metadata = MetaData()

# SQLite makes a key the row's own id only if it is spelt INTEGER, which has 64 bits there.
_ID = BigInteger().with_variant(Integer(), "sqlite")


def _column(name: str, kind: type[TypeEngine[Any]], *, nullable: bool = False) -> Column[Any]:
    return Column(name, kind, nullable=nullable)


def _content(name: str, *, nullable: bool = False, primary_key: bool = False) -> Column[str]:
    """A column that may hold users' text."""
    return Column(name, AnyText, nullable=nullable, primary_key=primary_key, info={"content": True})


def _key(name: str) -> Column[int]:
    return Column(name, _ID, primary_key=True, autoincrement=False)


tasks = Table(
    "eviction_tasks",
    metadata,
    _content("task_id", primary_key=True),
    _column("version", Text),
    _column("head_cut_id", BigInteger, nullable=True),
    _column("active_at", Double),
    _column("spent_tokens", BigInteger),
    _column("spent_usd", Double),
    _column("calibrations", AnyText),
    Column("steps", BigInteger, nullable=False, server_default=text("0")),
    _content("parent_task_id", nullable=True),
    _content("continued_as", nullable=True),
    _column("handle", Text, nullable=True),
    _column("opening", Text, nullable=True),
    Index("eviction_tasks_by_parent", "parent_task_id"),
    Index("eviction_tasks_by_handle", "handle", unique=True),
)

users = Table(
    "eviction_users",
    metadata,
    _content("task_id", primary_key=True),
    Column("user_hash", Text, primary_key=True),
    Index("eviction_users_by_user", "user_hash"),
)

pins = Table(
    "eviction_pins",
    metadata,
    _content("task_id", primary_key=True),
    Column("message_hash", Text, primary_key=True),
)

conversations = Table(
    "eviction_conversations",
    metadata,
    _content("task_id", primary_key=True),
    _column("request_hash", Text),
    _column("without_note_hash", Text),
    Column("senders", Integer, nullable=False, server_default=text("1")),
    Column("moves", Integer, nullable=False, server_default=text("0")),
    Column("is_shared", Boolean, nullable=False, server_default=false()),
    _content("family", nullable=True),
    _column("first_exchange", Text, nullable=True),
    _column("last_exchange", Text, nullable=True),
    Index("eviction_conversations_by_request", "request_hash"),
    Index("eviction_conversations_by_without_note", "without_note_hash"),
    *(Index(f"eviction_conversations_by_{name}", name) for name in ("family", "first_exchange", "last_exchange")),
)

calls = Table(
    "eviction_calls",
    metadata,
    Column("id", _ID, primary_key=True),
    _content("task_id"),
    _column("timestamp", Timestamp),
    _column("step", BigInteger),
    _column("request_hash", AnyText),
    _column("model", AnyText),
    _column("cut_id", BigInteger, nullable=True),
    _column("counted_tokens", BigInteger),
    _column("reported", Boolean),
    _column("input_tokens", BigInteger),
    _column("output_tokens", BigInteger),
    _column("cache_read_tokens", BigInteger),
    _column("cache_write_tokens", BigInteger),
    _column("cache_write_hour_tokens", BigInteger),
    _column("context_tokens", BigInteger, nullable=True),
    _column("cost_usd", Double, nullable=True),
    _content("cache_warning", nullable=True),
    Index("eviction_calls_by_task", "task_id", "request_hash"),
)

preparations = Table(
    "eviction_preparations",
    metadata,
    Column("id", Text, primary_key=True),
    _content("task_id"),
    _column("started_at", Timestamp),
    _column("renewed_at", Double),
    _column("model", AnyText),
    _column("parent_id", BigInteger, nullable=True),
    _column("seen_length", BigInteger),
    _column("seen_hash", Text),
    _column("whole_length", BigInteger),
    _column("whole_hash", Text),
    _column("tokens", BigInteger),
    _column("is_awaited", Boolean),
    _column("status", Text),
    _column("scorer_tokens", BigInteger),
    _column("scorer_cost_usd", Double),
    _column("cut_id", BigInteger, nullable=True),
    _content("results", nullable=True),
    Index("eviction_preparations_by_task", "task_id"),
)

cuts = Table(
    "eviction_cuts",
    metadata,
    Column("id", _ID, primary_key=True),
    _content("task_id"),
    _column("timestamp", Timestamp),
    _column("kind", Text),
    _column("trigger", Text),
    _column("strategy", Text),
    _column("model", AnyText),
    _column("format", Text, nullable=True),
    _column("window_tokens", BigInteger),
    _column("tokens_before", BigInteger),
    _column("tokens_after", BigInteger),
    _content("attempts"),
    _content("checkpoint_attempts"),
    _column("prompt_version", AnyText, nullable=True),
    _content("fallback_reason", nullable=True),
    _column("scorer_cost_usd", Double),
    _column("latency_seconds", Double),
    _column("review_id", AnyText, nullable=True),
    _column("parent_id", BigInteger, nullable=True),
    _column("link", Text, nullable=True),
    _column("shadow", Boolean, nullable=True),
    Index("eviction_cuts_by_task", "task_id", "id"),
    # The chain and running planners know a cut by its id, so a purged cut's id is never given again.
    sqlite_autoincrement=True,
)

REMOVING_KINDS = ("cut", "plan", "continuation")
"""The kinds of row in `cuts` that are listed and counted as cuts."""

events = Table(
    "eviction_events",
    metadata,
    _key("cut_id"),
    _key("number"),
    _content("task_id"),
    _column("timestamp", Timestamp),
    _content("item_id"),
    _column("action", Text),
    _column("score", Double),
    _column("recency", Integer),
    _column("relevance", Integer),
    _column("dependency", Integer),
    _content("reasoning"),
    _column("rule", AnyText),
    _column("tokens", BigInteger),
    _column("tokens_kept", BigInteger),
    _column("age_in_turns", BigInteger),
    _content("source_type"),
    _content("tags"),
    _content("content_summary"),
    Index("eviction_events_by_task", "task_id", "item_id"),
)

layouts = Table(
    "eviction_layouts",
    metadata,
    _key("cut_id"),
    _content("layout", nullable=True),
    _content("tools"),
    _content("system"),
)

messages = Table(
    "eviction_messages",
    metadata,
    _key("cut_id"),
    _key("position"),
    _content("message"),
)

chunks = Table(
    "eviction_chunks",
    metadata,
    _key("id"),
    _column("cut_id", BigInteger),
    _column("position", BigInteger),
    _column("block", BigInteger),
    _column("start", BigInteger),
    _column("block_length", BigInteger),
    _column("voice", Text),
    _content("tool"),
    _content("text"),
    Index("eviction_chunks_by_item", "cut_id", "position"),
)

requests = Table(
    "eviction_requests",
    metadata,
    Column("id", _ID, primary_key=True),
    _content("task_id"),
    _column("number", BigInteger),
    _column("timestamp", Timestamp),
    _column("step", BigInteger),
    _column("model", AnyText),
    _column("format", Text),
    _column("cut_id", BigInteger, nullable=True),
    _column("tokens", BigInteger),
    _column("request_hash", Text),
    _column("base_id", BigInteger, nullable=True),
    _column("fields", Text, nullable=True),
    _column("sent", Text, nullable=True),
    _column("history", Text, nullable=True),
    _column("archived", BigInteger, nullable=True),
    _column("shadow", Boolean, nullable=True),
    _column("shadow_cut_id", BigInteger, nullable=True),
    _content("shadow_refusal", nullable=True),
    Index("eviction_requests_by_task", "task_id", "number", unique=True),
    sqlite_autoincrement=True,  # as for cuts
)

texts = Table(
    "eviction_texts",
    metadata,
    _content("task_id", primary_key=True),
    Column("hash", Text, primary_key=True),
    _column("request_id", BigInteger),
    _content("text"),
    Index("eviction_texts_by_request", "request_id"),
)

reviews = Table(
    "eviction_reviews",
    metadata,
    Column("id", AnyText, primary_key=True),
    _content("task_id"),
    _column("kind", Text),
    _column("opened_at", Timestamp),
    _column("parent_id", BigInteger, nullable=True),
    _column("seen_length", BigInteger),
    _column("seen_hash", Text),
    _column("after_the_fact", Boolean),
    _column("stale", Boolean),
    _column("cut_id", BigInteger, nullable=True),
    _content("draft"),
    _content("proposal"),
    _column("blocked_at", Timestamp, nullable=True),
    _content("forms", nullable=True),
    Index("eviction_reviews_by_task", "task_id"),
)

sign_outs = Table(
    "eviction_sign_outs",
    metadata,
    Column("id", _ID, primary_key=True),
    _column("session_id", Text),
    _column("expires_at", Double),
)

decisions = Table(
    "eviction_decisions",
    metadata,
    Column("review_id", AnyText, primary_key=True),
    _column("approved", Boolean),
    _content("reviewer"),
    _column("timestamp", Timestamp),
    _content("note"),
    _content("keep"),
    _content("evict"),
    _content("proposal", nullable=True),
)

purges = Table(
    "eviction_purges",
    metadata,
    Column("id", _ID, primary_key=True),
    _content("task_id"),
    _column("timestamp", Timestamp),
    _column("cuts", BigInteger),
    _column("erased_entries", Text),
)

chain = Table(
    "eviction_chain",
    metadata,
    _key("entry"),
    _column("kind", Text),
    _column("subject", AnyText),
    _column("salt", Text, nullable=True),
    _column("row_hashes", Text, nullable=True),
    _column("content_hash", Text),
    _column("hash", Text),
    Column("version", Integer, nullable=False, server_default=text("1")),
    Index("eviction_chain_by_subject", "kind", "subject"),
)

chain_head = Table(
    "eviction_chain_head",
    metadata,
    _key("id"),
    _column("entry", BigInteger),
    _column("hash", Text),
)
