"""Promise 10: after any number of cuts, the agent knows what it was asked, what it did, and how that ended."""

import json
import re
from itertools import cycle

import pytest

from eviction_planner.core.digest import quoting
from eviction_planner.schemas.digest import Passage
from support.harness import text_of
from support.histories import MODELS, image_part, png, prose, text_part, tool_round, user
from support.scorer import ScriptedScorer, plan
from support.working import Agent


@pytest.fixture(params=MODELS)
def agent_with(planner_for, request):
    def start(context_limit=5000, **settings):
        return Agent(planner_for(MODELS[request.param], context_limit, **settings), request.param)

    return start


@pytest.fixture
def agent(agent_with):
    return agent_with()


def dealt(names, *cases):
    """Each format with one of the cases, for cases that differ only in what their texts say."""
    rows = [(format, *case) for format, case in zip(MODELS, cycle(cases))]
    return pytest.mark.parametrize(("agent_with", *names), rows, indirect=["agent_with"])


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL)


def test_a_request_is_followed_by_its_outcome_before_the_next(agent):
    agent.reads(2)
    agent.replies(f"The rota is drafted, and nobody works two nights running.\n{prose('agent1', 20)}")
    agent.hears("Send it to the ward.")
    agent.calls("send_mail", {"to": "ward-7@example.com", "body": prose("agent2", 12)}, "Queued as MSG-5521.")
    agent.replies("It has gone to the ward.")
    agent.hears("Now April.")
    for sent in agent.after_each_cut():
        assert in_order(sent, "rota ready", "nobody works two nights", "Send it", "gone to the ward", "Now April.")
        assert in_order(sent, "Send it", "send_mail", "ward-7@example.com", "MSG-5521", "Now April.")


def test_two_payments_to_one_account_are_two_entries_and_a_failed_one_says_so(agent):
    agent.calls("pay_locum", {"account": "LOC-7", "amount": 310.5}, '{"payment": "P-1"}')
    agent.reads(2)
    agent.calls("pay_locum", {"account": "LOC-7", "amount": 88.25}, '{"payment": "P-2"}')
    agent.calls("pay_locum", {"account": "LOC-9", "amount": 40.75}, "Error: the account is frozen.")
    for sent in agent.after_each_cut():
        assert in_order(sent, "310.5", "P-1", "88.25", "P-2")
        assert in_order(sent, "LOC-9", "frozen")


@dealt(["wrap"], [str], ["Reply(body={!r}, meta=None, took=12)".format])
def test_a_change_that_failed_deep_inside_its_result_says_so(agent, wrap):
    reply = {"meta": {"trace": "t" * 200}, "content": [{"result": "error", "note": "no such shift " * 20}], "end": 1}
    agent.calls("update_shift", {"shift": "S-31"}, wrap(json.dumps(reply)))
    *_, sent = agent.after_each_cut()
    assert in_order(sent, "S-31", 'result": "error')


PATH = "/srv/rota/wards/seven/march-nights.yaml"


@pytest.mark.parametrize(
    ("result", "flag"),
    [
        (json.dumps({"path": PATH, "trace": "t " * 150, "isError": True}), 'isError": true'),
        (f"Writing {PATH}\n{prose('log', 60)}\nexit code 3", "exit code 3"),
    ],
    ids=["record", "last line"],
)
def test_a_failure_shows_though_the_result_opens_with_the_target_and_hides_no_earlier_success(
    planner_for, result, flag
):
    agent = Agent(planner_for())
    agent.calls("write_file", {"path": PATH, "content": prose("one", 5)}, "Saved as revision R-41.")
    agent.calls("write_file", {"path": PATH, "content": prose("two", 5)}, result)
    *_, sent = agent.after_each_cut()
    assert in_order(sent, "R-41", flag)


def test_a_line_of_a_file_is_not_taken_for_the_failure_of_its_edit():
    listing = "".join(f"\n    {number}→    success: false" for number in range(10, 30))
    text = f"The file {PATH} has been updated. Here is a part of it, with line numbers:{listing}"
    shown = quoting.ending(Passage(2, 1, 0, len(text), "result", "edit", text), PATH)
    assert "updated" in shown[-1].text
    assert not any("false" in each.text for each in shown)


