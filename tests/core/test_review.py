import asyncio
import threading
from unittest import mock

import pytest

from eviction_planner import CannotFit, InvalidDecision, ReviewPending
from support.harness import assert_accepted, text_of
from support.histories import ODD_TEXTS, prose, tool_loop, tool_round, user

OPENING = [user(f"Audit the ledger. {ODD_TEXTS[1]} {ODD_TEXTS[2]}")]


def history(rounds, format="chat"):
    return OPENING + tool_loop(format, rounds)


def pending(planner, messages):
    with pytest.raises(ReviewPending) as raised:
        planner.fit(messages, task_id="run")
    return raised.value


def test_the_agent_goes_on_uncut_while_it_fits_and_then_waits_on_the_one_review(planner_for):
    opened = []
    planner = planner_for(review=True, on_review=opened.append)
    for rounds in (13, 14):
        fit = planner.fit(history(rounds), task_id="run")
        assert (fit.cut, fit.messages) == (None, history(rounds))
    error = pending(planner, history(20))
    assert [review.id for review in opened] == [error.review_id]
    assert error.url.endswith(f"/reviews/{error.review_id}")
    assert planner.reviews.wait(error.review_id, timeout_seconds=0.05).status == "pending"
    assert planner.store.cuts() == []


@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
def test_an_approval_with_edits_applies_as_previewed_to_a_history_that_has_grown(planner_for, format):
    agent, desk = planner_for(review=True), planner_for(None, None, low_watermark=0.1).reviews
    review_id = pending(agent, history(20, format)).review_id
    assert "m3" in desk.preview(review_id).cut.evicted
    preview = desk.preview(review_id, keep=["m3"])
    desk.approve(review_id, reviewer="reviewer-a", keep=["m3"], note="needed for the total")

    fit = agent.fit(history(21, format), task_id="run")
    assert (fit.cut.events, fit.cut.review_id) == (preview.cut.events, review_id)
    assert prose("tool1", 10) in text_of(fit.messages)
    assert agent.fit(history(20, format), task_id="run").tokens == preview.cut.tokens_after
    assert_accepted([fit])
    assert agent.restore("run") == history(20, format)
    assert agent.store.verify().problems == ()


def test_without_edits_a_review_is_shown_and_applied_without_cutting_again(planner_for):
    planner = planner_for(review=True)
    review_id = pending(planner, history(20)).review_id
    again = planner.reviews.preview(review_id, keep=["m0"])
    with mock.patch("eviction_planner.core.cut.record.CutDraft.propose", side_effect=AssertionError):
        preview = planner.reviews.preview(review_id)
        planner.reviews.approve(review_id, reviewer="reviewer-a")
        assert planner.fit(history(20), task_id="run").cut.events == preview.cut.events
    assert preview.items[1:] == again.items[1:]


def test_an_item_that_a_reviewer_evicts_leaves_no_line(planner_for):
    planner = planner_for(review=True)
    review_id = pending(planner, history(20)).review_id
    quoted = next(item for item in planner.reviews.preview(review_id).items if item.event.action == "excerpted")
    planner.reviews.approve(review_id, reviewer="reviewer-a", evict=[quoted.event.item_id])
    number = int(quoted.event.item_id[1:]) // 2
    assert f"tool{number}x" in quoted.text
    assert f"tool{number}x" not in text_of(planner.fit(history(20), task_id="run").messages)


def test_a_reviewers_edit_is_the_logged_rule_even_where_a_batch_touched_the_item(planner_for):
    planner = planner_for(review=True, max_results={"read": 3})
    planner.fit(history(5), task_id="run")
    [review] = planner.reviews.list()
    rules = [event.rule for event in planner.reviews.preview(review.id, keep=["m1"], evict=["m3"]).cut.events]
    assert rules[1:3] == ["a reviewer kept it", "a reviewer evicted it"]
    assert "older than the batch" in rules[3]


def test_an_approval_never_applies_to_a_history_that_has_changed(planner_for):
    planner = planner_for(review=True)
    first = pending(planner, history(20)).review_id
    planner.reviews.approve(first, reviewer="reviewer-a")
    edited = history(20)
    edited[-1]["content"] = "another result"
    assert pending(planner, edited).review_id != first
    assert planner.store.cuts() == []


def test_an_approval_that_no_longer_frees_enough_opens_a_follow_up(planner_for):
    planner = planner_for(review=True)
    first = pending(planner, history(20)).review_id
    planner.reviews.approve(first, reviewer="reviewer-a")
    second = pending(planner, history(40)).review_id
    assert planner.reviews.get(second).parent_id == planner.reviews.get(first).cut_id
    planner.reviews.approve(second, reviewer="reviewer-a")
    assert planner.fit(history(40), task_id="run").cut.review_id == second


