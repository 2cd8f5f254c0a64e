"""A user's own scorer, through `Planner(scorer=...)`."""

import re
import threading

import pytest

from eviction_planner import InvalidSettings
from support.docs import ROOT
from support.histories import tool_loop, user

HISTORY = [user("Audit the ledger."), *tool_loop("chat", 30)]


class Scripted:
    """Answers each request with the next function of the script, and repeats the last."""

    def __init__(self, *script):
        self.script, self.requests = script, []

    def score(self, request):
        self.requests.append(request)
        return self.script[min(len(self.requests), len(self.script)) - 1](request)


def favouring(favourite, top=5):
    def scores(request):
        for item in request.items:
            mark = top if item.item_id == favourite or "IMMUTABLE" in item.tags else 1
            yield request.marks(item.item_id, recency=mark, relevance=mark, dependency=mark, reasoning="by decree")

    return scores


@pytest.mark.parametrize("favourite", ["m3", "m9"])
def test_its_marks_decide_what_stays_whole(planner_for, favourite):
    scorer = Scripted(favouring(favourite))
    cut = planner_for(scorer=scorer).fit(HISTORY, task_id="run").cut
    events = {event.item_id: event for event in cut.events}
    assert (cut.strategy, cut.review_id) == ("custom", None)
    assert [item_id for item_id in ("m3", "m9") if events[item_id].action == "kept"] == [favourite]
    assert events[favourite].reasoning == "by decree"
    (request,) = scorer.requests
    assert request.goal == "Audit the ledger."
    assert HISTORY[4]["content"] in request.texts["m3"]


def test_a_refused_plan_is_asked_for_again_with_the_reason(planner_for):
    scorer = Scripted(lambda request: [], favouring("m3"))
    assert planner_for(scorer=scorer).fit(HISTORY, task_id="run").cut.strategy == "custom"
    assert scorer.requests[0].rejection is None
    assert "without a score" in scorer.requests[1].rejection


@pytest.mark.parametrize(
    ("answer", "calls", "reason"),
    [
        (favouring("m3", top=9), 3, "not from 1 to 5"),
        (lambda request: 1 / 0, 1, "ZeroDivisionError"),
        (lambda request: [{"item_id": "m1"}], 1, "request.marks"),
        (lambda request: None, 1, "TypeError"),
    ],
)
def test_a_scorer_that_fails_gives_an_oldest_first_cut_for_a_person_to_look_at(planner_for, answer, calls, reason):
    scorer = Scripted(answer)
    planner = planner_for(scorer=scorer)
    cut = planner.fit(HISTORY, task_id="run").cut
    assert (cut.strategy, len(scorer.requests)) == ("oldest_first", calls)
    assert reason in cut.fallback_reason
    assert planner.reviews.get(cut.review_id).after_the_fact


def test_a_scorer_that_hangs_does_not_hold_the_agent(planner_for):
    released = threading.Event()
    planner = planner_for(scorer=Scripted(lambda request: released.wait()), scorer_deadline_seconds=0.05)
    assert "deadline" in planner.fit(HISTORY, task_id="run").cut.fallback_reason
    released.set()


def test_it_also_scores_plans_and_continuations(planner_for):
    planner = planner_for(scorer=Scripted(favouring("old")))
    items = [
        {"item_id": name, "content": "ten words " * 5, "age_in_turns": age} for name, age in (("old", 9), ("new", 0))
    ]
    assert planner.plan(items, task_id="own", goal="Audit.", keep_tokens=15).kept == ["old"]
    planner.continuation(HISTORY, task_id="run", max_output_tokens=900)
    assert [cut.strategy for cut in planner.store.cuts()] == ["custom", "custom"]


class Awaited:
    async def score(self, request):
        return []


@pytest.mark.parametrize("scorer", ["gpt-4o", Scripted, Awaited(), favouring("m1")])
def test_what_is_no_scorer_is_refused_at_once(planner_for, scorer):
    with pytest.raises(InvalidSettings, match="score"):
        planner_for(scorer=scorer)


def test_the_manuals_scorer_passes_the_gate(planner_for):
    page, names = (ROOT / "docs/scoring.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"class RefundsFirst.*?(?=\nplanner = )", page, re.DOTALL)[0], {"ScoringRequest": object}, names)
    assert planner_for(scorer=names["RefundsFirst"]()).fit(HISTORY, task_id="run").cut.strategy == "custom"
