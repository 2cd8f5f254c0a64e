"""In shadow mode every request goes out as it came, and the cuts are only logged."""

import copy
import subprocess
import sys
import threading
from itertools import cycle

import pytest

from eviction_planner import InvalidSettings, Planner, ReviewPending, StoreUnavailable
from eviction_planner.store.database import Store
from support import histories
from support.docs import run_examples
from support.harness import assert_accepted, cuts_of, fit_each_call
from support.provider import ScriptedProvider
from support.sql import run_sql

WINDOW = {"model": "gpt-4o", "context_limit": 3000}
MARKS = {"recency": 3, "relevance": 3, "dependency": 3, "reasoning": "Like the others."}
OPENING = histories.user("Read every page, then say which ledger is short.")


def history(rounds, format="chat"):
    return [{**OPENING}, *histories.tool_loop(format, rounds)]


def shape(cuts):
    return [(cut.tokens_before, cut.tokens_after, cut.events) for cut in cuts]


class HeldScorer:
    """It answers once it is let go."""

    def __init__(self):
        self.entered, self.may_answer = threading.Event(), threading.Event()

    def score(self, request):
        self.entered.set()
        assert self.may_answer.wait(60)
        return [request.marks(item.item_id, **MARKS) for item in request.items]


@pytest.fixture
def planners(sqlite_url):
    made = []

    def make(mode="shadow", **settings):
        made.append(Planner(**{"store": sqlite_url, **WINDOW, "mode": mode, **settings}))
        return made[-1]

    yield make
    for planner in made:
        planner.close()


@pytest.mark.parametrize(("format", "model"), [("chat", "gpt-4o"), ("anthropic", "claude-sonnet-4-5")])
def test_requests_go_out_as_they_came_and_the_logged_cuts_are_those_of_enforcing(planners, format, model):
    messages, fields = history(30, format), {"model": model, "max_tokens": 100}
    shadow = planners(review=True, max_steps=2, max_run_cost=1e-9)
    fits = fit_each_call(shadow, messages, **fields)
    enforced = cuts_of(fit_each_call(planners("enforce"), messages, task_id="other", **fields))
    shadow.catch_up()

    assert [fit.request for fit in fits] == [fields | {"messages": messages[: 2 * n + 1]} for n in range(31)]
    assert all(sent is given for sent, given in zip(fits[-1].messages, messages, strict=True))
    assert not cuts_of(fits)
    assert fits[-1].tokens > 2 * WINDOW["context_limit"]
    logged = shadow.store.cuts(task_id="task")
    assert len(logged) >= 3
    assert shape(logged) == shape(enforced)
    assert ({cut.shadow for cut in logged}, {cut.shadow for cut in enforced}) == ({True}, {False})
    assert shadow.store.reviews() == []
    assert [shadow.show("task", call.number) for call in shadow.calls("task")] == [fit.request for fit in fits]
    assert shadow.preview(messages, task_id="task").messages == messages


@pytest.mark.parametrize(
    "arguments",
    [
        {"messages": []},
        {"messages": "Hello."},
        {"messages": [OPENING, {"role": "tool", "tool_call_id": "orphan", "content": "x"}]},
        {"messages": [OPENING, object()]},
        {"messages": [histories.user("word " * 5000)]},
        {"task_id": ""},
        {"pinned": [7]},
        {"goal": 3},
        {"format": "telex"},
        {"parent_task_id": "task"},
        {"model": "no-such-model"},
        {"model": 3},
        {"tools": object()},
    ],
    ids=lambda each: f"{each}"[:30].partition(" at ")[0],
)
def test_nothing_that_the_planner_would_refuse_stops_a_call(planners, arguments):
    arguments = {"messages": [OPENING], "task_id": "task", "model": "gpt-4o"} | arguments
    fit = planners().fit(**arguments)
    assert fit.request == {name: arguments[name] for name in ("messages", "model", "tools") if name in arguments}
    assert not fit.record_usage("no usage at all").reported
    assert not fit.overflowed("This model's maximum context length is 10 tokens. However, you requested 20 tokens.")


