"""A store that commit 4ca61a1 wrote opens whole. If this fails, add a migration or an upgrade step.

The files in released/ stand for users' stores, so they are never written again.
"""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url

from eviction_planner import Planner, ReviewPending, StoreUnavailable
from eviction_planner.core.formats.registry import FORMATS
from support.sql import run_sql

FOLDER = Path(__file__).with_name("released")
GIVEN, EXPECTED = (json.loads((FOLDER / f"{name}.json").read_bytes()) for name in ("given", "expected"))
RUNNING = ("chat", "anthropic", "responses")
FIRST_SEAL = "ZX7037"  # in the first tool result of every history


def load(url):
    """Fills an empty database from its dump, and returns the head hash that the release printed."""
    name = make_url(url).get_backend_name()
    dump = (FOLDER / f"{name}.sql").read_text(encoding="utf-8")
    if name == "sqlite":
        with closing(sqlite3.connect(make_url(url).database)) as connection:
            connection.executescript(dump)
    else:
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute(dump)
    return EXPECTED["heads"][name]


@pytest.fixture(params=["this release", "after a further column"])
def planner(request, store_url, next_release):
    """Whatever a test does with it, the chain must still verify and lead through the release's head."""
    head = load(store_url)
    if request.param == "after a further column":
        next_release()
    with Planner(store=store_url, **GIVEN["settings"]) as opened:
        yield opened
        assert opened.store.verify(head).problems == ()


def history(task_id, more=0):
    task = EXPECTED["tasks"][task_id]
    return GIVEN["histories"][task["format"]][: task["length"] + more]


def fit(planner, task_id, more):
    fields = GIVEN["fields"][EXPECTED["tasks"][task_id]["format"]]
    return planner.fit(history(task_id, more), task_id=task_id, **fields)


def assert_sent_as_released(sent, task_id):
    """As text, since a change in the order of keys would move a cached prefix too."""
    expected = EXPECTED["tasks"][task_id]["next_request"]
    assert sent.request == expected
    assert json.dumps(sent.messages) == json.dumps(expected.get("messages") or expected["input"])


def review_of(planner, task_id):
    (review,) = planner.reviews.list(task_id=task_id)
    return review


def test_the_log_verifies_and_reads_whole(planner):
    verified, store = planner.store.verify(), planner.store
    assert (verified.problems, verified.entries) == ((), EXPECTED["entries"])
    assert verified.head_hash in EXPECTED["heads"].values()
    assert [[cut.task_id, cut.kind, cut.evicted] for cut in store.cuts()] == EXPECTED["log"]
    assert all(cut.attempts and cut.checkpoint_attempts for cut in store.cuts(task_id="chat"))
    assert len(store.calls(None)) == EXPECTED["calls"]
    assert [purge.task_id for purge in store.purges()] == ["purged"]


def test_an_edit_made_before_the_migration_is_still_found(store_url):
    load(store_url)
    run_sql(store_url, "UPDATE eviction_events SET score = 0.123 WHERE cut_id = 1 AND number = 2")
    with Planner(store=store_url) as planner:
        assert planner.store.verify().problems == ("eviction_events row cut_id=1, number=2 was edited.",)


def test_threads_can_migrate_the_same_store_and_different_ones_at_once(store_url, tmp_path):
    heads = {url: load(url) for url in (store_url, f"sqlite:///{tmp_path}/a.db", f"sqlite:///{tmp_path}/b.db")}

    def problems(url):
        with Planner(store=url) as planner:
            return planner.store.verify(heads[url]).problems

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(problems, [*heads] * 2)) == [()] * 6


def test_it_must_be_opened_for_writing_once_before_a_reader_can_open_it(sqlite_url):
    head, read_only = load(sqlite_url), sqlite_url.replace("///", "///file:") + "?mode=ro&uri=true"
    with pytest.raises(StoreUnavailable, match="readonly"):
        Planner(store=read_only)
    Planner(store=sqlite_url).close()
    with Planner(store=read_only) as planner:
        assert planner.store.verify(head).problems == ()


def test_it_restores_recalls_exports_and_purges(planner):
    for task_id in RUNNING:
        assert planner.restore(task_id) == history(task_id)
        assert FIRST_SEAL in planner.recall(task_id, FIRST_SEAL)
        parts = planner.store.request(planner.store.cuts(task_id=task_id)[-1].id)
        exported = FORMATS[parts.format].request(parts)
        field = "input" if task_id == "responses" else "messages"
        fields = {name: value for name, value in GIVEN["fields"][task_id].items() if name != "max_tokens"}
        assert exported == {"model": "gpt-4o", field: history(task_id), **fields}
    assert planner.restore("purged") == []
    planner.purge("chat")
    assert planner.restore("chat") == []


def test_a_running_task_keeps_its_prefix_and_goes_on_to_a_further_cut(planner):
    for task_id in RUNNING:
        sent = fit(planner, task_id, 2)
        assert sent.cut is None
        assert_sent_as_released(sent, task_id)
        sent.record_usage(None)

        more = next(more for more in range(4, 30, 2) if fit(planner, task_id, more).cut)
        assert planner.restore(task_id) == history(task_id, more)
        assert FIRST_SEAL in planner.recall(task_id, FIRST_SEAL)


def test_both_reviews_apply_as_the_release_proposed_them(planner):
    assert [review_of(planner, name).status for name in ("pending", "approved")] == ["pending", "approved"]
    planner.reviews.approve(review_of(planner, "pending").id, reviewer="reviewer-b")
    for task_id in ("pending", "approved"):
        preview = planner.reviews.preview(review_of(planner, task_id).id)
        sent = fit(planner, task_id, 2)
        assert (sent.cut.review_id, sent.cut.events) == (preview.review.id, preview.cut.events)
        assert_sent_as_released(sent, task_id)


def test_the_pending_review_can_be_edited(planner):
    review = review_of(planner, "pending")
    item_id = planner.reviews.preview(review.id).cut.evicted[0]
    result = history("pending")[int(item_id.removeprefix("m")) + 1]

    preview = planner.reviews.preview(review.id, keep=[item_id])
    planner.reviews.approve(review.id, reviewer="reviewer-b", keep=[item_id])
    sent = fit(planner, "pending", 0)

    assert (sent.cut.review_id, sent.cut.events) == (review.id, preview.cut.events)
    assert item_id in sent.cut.kept
    assert result in sent.messages


def test_a_pending_plan_and_a_pending_continuation_can_be_edited_and_apply(planner):
    def plan():
        return planner.plan(**GIVEN["plan"], task_id="pending-plan")

    def continuation():
        return planner.continuation(history("chat")[:10], task_id="pending-continuation", max_output_tokens=700)

    for ask in (plan, continuation):
        with pytest.raises(ReviewPending):
            ask()
    planner.reviews.approve(review_of(planner, "pending-plan").id, reviewer="reviewer-b", evict=["report"])
    planner.reviews.approve(review_of(planner, "pending-continuation").id, reviewer="reviewer-b", keep=["m2"])

    assert plan().evicted == ["prices", "report"]
    assert "m2" in [element.element_id for element in continuation().preserved_elements]
