"""What goes into the store comes back, on both databases."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest

from eviction_planner.schemas.calls import Calibration
from eviction_planner.schemas.cuts import Layout, Slot
from eviction_planner.schemas.digest import Checkpoint, Digest, Summary
from eviction_planner.schemas.errors import AlreadyDecided, NotFound
from eviction_planner.store.conversations import Position
from support.records import NOON, add, attempt, call, decision, event, open_review, passage, record, review
from support.sql import run_sql

ODD = "nul\0 lone\ud800 pair\ud83d\ude00 escape\uffff0041 %s :name ? '\"\\ 😀"


def test_a_cut_comes_back_with_its_attempts_and_becomes_the_head(store):
    cut = add(store, {2: "first", 4: "second"}, attempts=[attempt("not JSON"), attempt()], prompt_version="abc")

    assert store.cut(cut.id) == cut
    assert [each.error for each in store.cut(cut.id).attempts] == ["not JSON", None]
    assert store.task("run").head_cut_id == cut.id
    assert store.task("run").spent_usd == pytest.approx(0.02)
    assert list(store.state("run").fingerprints) == [cut.id]


def test_events_are_plain_columns_for_users_own_sql(store, store_url):
    add(store, {2: "the invoice"})
    rows = run_sql(
        store_url,
        "SELECT task_id, item_id, score, reasoning, action FROM eviction_events WHERE timestamp > '2026-03-01'",
    )
    assert rows == [("run", "m2", 0.25, "Not used since: the invoice", "evicted")]


def test_a_cut_made_from_a_stale_version_is_refused_and_leaves_nothing(store):
    add(store, {2: "winner"})
    assert store.add_cut(record({2: "loser"}), version=None) is None
    assert store.add_cut(record({2: "loser"}), version="stale") is None
    assert store.add_cut(record({2: "loser"}, task_id="purged"), version="stale") is None
    assert len(store.cuts()) == 1
    assert store.task("purged") is None


def test_a_plan_is_logged_without_changing_what_the_task_sends(store):
    cut = add(store, {2: "text"})
    version = store.task("run").version
    plan = store.add_cut(record({1: "document"}, kind="plan"), version=None)

    assert store.cuts(kind="plan") == [plan]
    assert store.task("run")[:2] == (version, cut.id)
    with pytest.raises(NotFound, match="plan"):
        store.layout(plan.id)


def test_any_text_round_trips_and_verifies_even_as_a_task_id(store):
    message = {"z": ODD, ODD: [float("inf"), 10**30], "a": None}
    checkpoint = Checkpoint(summaries=[Summary(item_id="m2", summary=ODD)])
    digest = Digest(checkpoint=checkpoint, excerpts=[passage(2, ODD)], memory={ODD: 1})
    layout = Layout(slots=[Slot(position=2, turn=1, change="shortened", message=message)], digest=digest)
    odd_event = event(ODD, text=ODD).model_copy(update={"score": -0.0, "tags": (ODD,)})
    written = record({2: ODD}, task_id=ODD, events=[odd_event], attempts=[attempt(ODD)], model=ODD)
    cut = store.add_cut(written.model_copy(update={"layout": layout, "messages": {2: message}}), version=None)
    store.add_call(call(task_id=ODD, model=ODD, cache_warning=ODD), Calibration(counted_tokens=1))
    open_review(store, task_id=ODD, text=ODD)
    store.decide("r1", decision(reviewer=ODD, note=ODD, keep=[ODD]))

    assert store.cuts(task_id=ODD) == [cut]
    assert store.layout(cut.id) == layout
    assert json.dumps(store.messages(cut.id)[2]) == json.dumps(message)
    assert store.search(ODD, cut.id, ODD, 5) == [passage(2, ODD)]
    assert list(store.task(ODD).calibrations) == [ODD]
    assert store.calls(ODD)[0].cache_warning == store.review("r1").decision.note == ODD
    assert store.task(ODD.replace("\ud800", "\ud801")) is None
    assert store.verify().problems == ()


def test_messages_follow_the_branch_and_the_nearest_cut_wins(store):
    root = add(store, {0: "task", 1: "old", 5: "past the edit"})
    left = add(store, {2: "left"})
    right = add(store, {1: "edited", 2: "right"}, parent_id=root.id)

    def texts(*arguments):
        return {position: message["content"] for position, message in store.messages(*arguments).items()}

    assert texts(left.id) == {0: "task", 1: "old", 2: "left"}
    assert texts(right.id) == {0: "task", 1: "edited", 2: "right"}
    assert texts(right.id, range(2, 70_000)) == {2: "right"}
    assert texts(right.id, []) == {}


def test_the_log_filters_and_pages_from_the_newest(store):
    in_tokyo = (NOON + timedelta(hours=1)).astimezone(timezone(timedelta(hours=9)))
    first = add(store, {1: "a", 2: "b"})
    second = add(store, {3: "c"}, action="shortened", strategy="oldest_first", timestamp=in_tokyo)
    other = add(store, {1: "d"}, task_id="other")

    assert store.cuts() == [first, second, other]
    assert store.cuts(limit=2) == [second, other]
    assert store.cuts(limit=1, before_id=other.id) == store.cuts(strategy="oldest_first") == [second]
    assert store.cuts(since=in_tokyo) == store.cuts(action="shortened") == [second]
    assert store.cuts(task_id="run", until=in_tokyo) == [first]
    assert [cut.evicted for cut in store.cuts(item_id="m2")] == [["m2"]]


def test_unknown_ids_are_not_found(store):
    for read, unknown in [(store.cut, 7), (store.layout, 10**30), (store.review, "x"), (store.review_draft, "x")]:
        with pytest.raises(NotFound):
            read(unknown)
    assert store.task("nobody") is store.state("nobody").version is None


def test_only_a_new_pin_changes_the_version(store):
    store.add_pins("run", ["a"])
    version = store.task("run").version
    store.add_pins("run", ["a"])
    store.follow("run", None)
    store.set_calibration("run", "gpt-4o", Calibration(ceiling_tokens=9))
    store.add_call(call())
    assert store.task("run").version == version
    assert store.task("run").calibrations == {"gpt-4o": Calibration(ceiling_tokens=9)}

    store.add_pins("run", ["a", "b"])
    assert store.task("run").version != version
    assert store.state("run").pins == {"a", "b"}


def test_a_bill_replaces_our_estimate_of_the_same_call_but_not_another_bill(store):
    for estimate in (900, 950):
        store.add_call(call(reported=False, input_tokens=estimate, cost_usd=None))
    assert store.task("run").spent_tokens == 960

    store.add_call(call())
    store.add_call(call())
    assert store.calls("run") == [call(), call()]
    assert (store.task("run").spent_tokens, store.task("run").spent_usd) == (2020, 1.0)


def test_tasks_are_listed_by_their_latest_activity(store):
    add(store, {1: "a"})
    store.add_call(call())
    open_review(store)
    between = datetime.now(UTC)
    store.follow("later", None)

    assert [(each.task_id, each.cuts, each.calls, each.pending_reviews) for each in store.tasks()] == [
        ("later", 0, 0, 0),
        ("run", 1, 1, 1),
    ]
    assert store.tasks(limit=1, offset=1) == store.tasks(task_id="run")
    assert store.idle_tasks(between) == ["run"]


def test_a_review_is_decided_once_and_applies_once(store):
    opened = open_review(store)
    assert not store.open_review(review("late"), {}, {}, version=None)
    assert store.state("run").reviews == (opened,) == tuple(store.reviews(status="pending"))
    version = store.task("run").version

    decided = store.decide("r1", decision(keep=["m2"]), {"proposal": "edited"})
    with pytest.raises(AlreadyDecided, match="approved by reviewer-a"):
        store.decide("r1", decision(approved=False, reviewer="reviewer-b"))
    assert store.reviews(status="approved") == [decided]
    assert store.reviews(status="rejected") == store.reviews(task_id="other") == []
    assert (store.review_draft("r1"), store.review_proposal("r1")) == ({"draft": "text"}, {"proposal": "edited"})
    assert store.task("run").version != version

    cut = add(store, {1: "a"}, review_id="r1")
    assert add(store, {1: "a"}, review_id="r1") is None
    assert store.review("r1").cut_id == cut.id
    assert store.state("run").reviews == ()
    assert store.verify().problems == ()


def test_a_flagged_cut_opens_a_review_that_holds_nothing_up(store):
    cut = store.add_cut(record({1: "a"}, review_id="r1"), version=None, flag=review(after_the_fact=True))
    assert [each.cut_id for each in store.reviews(status="pending")] == [cut.id]
    assert store.state("run").reviews == ()


def test_a_conversation_moves_only_from_where_it_is(store):
    def found(*hashes):
        return {(match.task_id, match.turns_back, match.is_exact) for match in store.conversations(hashes)}

    store.put_conversation("a", Position("request-1", "bare-1", None, None), [])
    assert store.move_conversation("a", "request-1", Position("request-2", "bare-2", None, None)) is not None
    assert store.move_conversation("a", "request-1", Position("request-9", "bare-9", None, None)) is None
    store.put_conversation("b", Position("request-b", "bare-b", None, None), [])

    assert found("unknown", "bare-2", "request-b") == {("a", 1, False), ("b", 2, True)}
    assert found("request-1", "request-9") == set()
