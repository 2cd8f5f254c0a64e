"""A cut and a recorded call can be of shadow mode."""

import sqlalchemy as sa
from alembic import op

revision = "0008_shadow"
down_revision = "0007_record"


def upgrade() -> None:
    op.add_column("eviction_cuts", sa.Column("shadow", sa.Boolean))
    op.add_column("eviction_requests", sa.Column("shadow", sa.Boolean))
    op.add_column("eviction_requests", sa.Column("shadow_cut_id", sa.BigInteger))
    op.add_column("eviction_requests", sa.Column("shadow_refusal", sa.Text))
