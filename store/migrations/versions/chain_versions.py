"""Gives each chain entry a version. The entries that exist are version 1, and their hashes stay as they are."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("eviction_chain", sa.Column("version", sa.Integer, nullable=False, server_default=sa.text("1")))
