import pytest

from eviction_planner import CannotFit
from eviction_planner.service.pages.keys import key_of
from support import histories, records
from support.docs import run_examples
from support.pages import ODD_TEXT, ODD_TEXT_SHOWN, TOKENS, Page, documents, review_of, review_of_cut
from support.reviewing import MARK
from support.scorer import ScriptedScorer
from support.service import OPENING, long_history

SETTINGS = {"model": "gpt-4o", "review": True, "reviewer_tokens": TOKENS, "upstream": None}


@pytest.fixture
def service(start):
    return start(**SETTINGS)


@pytest.fixture
def review_id(service):
    return review_of_cut(service.planner)


@pytest.fixture
def page(service, review_id):
    return Page(service, f"/reviews/{review_id}")


@pytest.fixture
def cut(service, review_id):
    return service.planner.reviews.preview(review_id).cut


def test_the_queue_lists_waiting_then_flagged_then_decided_reviews(service):
    store = service.planner.store
    records.open_review(store, "done", task_id="finished-task")
    store.decide("done", records.decision(False, "reviewer-b", note="Too much goes."))
    flag = records.review("late", task_id="fallen-task", after_the_fact=True)
    store.add_cut(records.record({1: "text"}, task_id="fallen-task"), version=None, flag=flag)
    records.open_review(store, "open", task_id="stopped-task")
    text = Page(service, "/").text
    order = ["Waiting for a decision 1", "stopped-task", "Marked for later review 1", "fallen-task", "finished-task"]
    assert sorted(order, key=text.index) == order
    assert "rejected reviewer-b 2026-03-01 12:00:00 UTC Too much goes." in text


@pytest.mark.parametrize("decided", [False, True])
def test_every_review_of_a_long_queue_is_on_exactly_one_page(service, decided):
    store, ids = service.planner.store, [f"r{number:02}" for number in range(30)]
    for number, review_id in enumerate(ids):
        records.open_review(store, review_id)
        if decided:
            store.decide(review_id, records.decision(number % 3 > 0))
    first = Page(service, "/")
    links = [link.attributes["href"] for page in (first, first.follow("Next")) for link in page.all("a")]
    assert sorted(link for link in links if link.startswith("/reviews/")) == [f"/reviews/{each}" for each in ids]


def test_a_review_shows_each_item_with_marks_reason_size_and_text(service, review_id, page):
    preview = service.planner.reviews.preview(review_id)
    assert page.item_ids == [item.event.item_id for item in preview.items]
    for item in preview.items:
        event = item.event
        assert f"Reason{event.reasoning} Rule{event.rule} recency{event.recency} " in page.text
        assert f"relevance{event.relevance} dependency{event.dependency} score{event.score:.2f}" in page.text
        assert all(mark in page.text for mark in MARK.findall(item.text))
    assert f"{preview.cut.tokens_after:,} tokens, from {preview.cut.tokens_before:,}" in page.text
    assert f"under the limit of {preview.limit_tokens:,}" in page.text


def test_an_immutable_item_offers_no_choice(page):
    assert "item.m0" not in page.fields
    assert "item.m1" in page.fields


def test_edits_are_approved_only_once_their_result_has_been_shown(service, review_id, page, cut):
    keep = cut.evicted[:1]
    shown = page.press("Approve", keep=keep, note="Needed\r\nlater")
    assert (shown.status, service.planner.reviews.get(review_id).status) == (409, "pending")
    assert f"{service.planner.reviews.preview(review_id, keep=keep).cut.tokens_after:,} tokens, from" in shown.text
    assert "approved by reviewer-a" in shown.press("Approve").text
    decision = service.planner.reviews.get(review_id).decision
    assert (decision.reviewer, decision.keep, decision.note) == ("reviewer-a", tuple(keep), "Needed\nlater")


def test_edits_over_the_limit_are_shown_as_such_and_refused(service, review_id, page, cut):
    previewed = page.press("Preview", keep=cut.evicted, note="All of it")
    assert "over the limit" in previewed.text
    refused = previewed.press("Approve")
    assert (refused.status, service.planner.reviews.get(review_id).status) == (422, "pending")
    assert "Keep less" in refused.text
    assert refused.fields == previewed.fields