def test_after_a_rejection_nothing_is_cut_and_the_overflow_names_it(planner_for):
    planner = planner_for(review=True)
    planner.fit(history(13), task_id="run")
    [review] = planner.reviews.list("pending")
    planner.reviews.reject(review.id, reviewer="reviewer-a", note="keep it all")
    assert planner.fit(history(14), task_id="run").messages == history(14)
    with pytest.raises(CannotFit, match=f"reviewer-a rejected the cut in review {review.id} .keep it all"):
        planner.fit(history(20), task_id="run")


@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ({"evict": ["m0"]}, "IMMUTABLE"),
        ({"keep": ["m999"]}, "no item"),
        ({"keep": ["m1"], "evict": ["m1"]}, "both"),
        ({"keep": [f"m{n}" for n in range(1, 40, 2)]}, "the limit is"),
        ({"reviewer": " "}, "name"),
    ],
)
def test_edits_pass_the_gate(planner_for, edits, complaint):
    planner = planner_for(review=True)
    review_id = pending(planner, history(20)).review_id
    with pytest.raises(InvalidDecision, match=complaint):
        planner.reviews.approve(review_id, **{"reviewer": "reviewer-a"} | edits)
    assert planner.reviews.get(review_id).status == "pending"


def test_only_the_first_decision_counts_and_it_ends_the_wait(planner_for):
    planner = planner_for(review=True)
    review_id = pending(planner, history(20)).review_id
    threading.Timer(0.05, planner.reviews.approve, [review_id], {"reviewer": "reviewer-a"}).start()
    assert asyncio.run(planner.reviews.await_decision(review_id, 30)).status == "approved"
    with pytest.raises(InvalidDecision, match="already approved by reviewer-a"):
        planner.reviews.reject(review_id, reviewer="reviewer-b")


def test_shortening_a_giant_result_is_reviewed_like_any_cut(planner_for):
    planner = planner_for(review=True)
    review_id = pending(planner, OPENING + tool_round("chat", 0, prose("giant", 400))).review_id
    item = planner.reviews.preview(review_id).items[-1]
    assert item.event.action == "shortened"
    assert "giantx200" in item.text
    assert "giantx399" in item.stays
    assert "giantx200" not in item.stays


def test_plans_and_continuations_wait_for_their_review_too(planner_for):
    planner = planner_for(review=True)
    items = [{"item_id": name, "content_summary": name, "tokens": 100} for name in ("a", "b")]

    def approved(ask, **edits):
        with pytest.raises(ReviewPending) as raised:
            ask()
        planner.reviews.approve(raised.value.review_id, reviewer="reviewer-a", **edits)
        assert ask() == ask()
        return ask()

    plan = approved(lambda: planner.plan(items, task_id="run", goal="", keep_tokens=100), keep=["a"], evict=["b"])
    assert plan.kept == ["a"]
    payload = approved(lambda: planner.continuation(history(20), task_id="run", max_output_tokens=2000), keep=["m3"])
    assert "m3" in [element.element_id for element in payload.preserved_elements]
    assert [cut.kind for cut in planner.store.cuts()] == ["plan", "continuation"]


def test_a_broken_callback_does_not_stop_the_agent(planner_for):
    planner = planner_for(review=True, on_review=lambda review: 1 / 0)
    assert planner.fit(history(13), task_id="run").cut is None
    assert len(planner.reviews.list("pending")) == 1


def edited(rounds, index=2):
    messages = history(rounds)
    messages[index]["content"] += " Corrected."
    return messages


def statuses(planner):
    return [review.status for review in planner.reviews.list()]


def test_a_process_without_review_waits_for_one_that_is_open_and_applies_its_approval(planner_for):
    careful, careless = planner_for(review=True), planner_for(low_watermark=0.2)
    careful.fit(history(13), task_id="run")
    assert careless.fit(history(14), task_id="run").messages == history(14)
    review_id = pending(careless, history(16)).review_id
    careful.reviews.approve(review_id, reviewer="reviewer-a")
    assert careless.fit(history(16), task_id="run").cut.review_id == review_id
    assert careless.fit(history(40), task_id="run").cut.review_id is None


def test_a_process_without_review_honours_a_rejection(planner_for):
    careful, careless = planner_for(review=True), planner_for()
    careful.reviews.reject(pending(careful, history(20)).review_id, reviewer="reviewer-a")
    with pytest.raises(CannotFit, match="reviewer-a rejected"):
        careless.fit(history(21), task_id="run")
    assert careless.fit(edited(20), task_id="run").cut.review_id is None


