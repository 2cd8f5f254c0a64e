import pytest

from eviction_planner.service.pages import chart
from support import records
from support.histories import talk, tool_loop, user
from support.pages import TOKENS, Page
from support.records import add, attempt, call, event, passage


@pytest.fixture
def service(start):
    return start(reviewer_tokens=TOKENS, upstream=None)


@pytest.fixture
def store(service):
    return service.planner.store


def tooltips(page):
    return [title.text for title in page.all("title")[1:]]


def test_a_stranger_gets_the_sign_in_page_and_no_content(service, store):
    add(store, {1: "a private text"}, task_id="private")
    records.open_review(store, task_id="private")
    urls = ["/", "/reviews/r1", "/reviews/r1/items/m1/text", "/tasks", "/tasks/private", "/cuts/1", "/cuts/1/items/m1"]
    pages = [Page(service, url, reviewer=None) for url in [*urls, "/why?task=private&text=private"]]
    for page in [*pages, Page(service, "/reviews/r1", {"button": "reject"}, reviewer=None)]:
        assert (page.status, page.all("h1")[0].text) == (401, "Sign in to review")
        assert "private" not in page.text
    assert store.review("r1").status == "pending"
    assert service.http.get("/static/style.css").status_code == 200


def test_what_was_brought_back_is_listed_with_the_cuts_and_has_a_page(service):
    history = [user("Audit."), *tool_loop("chat", 60), *talk("chat", "end", "Done.", "What was tool3x4 about?")]
    service.planner.fit(history[:-2], task_id="run", model="gpt-4o")
    service.planner.fit(history, task_id="run", model="gpt-4o")
    (entry,) = service.planner.store.cuts(kind="recall")
    assert f"Recall {entry.id}" in Page(service, "/tasks/run").text
    assert "tool3x4" in Page(service, f"/cuts/{entry.id}").all("pre")[0].text


def test_a_wrong_token_is_told_on_the_sign_in_page(service):
    page = Page(service, "/sign-in", {"token": "wrong", "next": "/reviews/r1"}, reviewer=None)
    assert page.status == 401
    assert "That is not a reviewer's token" in page.text


def test_a_browser_gets_errors_as_pages_and_any_other_client_as_json(service, store):
    add(store, {1: "text"})
    for url, status, told in [
        ("/nowhere", 404, "no page at this address"),
        ("/reviews/r9", 404, "no review 'r9'"),
        ("/tasks/other", 404, "no task 'other'"),
        ("/tasks/!FF", 404, "link is broken"),
        (f"/cuts/{10**30}", 404, "no cut"),
        ("/cuts/1/items/m7", 404, "no text of item m7"),
        (f"/cuts/1/items/m{10**30}", 422, "position"),
        ("/tasks?page=0", 422, "page"),
    ]:
        page = Page(service, url)
        assert page.status == status, url
        assert told in page.text
        assert "error" in service.http.get(url, headers={"x-evict-token": TOKENS["reviewer-a"]}).json()


def test_a_purged_task_says_so(service, store):
    add(store, {1: "text"})
    store.purge(["run"])
    assert "was purged at" in Page(service, "/tasks/run").text


def test_tasks_are_listed_in_pages_and_found_by_id(service, store):
    for number in range(51):
        store.follow(f"task-{number}", None)
    first = Page(service, "/tasks")
    links = [link.text for page in (first, first.follow("Next")) for link in page.all("a")]
    assert sorted(link for link in links if link.startswith("task-")) == sorted(f"task-{n}" for n in range(51))
    assert "task-7 " in Page(service, "/tasks?task_id=task-7").text
    store.follow("run-42~billing", None)
    assert "run-42~billing" in Page(service, "/tasks?task_id=RUN-42").text
    assert "No task's id holds that" in Page(service, "/tasks?task_id=%25").text
    assert "run-42" not in Page(service, "/tasks?task_id=task-").follow("Next").text


def test_a_task_shows_an_unknown_cost_as_unknown_and_its_scorers_cost_and_failures(service, store):
    store.add_call(call("a", input_tokens=800).model_copy(update={"cost_usd": None}))
    assert "CostUnknown" in Page(service, "/tasks/run").text
    assert "$" not in Page(service, "/tasks").text
    add(store, {1: "text"}, attempts=[attempt("timed out"), attempt()], fallback_reason="It timed out.")
    text = Page(service, "/tasks/run").text
    for expected in ("At least $0.0200", "the scorer$0.0200", "2, of which 1 failed", "The scorer failed at 1 cut"):
        assert expected in text