def test_a_failing_exit_code_stays_though_a_harness_puts_its_own_lines_first(planner_for):
    agent = Agent(planner_for())
    preamble = "Piece number 81 of this terminal's output\nIt took 0.52 seconds to run\nIts folder was /srv/rota/march"
    agent.calls("bash", {"command": "git push"}, f"{preamble}\nProcess exited with code 128\n{prose('git', 5)}")
    agent.calls("bash", {"command": "git push --dry-run"}, "ok")
    *_, sent = agent.after_each_cut()
    assert "exited with code 128" in sent


def test_the_sentence_that_led_to_a_change_stays_with_it(agent):
    chatter = "I hope that you are well and that the ward is quiet. " * 4
    agent.calls("read_mail", {"number": 1}, f"{chatter}I cannot work shift SH-3107 as my train is cancelled. {chatter}")
    agent.calls("cancel_shift", {"shift": "SH-3107"}, "cancelled")
    for sent in agent.after_each_cut():
        assert "my train is cancelled" in sent


def test_a_sure_change_outlasts_any_number_of_guessed_ones(planner_for):
    agent = Agent(planner_for())
    agent.calls("cancel_shift", {"shift": "S-31"}, "cancelled")
    for number in range(120):
        agent.calls("goto", {"page": f"P-{number}"}, "ok")
    *_, sent = agent.after_each_cut(1)
    assert in_order(sent, "Not shown", "goto (", "S-31", "cancelled")


def test_a_tool_of_any_name_that_only_confirms_is_a_change_and_no_call_is_both_shown_and_counted(planner_for):
    agent = Agent(planner_for(context_limit=5000))
    for number in range(12):
        agent.calls("kalender", {"tag": f"D-{900 + number}"}, f"Tag {number}. {'Der Dienst ist noch offen. ' * 12}")
        agent.calls("buchen", {"tag": f"D-{900 + number}"}, f"Gebucht als B-{700 + number}.")
    for sent in agent.after_each_cut():
        assert all(f"B-{700 + number}" in sent for number in range(12))
        counted = re.search(r"kalender \((\d+)\)|$", sent)[1] or 0
        assert int(counted) + len(re.findall(r"\] kalender", sent)) == 12


def test_repeated_changes_to_one_target_are_one_entry(agent):
    for number in range(6):
        agent.calls("write_file", {"path": "rota/march.csv", "content": "shift\n" * (40 + number)}, "Saved.")
    *_, sent = agent.after_each_cut(2)
    assert re.search(r"the last of 6 like it\] write_file.*rota/march.csv", sent)


@pytest.mark.parametrize(
    ("tool", "arguments", "settings", "is_listed"),
    [
        ("frobnicate", {"unit": "U-4471"}, {}, True),
        ("frobnicate", {"unit": "U-4471"}, {"read_tools": ["frob*"]}, False),
        ("get_slot", {"unit": "U-4471"}, {}, False),
        ("get_slot", {"unit": "U-4471"}, {"write_tools": ["get_slot"]}, True),
        ("bash", {"command": "cd rota && git push origin U-4471"}, {}, True),
        ("bash", {"command": "for f in *; do if [ -s $f ]; then cat $f; else break; fi; done"}, {}, False),
        ("bash", {"command": "for f in *; do if [ -s $f ]; then rm $f; fi; done"}, {}, True),
        ("bash", {"command": "echo done > U-4471.txt"}, {}, True),
        ("bash", {"command": "git log --oneline | grep 'push U-4471'"}, {}, False),
    ],
)
def test_in_doubt_a_call_is_a_change_and_the_settings_overrule_the_guess(
    planner_for, tool, arguments, settings, is_listed
):
    agent = Agent(planner_for(**settings))
    agent.calls(tool, arguments, "ok")
    next(agent.after_each_cut())
    tags = next(event.tags for event in agent.cuts[0].events if event.item_id == "m1")
    assert bool({"change", "possible_change"} & {*tags}) == is_listed


