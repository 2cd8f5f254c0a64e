"""A review remembers since when it blocks a call, and what reviewers have entered. Signing out ends a session."""

import sqlalchemy as sa
from alembic import op

revision = "0005_review_work"
down_revision = "0004_preparations"

_TIMESTAMP = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")


def upgrade() -> None:
    op.add_column("eviction_reviews", sa.Column("blocked_at", _TIMESTAMP))
    op.add_column("eviction_reviews", sa.Column("forms", sa.Text))
    op.create_table(
        "eviction_sign_outs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("session_id", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
