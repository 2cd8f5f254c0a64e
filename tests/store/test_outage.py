"""Only a new cut needs the store. Every other request goes out, and what it would have written follows later."""

import socket
import sqlite3
import threading
from contextlib import contextmanager, suppress

import pytest
from sqlalchemy import make_url

from eviction_planner import Planner, RunCapExceeded, StoreUnavailable
from eviction_planner.integrations import calls
from eviction_planner.store import engines, patience
from support.histories import tool_loop, user
from support.provider import ScriptedProvider, assert_stable
from support.service import eventually, long_history, running
from support.sql import connected, run_sql

HELLO = [user("Hello.")]
USAGE = {"prompt_tokens": 1000, "completion_tokens": 10}


@contextmanager
def locked(url):
    with connected(url) as other:
        tables = "eviction_tasks, eviction_conversations"
        is_sqlite = isinstance(other.connection.dbapi_connection, sqlite3.Connection)
        other.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else f"LOCK {tables} IN EXCLUSIVE MODE")
        yield


@contextmanager
def stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@contextmanager
def full(url):
    """Every write fails at once, and reads go on."""
    triggers = [(table, verb) for table in ("tasks", "conversations", "calls") for verb in ("INSERT", "UPDATE")]
    body = "BEGIN SELECT RAISE(ABORT, 'database or disk is full'); END"
    run_sql(url, *(f"CREATE TRIGGER {t}_{verb} BEFORE {verb} ON eviction_{t} {body}" for t, verb in triggers))
    yield
    run_sql(url, *(f"DROP TRIGGER {table}_{verb}" for table, verb in triggers))


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(patience, "_PROBE_SECONDS", 0.05)
    monkeypatch.setattr(patience, "BRIEF_SECONDS", 0.05)


@pytest.fixture(params=["sqlite locked", "sqlite full", "postgres locked", "postgres down"])
def faulty(request):
    """A store's URL, and a function whose `with` block is an outage of it."""
    database, fault = request.param.split()
    url = request.getfixturevalue(f"{database}_url")
    if fault == "down":
        return url, lambda: stopped(request.getfixturevalue("postgres"))
    return url, lambda: {"locked": locked, "full": full}[fault](url)


@pytest.fixture
def no_long_waits(monkeypatch):
    """A call that waited as a needed cut does would hang the test."""
    monkeypatch.setattr(engines, "LOCK_WAIT_SECONDS", 3600)


def planner_on(url, **settings):
    return Planner("gpt-4o", context_limit=4000, store=url, **settings)


@pytest.mark.usefixtures("no_long_waits")
def test_a_request_that_fits_goes_out_and_its_usage_and_pins_are_stored_afterwards(faulty):
    url, outage = faulty
    with planner_on(url) as planner:
        before = planner.fit(long_history(), task_id="cut")
        with outage():
            assert planner.fit(HELLO, task_id="new").messages == HELLO
            assert planner.fit(long_history(rounds=16), task_id="over the mark").messages == long_history(rounds=16)
            during = planner.fit(long_history(rounds=26), task_id="cut", pinned=[-1])
            during.record_usage(USAGE)
        assert_stable([before.request, during.request])
        eventually(lambda: planner.fit(HELLO, task_id="new").record_usage(USAGE) and planner.store.calls("cut"))

        assert [call.usage.input_tokens for call in planner.store.calls("cut")] == [1000]
        assert long_history(rounds=26)[-1] in planner_on(url).fit(long_history(rounds=60), task_id="cut").messages


def test_a_request_that_needs_a_cut_is_refused_and_caps_and_reviews_still_hold(faulty, monkeypatch):
    monkeypatch.setattr(engines, "LOCK_WAIT_SECONDS", 0.05)
    url, outage = faulty
    with planner_on(url, max_run_tokens=2500) as capped, planner_on(url, review=True) as reviewed:
        capped.fit(long_history(rounds=1), task_id="run").record_usage(USAGE)
        capped.fit(long_history(rounds=2), task_id="run")
        with outage():
            capped.fit(long_history(rounds=2), task_id="run").record_usage(USAGE)
            with pytest.raises(RunCapExceeded):
                capped.fit(long_history(rounds=3), task_id="run")
            assert reviewed.fit(long_history(rounds=16), task_id="other").cut is None
            with pytest.raises(StoreUnavailable):
                reviewed.fit(long_history(), task_id="other")
        assert reviewed.store.cuts() == []


@pytest.mark.usefixtures("no_long_waits")
@pytest.mark.parametrize("task_id", ["run", None], ids=["named", "unnamed"])
def test_the_proxy_serves_on_and_is_alive_but_not_ready(faulty, task_id):
    url, outage = faulty
    with ScriptedProvider() as provider, running(store=url, upstream=provider.url, context_limit=4000) as service:

        def call(rounds):
            return service.call("chat", long_history(rounds=rounds), task_id=task_id).raise_for_status()

        def probes():
            return [service.http.get(path).status_code for path in ("/healthz", "/readyz")]

        first = call(25)
        with outage():
            call(26), call(27)
            assert service.call("chat", HELLO).status_code == 200
            assert probes() == [200, 503]
        eventually(lambda: probes() == [200, 200])
        assert call(28).headers["x-task-id"] == first.headers["x-task-id"]
        eventually(lambda: len(service.planner.store.calls(first.headers["x-task-id"])) == 4)
    assert_stable([body for body in provider.bodies if body["messages"] != HELLO])


def test_the_recall_tool_says_that_the_archive_is_out_of_reach(postgres, postgres_url):
    with planner_on(postgres_url) as planner:
        receipt = planner.fit(long_history(), task_id="run").receipt
        with stopped(postgres):
            assert "cannot be read just now" in calls.recall(planner, receipt, "tool2x3")
        assert "tool2x3" in calls.recall(planner, receipt, "tool2x3")


@contextmanager
def relay_to(port):
    """Its port, and an event. While that is clear, connections stay open and nothing gets through."""
    is_open, sockets = threading.Event(), [socket.create_server(("127.0.0.1", 0))]

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                is_open.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                pair = sockets[0].accept()[0], socket.create_connection(("127.0.0.1", port))
                sockets.extend(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    is_open.set()
    threading.Thread(target=accept, daemon=True).start()
    yield sockets[0].getsockname()[1], is_open
    for each in sockets:
        each.close()


@pytest.mark.usefixtures("no_long_waits")
def test_a_postgresql_that_falls_silent_holds_up_no_call_and_is_found_again(postgres, postgres_url):
    with relay_to(postgres.port) as (port, is_open):
        planner = planner_on(make_url(postgres_url).set(port=port).render_as_string())
        before = planner.fit(long_history(), task_id="run")
        is_open.clear()
        fits = [planner.fit([*long_history(), *tool_loop("chat", n, start=25)], task_id="run") for n in (1, 2, 3)]
        assert_stable([each.request for each in (before, *fits)])
        is_open.set()
        eventually(lambda: fits[-1].record_usage(USAGE) and planner_on(postgres_url).store.calls("run"))
        planner.close()