@pytest.mark.parametrize("button", ["Preview", "Approve"])
def test_an_edit_that_the_gate_refuses_is_named_and_nothing_entered_is_lost(page, cut, button):
    refused = page.press(button, keep=cut.evicted[:1], evict=["m0"], note="\nMy note")
    assert refused.status == 422
    assert "m0 is IMMUTABLE" in refused.text
    entered = {"item.m0": "evict", f"item.{cut.evicted[0]}": "keep", "note": "\nMy note"}
    assert entered.items() <= refused.fields.items()
    assert refused.press("Preview", **{"item.m0": ""}).status == 200


@pytest.mark.parametrize("button", ["Preview", "Approve", "Reject"])
def test_the_second_reviewer_is_told_who_decided_and_keeps_their_words(service, review_id, page, cut, button):
    Page(service, f"/reviews/{review_id}", reviewer="reviewer-b").press("Approve")
    late = page.press(button, keep=cut.evicted[:1], note="My long note")
    assert late.status == 409
    for expected in ("Somebody else decided", "by reviewer-b", f"keep: {cut.evicted[0]}", "My long note"):
        assert expected in late.text
    assert service.planner.reviews.get(review_id).decision.reviewer == "reviewer-b"


def test_a_rejection_cuts_nothing_and_its_note_reaches_the_harness(service, review_id, page):
    asked = page.press("Reject", note="Keep the ledger")
    assert service.planner.reviews.get(review_id).status == "pending"
    assert "rejected by reviewer-a" in asked.press("Yes, reject").text
    with pytest.raises(CannotFit, match="Keep the ledger"):
        service.planner.fit(long_history(), task_id="run")
    assert service.planner.store.cuts() == []


def test_a_get_decides_nothing(service, review_id):
    headers = {"x-evict-token": TOKENS["reviewer-a"]}
    service.http.request(
        "GET", f"/reviews/{review_id}?button=reject", data={"button": "confirm-reject"}, headers=headers
    )
    assert service.planner.reviews.get(review_id).status == "pending"


def test_filters_narrow_the_items_and_carry_the_edits(page, cut):
    found = page.press("Find", find="TOOL7X9", keep=["m1"])
    assert found.item_ids == ["m15"]
    edited = found.press("Edited", find="")
    assert edited.item_ids == ["m1"]
    assert edited.press("Losing text").item_ids == [each for each in cut.evicted if each != "m1"]


def test_more_than_a_thousand_edits_survive_turning_pages(service):
    items = documents(1200)
    review_id = review_of(service.planner.plan, items, task_id="run", goal="Text", keep_tokens=6000)
    evict = [item["item_id"] for item in items[:1100]]
    last = Page(service, f"/reviews/{review_id}").press("Next", evict=evict).press("Last")
    assert last.item_ids == [item["item_id"] for item in items[1100:]]
    last.press("Approve")
    assert set(service.planner.plan(items, task_id="run", goal="Text", keep_tokens=6000).evicted) >= set(evict)


def test_a_giant_item_shows_its_start_and_opens_whole_as_plain_text(service):
    giant = histories.prose("giant", 3000)
    history = [OPENING, *histories.tool_round("chat", 99, giant), *histories.tool_loop("chat", 3)]
    page = Page(service, f"/reviews/{review_of_cut(service.planner, history)}")
    assert len(page.response.text) < len(giant) / 3
    whole = page.press("This is the start").response
    assert whole.headers["content-type"].startswith("text/plain")
    assert giant in whole.text


def test_a_continuation_is_edited_and_approved(service):
    def ask():
        return service.planner.continuation(long_history(), task_id="run", max_output_tokens=2000)

    page = Page(service, f"/reviews/{review_of(ask)}")
    assert "Review of a continuation" in page.text
    page.press("Preview", evict=["m49"]).press("Approve")
    assert "m49" not in [element.element_id for element in ask().preserved_elements]


