"""The record gives back what `fit` returned: a property of synthetic runs in the five formats.

`RECORD_RUNS=20 pytest tests/record/test_show.py` searches further.
"""

import copy
import json
import os
import random
from base64 import b64encode
from contextlib import ExitStack

import pytest

from eviction_planner import Planner
from support.harness import Harness
from support.histories import DIALECTS, random_run

FORMATS = ("chat", "anthropic", "responses", "gemini", "bedrock")


def as_json(request):
    """As text, which tells the order of keys. An SDK sends bytes as base64."""
    return json.dumps(request, default=lambda data: b64encode(data).decode())


class Fleet:
    """Two replicas that take calls at random, and now and then restart. It notes each request that they return."""

    def __init__(self, url, settings, choose):
        self.stack, self.choose, self.returned = ExitStack(), choose, []
        self.start = lambda: self.stack.enter_context(Planner(store=url, record=True, **settings))
        self.replicas = [self.start(), self.start()]

    def __next__(self):
        return self

    def fit(self, messages, **arguments):
        replica = self.choose.randrange(2)
        if self.choose.random() < 0.15:
            self.replicas[replica] = self.start()
        if self.choose.random() < 0.3:
            arguments["metadata"] = {"trace": self.choose.random(), "ref": "ref:messages"}
        fit = self.replicas[replica].fit(messages, **arguments)
        self.returned.append(as_json(fit.request))
        assert fit.call == (None if fit.receipt.shadow else len(self.returned))
        self.replicas[replica].catch_up()
        return fit


def reorder_keys(harness, choose):
    """In place, which no comparison by identity or by `==` would see."""
    message = choose.choice(harness.history)
    first = next(iter(message))
    message[first] = message.pop(first)


def edit_the_task(harness, choose):
    index, message = next((n, each) for n, each in enumerate(harness.history) if each.get("role") == "user")
    if isinstance(message["content"], str):
        harness.history[index] = message | {"content": f"{message['content']} Edit {choose.random()}."}


def play(run, fleet, choose, *, replaces):
    harness, forks = Harness(run, fleet, replaces=replaces, task_id="run"), []
    harness.history, turns = copy.deepcopy(harness.history), copy.deepcopy([*run.turns()])
    for number, turn in enumerate(turns):
        harness.play([turn])
        if number in (len(turns) // 3, 2 * len(turns) // 3):
            forks.append([*harness.history])
        if choose.random() < 0.3:
            choose.choice([reorder_keys, reorder_keys, edit_the_task, lambda *_: None])(harness, choose)
            harness.call()  # with no change, a retry
    for harness.history in forks:
        harness.call()
    return harness


def check(url, format, seed, **settings):
    choose = random.Random(f"{format}{seed}")
    dialect = choose.choice([each for each in DIALECTS if (each.native or each.format) == format])
    run = random_run(dialect, "tools", seed, giants=False)
    fleet = Fleet(url, run.settings | settings, choose)
    with fleet.stack:
        harness, reader = play(run, fleet, choose, replaces=choose.random() < 0.5), fleet.start()
        assert reader.store.cuts()
        assert [as_json(reader.show("run", call.number)) for call in reader.calls("run")] == fleet.returned
        assert [as_json(each.request) for each in reader.store.recorded_run("run")] == fleet.returned
        assert [call.cut_id for call in reader.calls("run")] == [each.fit.receipt.cut_id for each in harness.exchanges]
        assert reader.store.verify().problems == ()


@pytest.mark.parametrize("seed", range(int(os.environ.get("RECORD_RUNS", 1))))
@pytest.mark.parametrize("format", FORMATS)
def test_show_equals_what_fit_returned_across_cuts_forks_edits_and_restarts(sqlite_url, format, seed):
    check(sqlite_url, format, seed)


def test_it_does_on_postgresql_too(postgres_url):
    check(postgres_url, "anthropic", 1)


def test_it_does_in_shadow_mode_too(sqlite_url):
    check(sqlite_url, "chat", 1, mode="shadow")
