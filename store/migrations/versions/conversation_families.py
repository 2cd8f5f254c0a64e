"""Conversations are no longer known by their latest model turn, and the versions of one form a family.

A running conversation is still recognised by its request hash. Its old turn hash matches nothing.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003_conversation_families"
down_revision = "0002"

_TABLE = "eviction_conversations"


def upgrade() -> None:
    op.drop_index(f"{_TABLE}_by_turn", _TABLE)
    op.alter_column(_TABLE, "turn_hash", new_column_name="without_note_hash")
    op.create_index(f"{_TABLE}_by_without_note", _TABLE, ["without_note_hash"])
    op.add_column(_TABLE, sa.Column("senders", sa.Integer, nullable=False, server_default=sa.text("1")))
    op.add_column(_TABLE, sa.Column("moves", sa.Integer, nullable=False, server_default=sa.text("0")))
    op.add_column(_TABLE, sa.Column("is_shared", sa.Boolean, nullable=False, server_default=sa.false()))
    for name in ("family", "first_exchange", "last_exchange"):
        op.add_column(_TABLE, sa.Column(name, sa.Text))
        op.create_index(f"{_TABLE}_by_{name}", _TABLE, [name])