@pytest.mark.parametrize("other", [history(18), edited(20, -1)], ids=["shorter", "another last result"])
def test_no_unreviewed_cut_reaches_a_reviewed_history_by_way_of_another(planner_for, other):
    careful, careless = planner_for(review=True), planner_for()
    review_id = pending(careful, history(20)).review_id
    careful.reviews.reject(review_id, reviewer="reviewer-a")
    assert pending(careless, other).review_id != review_id
    assert careful.store.cuts() == []


def test_a_process_without_review_makes_no_plan_that_is_under_review(planner_for):
    items = [{"item_id": "a", "content_summary": "a", "tokens": 100}]
    for planner in (planner_for(review=True), planner_for()):
        with pytest.raises(ReviewPending):
            planner.plan(items, task_id="run", goal="", keep_tokens=50)


def test_a_review_is_stale_while_the_task_is_on_another_branch(planner_for):
    opened = []
    planner, replica = (planner_for(review=True, on_review=opened.append) for _ in range(2))
    first = pending(planner, history(20)).review_id
    threading.Timer(0.05, replica.fit, [edited(3)], {"task_id": "run"}).start()
    assert planner.reviews.wait(first, 5).status == "stale"
    assert asyncio.run(asyncio.wait_for(planner.reviews.await_decision(first), 5)).status == "stale"
    assert (planner.reviews.list("pending"), planner.store.tasks()[0].pending_reviews) == ([], 0)

    second = pending(replica, edited(20)).review_id
    assert pending(planner, history(21)).review_id == first
    assert statuses(planner) == ["pending", "stale"]
    assert [(each.id, each.status) for each in opened] == [(each, "pending") for each in (first, second, first)]


def test_a_decision_on_a_stale_review_holds_if_its_history_comes_back(planner_for):
    planner = planner_for(review=True)
    review_id = pending(planner, history(20)).review_id
    planner.fit(edited(3), task_id="run")
    planner.reviews.approve(review_id, reviewer="reviewer-a")
    assert planner.fit(history(20), task_id="run").cut.review_id == review_id
    assert planner.store.verify().problems == ()


def test_a_review_that_another_cut_has_superseded_is_stale(planner_for):
    planner = planner_for(review=True)
    pending(planner, history(20))
    planner.reviews.approve(pending(planner, history(18)).review_id, reviewer="reviewer-a")
    assert planner.fit(history(20), task_id="run").cut
    assert statuses(planner) == ["stale", "approved"]


def test_a_continuation_is_stale_once_another_is_asked_for(planner_for):
    planner = planner_for(review=True)
    for rounds, expected in [(5, ["pending"]), (6, ["stale", "pending"]), (5, ["pending", "stale"])]:
        with pytest.raises(ReviewPending):
            planner.continuation(history(rounds), task_id="run", max_output_tokens=2000)
        planner.fit(history(7), task_id="run")
        assert statuses(planner) == expected


def noted(messages, minute, place):
    note = f"It is 10:{minute:02}."
    if place == "block":
        return [*messages[:-1], user([*messages[-1]["content"], {"type": "text", "text": note}])]
    return [*messages, {"role": place, "content": note}]


@pytest.mark.parametrize(
    ("format", "place"),
    [("chat", "user"), ("chat", "system"), ("responses", "developer"), ("anthropic", "user"), ("anthropic", "block")],
)
def test_a_review_outlives_a_passing_note(planner_for, format, place):
    planner = planner_for(review=True)
    planner.fit(noted(history(13, format), 0, place), task_id="run")
    review_id = pending(planner, noted(history(17, format), 1, place)).review_id
    assert pending(planner, noted(history(17, format), 2, place)).review_id == review_id
    planner.reviews.approve(review_id, reviewer="reviewer-a")
    fit = planner.fit(noted(history(17, format), 3, place), task_id="run")
    assert (fit.cut.review_id, statuses(planner)) == (review_id, ["approved"])
    assert "10:03" in text_of(fit.messages)
    assert "10:00" not in text_of(fit.messages)
    assert_accepted([fit])


def test_an_approval_that_removes_the_last_message_holds_only_for_that_message(planner_for):
    planner = planner_for(review=True)
    first = pending(planner, noted(history(20), 0, "user")).review_id
    planner.reviews.approve(first, reviewer="reviewer-a", evict=["m41"])
    assert pending(planner, noted(history(20), 1, "user")).review_id != first
    assert planner.store.cuts() == []
