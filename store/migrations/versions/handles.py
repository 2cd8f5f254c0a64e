"""A task can have a handle for recall, and the opening of its session's main conversation."""

import sqlalchemy as sa
from alembic import op

revision = "0009_handles"
down_revision = "0008_shadow"


def upgrade() -> None:
    op.add_column("eviction_tasks", sa.Column("handle", sa.Text))
    op.add_column("eviction_tasks", sa.Column("opening", sa.Text))
    op.create_index("eviction_tasks_by_handle", "eviction_tasks", ["handle"], unique=True)
