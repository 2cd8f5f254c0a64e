"""The pages in headless Chromium, with JavaScript off."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from eviction_planner import ReviewPending
from support import histories, wire
from support.pages import TOKENS, review_of, review_of_cut
from support.service import OPENING, eventually

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
ODD_IDS = ["a/b", "..", "50%2F ?#&=+!", "line\r\nend", "nul \x00", "請求書 <b>"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("EVICT_TEST_REQUIRE_BROWSER") else pytest.skip)("Chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as launched:
        yield launched


@pytest.fixture
def service(start):
    return start(model="gpt-4o", review=True, reviewer_tokens=TOKENS)


@pytest.fixture
def page(browser, service, provider):
    """Signed in. Whatever the test does, the browser must break no policy and ask for nothing but our own pages."""
    with browser.new_context(base_url=service.url, java_script_enabled=False) as context:
        page, complaints, urls = context.new_page(), [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        page.goto("/")
        page.get_by_label("Reviewer's token").fill(TOKENS["reviewer-a"])
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Reviews")).to_be_visible()
        yield page
    assert [text for text in complaints if "Content Security Policy" in text] == []
    assert all(url.startswith(service.url) for url in urls)
    assert provider.requests == []


def run_agent(planner):
    """Reads pages until a cut applies, and waits for the reviewer when it must."""
    history = [OPENING]
    for number in range(100):
        history += histories.tool_round("chat", number, histories.prose(f"tool{number}", 10))
        try:
            fit = planner.fit(history, task_id="ledger/north")
        except ReviewPending as pending:
            planner.reviews.wait(pending.review_id, timeout_seconds=60)
            fit = planner.fit(history, task_id="ledger/north")
        if fit.cut:
            return history, fit
    raise AssertionError("nothing was cut")


def item(page, item_id):
    return page.get_by_role("listitem").filter(has=page.get_by_role("heading", name=item_id, exact=True))


def test_a_reviewer_edits_and_approves_and_the_waiting_agent_goes_on_with_exactly_that_plan(service, page):
    with ThreadPoolExecutor(1) as threads:
        agent = threads.submit(run_agent, service.planner)
        (review,) = eventually(service.planner.reviews.list)
        planned = service.planner.reviews.preview(review.id).cut
        keep, evict = planned.evicted[1], planned.kept[-1]
        page.reload()
        page.get_by_role("link", name="Review a cut").click()
        item(page, keep).get_by_label("Keep", exact=True).check()
        item(page, evict).get_by_label("Evict", exact=True).check()
        expect(page.get_by_text("do not hold your latest edits")).to_be_visible()
        page.get_by_role("button", name="Preview edits").click()
        expect(page.get_by_role("button", name="Approve with 2 edits")).to_be_visible()
        expect(page.get_by_text("do not hold your latest edits")).to_be_hidden()
        ids, actions = (page.locator(f".item {part}").all_text_contents() for part in ("h3", ".pill"))
        stays = page.locator(".item .line.quoted .words").all_text_contents()
        tokens = page.locator("#tokens-after").text_content()
        assert not agent.done()
        page.get_by_label("Note").fill("The second page names the short ledger.")
        page.get_by_role("button", name="Approve").click()
        history, fit = agent.result()

    assert [(event.item_id, event.action) for event in fit.cut.events] == list(zip(ids, actions, strict=True))
    assert (fit.cut.review_id, f"{fit.cut.tokens_after:,}") == (review.id, tokens)
    assert history[int(keep[1:]) + 1] in fit.messages
    assert history[int(evict[1:]) + 1] not in fit.messages
    sent = "\n".join(wire.strings(fit.messages))
    assert stays
    assert [line for text in stays for line in text.splitlines() if "tool" in line and line not in sent] == []
    decision = service.planner.reviews.get(review.id).decision
    assert (decision.reviewer, decision.keep, decision.evict) == ("reviewer-a", (keep,), (evict,))
    assert service.planner.store.verify().problems == ()
    page.reload()
    page.get_by_role("link", name=f"cut {fit.cut.id}").click()
    expect(page.get_by_role("link", name="Approved by reviewer-a")).to_be_visible()


def test_the_keyboard_is_enough_and_enter_on_an_item_only_previews(service, page):
    review_id = review_of_cut(service.planner)
    page.goto(f"/reviews/{review_id}")

    def tab_to(target):
        for _ in range(120):
            page.keyboard.press("Tab")
            if target.and_(page.locator(":focus")).count():
                return
        raise AssertionError(f"Tab never reached {target}")

    tab_to(item(page, "m1").get_by_label("As planned"))
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("#item-m1")).to_be_focused()
    approve = page.get_by_role("button", name="Approve with 1 edit")
    expect(approve).to_be_visible()
    assert service.planner.reviews.get(review_id).status == "pending"
    tab_to(approve)
    page.keyboard.press("Enter")
    assert service.planner.reviews.wait(review_id, 20).decision.keep == ("m1",)


def test_any_task_id_and_item_id_survives_links_and_forms(service, page):
    items = [{"item_id": item_id, "content": "A page of the ledger."} for item_id in ODD_IDS]
    review_id = review_of(service.planner.plan, items, task_id="..", goal="ledger", keep_tokens=100)
    page.goto(f"/reviews/{review_id}")
    for choice in page.get_by_label("Evict", exact=True).all():
        choice.check()
    page.get_by_role("button", name="Preview edits").click()
    page.get_by_role("button", name="Approve with 6 edits").click()
    assert service.planner.reviews.wait(review_id, 20).decision.evict == tuple(sorted(ODD_IDS))

    for task_id in [*ODD_IDS, "half a pair \ud83d"]:
        service.planner.store.follow(task_id, None)
    page.goto("/tasks")
    links = [link.get_attribute("href") for link in page.locator("tbody a").all()]
    assert [page.goto(link).status for link in links] == [200] * (len(ODD_IDS) + 1)


def test_back_loses_neither_what_was_previewed_nor_what_was_typed_since(service, page):
    page.goto(f"/reviews/{review_of_cut(service.planner)}")
    item(page, "m21").get_by_label("Keep", exact=True).check()
    page.get_by_role("button", name="Preview edits").click()
    expect(item(page, "m21")).to_be_in_viewport()
    page.get_by_label("Note").fill("Not yet sent")
    page.get_by_role("link", name="Tasks").click()
    page.go_back()
    expect(item(page, "m21").get_by_label("Keep", exact=True)).to_be_checked()
    expect(page.get_by_label("Note")).to_have_value("Not yet sent")


def test_on_a_phone_a_review_opens_on_an_item_and_its_choices_stand_apart(service, page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(f"/reviews/{review_of_cut(service.planner)}")
    expect(item(page, "m0")).to_be_in_viewport()
    keep, evict = (item(page, "m1").get_by_label(name, exact=True).bounding_box() for name in ("Keep", "Evict"))
    assert keep["height"] >= 40
    assert 8 <= evict["x"] - keep["x"] - keep["width"] < evict["x"] + evict["width"] <= 390
