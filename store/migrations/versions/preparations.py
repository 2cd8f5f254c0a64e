"""A scorer's work is stored ahead of the cut that uses it."""

import sqlalchemy as sa
from alembic import op

from eviction_planner.store.columns import Timestamp

revision = "0004_preparations"
down_revision = "0003_conversation_families"


def upgrade() -> None:
    op.create_table(
        "eviction_preparations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("task_id", sa.Text, nullable=False),
        sa.Column("started_at", Timestamp, nullable=False),
        sa.Column("renewed_at", sa.Double, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("parent_id", sa.BigInteger),
        sa.Column("seen_length", sa.BigInteger, nullable=False),
        sa.Column("seen_hash", sa.Text, nullable=False),
        sa.Column("whole_length", sa.BigInteger, nullable=False),
        sa.Column("whole_hash", sa.Text, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
        sa.Column("is_awaited", sa.Boolean, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("scorer_tokens", sa.BigInteger, nullable=False),
        sa.Column("scorer_cost_usd", sa.Double, nullable=False),
        sa.Column("cut_id", sa.BigInteger),
        sa.Column("results", sa.Text),
    )
    op.create_index("eviction_preparations_by_task", "eviction_preparations", ["task_id"])
