"""A task can have a parent, and end users."""

import sqlalchemy as sa
from alembic import op

revision = "0006_trees"
down_revision = "0005_review_work"


def upgrade() -> None:
    op.add_column("eviction_tasks", sa.Column("steps", sa.BigInteger, nullable=False, server_default=sa.text("0")))
    op.add_column("eviction_tasks", sa.Column("parent_task_id", sa.Text))
    op.add_column("eviction_tasks", sa.Column("continued_as", sa.Text))
    op.create_index("eviction_tasks_by_parent", "eviction_tasks", ["parent_task_id"])
    op.create_table(
        "eviction_users",
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("user_hash", sa.Text, primary_key=True),
    )
    op.create_index("eviction_users_by_user", "eviction_users", ["user_hash"])
