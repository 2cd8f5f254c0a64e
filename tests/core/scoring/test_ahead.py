"""A slow scorer works in the background, and the agent waits for it only at the limit."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from eviction_planner.cli.main import app
from eviction_planner.core.models.client import load_litellm
from eviction_planner.store import preparations
from support.harness import assert_accepted, text_of
from support.scorer import ScriptedScorer, checkpoint
from support.service import eventually

WINDOW, HIGH, LIMIT = 8000, 6400, 7600


class HeldScorer(ScriptedScorer):
    """Answers only while `free` is set."""

    def __init__(self, *cues):
        super().__init__(*cues, then=self._held)
        self.free = threading.Event()

    def _held(self, prompt):
        self.free.wait(30)
        return None if prompt.kind == "scoring" else checkpoint(findings=["A scripted finding."])

    def __exit__(self, *exception):
        self.free.set()
        super().__exit__(*exception)

    def asked(self, kind):
        return [prompt for prompt in self.prompts if prompt.kind == kind]


class Agent:
    def __init__(self, *planners, task_id="run", rounds=0):
        self.planners, self.task_id, self.fits = planners, task_id, []
        self.history = [{"role": "system", "content": "You audit."}, {"role": "user", "content": "Balance March."}]
        for _ in range(rounds):
            self.grow()

    def grow(self):
        page = len(self.history) // 2
        function = {"name": "read", "arguments": json.dumps({"page": page})}
        rows = "\n".join(f"entry {page}-{line} posted to cash for {page * 91 + line}.50" for line in range(15))
        self.history += [
            {"role": "assistant", "tool_calls": [{"id": f"c{page}", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{page}", "content": f"pageword{page}x\n{rows}"},
        ]

    def fit(self):
        self.fits.append(self.planners[len(self.fits) % len(self.planners)].fit(self.history, task_id=self.task_id))
        return self.fits[-1]

    def step(self):
        self.grow()
        return self.fit()

    def run_to(self, tokens):
        while self.step().tokens < tokens:
            assert not self.fits[-1].cut

    def run_to_cut(self):
        """It leaves the scorer time between its steps."""
        while not self.step().cut:
            self.settle()
        return self.fits[-1].cut

    def work(self):
        return self.planners[0].store.unused_preparations(self.task_id)

    def settle(self):
        eventually(lambda: all(each.status != "running" for each in self.work()))


@pytest.fixture
def scorer():
    load_litellm()
    with HeldScorer() as server:
        yield server


@pytest.fixture
def start(planner_for, scorer):
    return lambda **settings: planner_for(**{"context_limit": WINDOW} | scorer.settings() | settings)


def test_work_begun_before_the_mark_makes_the_cut_and_what_came_since_is_scored_too(start, scorer):
    agent = Agent(planner := start())
    agent.run_to(HIGH - 600)
    scorer.free.set()
    agent.settle()
    asked = len(scorer.prompts)
    cut = agent.run_to_cut()

    assert (cut.strategy, len(scorer.prompts)) == ("model", asked)
    assert cut.tokens_before < HIGH + 300
    assert "A scripted finding." in text_of(agent.fits[-1].messages)
    seen = {item_id for prompt in scorer.asked("scoring") for item_id in prompt.item_ids}
    late = [event for event in cut.events[2:] if event.item_id not in seen]
    assert late
    assert all("scored locally" in event.reasoning for event in late)
    assert [event.action for event in late[-3:]] == ["kept"] * 3
    assert planner.store.task("run").spent_usd == pytest.approx(cut.scorer_cost_usd)
    assert not agent.work()
    assert_accepted(agent.fits)


def test_whatever_leaves_is_read_for_this_checkpoint_or_the_next(start, scorer):
    scorer.free.set()
    agent = Agent(start())
    first = agent.run_to_cut()
    read_first = scorer.asked("checkpoint")[0].text.partition("## The steps that are leaving")[2]
    agent.run_to_cut()
    read = "".join(prompt.text.partition("## The steps that are leaving")[2] for prompt in scorer.asked("checkpoint"))
    words = [f"pageword{int(item_id[1:]) // 2}x" for item_id in first.evicted]
    assert any(word not in read_first for word in words)
    assert all(word in read for word in words)


def test_the_agent_goes_on_past_the_mark_and_waits_only_at_the_limit(start, scorer):
    agent = Agent(planner := start())
    agent.run_to(LIMIT - 230)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(agent.run_to, LIMIT)
        time.sleep(0.2)
        assert not waiting.done()
        title = threads.submit(planner.fit, [{"role": "user", "content": "Give this a title."}], task_id="run")
        assert title.result(5).cut is None, "the waiting call holds its task"
        scorer.free.set()
        assert isinstance(waiting.exception(10), AssertionError)  # `run_to` has met the cut
    assert agent.fits[-1].cut.strategy == "model"
    assert (len(scorer.asked("scoring")), max(fit.tokens for fit in agent.fits) <= LIMIT) == (1, True)


@pytest.mark.parametrize("settings", [{}, {"score_ahead": False}], ids=["arrives over the mark", "switched off"])
def test_a_call_that_waits_has_every_item_scored_by_the_model(start, scorer, settings):
    scorer.free.set()
    agent = Agent(start(**settings), rounds=0 if settings else 27)
    cut = agent.run_to_cut()
    assert len(agent.fits) == 1 or settings
    assert {event.reasoning for event in cut.events} == {"IMMUTABLE", "scripted reason"}


def test_work_for_an_edited_history_is_dropped_and_its_cost_is_logged(start, scorer, sqlite_url):
    scorer.free.set()
    agent = Agent(planner := start())
    agent.run_to(HIGH - 900)
    agent.settle()
    agent.history[3] = agent.history[3] | {"content": "Another page altogether."}
    cut = agent.run_to_cut()

    (dropped,) = agent.work()
    assert (dropped.status, planner.store.preparation_results(dropped.id)) == ("dropped", None)
    assert "pageword1x" not in scorer.asked("checkpoint")[-1].text
    assert planner.store.task("run").spent_usd == pytest.approx(cut.scorer_cost_usd + dropped.scorer_cost_usd)
    assert (
        f"dropped; {dropped.scorer_tokens:,} tokens" in CliRunner().invoke(app, ["log", "--store", sqlite_url]).output
    )


@pytest.mark.parametrize(("stub", "most"), [("(15 lines omitted)", 1), (None, 4)], ids=["masks", "rewrites"])
def test_a_harness_that_edits_at_every_call_does_not_pay_at_every_call(start, scorer, stub, most):
    scorer.free.set()
    agent = Agent(start(), rounds=16)
    while not agent.step().cut:
        agent.settle()
        index = 1 + 2 * len(agent.fits)
        old = agent.history[index]["content"]
        agent.history[index] = agent.history[index] | {"content": old[:-20] + stub if stub else old.upper()}
    assert agent.fits[-1].cut.strategy == "model"
    assert len(scorer.asked("checkpoint")) <= most


def test_replicas_pay_once_for_a_cut(start, scorer):
    agent = Agent(start(), start(), start())
    agent.run_to(HIGH + 300)
    scorer.free.set()
    assert agent.run_to_cut().strategy == "model"
    assert len(scorer.asked("checkpoint")) == 1


def test_replicas_that_get_one_long_history_at_once_pay_once(start, scorer):
    agents = [Agent(start(), rounds=40) for _ in range(3)]
    with ThreadPoolExecutor() as threads:
        fits = threads.map(Agent.fit, agents)
        eventually(lambda: scorer.prompts)
        time.sleep(0.2)
        scorer.free.set()
        first, *others = (fit.messages for fit in fits)
    assert others == [first, first]
    assert len(scorer.asked("checkpoint")) == 1


@pytest.mark.parametrize("how", ["closed", "killed"])
def test_another_process_takes_over_from_one_that_ended(start, scorer, monkeypatch, how):
    agent = Agent(first := start())
    agent.run_to(HIGH - 600)
    eventually(lambda: len(scorer.prompts) == 2)
    if how == "closed":
        first.close()
    else:
        monkeypatch.setattr(preparations, "LEASE_SECONDS", 0.5)
        monkeypatch.setattr(first.store, "renew_preparations", lambda ids: None)
    eventually(lambda: [each.status for each in agent.work()] == ["dropped"])
    scorer.then, agent.planners = None, (start(),)
    assert agent.run_to_cut().strategy == "model"


def test_a_scorer_that_fails_ahead_gets_another_chance_at_the_mark(start, scorer):
    scorer.cues += [401]
    scorer.free.set()
    agent = Agent(start(checkpoint=False))
    assert agent.run_to_cut().strategy == "model"
    assert [each.status for each in agent.work()] == ["failed"]


def test_a_scorer_that_stays_down_ends_in_an_oldest_first_cut(start, scorer):
    scorer.then = 401
    agent = Agent(start(checkpoint=False))
    assert (agent.run_to_cut().strategy, len(scorer.prompts)) == ("oldest_first", 2)


def test_a_review_opens_before_the_mark_and_its_cut_applies_at_the_mark(start, scorer):
    scorer.free.set()
    agent = Agent(planner := start(review=True))
    while not (reviews := planner.reviews.list(status="pending")):
        agent.settle()
        agent.step()
    assert agent.fits[-1].tokens < HIGH - 300
    planner.reviews.approve(reviews[0].id, reviewer="reviewer-a")
    cut = agent.run_to_cut()
    assert (cut.review_id, HIGH - 300 < agent.fits[-2].tokens <= HIGH) == (reviews[0].id, True)
    assert planner.store.task("run").spent_usd == pytest.approx(cut.scorer_cost_usd)


def test_a_purge_leaves_nothing_of_work_that_ends_after_it(start, scorer, monkeypatch):
    agent = Agent(planner := start())
    agent.run_to(HIGH - 600)
    eventually(lambda: len(scorer.prompts) == 2)
    finish, finished = planner.store.finish_preparation, threading.Event()
    monkeypatch.setattr(planner.store, "finish_preparation", lambda *done: (finish(*done), finished.set()))
    planner.purge("run")
    scorer.free.set()
    assert finished.wait(30)
    assert (planner.store.tasks(), agent.work()) == ([], [])


def test_waiting_agents_hold_up_nobody_and_the_scorer_gets_only_so_many_requests(start, scorer):
    planner, history = start(context_limit=600, scorer_concurrency=3, checkpoint=False), Agent(rounds=3).history

    async def run():
        waiting = [asyncio.create_task(planner.afit(history, task_id=f"agent-{n}")) for n in range(70)]
        await asyncio.to_thread(eventually, lambda: len(planner.store.unused_preparations(None)) == 70)
        await asyncio.wait_for(planner.afit(history[:2], task_id="small"), 5)
        await asyncio.to_thread(eventually, lambda: len(scorer.prompts) >= 3)
        assert len(scorer.prompts) == 3
        scorer.free.set()
        return await asyncio.gather(*waiting)

    assert {fit.cut.strategy for fit in asyncio.run(run())} == {"model"}


def test_the_wait_for_a_turn_counts_toward_the_deadline(start, scorer):
    planner = start(scorer_concurrency=1, scorer_deadline_seconds=0.5)
    with ThreadPoolExecutor(6) as threads:
        fits = [*threads.map(Agent.fit, (Agent(planner, task_id=f"agent-{n}", rounds=28) for n in range(6)))]
    assert {fit.cut.strategy for fit in fits} == {"oldest_first"}
    assert len(scorer.prompts) < 6
