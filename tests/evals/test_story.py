import json

import pytest

from eviction_planner.evals.evaluation import Share, Thresholds, evaluate
from eviction_planner.evals.meter import Meter
from eviction_planner.evals.recordings.recording import Recording
from eviction_planner.evals.report.accounts import evaluation_account
from eviction_planner.evals.report.page import render_page
from eviction_planner.evals.story import Story
from eviction_planner.schemas.settings import Settings
from support import replies
from support.histories import prose, results, talk, tool_round, user
from support.replies import Call, Reply

pytestmark = pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])


def call(format, number, tool, arguments, result):
    made = Call(tool, arguments, f"made_{number}")
    return [*replies.turn(format, Reply(calls=[made]), number), *results(format, [(made.id, result)])]


def record(format, text):
    return tool_round(format, 99, text)


def counts(format, history, request):
    meter = Meter(Recording("run", [*history, *replies.turn(format, Reply("Bye."), 98)], format), "gpt-5")
    sent = [meter.entry(message) for message in json.loads(json.dumps(request))]
    return Story(meter, Settings()).counts(sent, len(history), is_whole=False)


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        ("Nothing of use.", 3),
        ("edit_file /srv/shop/app/cart.py: saved", 2),
        ("edit_file /srv/shop/app/…", 3),
        ("edit_file /srv/shop/app/other.py\nread /srv/shop/app/cart.py", 3),
        ('bash {"command": "git commit -m \\"Round the totals…', 2),
        ("pay_invoice INV-204", 3),
        ("pay_invoice invoice_id=INV-204 amount=90\nError: the card…", 2),
    ],
)
def test_a_change_is_shown_by_its_tool_its_target_and_any_failure(format, text, lost):
    history = [
        user("Fix the cart."),
        *tool_round(format, 0, "A page."),
        *call(format, 1, "edit_file", {"old": "a.b", "file_path": "/srv/shop/app/cart.py"}, "saved"),
        *call(format, 2, "edit_file", {"old": "c.d", "file_path": "/srv/shop/app/cart.py"}, "saved"),
        *call(format, 3, "bash", {"command": 'cd /srv && git commit -m "Round the totals to cents"'}, "1 file"),
        *call(format, 4, "pay_invoice", {"amount": 90, "invoice_id": "INV-204"}, "Error: the card has expired"),
    ]
    found = counts(format, history, [history[0], *record(format, text)])
    assert (found["changes"], found["lost_changes"]) == (3, lost)
    assert counts(format, history, history)["lost_changes"] == 0


def test_a_call_that_stands_must_not_mislead_on_how_the_change_ended(format):
    task, invoice = user("Pay it."), {"invoice_id": "INV-204"}
    failed, paid = call(format, 1, "pay", invoice, "Error: timeout"), call(format, 2, "pay", invoice, "Paid.")
    cleared = call(format, 1, "pay", invoice, "[cleared]")
    assert counts(format, [task, *failed], [task, *cleared])["lost_changes"] == 1
    assert counts(format, [task, *failed, *paid], [task, *failed])["lost_changes"] == 1
    assert counts(format, [task, *failed, *paid], [task, *paid])["lost_changes"] == 0


def test_a_request_is_unanswered_if_it_stands_without_the_opening_of_its_reply(format):
    push, tag, thanks = user("Push this."), user("Now tag it."), user("Thanks.")
    history = [
        push,
        *tool_round(format, 0, "A page."),
        *talk(format, 1, "The branch is pushed to origin, and the checks have passed.", "Now tag it."),
        *talk(format, 2, "Tagged. It is called v2, as the last was v1.", "Thanks."),
    ]
    pushed, tagged = record(format, "agent: The branch is pushed to origin…"), record(format, "agent: Tagged. …")
    for request, unanswered in [
        (history, 0),
        ([thanks], 0),
        ([push, tag, thanks], 2),
        ([push, *pushed, tag, thanks], 1),
        ([push, tag, *pushed, thanks], 2),
        ([push, *pushed, tag, *tagged, thanks], 0),
    ]:
        found = counts(format, history, request)
        assert (found["person_requests"], found["unanswered_requests"]) == (2, unanswered)


def test_a_turn_that_was_interrupted_or_is_the_newest_is_rightly_open(format):
    history = [user("Go on."), *tool_round(format, 0, "A page."), user("Go on."), *talk(format, 1, "Done.", "Go on.")]
    assert counts(format, history, history)["unanswered_requests"] == 0
    found = counts(format, history, [user("Go on.")] * 3)
    assert (found["person_requests"], found["unanswered_requests"]) == (1, 1)


def test_every_policy_is_judged_on_the_same_story_and_every_report_shows_it(format):
    messages = [user("Pay invoice 0.")]
    for number in range(12):
        messages += call(format, number, "pay", {"invoice_id": f"INV-{number}"}, prose(f"receipt{number}", 12))
        messages += talk(format, 20 + number, f"Invoice {number} is paid in full.", f"Pay invoice {number + 1}.")
    report = evaluate([Recording("run", messages, format)], Settings(), [Share(0.3)])
    tallies = {row.policy: row.tally for row in report.summary}
    assert len({(tally.changes, tally.person_requests) for tally in tallies.values()}) == 1
    assert (tallies["never evict"].lost_change_share, tallies["never evict"].unanswered_share) == (0, 0)
    assert tallies["oldest first"].lost_change_share > tallies["mask results"].lost_change_share
    assert tallies["oldest first"].unanswered_share > 0
    assert {"lost_change_share", "unanswered_share"} <= report.model_dump()["summary"][0]["tally"].keys()
    table = next(part for part in evaluation_account(report) if not isinstance(part, str))
    assert table.headers[1:4] == ["broken calls", "lost changes", "unanswered requests"]
    assert "Unanswered requests (lower is better)" in render_page(report)
    assert Thresholds(max_lost_changes=1, max_unanswered=1).failures(report) == []
    assert len(Thresholds(max_lost_changes=-1, max_unanswered=-1).failures(report)) == 2
