"""Two `evict serve` processes on one PostgreSQL, and a `kill -9` in the middle of a cut's transaction."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import psycopg
import pytest
from typer.testing import CliRunner

from eviction_planner.cli.main import app
from eviction_planner.evals.benchmarks.proxy import evict_serve
from eviction_planner.store.database import Store
from support.histories import tool_loop, user
from support.provider import Raw, Reply, moved_prefixes
from support.service import PATHS, eventually, request

WAITING = "SELECT application_name::int FROM pg_stat_activity WHERE wait_event = 'relation'"


def races(task):
    return task % 4 in (0, 3)


def answer(received):
    """Racing tasks get no usage: a reading that lands between the two calls may rightly tip the later into a cut."""
    task, _ = received.body["metadata"]["user_id"].split("/")
    return Raw(200, {}) if races(int(task)) else Reply("Done.")


class Fleet:
    def __init__(self, stack, arguments):
        self._stack, self._arguments = stack, arguments
        self.replicas = [self.start(0), self.start(1)]
        self.killed = None
        self.failed_calls = 0
        self._http = stack.enter_context(httpx.Client(timeout=120, verify=False))

    def start(self, replica):
        return self._stack.enter_context(evict_serve(*self._arguments, env=os.environ | {"PGAPPNAME": str(replica)}))

    def call(self, task, step, replica):
        """The id of the cut in force. Every other task goes unnamed, and a dead replica's calls go to the other."""
        format = list(PATHS)[task % 3]
        history = [user(f"Audit ledger {task}."), *tool_loop(format, step, start=task % 7)]
        body = request(format, history, metadata={"user_id": f"{task}/{step}"})
        headers = {"authorization": "Bearer provider-key"} | ({"x-task-id": f"run-{task}"} if task % 2 else {})
        try:
            reply = self._http.post(self.replicas[replica].url + PATHS[format], json=body, headers=headers)
        except httpx.TransportError:
            assert replica == self.killed
            self.failed_calls += 1
            return self.call(task, step, 1 - replica)
        return reply.raise_for_status().headers.get("x-evict-cut")

    def run(self, task, steps):
        """Calls alternate between the replicas. Half of the tasks send each to both at once."""
        cut_ids = []
        with ThreadPoolExecutor(1) as rival:
            for step in range(steps):
                raced = races(task) and step and rival.submit(self.call, task, step, (task + step + 1) % 2)
                cut_ids.append(self.call(task, step, (task + step) % 2))
                assert not raced or raced.result() == cut_ids[-1]
        return cut_ids

    @contextmanager
    def killed_in_mid_cut(self, url):
        """A lock on the events stops each cut when its transaction has written part of its rows."""
        with psycopg.connect(url) as holder, psycopg.connect(url, autocommit=True) as watcher:
            holder.execute("LOCK TABLE eviction_events IN EXCLUSIVE MODE")
            yield
            (self.killed,) = eventually(lambda: watcher.execute(WAITING).fetchone())
            self.replicas[self.killed].process.kill()
        self.replicas[self.killed] = self.start(self.killed)


@pytest.mark.parametrize("tasks", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_no_cut_is_unlogged_or_doubled_and_no_prefix_moves_without_one(postgres_url, provider, tasks):
    steps = 16
    provider.script, provider.window_tokens = answer, 1600
    with ExitStack() as stack, ThreadPoolExecutor(16) as pool:
        fleet = Fleet(stack, ["--upstream", provider.url, "--store", postgres_url, "--context-limit", "1600"])
        with fleet.killed_in_mid_cut(postgres_url):
            runs = pool.map(fleet.run, range(tasks), [steps] * tasks)
        cut_ids = list(runs)

    sent = defaultdict(list)
    for body in provider.bodies:
        sent[body["metadata"]["user_id"]].append(body)
    assert fleet.failed_calls
    assert not provider.refused
    for task, ids in enumerate(cut_ids):
        cut_at = [step for step in range(1, steps) if ids[step] != ids[step - 1]]
        assert len(cut_at) >= 2
        by_step = [sent[f"{task}/{step}"] for step in range(steps)]
        assert moved_prefixes([bodies[-1] for bodies in by_step]) == cut_at
        assert not races(task) or all(body == bodies[0] for bodies in by_step for body in bodies)
    with Store(postgres_url) as store:
        assert {str(cut.id) for cut in store.cuts()} == {each for ids in cut_ids for each in ids if each}
        # An unnamed conversation that sends a request twice makes its next cut under a new id.
        assert sum(task.task_id.startswith("run-") for task in store.tasks()) == tasks // 2
    assert CliRunner().invoke(app, ["verify", "--store", postgres_url]).exit_code == 0
