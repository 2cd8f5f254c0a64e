"""`verify` names each changed row, and a purge leaves neither text nor a broken chain."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import Boolean, Double, Integer

from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store import chain, coverage, tables
from eviction_planner.store.columns import Timestamp
from eviction_planner.store.conversations import Position
from eviction_planner.store.database import Store
from support.records import add, attempt, call, decision, open_review, passage, record, record_call
from support.sql import run_sql

SECRET = "zq7secret"


def fill(store, task_id="run", text="text"):
    """Two cuts and a decision, with `text` in every column that takes any."""
    first = record({1: text, 2: f"{text} " * 3000}, task_id=task_id, attempts=[attempt(text)], fallback_reason=text)
    store.add_cut(first.model_copy(update={"system": text, "tools": [{"name": text}]}), version=None)
    add(store, {3: text}, task_id=task_id, excerpts=[passage(3, text)])
    open_review(store, f"review-{task_id}", task_id=task_id, text=text)
    store.decide(f"review-{task_id}", decision(note=text, reviewer=text), {"edited": text})
    store.add_call(call(task_id=task_id, cache_warning=text))
    store.add_pins(task_id, [text])
    store.put_conversation(task_id, Position(text, text, text, text), [])


def test_the_head_hash_moves_with_each_entry_and_earlier_ones_stay_on_the_chain(store):
    empty = store.verify()
    fill(store)
    full = store.verify(empty.head_hash)
    add(store, {4: "more"})

    assert (empty.entries, full.entries, full.problems) == (0, 3, ())
    assert store.verify(full.head_hash).problems == ()
    assert len({empty.head_hash, full.head_hash, store.verify().head_hash}) == 3


def other_value(column):
    for kind, value in [(Boolean, "NOT {}"), (Integer | Double, "coalesce({}, 0) + 1"), (Timestamp, "'2001-01-01'")]:
        if isinstance(column.type, kind):
            return value.format(f'"{column.name}"')
    return "'None'"


def test_an_edit_to_any_chained_column_is_found(sqlite_url):
    store = Store(sqlite_url)
    fill(store, "gone")
    store.purge(["gone"])
    add(store, {1: "text"})
    open_review(store)
    store.decide("r1", decision())
    record_call(store)
    missed = []
    for table in [owner.table for owners in chain.COVERED.values() for owner in owners]:
        run_sql(sqlite_url, f"CREATE TABLE original AS SELECT * FROM {table.name}")
        for column in [each for each in table.c if each.name not in coverage.WORKING_STATE.get(table.name, ())]:
            run_sql(sqlite_url, f'UPDATE {table.name} SET "{column.name}" = {other_value(column)}')
            if not any(problem.startswith(table.name) for problem in store.verify().problems):
                missed.append(str(column))
            run_sql(sqlite_url, f"DELETE FROM {table.name}", f"INSERT INTO {table.name} SELECT * FROM original")
        run_sql(sqlite_url, "DROP TABLE original")
        assert store.verify().problems == ()
    store.close()
    assert missed == []


def test_an_edit_is_found_on_either_database(store, store_url):
    fill(store)
    run_sql(store_url, "UPDATE eviction_decisions SET approved = NOT approved")
    assert store.verify().problems == ("eviction_decisions row review_id=review-run was edited.",)


CHANGES = {
    "UPDATE eviction_events SET score = 0.9 WHERE item_id = 'm2'": "eviction_events row cut_id=1, number=1 was edited.",
    "DELETE FROM eviction_messages WHERE position = 2": "eviction_messages row cut_id=1, position=2 was deleted.",
    "INSERT INTO eviction_messages VALUES (2, 9, '{}')": "eviction_messages row cut_id=2, position=9 was inserted.",
    "INSERT INTO eviction_messages VALUES (8, 9, '{}')": "eviction_messages has rows with cut_id=8 that no entry",
    "DELETE FROM eviction_decisions": "eviction_decisions row review_id=review-run was deleted.",
    "DELETE FROM eviction_chain WHERE entry = 2": "eviction_chain entry 2 was deleted.",
    "DELETE FROM eviction_chain WHERE entry = 3": "eviction_chain ends at entry 2",
    "UPDATE eviction_chain SET subject = 'x' WHERE entry = 1": "eviction_chain entry 1 was edited, moved or inserted.",
    "UPDATE eviction_chain SET row_hashes = '[' WHERE entry = 2": "eviction_chain entry 2 has edited row hashes.",
    "UPDATE eviction_chain SET salt = NULL, row_hashes = NULL": "entry 1 was erased, and no purge accounts for it.",
    "UPDATE eviction_chain SET entry = -entry WHERE entry < 3; UPDATE eviction_chain SET entry = entry + 3 "
    "WHERE entry = -1; UPDATE eviction_chain SET entry = 1 WHERE entry = -2": "entry 1 was edited, moved or inserted.",
}


@pytest.mark.parametrize(("change", "problem"), CHANGES.items(), ids=range(len(CHANGES)))
def test_a_changed_row_is_named(sqlite_url, change, problem):
    with Store(sqlite_url) as store:
        fill(store)
        run_sql(sqlite_url, *change.split(";"))
        assert problem in store.verify().problems[0]


def test_values_of_the_wrong_type_are_named_too(sqlite_url):
    with Store(sqlite_url) as store:
        fill(store)
        run_sql(sqlite_url, "UPDATE eviction_events SET timestamp = 'noon', score = x'ff' WHERE cut_id = 2")
        assert store.verify().problems == ("eviction_events row cut_id=2, number=0 was edited.",)


def test_reading_a_damaged_row_points_to_verify(sqlite_url):
    with Store(sqlite_url) as store:
        cut = add(store, {1: "text"})
        run_sql(sqlite_url, "UPDATE eviction_layouts SET layout = '{'", "UPDATE eviction_events SET action = 'x'")
        for read in (store.layout, store.cut):
            with pytest.raises(StoreUnavailable, match="evict verify"):
                read(cut.id)


def test_a_log_that_was_replaced_whole_is_found_by_an_earlier_head_hash():
    with Store("sqlite://") as original, Store("sqlite://") as forged:
        fill(original)
        fill(forged)
        assert "rewritten" in forged.verify(original.verify().head_hash).problems[0]


def test_a_purge_leaves_no_text_in_any_table_and_spares_other_tasks(store, store_url):
    fill(store, "run", SECRET)
    fill(store, "other")
    before = store.verify()

    purged = store.purge(["run", "unknown"])

    assert purged == store.purges() == store.purges("run")
    assert [(each.task_id, each.cuts) for each in purged] == [("run", 2)]
    after = store.verify(before.head_hash)
    assert (after.problems, after.entries) == ((), before.entries + 1)
    index = "eviction_search_words" if store_url.startswith("sqlite") else "eviction_search"
    for name in [*tables.metadata.tables, index]:
        assert SECRET not in str(run_sql(store_url, f"SELECT * FROM {name}"))
    assert len(store.search("other", store.task("other").head_cut_id, "text", 1)) == 1


def test_a_purged_task_id_starts_afresh_under_new_cut_ids(store):
    old = add(store, {1: SECRET})
    store.purge(["run"])
    assert store.task("run") is None

    new = add(store, {1: "fresh"})
    assert new.id > old.id
    assert store.search("run", new.id, SECRET, 5) == []
    store.purge(["run"])
    assert store.verify().problems == ()


def test_a_purge_for_idleness_spares_a_task_that_woke_up(store):
    add(store, {1: "a"})
    add(store, {1: "b"}, task_id="woke")
    moment = datetime.now(UTC)
    idle = store.idle_tasks(moment)
    store.follow("woke", None)
    assert [each.task_id for each in store.purge(idle, idle_since=moment)] == ["run"]


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("store.db*"))


def test_purged_text_is_gone_from_the_file_and_its_wal_while_others_have_it_open(sqlite_url, tmp_path):
    with Store(sqlite_url) as store, Store(sqlite_url) as replica:
        for number in range(6):
            fill(store, f"secret-{number}", f"{number}{SECRET}")
            fill(store, f"other-{number}")
        replica.task("other-0")
        assert SECRET.encode() in on_disk(tmp_path)
        store.purge(f"secret-{number}" for number in range(6))
        assert SECRET.encode() not in on_disk(tmp_path)


def test_a_purge_that_cannot_empty_the_wal_says_so_and_can_be_finished(sqlite_url, tmp_path):
    with Store(f"{sqlite_url}?timeout=0.05") as store, closing(sqlite3.connect(tmp_path / "store.db")) as reader:
        fill(store, "run", SECRET)
        reader.executescript("BEGIN; SELECT * FROM eviction_events")
        with pytest.raises(StoreUnavailable, match="Purge again"):
            store.purge(["run"])
        reader.rollback()
        store.purge(["run"])
        assert SECRET.encode() not in on_disk(tmp_path)