def test_the_caller_waits_for_no_scorer_and_may_edit_what_it_passed(planners):
    planner = planners(scorer=(scorer := HeldScorer()))
    messages, tools = history(40), [histories.tool("chat", "read")]
    given = copy.deepcopy([messages, tools])
    planner.fit(messages[:41], task_id="task", tools=tools)
    assert scorer.entered.wait(60)
    planner.fit(messages, task_id="task", tools=tools).record_usage({"prompt_tokens": 9000})
    for message in messages:
        message.clear()
    tools[0].clear()
    scorer.may_answer.set()
    planner.catch_up()

    _, second = planner.store.cuts(task_id="task")
    request = planner.store.request(second.id)
    assert [request.messages, request.tools] == given


def test_a_backlog_past_its_memory_loses_its_oldest_calls_and_no_pin(planners, caplog):
    planner = planners(scorer=(scorer := HeldScorer()), memory_megabytes=1)
    messages = history(60)
    planner.fit(messages[:41], task_id="task")
    assert scorer.entered.wait(60)
    for length in range(43, len(messages) + 1, 2):
        planner.fit(messages[:length], task_id="task", pinned=[42] if length == 43 else [])
    scorer.may_answer.set()
    planner.catch_up()

    assert caplog.text.count("fell behind") == 1
    second = planner.store.cuts(task_id="task")[1]
    assert planner.store.fingerprint(second.id).seen.length > 100
    assert "m41" in second.kept


def test_the_backlog_is_finished_at_exit_without_a_close(sqlite_url):
    program = f"""
import time
from concurrent.futures import ThreadPoolExecutor
from eviction_planner import Planner

class Slow:
    def score(self, request):
        ThreadPoolExecutor().submit(time.sleep, 0.2).result()  # as LiteLLM uses one
        return [request.marks(item.item_id, **{MARKS!r}) for item in request.items]

planner, messages = Planner(store={sqlite_url!r}, mode="shadow", scorer=Slow(), **{WINDOW!r}), {history(40)!r}
planner.fit(messages[:41], task_id="task")
planner.fit(messages, task_id="task")
"""
    done = subprocess.run([sys.executable, "-"], input=program, capture_output=True, text=True, check=True)
    with Store(sqlite_url) as store:
        assert ([cut.fallback_reason for cut in store.cuts()], done.stderr) == ([None, None], "")


def test_a_store_that_is_down_from_the_start_stops_nothing_and_is_used_once_it_is_up(planners, tmp_path):
    path = tmp_path / "mounted late" / "store.db"
    with pytest.raises(StoreUnavailable):
        planners("enforce", store=f"sqlite:///{path}")
    planner, messages = planners(store=f"sqlite:///{path}"), history(20)
    fit = planner.fit(messages, task_id="task")
    assert fit.record_usage({"prompt_tokens": 4000}).reported
    assert fit.messages == messages
    planner.catch_up()

    path.parent.mkdir()
    planner.fit(history(21), task_id="task")
    planner.catch_up()
    assert (len(planner.store.cuts()), len(planner.store.calls("task"))) == (1, 1)


def test_usage_calibrates_the_count_of_the_request_that_was_sent(planners):
    planner, messages = planners(), history(30)
    for length in range(1, len(messages) + 1, 2):
        fit = planner.fit(messages[:length], task_id="task")
        fit.record_usage({"prompt_tokens": round(1.25 * fit.receipt.raw_tokens), "completion_tokens": 5})
    planner.catch_up()

    calibration = planner.store.task("task").calibrations["gpt-4o"]
    assert calibration.counted_tokens == fit.receipt.raw_tokens
    assert calibration.reported_tokens / calibration.counted_tokens == pytest.approx(1.25, abs=0.001)
    assert {call.cut_id for call in planner.store.calls("task")} == {None}
    enforced = planners("enforce").fit(messages, task_id="task")
    assert enforced.tokens == pytest.approx(1.25 * enforced.receipt.raw_tokens, abs=2)


