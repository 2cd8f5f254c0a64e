"""An entry's version fixes the columns that it covers, and gives no way to hide an edit."""

import json
from hashlib import sha256

import pytest

from eviction_planner.store import chain, coverage, cuts
from eviction_planner.store.database import Store
from support.records import add, decision, open_review, record_call
from support.sql import run_sql

CHAINED = [owner.table for owners in chain.COVERED.values() for owner in owners]
FINGERPRINTS = {1: "4fee06cb8cea", 2: "abd40b32bb14", 3: "28a187961956"}


@pytest.mark.parametrize("table", CHAINED, ids=str)
def test_every_column_of_a_chained_table_is_either_covered_or_working_state(table):
    decided = [*coverage.VERSIONS[max(coverage.VERSIONS)][table.name], *coverage.WORKING_STATE.get(table.name, ())]
    assert sorted(decided) == sorted(table.c.keys()), "Add a version in store/coverage.py, or list it as working state."


def test_no_version_has_changed():
    found = {
        version: sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()[:12]
        for version, covered in coverage.VERSIONS.items()
    }
    assert found == FINGERPRINTS, "Stores hold entries of the old versions. Add a new one, and its fingerprint here."


@pytest.fixture
def mixed(store_url, next_release, monkeypatch):
    """A cut, a decision, a purge and a call from before `added` existed, and then cut 3, which has a value in it."""
    with Store(store_url) as store:
        add(store, {1: "text"})
        open_review(store)
        store.decide("r1", decision())
        add(store, {1: "text"}, task_id="gone")
        store.purge(["gone"])
        record_call(store)
        head = store.verify().head_hash
    next_release()
    cut_row = cuts._cut_row
    monkeypatch.setattr(cuts, "_cut_row", lambda record: cut_row(record) | {"added": "value"})
    with Store(store_url) as store:
        add(store, {2: "text"})
        assert store.verify(head).problems == ()
        yield store


def test_a_new_column_is_covered_in_new_entries(mixed, store_url):
    run_sql(store_url, "UPDATE eviction_cuts SET added = NULL")
    assert mixed.verify().problems == ("eviction_cuts row id=3 was edited.",)


def test_a_value_put_in_a_new_column_of_an_old_row_is_an_edit(mixed, store_url):
    for table in CHAINED:
        run_sql(store_url, f"UPDATE {table.name} SET added = '' WHERE added IS NULL")
        assert any(problem.startswith(f"{table.name} row") for problem in mixed.verify().problems)
    assert "eviction_cuts row id=1 was edited." in mixed.verify().problems


@pytest.mark.parametrize(("entry", "change"), [(6, "1"), (6, "0"), (6, "99"), (1, "version + 1"), (3, "version + 1")])
def test_an_entry_cannot_be_given_another_version(mixed, store_url, entry, change):
    run_sql(store_url, f"UPDATE eviction_chain SET version = {change} WHERE entry = {entry}")
    assert mixed.verify().problems == (f"eviction_chain entry {entry} was edited, moved or inserted.",)


def test_an_entry_of_an_unknown_version_does_not_pass(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(coverage.VERSIONS, 99, coverage.VERSIONS[1])
        add(store, {1: "text"})
    assert store.verify().problems == ("eviction_chain entry 1 has version 99, which this release cannot check.",)


def test_a_nullable_column_of_the_users_own_is_ignored(store, store_url):
    add(store, {1: "text"})
    run_sql(store_url, "ALTER TABLE eviction_events ADD COLUMN team TEXT", "UPDATE eviction_events SET team = 'a'")
    add(store, {2: "text"})
    assert store.verify().problems == ()
