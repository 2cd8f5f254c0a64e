"""Tasks that are named by the headers which clients send unasked."""

import json
import re

import pytest

from support import histories
from support.histories import prose, user
from support.service import OPENING, eventually, long_history

SESSION = {"x-session-id": "ses"}
SYSTEM = {"role": "system", "content": "You audit ledgers. Read each page before you answer, and never guess a sum."}
TOOLS = [histories.tool("chat", "read")]
PLANNER = {"role": "system", "content": "Write out what remains to be done, as numbered steps."}
TITLE = [{"role": "system", "content": "Give this conversation a title."}, OPENING]


def tree(service):
    """Each task's parent, without the random part of a name of ours."""
    tasks = service.planner.store.tasks()
    return sorted((re.sub(r"auto-\w+", "auto", each.task_id), each.parent_task_id) for each in tasks)


def send(service, messages, headers=SESSION, **fields):
    before = len(service.planner.store.calls(None))
    assert service.call("chat", messages, headers=headers, **fields).status_code == 200
    return eventually(lambda: service.planner.store.calls(None)[before:])[0]


def test_each_clients_headers_name_the_task_and_its_parent_and_still_go_upstream(service, provider):
    cases = [
        ({"session-id": "a", "thread-id": "a"}, "a", None),
        ({"session-id": "a", "thread-id": "b"}, "a/b", "a"),
        ({"x-session-id": "c", "x-parent-session-id": "a", "x-vendor-parent-session-id": "a"}, "c", "a"),
        ({"x-vendor-session-id": "d", "x-vendor-agent-id": "e"}, "d/e", "d"),
        ({"conversation_id": "f"}, "f", None),
        ({"x-session-id": "g", "x-parent-session-id": "g"}, "g", None),
        ({"x-session-id": "h", "x-task-id": "named"}, "named", None),
        ({"x-session-id": "i" * 600}, "auto", None),
        ({"x-session-id": "a~billing"}, "auto", None),
        ({"x-agent-id": "j", "x-request-id": "k"}, "auto", None),
    ]
    for headers, _, _ in cases:
        send(service, [OPENING], headers)
    assert tree(service) == sorted((name, parent) for _, name, parent in cases)
    assert provider.requests[0].headers["session-id"] == "a"


def test_two_callers_with_one_session_id_stay_apart(service):
    calls = [send(service, [OPENING], SESSION | {"authorization": key}) for key in ("key-a", "key-b")]
    assert len({each.task_id for each in calls}) == 2
    assert all(each.task_id.startswith("ses~key.") for each in calls)


def test_side_calls_leave_the_main_conversation_as_it_would_be_without_them(start, provider):
    replicas = start(), start()
    errand = [SYSTEM, user("Count the pages.")]

    def run(session, *, with_side_calls):
        headers, sent = {"x-session-id": session}, []
        for rounds in (0, 8, 22, 23):
            history = long_history(rounds=rounds)
            sides = [(TITLE, {})]
            if rounds:
                sides += [
                    ([PLANNER, *history, user("Plan.")], {}),
                    ([SYSTEM, user("Is this command safe?")], {}),
                    ([*errand, *histories.tool_loop("chat", len(sent) - 1, start=500)], {"tools": TOOLS}),
                ]
            for messages, fields in sides if with_side_calls else ():
                assert send(replicas[rounds % 2], messages, headers, **fields).task_id.startswith(f"{session}/auto-")
            send(replicas[0], [SYSTEM, *history], headers, tools=TOOLS)
            sent.append(provider.bodies[-1])
        store = replicas[0].planner.store
        calls = [(each.step, each.counted_tokens, each.cache_warning) for each in store.calls(session)]
        row, (cut,) = store.task(session), store.cuts(task_id=session)
        assert row.head_cut_id == cut.id
        return sent, calls, row.spent_tokens, row.calibrations

    assert run("busy", with_side_calls=True) == run("quiet", with_side_calls=False)
    replicas[0].planner.purge("busy")
    assert tree(replicas[0]) == [("quiet", None)]


def test_the_main_conversation_keeps_its_name_as_it_changes(service):
    summary = user(f"This is a summary of the conversation so far.\n{prose('summary', 8)}")
    dated = SYSTEM | {"content": f"{SYSTEM['content']} It is Friday."}
    requests = [
        [SYSTEM, OPENING],
        [SYSTEM, OPENING, user("And hurry.")],
        [SYSTEM, *long_history(rounds=2)],
        [PLANNER, *long_history(rounds=3)],  # another model's prompt
        [SYSTEM, *long_history(rounds=25)],
        [dated, summary],
        [dated, user("Go on."), *histories.tool_loop("chat", 2, start=30)],
    ]
    assert {send(service, each, tools=TOOLS).task_id for each in requests} == {"ses"}


def test_an_agent_takes_the_name_from_a_side_call_that_came_first(service):
    send(service, [user("Donne un titre à ceci.")])
    assert send(service, [SYSTEM, OPENING], tools=TOOLS).task_id == "ses"
    assert send(service, [user("Donne un titre à ceci.")]).task_id != "ses"


@pytest.mark.parametrize("messages", [[7], [{"role": "nobody"}], [{"role": "user", "content": 7}]])
def test_a_malformed_history_is_refused_as_without_a_session(service, messages):
    with_session, without = (service.call("chat", messages, headers=each) for each in (SESSION, {}))
    assert (with_session.status_code, json.loads(with_session.text)) == (400, without.json())
