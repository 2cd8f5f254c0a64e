"""What `fit` returns belongs to the caller, and what the model wrote stays or goes whole."""

from copy import deepcopy

import pytest

from support import replies, wire
from support.histories import FORMATS, MODELS, prose, results, tool_loop, user
from support.replies import Call, Reply

TASK = user("Reconcile the ledger.")
in_every_format = pytest.mark.parametrize("format", FORMATS)


@in_every_format
def test_a_caller_that_changes_the_returned_messages_changes_no_later_request(planner_for, format):
    planner, history = planner_for(MODELS[format], cache_markers=False), [TASK, *tool_loop(format, 20)]
    fit = planner.fit(deepcopy(history), task_id="task")
    sent = deepcopy(fit.messages)
    assert any(message not in history for message in sent)
    for node in [*wire.nodes(fit.messages)]:
        node["x_seen"] = True
    assert planner.fit(history, task_id="task").messages == sent


def test_a_later_call_does_not_change_what_an_earlier_one_returned(planner_for):
    planner, history = planner_for(), [TASK, *tool_loop("chat", 2)]
    fit = planner.fit(history[:3], task_id="task")
    planner.fit(history, task_id="task")
    assert (fit.messages, fit.origins) == (history[:3], [0, 1, 2])


@in_every_format
def test_a_newest_round_is_shortened_in_its_result_and_never_in_the_models_words(planner_for, format):
    said = replies.turn(format, Reply(prose("agent1", 30), [Call("read", {"page": 1}, "call_1")]), 1)
    history = [TASK, *said, *results(format, [("call_1", prose("tool1", 400))])]
    fit = planner_for(MODELS[format], cache_markers=False).fit(history, task_id="task")
    assert [event.action for event in fit.cut.events] == ["kept", "shortened"]
    assert fit.messages[1:-1] == said