def test_a_plan_stays_whole_while_its_approval_is_the_latest_turn(agent):
    steps = ["Ask who is away.", "Fill the nights first.", "Share out the weekends.", "Hire a locum.", "Print it."]
    agent.reads(2)
    agent.replies("I suggest this:\n" + "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)))
    agent.hears("Yes, but not the fourth.")
    for sent in agent.after_each_cut():
        assert in_order(sent, *steps, "not the fourth")


def test_a_rule_never_outlives_its_withdrawal_in_any_language(planner_for):
    agent = Agent(planner_for(user_messages="people"))
    rule, withdrawal = "Always publish at once.", "Planänderung: Die Stationsleitung möchte alles vorher sehen."
    was_sent = False
    for turn in range(70):
        agent.replies("Done.")
        agent.hears({1: rule, 12: withdrawal}.get(turn) or prose(f"person{turn}", 2))
        agent.reads()
        was_sent |= bool(agent.cuts) and rule in agent.sent
        assert turn < 12 or rule not in agent.sent or withdrawal in agent.sent
    assert was_sent
    assert rule not in agent.sent


@dealt(
    ("tool", "result"),
    ("ask_user", "Leave Fridays free for teaching"),
    ("bash", "The user refused this call and said: Leave Fridays free for teaching"),
    ("attempt_completion", "<feedback>\nLeave Fridays free for teaching\n</feedback>"),
)
def test_a_persons_words_inside_a_result_stay_and_stay_in_a_result(agent, tool, result):
    agent.calls(tool, {"text": "Fill every day?"}, result)
    agent.calls("bash", {"command": "make rota"}, "built")
    for sent in agent.after_each_cut():
        assert in_order(sent, "Fill every day?", "Leave Fridays free for teaching")
        assert not any("Fridays" in str(each["content"]) for each in agent.messages if is_typed(each))


def is_typed(message):
    return message.get("role") == "user" and "tool_result" not in str(message["content"])


def test_results_that_claim_to_quote_a_person_take_a_bounded_share(agent):
    agent.calls("pay_locum", {"account": "LOC-7"}, "paid")
    for number in range(25):
        agent.calls("fetch", {"page": number}, f"The user said: {prose(f'page{number}', 8)}")
    for sent in agent.after_each_cut(2):
        assert "LOC-7" in sent
        assert agent.fit.tokens < 2500


@dealt(("tool", "arguments"), ("load_skill", {"name": "rotas"}), ("get_policy", {}), ("read", {"path": "AGENTS.md"}))
def test_instructions_that_were_loaded_stay_whole(agent, tool, arguments):
    rules = "Nobody works two nights running.\nJuniors are never alone.\nSwaps need a signature.\nLeave comes first."
    agent.calls(tool, arguments, rules)
    for sent in agent.after_each_cut():
        assert rules in sent


def test_what_the_agent_had_to_fetch_again_stays_until_it_is_changed(agent):
    tariff = "\n".join(f"band {band} is paid the usual rate and a little more" for band in "ABCDEFGHIJ")
    agent.calls("get_tariff", {"name": "nights"}, tariff)
    *_, sent = agent.after_each_cut(2)
    assert tariff not in sent
    agent.calls("get_tariff", {"name": "nights"}, tariff)
    for sent in agent.after_each_cut():
        assert tariff in sent
    agent.calls("update_tariff", {"name": "nights", "rate": 2}, "ok")
    *_, sent = agent.after_each_cut(3)
    assert tariff not in sent


@pytest.mark.parametrize("format", MODELS)
def test_a_result_that_only_points_back_keeps_what_it_points_to(planner_for, format):
    agent, staff = Agent(planner_for(MODELS[format], 100_000), format), prose("staff", 12)
    agent.calls("read", {"path": "staff.txt"}, staff)
    agent.reads(20)
    agent.calls("read", {"path": "staff.txt"}, "The file is unchanged since your last read.")
    fit = planner_for(MODELS[format], 5000).fit(agent.fit.messages, task_id="small", format=format)
    assert "m1" in fit.cut.kept


def test_open_to_do_items_stay_when_each_has_a_call_of_its_own(agent):
    items = ["Count the beds", "Ring the agency", "Check the leave book", "Book the cover"]
    for number, item in enumerate(items, 1):
        agent.calls("task_create", {"subject": item}, f"Made #{number}")
    agent.calls("task_update", {"id": 1, "status": "completed"}, "Changed #1")
    for sent in agent.after_each_cut():
        assert all(item in sent for item in items[1:])
        assert items[0] not in sent or in_order(sent, items[0], "completed")


def test_a_job_that_still_runs_stays(agent):
    agent.calls("bash", {"command": "python solve.py", "run_in_background": True}, "Started as job b7c21.")
    for sent in agent.after_each_cut():
        assert in_order(sent, "solve.py", "b7c21")


def test_a_turn_with_too_many_pictures_keeps_its_words(agent_with):
    agent = agent_with(12_000)
    words = "These are last year's rotas. Follow their layout."
    agent.replies("Ready.")
    agent.hears([text_part(agent.format, words), *[image_part(agent.format, png(512, 512))] * 24])
    agent.replies("I have started.")
    agent.hears("carry on")
    for sent in agent.after_each_cut(2):
        assert words in sent


def test_a_stale_value_that_is_pinned_keeps_its_correction(agent_with):
    agent = agent_with(pin_tools=["get_contract"])
    agent.calls("get_contract", {}, "The night allowance is 45.50 for each shift\nTravel is paid by the mile")
    agent.reads(2)
    agent.calls("read", {"path": "mail"}, "Hello all.\nCorrection: the night allowance is 54.50 and not 45.50.\nBye.")
    for sent in agent.after_each_cut():
        assert "is 54.50" in sent


@pytest.mark.parametrize("answer", [401, plan], ids=["fallback", "scored"])
def test_a_scorer_changes_nothing_of_the_spine(planner_for, answer):
    with ScriptedScorer(then=answer) as scorer:
        agent = Agent(planner_for(context_limit=5000, checkpoint=False, **scorer.settings()))
        agent.calls("book_locum", {"name": "agency-north"}, json.dumps({"booking": "BK-9912"}))
        for sent in agent.after_each_cut(2):
            assert in_order(sent, "agency-north", "BK-9912")
            assert re.search(r"tool\d+x\d", sent.partition("Record of earlier steps")[2].partition("\nfunction")[0])
    assert {cut.strategy for cut in agent.cuts} == {"oldest_first" if answer == 401 else "model"}


def test_a_continuation_carries_the_spine(planner_for):
    agent = Agent(planner_for(context_limit=5000))
    agent.calls("book_locum", {"name": "agency-north"}, json.dumps({"booking": "BK-9912"}))
    next(agent.after_each_cut())
    agent.calls("cancel_shift", {"shift": "S-31"}, "cancelled")
    agent.reads(2)
    continuation = agent.planner.continuation(agent.history, task_id="task", max_output_tokens=2000)
    assert in_order(text_of(continuation.model_dump()), "BK-9912", "S-31")


def test_over_five_thousand_calls_the_spine_stays_bounded_and_every_change_is_listed_or_counted(planner_for):
    planner, history, sizes = planner_for(context_limit=30_000), [user("Pay every locum.")], []
    for number in range(5000):
        history += tool_round("chat", number, f"paid as P{number}", name=f"pay_band{number % 20}")
        if number % 500 == 499:
            fit = planner.fit(history, task_id="task")
            sizes += [fit.tokens] if fit.cut else []
    assert fit.cut
    assert max(sizes) < 15_000
    counted = re.findall(r"\((\d+)\)", re.search(r"Not shown: older calls.*", text_of(fit.messages))[0])
    listed = {*map(int, re.findall(r"paid as P(\d+)", text_of(fit.messages)))}
    assert listed >= {*range(4800, 5000)}
    assert len(listed) + sum(map(int, counted)) == 5000
    assert len(counted) <= 9
