"""`why` is held to the requests that `fit` returned."""

import json
import random
import re
from itertools import repeat

import pytest

from eviction_planner import ReviewPending
from eviction_planner.core.fates.findings import verdict, why
from eviction_planner.core.fates.trail import Trail
from eviction_planner.schemas.errors import NotFound
from support import wire
from support.harness import Harness, text_of
from support.histories import KINDS_OF_RUN, prose, random_run, tool_loop, user
from support.records import add
from support.working import Agent

MARK = re.compile(r"\b(?:tool|agent|person)\d+\w*x\d+\b")
CACHE_MARKER_WORDS = {"ephemeral", "1h", "text"}
RUNS = [
    pytest.param(random_run(dialect, style, number), number % 2, id="-".join(filter(None, [*dialect, style])))
    for number, (dialect, style) in enumerate(KINDS_OF_RUN[::7])
]


def lacking(findings, last_call):
    spans = (range(each.first_call, (each.last_call or last_call) + 1) for each in findings if each.is_lost)
    return {call for span in spans for call in span if call <= last_call}


@pytest.mark.parametrize(("run", "replaces"), RUNS)
def test_why_names_exactly_the_calls_that_lacked_a_text_and_the_cut_before_them(planner_for, run, replaces):
    planner = planner_for(**{"model": None, "context_limit": None} | run.settings)
    exchanges = Harness(run, repeat(planner), replaces=replaces, task_id="run").play()
    last = max(number for number, each in enumerate(exchanges) if each.fit.cut)
    calls = {each.fit.receipt.step: each for each in exchanges[: last + 1]}
    sent = {call: text_of(each.request) for call, each in calls.items()}
    given = {call: text_of(each.original) for call, each in calls.items()}
    marks = sorted(set(MARK.findall(given[max(calls)])))

    for mark in random.Random(0).sample(marks, min(len(marks), 20)):
        findings = why(planner.store, "run", mark)
        assert findings, mark
        assert lacking(findings, max(calls)) == {n for n in calls if mark in given[n] and mark not in sent[n]}, mark
        for finding in (each for each in findings if each.is_lost and each.first_call in calls):
            assert finding.cut_id == calls[finding.first_call].fit.receipt.cut_id


@pytest.mark.parametrize(("run", "replaces"), RUNS[::2])
def test_each_lines_fate_is_what_the_requests_on_both_sides_of_the_cut_show(planner_for, run, replaces):
    planner = planner_for(**{"model": None, "context_limit": None} | run.settings)
    fits = [each.fit for each in Harness(run, repeat(planner), replaces=replaces, task_id="run").play() if each.fit.cut]
    for fit in fits:
        cut_ids = planner.store.branch("run", fit.cut.id)
        stage = Trail(planner.store, "run", cut_ids).stages[-1]
        sent, pieces = text_of(fit.messages), stage.pieces(planner.store.blocks(cut_ids))
        own = [message for message, origin in zip(fit.messages, fit.origins, strict=True) if origin is not None]
        assert set(wire.strings(own)) - CACHE_MARKER_WORDS <= set(wire.strings([each.raw for each in stage.after]))
        shown = {mark for passage, fate in pieces if fate in ("stays", "quoted") for mark in MARK.findall(passage.text)}
        assert [mark for mark in shown if mark not in sent] == []


@pytest.fixture
def agent(planner_for):
    agent = Agent(planner_for())
    agent.requests = [(agent.reads(), agent.sent)[1] for _ in range(45)]
    return agent


def test_a_line_that_lived_on_in_the_digest_is_blamed_on_the_cut_that_dropped_it(agent):
    store, (first, second, *_) = agent.planner.store, agent.cuts
    quoted = set(MARK.findall(" ".join(each.text for each in store.layout(first.id).digest.excerpts)))
    mark = min(quoted - set(MARK.findall(" ".join(each.text for each in store.layout(second.id).digest.excerpts))))
    finding = why(store, "task", f"{mark} ")[0]
    assert (finding.cut_id, finding.item_cut_id) == (second.id, first.id)
    assert f"Lost at cut {second.id}, which dropped it from the digest" in verdict(finding)
    assert [each.cut_id for each in why(store, "task", finding.event.item_id)][:2] == [first.id, second.id]


def test_a_text_that_the_agent_always_had_was_never_lost(agent):
    (finding,) = why(agent.planner.store, "task", "CLINIC'S  rota")
    assert verdict(finding).startswith("Never lost. m0 was kept")
    assert why(agent.planner.store, "task", ".*") == []


def test_a_text_that_is_fetched_again_was_lacked_only_until_then(agent):
    mark = next(each for each in MARK.findall(agent.requests[0]) if all(each not in s for s in agent.requests[20:]))
    agent.calls("read", {"path": "again"}, f"{mark} again")
    back_at = agent.fit.receipt.step
    next(agent.after_each_cut())
    assert why(agent.planner.store, "task", mark)[0].last_call == back_at - 1


def test_a_reviewed_cut_counts_from_the_call_at_which_it_applied(planner_for):
    planner, history = planner_for(review=True), [user("Audit."), *tool_loop("chat", 17)]
    planner.fit(history[:27], task_id="run")
    with pytest.raises(ReviewPending) as pending:
        planner.fit(history, task_id="run")
    planner.reviews.approve(pending.value.review_id, reviewer="reviewer-a", evict=["m1"])
    fit = planner.fit(history, task_id="run")
    assert why(planner.store, "run", "tool0x3")[0].first_call == fit.receipt.step == 18


def test_why_finds_text_that_spans_chunks_or_is_escaped_in_json(planner_for):
    store, ledger = planner_for().store, prose("ledger", 60)
    add(store, {12: ledger, 14: json.dumps({"note": 'Müller said "stop"\nand left'})})
    assert [each.event.item_id for each in why(store, "run", ledger[500:2500])] == ["m12"]
    assert [each.event.item_id for each in why(store, "run", 'Müller said "stop" and left')] == ["m14"]


def test_why_puts_plans_before_an_abandoned_branch(planner_for):
    store = planner_for().store
    add(store, {1: "abandoned memo"})
    add(store, {1: "current"}, parent_id=None)
    plan = add(store, {1: "planned memo"}, kind="plan")
    assert [each.cut_id for each in why(store, "run", "memo")] == [plan.id]
    with pytest.raises(NotFound):
        why(store, "unknown", "memo")
