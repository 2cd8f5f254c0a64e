"""Every call can be stored."""

import sqlalchemy as sa
from alembic import op

from eviction_planner.store.columns import Timestamp

revision = "0007_record"
down_revision = "0006_trees"


def upgrade() -> None:
    op.create_table(
        "eviction_requests",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("task_id", sa.Text, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("timestamp", Timestamp, nullable=False),
        sa.Column("step", sa.BigInteger, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("format", sa.Text, nullable=False),
        sa.Column("cut_id", sa.BigInteger),
        sa.Column("tokens", sa.BigInteger, nullable=False),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("base_id", sa.BigInteger),
        sa.Column("fields", sa.Text),
        sa.Column("sent", sa.Text),
        sa.Column("history", sa.Text),
        sa.Column("archived", sa.BigInteger),
        sqlite_autoincrement=True,
    )
    op.create_index("eviction_requests_by_task", "eviction_requests", ["task_id", "number"], unique=True)
    op.create_table(
        "eviction_texts",
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("request_id", sa.BigInteger, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_index("eviction_texts_by_request", "eviction_texts", ["request_id"])