def test_enforcing_in_mid_task_makes_a_cut_of_its_own_and_shadow_mode_goes_on_from_that(planners, store_url):
    shadow, enforcing = planners(store=store_url), planners("enforce", store=store_url)
    messages = history(44)
    fit_each_call(shadow, messages[:41])
    shadow.catch_up()
    before = shadow.store.cuts()

    fits = [enforcing.fit(messages[:length], task_id="task") for length in (43, 45)]
    assert_accepted(fits)
    (real,) = cuts_of(fits)
    assert (real.shadow, shadow.store.branch("task", real.id)) == (False, [real.id])
    assert "page_0_0" in enforcing.recall("task", "m1")

    assert shadow.fit(messages, task_id="task").messages == messages
    shadow.catch_up()
    *earlier, _, later = shadow.store.cuts()
    assert earlier == before != []
    assert (later.shadow, shadow.store.branch("task", later.id)) == (True, [real.id, later.id])
    assert enforcing.fit(messages[:45], task_id="task").messages == fits[1].messages
    assert shadow.store.verify().problems == ()


def test_a_shadow_cut_does_not_get_round_a_review_and_a_review_does_not_hold_up_shadow_mode(planners):
    shadow, enforcing, messages = planners(review=True), planners("enforce", review=True), history(40)
    shadow.fit(messages[:41], task_id="task")
    shadow.catch_up()
    with pytest.raises(ReviewPending):
        enforcing.fit(messages[:41], task_id="task")
    shadow.fit(messages, task_id="task")
    shadow.catch_up()
    assert [cut.shadow for cut in shadow.store.cuts()] == [True, True]
    assert [review.status for review in shadow.store.reviews()] == ["pending"]


def test_the_manuals_example_makes_a_call_and_records_it(tmp_path):
    with ScriptedProvider() as provider:
        planner = run_examples("docs/shadow.md", provider, tmp_path)["planner"]
    with planner:
        assert [(call.shadow, call.bill.reported) for call in planner.calls("trial")] == [(True, True)]


def test_the_mark_is_on_the_hash_chain(planners, sqlite_url):
    planner = planners()
    planner.fit(history(20), task_id="task")
    planner.catch_up()
    run_sql(sqlite_url, "UPDATE eviction_cuts SET shadow = false")
    assert planner.store.verify().problems == ("eviction_cuts row id=1 was edited.",)


def test_a_purge_takes_the_calls_that_still_wait(planners):
    planner = planners()
    fit_each_call(planner, history(20))
    assert planner.purge("task") == ["task"]
    planner.catch_up()
    assert planner.store.tasks() == []


def test_a_model_and_a_harness_can_each_have_a_mode(planners):
    planner = planners("enforce", models={"gpt-5*": {"mode": "shadow"}}, harnesses={"pilot": {"mode": "shadow"}})
    callers = [(planner, "gpt-4o"), (planner, "gpt-5-mini"), (planner.for_harness("pilot"), "gpt-4o")]
    messages = history(20)
    sent = [each.fit(messages, task_id="task", model=model).messages for each, model in callers]
    assert [each == messages for each in sent] == [False, True, True]
    with pytest.raises(InvalidSettings, match="'enforce' or 'shadow'"):
        planners(models={"gpt-5": {"mode": "dry"}})


def test_many_tasks_at_once_each_keep_their_order(planners):
    planner, messages = planners(), history(16)
    for task_id, length in zip(cycle("abcd"), (n for n in range(1, 34, 2) for _ in "abcd")):
        planner.fit(messages[:length], task_id=task_id).record_usage(None)
    planner.catch_up()
    for task_id in "abcd":
        assert [call.step for call in planner.store.calls(task_id)] == [*range(1, 18)]
        assert shape(planner.store.cuts(task_id=task_id)) == shape(planner.store.cuts(task_id="a")) != []


def test_a_long_history_does_not_wait_for_those_that_are_read_from_a_slow_store(planners, monkeypatch):
    planner, entered, may_answer, task = (
        planners(context_limit=100_000),
        threading.Semaphore(0),
        threading.Event(),
        Store.task,
    )

    def slow_task(store, task_id):
        entered.release()
        assert may_answer.wait(60)
        return task(store, task_id)

    monkeypatch.setattr(Store, "task", slow_task)
    caller = threading.Thread(target=planner.fit, args=[history(16)], kwargs={"task_id": "third"})
    try:
        for task_id in ("first", "second"):
            planner.fit(history(16), task_id=task_id)
            assert entered.acquire(timeout=10)
        caller.start()
        caller.join(10)
        assert not caller.is_alive()
    finally:
        may_answer.set()
