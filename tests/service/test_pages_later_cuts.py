"""The pages past a task's first cut, held to the requests that `fit` returned."""

import pytest

from eviction_planner.service.pages.keys import name_of
from eviction_planner.service.pages.texts import marked
from support.histories import prose, user
from support.pages import TOKENS, Page, documents, review_of, review_of_cut
from support.reviewing import ALLERGY, MARK, Ward
from support.service import OPENING, long_history


@pytest.fixture
def service(start):
    return start(model="gpt-4o", review=True, reviewer_tokens=TOKENS, upstream=None, watch_words=["chart0x3"])


@pytest.fixture
def ward(service):
    return Ward(service.planner)


def next_page(service, ward):
    return Page(service, f"/reviews/{ward.next_review().review.id}")


def marks(text):
    return {*MARK.findall(text)}


def test_the_review_and_the_cuts_page_say_what_three_cuts_really_sent(service, ward):
    for _ in range(3):
        review = next_page(service, ward)
        before = marks(ward.sent)
        review.press("Approve")
        ward.goes_on()
        after, cut = marks(ward.sent), Page(service, f"/cuts/{ward.fit.cut.id}")
        earlier = Page(service, f"/cuts/{ward.fit.cut.id}?action=earlier")
        assert marks(review.lines("leaves")) == before - after
        assert marks(cut.lines("leaves") + " " + earlier.lines("leaves")) == before - after
        assert marks(review.lines("stays", "quoted")) <= after
        assert cut.follow("All of it as JSON").response.json()["messages"] == ward.fit.messages
        records = {each["content"] for each in ward.fit.messages if "[Record of" in (each.get("content") or "")}
        assert set() != records <= {each.text.removeprefix("\n") for each in cut.all("pre")}
        assert "its call carries the digest" in cut.text
    assert earlier.lines("leaves")


def test_a_line_at_risk_is_kept_by_its_box_and_shown_at_the_next_review_until_it_is_lifted(service, ward):
    page = next_page(service, ward)
    assert page.all("mark")[0].text == "chart0x3"
    box = next(each.attributes["name"] for each in page.all("input") if each.attributes["type"] == "checkbox")
    page.press("Preview", keep=[name_of(box.removeprefix("item."))]).press("Approve with 1 edit")
    ward.goes_on()
    page = next_page(service, ward)
    assert "chart0x3" in page.lines("lift")
    page.press("Approve")
    ward.goes_on()
    assert "chart0x3 " in ward.sent
    lifted = next_page(service, ward).press("Preview", **{box.replace("item.", "lift."): "lift"})
    lifted.press("Approve with 1 edit")
    ward.goes_on()
    assert ward.next_review().standing.lines == ()


def test_a_search_opens_its_items_and_marks_matches_past_the_start_of_a_long_one(service):
    history = long_history()
    history[2] = history[2] | {"content": f"{prose('long', 300)}\n{ALLERGY}\n{prose('more', 5)}"}
    found = Page(service, f"/reviews/{review_of_cut(service.planner, history)}").press("Find", find="ALLERGY  to")
    assert found.item_ids == ["m1"]
    assert [each.text for each in found.all("mark")] == ["allergy to"]


def test_edits_and_the_note_outlast_a_reload_and_an_ended_session(service):
    url = f"/reviews/{review_of_cut(service.planner)}"
    page = Page(service, url).press("Preview", keep=["m1"], note="First")
    assert Page(service, url).fields == page.fields
    assert Page(service, url, reviewer="reviewer-b").fields["note"] == ""
    page.reviewer = None
    asked = page.press("Approve", evict=["m3"], note="Second ü")
    asked = Page(service, "/sign-in", asked.fields | {"token": "a slip"}, reviewer=None)
    back = Page(service, "/sign-in", asked.fields | {"token": TOKENS["reviewer-a"]}, reviewer=None)
    assert {"item.m1": "keep", "item.m3": "evict", "note": "Second ü"}.items() <= back.fields.items()
    assert service.planner.reviews.list()[0].status == "pending"


def test_a_second_click_on_approve_is_no_error(service):
    page = Page(service, f"/reviews/{review_of_cut(service.planner)}").press("Preview", keep=["m1"], note="Mine")
    first, second = page.press("Approve"), page.press("Approve")
    assert (second.status, second.text) == (200, first.text)
    assert service.planner.store.review_form(service.planner.reviews.list()[0].id, "reviewer-a") == ""
    assert "was not recorded" in page.press("Approve", note="Another").text


def test_signing_out_ends_that_cookie_on_every_replica_and_no_other(service, start):
    replica = start(reviewer_tokens=TOKENS, upstream=None)
    other, ended = (service.http.post("/sign-in", data={"token": TOKENS["reviewer-a"]}).cookies for _ in range(2))
    service.http.post("/sign-out")
    for cookies, status in ((ended, 401), (other, 200)):
        replica.http.cookies = cookies
        assert replica.http.get("/v1/tasks").status_code == status


def test_approving_a_review_that_went_stale_says_so_and_leads_to_the_current_one(service):
    page = Page(service, f"/reviews/{review_of_cut(service.planner)}")
    current = review_of_cut(service.planner, [user("Another task."), *long_history()[1:]])
    warned = page.press("Approve")
    assert (warned.status, service.planner.reviews.list(status="approved")) == (409, [])
    decided = warned.press("Approve")
    assert "This decision changed nothing" in decided.text
    assert current in decided.follow("The agent waits for another").text


def test_the_queue_puts_blocked_agents_first_and_decisions_in_the_order_in_which_they_were_made(service, ward):
    first = ward.next_review().review.id
    second = review_of_cut(service.planner, task_id="stuck")
    text = Page(service, "/").text
    assert text.index("stuck just now blocked") < text.index("task just now Still has room")
    for review_id in (second, first):
        service.planner.reviews.approve(review_id, reviewer="reviewer-a", note=f"About {review_id}")
    text = Page(service, "/").text
    assert text.index(f"About {first}") < text.index(f"About {second}")


def test_plans_and_continuations_show_their_goal_and_an_escalation(service):
    planner = service.planner
    plan = review_of(planner.plan, documents(5), task_id="a", goal="Close the books", keep_tokens=20)
    assert "Goal Close the books" in Page(service, f"/reviews/{plan}").text
    history = [user(prose("brief", 60)), OPENING]
    page = Page(service, f"/reviews/{review_of(planner.continuation, history, task_id='b', max_output_tokens=300)}")
    assert "requires escalation. No room for" in page.text
    assert "result over" in [each.attributes.get("class") for each in page.all("div")]


@pytest.mark.parametrize("phrase", ["Warfarin خفض الجرعة من 10 mg إلى 1 mg", 'Warfarin הופחת מ-10 מ"ג ל-1 mg'])
def test_a_right_to_left_phrase_is_laid_out_so_whatever_comes_first(phrase):
    turned = f'<bdi dir="rtl">{phrase.replace(chr(34), "&#34;")}</bdi>'
    assert marked(f"<b>\n{phrase}") == f"&lt;b&gt;\n{turned}"
    assert turned in marked(f'{{"patient_note": "{phrase}", "status": "open"}}')
    assert "<bdi" not in marked("The patient wrote only the word نعم on the form")