def test_a_review_shows_the_models_checkpoint(start):
    with ScriptedScorer() as scorer:
        service = start(**SETTINGS, **scorer.settings())
        assert "A scripted finding." in Page(service, f"/reviews/{review_of_cut(service.planner)}").text


def test_a_reviews_link_leads_to_the_review_after_signing_in(service, review_id):
    fields = Page(service, f"/reviews/{review_id}", reviewer=None).fields | {"token": TOKENS["reviewer-b"]}
    assert Page(service, "/sign-in", fields, reviewer=None).item_ids


def test_a_fallback_cut_is_reviewed_after_the_fact_without_edits(start):
    with ScriptedScorer(then="not JSON") as scorer:
        service = start(**SETTINGS | {"review": False}, **scorer.settings())
        cut = service.planner.fit(long_history(), task_id="run").cut
    page = Page(service, "/").follow(f"Review cut {cut.id}")
    assert cut.fallback_reason in page.text
    assert "tool0x9" in page.text
    assert not any(name.startswith("item.") for name in page.fields)
    assert "Rejected by reviewer-a" in page.press("Reject").press("Yes").follow(f"cut {cut.id}").text


def test_whatever_users_wrote_stays_text_on_every_page(service):
    history = [OPENING, *histories.tool_round("chat", 99, ODD_TEXT + "\n" + histories.prose("odd", 30))]
    history += histories.tool_loop("chat", 25)
    review_id = review_of_cut(service.planner, history, ODD_TEXT)
    pending = Page(service, f"/reviews/{review_id}")
    service.planner.reviews.approve(review_id, reviewer=ODD_TEXT, note=ODD_TEXT)
    cut_id, key = service.planner.fit(history, task_id=ODD_TEXT).cut.id, key_of(ODD_TEXT)
    urls = [
        "/",
        f"/reviews/{review_id}",
        "/tasks",
        f"/tasks/{key}",
        f"/cuts/{cut_id}",
        f"/why?task={key}&text=<script>",
    ]
    for page in [pending, *(Page(service, url) for url in urls)]:
        assert page.status == 200
        assert ODD_TEXT_SHOWN in page.text
        assert page.all("script") == page.all("style") == []
        assert not any("style" in element.attributes for element in page.elements)


def test_a_form_that_is_not_utf_8_is_refused(service, review_id):
    headers = {"x-evict-token": TOKENS["reviewer-a"]}
    assert service.http.post(f"/reviews/{review_id}", content=b"note=\xff", headers=headers).status_code == 400


def test_the_manuals_examples_wait_for_a_decision_and_make_one(provider, tmp_path):
    history = [OPENING, *histories.tool_round("chat", 99, histories.prose("note", 30, "allergy")), *long_history()[1:]]
    options = {"settings": {"context_limit": 4000}}
    waiting = run_examples("docs/review.md", provider, tmp_path, headings=["Waiting for a decision"], **options)
    with waiting["planner"] as planner:

        def decide_meanwhile(review_id):
            run_examples("docs/review.md", provider, tmp_path, headings=["From Python"], names=waiting)
            assert planner.reviews.get(review_id).decision.note == "Allergies stay."

        planner.reviews.wait = decide_meanwhile
        fit = waiting["fit_once_approved"](history, "run")
    assert fit.cut.review_id
    assert "allergy" in str(fit.messages)


def test_a_stale_review_leaves_the_queue_and_says_why(service, review_id):
    service.planner.fit([OPENING], task_id="run")
    queue = Page(service, "/")
    assert "Waiting for a decision 0" in queue.text
    assert "No agent is waiting for this review" in queue.follow("Review a cut").text
    headers = {"x-evict-token": TOKENS["reviewer-a"]}
    assert service.http.get("/v1/reviews?status=pending", headers=headers).json() == []
    assert service.http.get(f"/v1/reviews/{review_id}?wait_seconds=60", headers=headers).json()["status"] == "stale"
