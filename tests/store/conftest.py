import shutil

import pytest
from sqlalchemy import Column

from eviction_planner.store import chain, coverage, schema
from eviction_planner.store.columns import AnyText

MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", {previous!r}


def upgrade():
    for table in {tables!r}:
        op.add_column(table, sa.Column("added", sa.Text))
"""


@pytest.fixture
def next_release(monkeypatch, tmp_path):
    """Call it to become a release with a nullable column `added` in every chained table. It returns the new version."""
    extended = []

    def release():
        tables = [owner.table for owners in chain.COVERED.values() for owner in owners]
        folder = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
        script = MIGRATION.format(previous=schema.REVISION, tables=[table.name for table in tables])
        (folder / "versions" / "added.py").write_text(script)
        monkeypatch.setattr(schema, "MIGRATIONS", folder)
        monkeypatch.setattr(schema, "REVISION", "9000")
        for table in tables:
            table.append_column(Column("added", AnyText))
            extended.append(table)
        newest = max(coverage.VERSIONS)
        covered = {table: (*names, "added") for table, names in coverage.VERSIONS[newest].items()}
        monkeypatch.setitem(coverage.VERSIONS, newest + 1, covered)
        return newest + 1

    yield release
    for table in extended:
        table._columns.remove(table.c.added)  # SQLAlchemy has no public way to take a column out again