def test_a_tasks_chart_has_each_calls_tokens_and_cache_share_and_marks_its_cuts(service, store):
    store.add_call(call("a", input_tokens=800, cache_read_tokens=600))
    cut = add(store, {1: "text"})
    store.add_call(call("b", input_tokens=400, cut_id=cut.id, reported=False, cache_warning="The tools changed."))
    page = Page(service, "/tasks/run")
    assert tooltips(page) == ["Call 1: 800 tokens, 75% from cache", "Call 2: 400 tokens", f"Cut {cut.id}"]
    before, *_, after = (each.attributes for each in page.all("rect"))
    assert float(before["height"]) == 2 * float(after["height"])
    mark_x = float(page.all("path")[-1].attributes["d"][1:].split()[0])
    assert float(before["x"]) + float(before["width"]) < mark_x < float(after["x"])
    assert "The tools changed." in page.text


def test_without_recorded_calls_the_chart_shows_the_size_around_each_cut(service, store):
    store.follow("run", None)
    assert Page(service, "/tasks/run").all("svg") == []
    add(store, {1: "text"})
    page = Page(service, "/tasks/run")
    assert tooltips(page) == ["Before cut 1: 850 tokens", "After cut 1: 400 tokens", "Cut 1"]
    assert "record_usage" in page.text


def test_five_thousand_calls_share_columns_and_lose_no_peak_and_no_cut():
    calls = [call(input_tokens=9000 if n == 3333 else 1000, cut_id=n // 50 or None) for n in range(5000)]
    drawn = chart.of_calls(calls, 1_000_000)
    assert len(drawn.columns) <= 300
    assert drawn.columns[-1].label.endswith("to 5,000")
    assert max(column.tokens for column in drawn.columns) == 9000 <= drawn.token_ticks[-1] <= 10_000
    assert [mark.cut_id for mark in drawn.marks] == list(range(1, 100))
    assert 5 < sum(mark.labelled for mark in drawn.marks) < 20


def test_older_cuts_of_a_task_are_a_link_away(service, store):
    for position in range(12):
        add(store, {position: "text"})
    older = Page(service, "/tasks/run").follow("Older")
    assert [link.text for link in older.all("a") if link.text.startswith("Cut ")] == ["Cut 2", "Cut 1"]


def test_a_cuts_page_has_its_attempts_errors_events_and_full_texts(service, store):
    add(
        store,
        {1: "the whole invoice"},
        events=[event("m1", "excerpted"), event("m2", "kept")],
        attempts=[attempt("m1 is missing"), attempt()],
    )
    page = Page(service, "/cuts/1")
    for expected in ("850 → 400", "m1 is missing", "Accepted", "$0.0200", "Not used since"):
        assert expected in page.text
    assert page.item_ids == ["m1", "m2"]
    assert page.follow("Kept").item_ids == ["m2"]
    assert "the whole invoice" in page.follow("Full text").text


def test_a_plans_page_has_no_digest_and_pages_its_items(service, store):
    add(store, dict.fromkeys(range(101), "text"), kind="plan")
    page = Page(service, "/cuts/1")
    assert "digest" not in page.text
    assert page.follow("Next").item_ids == ["m100"]


def test_why_names_the_cut_the_reason_and_whether_the_agent_still_sees_the_text(service, store):
    texts = {1: "invoice  INV-2291 is open", 3: "parcel P-77 is late"}
    add(store, texts, excerpts=[passage(3, texts[3])])
    gone = Page(service, "/why?task=run&text=Invoice+inv-2291")
    assert gone.item_ids == ["m1"]
    assert [mark.text for mark in gone.all("mark")] == ["invoice INV-2291"]
    assert "Not used since" in gone.text
    assert "Lost at cut 1" in gone.text
    assert gone.follow("Cut 1").status == 200
    assert texts[1].replace("  ", " ") in gone.follow("The original").text
    assert "No cut took that text out" in Page(service, "/why?task=run&text=never").text
