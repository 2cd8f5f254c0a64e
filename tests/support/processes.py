"""Scenarios that need several processes. Each returns its children's exit codes."""

import atexit
import gc
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from sqlalchemy import Engine, event

from eviction_planner import Planner
from eviction_planner.store.database import Store
from eviction_planner.store.engines import open_engine, parse_url
from support.histories import tool_loop, user
from support.records import add

FORK = multiprocessing.get_context("fork")
WINDOW_TOKENS = 3000
HISTORY = [user("Audit the ledger."), *tool_loop("chat", 30)]


def in_processes(scenario, url):
    """Runs a function of this module in a process of its own, where it is safe to fork, and returns its result."""
    host, errors = _host()
    print(json.dumps([scenario, url]), file=host.stdin, flush=True)
    result = host.stdout.readline()
    complaints = os.pread(errors.fileno(), 100_000, 0).decode()
    errors.truncate(0)
    assert not complaints, complaints
    return json.loads(result)


@cache
def _host():
    """One interpreter with no threads, which imports everything once and forks for each scenario."""
    errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
    host = subprocess.Popen([sys.executable, "-m", __name__], cwd=Path(__file__).parents[1], **pipes)
    atexit.register(errors.close)
    atexit.register(host.communicate)
    return host, errors


def started(target, *arguments):
    process = FORK.Process(target=target, args=arguments)
    process.start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def start_together(url):
    barrier = FORK.Barrier(8)

    def work(task_id):
        barrier.wait()
        with Store(url) as store:
            for position in range(2):
                assert add(store, {position: "text"}, task_id=task_id)

    return list(map(exit_code, [started(work, str(number)) for number in range(8)]))


def fork_after_use(url):
    store, barrier = Store(url), FORK.Barrier(2, timeout=60)
    add(store, {1: "before the fork"})

    def work():
        add(store, {2: "in the child"})
        barrier.wait()
        barrier.wait()
        add(store, {4: "after the parent has closed"})

    child = started(work)
    barrier.wait()
    add(store, {3: "in the parent"})
    store.close()
    barrier.wait()
    return [exit_code(child)]


def die_after(last_words):
    @event.listens_for(Engine, "after_cursor_execute")
    def die(connection, cursor, statement, *_):
        if last_words in statement:
            os.kill(os.getpid(), signal.SIGKILL)


def killed_midway(url):
    def work(last_words):
        die_after(last_words)
        add(Store(url), {1: "text " * 1000})

    moments = [
        "CREATE TABLE eviction_events",
        "INSERT INTO eviction_schema_version",
        "INSERT INTO eviction_messages",
        "INSERT INTO eviction_chunks",
    ]
    return [exit_code(started(work, last_words)) for last_words in moments]


def fit_together(url):
    planner, barrier = Planner("gpt-4o", context_limit=WINDOW_TOKENS, store=url), FORK.Barrier(8, timeout=60)
    planner.fit(HISTORY, task_id="before the fork")

    def work():
        barrier.wait()
        fit = planner.fit(HISTORY, task_id="run")
        fit.record_usage({"prompt_tokens": fit.tokens})
        barrier.wait()
        assert fit.messages == planner.fit(HISTORY, task_id="run").messages

    return list(map(exit_code, [started(work) for _ in range(8)]))


def fit_killed(url):
    def work():
        die_after("INSERT INTO eviction_chunks")
        Planner("gpt-4o", context_limit=WINDOW_TOKENS, store=url).fit(HISTORY, task_id="run")

    return [exit_code(started(work))]


def _play(scenario, url):
    signal.alarm(120)
    print(json.dumps(globals()[scenario](url)), flush=True)


if __name__ == "__main__":
    open_engine(parse_url("postgresql://"))  # imports the driver
    with Planner("gpt-4o", context_limit=WINDOW_TOKENS, store="sqlite://") as first:
        first.fit(HISTORY, task_id="run")  # and all that a first cut needs
    gc.freeze()
    for line in sys.stdin:
        if code := exit_code(started(_play, *json.loads(line))):
            print(json.dumps(f"The scenario ended with {code}."), flush=True)
