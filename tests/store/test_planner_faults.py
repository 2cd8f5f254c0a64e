"""The store's faults as an agent meets them: no cut goes out unlogged, and the next call works or says why not."""

import signal
from contextlib import contextmanager

import pytest
from sqlalchemy import create_engine, event

from eviction_planner import Planner, StoreUnavailable
from eviction_planner.store import engines
from support.histories import tool_loop, user
from support.processes import HISTORY, WINDOW_TOKENS, in_processes
from support.sql import connected

OVER_THE_MARK = [user("Audit the ledger."), *tool_loop("chat", 12)]


def planner_on(store):
    return Planner("gpt-4o", context_limit=WINDOW_TOKENS, store=store)


def assert_recovers(planner, cuts=1):
    planner.fit(HISTORY, task_id="run")
    assert len(planner.store.cuts(task_id="run")) == cuts
    assert planner.restore("run") == HISTORY
    assert planner.store.verify().problems == ()


@contextmanager
def locked(url):
    with planner_on(url) as planner, connected(url) as other:
        other.exec_driver_sql("UPDATE eviction_chain_head SET entry = entry")
        yield planner


@contextmanager
def restricted(url, pragma):
    planner_on(url).close()
    engine = create_engine(url)
    event.listen(engine, "connect", lambda connection, _: connection.execute(f"PRAGMA {pragma}"))
    yield planner_on(engine)
    engine.dispose()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (locked, "locked"),
        (lambda url: restricted(url, "max_page_count = 1"), "full"),
        (lambda url: restricted(url, "query_only = ON"), "readonly"),
    ],
)
def test_without_a_log_a_request_goes_out_uncut_while_it_fits(sqlite_url, fault, cause, monkeypatch, caplog):
    monkeypatch.setattr(engines, "LOCK_WAIT_SECONDS", 0.05)
    with fault(sqlite_url) as planner:
        assert planner.fit(OVER_THE_MARK, task_id="run").messages == OVER_THE_MARK
        assert cause in caplog.text
        with pytest.raises(StoreUnavailable, match=cause):
            planner.fit(HISTORY, task_id="run")
    with planner_on(sqlite_url) as planner:
        assert_recovers(planner)


def test_a_task_goes_on_with_its_cut_when_postgresql_comes_back(postgres, postgres_url):
    with planner_on(postgres_url) as planner:
        before = planner.fit(HISTORY, task_id="run")
        postgres.stop()
        try:
            with pytest.raises(StoreUnavailable, match="refused"):
                planner.fit([*HISTORY, *tool_loop("chat", 20, start=100)], task_id="run")
        finally:
            postgres.start()
        assert planner.fit(HISTORY, task_id="run").messages == before.messages
        assert_recovers(planner)


def test_eight_forks_of_a_used_planner_make_one_cut_and_all_send_it(store_url):
    assert in_processes("fit_together", store_url) == [0] * 8
    with planner_on(store_url) as planner:
        assert len(planner.store.calls("run")) == 8
        assert_recovers(planner)


def test_a_cut_that_was_killed_is_made_again(sqlite_url):
    assert in_processes("fit_killed", sqlite_url) == [-signal.SIGKILL]
    with planner_on(sqlite_url) as planner:
        assert planner.store.cuts() == []
        assert_recovers(planner)
