"""What was evicted stays reachable after calls that no cut applies to, and is never denied. The runs are synthetic."""

import json

import pytest
from typer.testing import CliRunner

from eviction_planner import NotFound
from eviction_planner.cli.main import app
from eviction_planner.core.fates.findings import why
from eviction_planner.core.recall import OUT_OF_REACH
from support.histories import prose, tool_loop, tool_round, user

SYSTEM = {"role": "system", "content": "You help with invoices, and never guess at a figure."}
OPENING = [SYSTEM, user("Reconcile March.")]
CODE = "ZX-99812"
HISTORY = [
    *OPENING,
    *tool_round("chat", 900, f"{prose('tool900', 8)}\nvault code {CODE}\n{prose('tool901', 8)}"),
    *tool_loop("chat", 20),
]
SUMMARY = f"This session is being continued from a previous conversation, summarized below.\n{prose('agent1', 8)}"
SIDE_CALLS = {
    "no instructions": [user("Name this.")],
    "other instructions": [{"role": "system", "content": "Classify the topic."}, user("Reconcile, please.")],
    "a title": [SYSTEM, user("Give this chat a title.")],
}
COMPACTIONS = {
    "the agent's summary": [*OPENING, {"role": "assistant", "content": "Summary so far."}, user("Go on.")],
    "a summary as the task": [SYSTEM, user(SUMMARY)],
    "only the newest rounds": [*OPENING, *HISTORY[-4:]],
}
EDITS = {
    "a new task": [SYSTEM, user("Reconcile April.")],
    "a step back": OPENING,
    "a step back, to ask for a summary": [*OPENING, user("Give me a summary of the conversation so far.")],
    "another way": [*OPENING, *tool_loop("chat", 2, start=50)],
}


@pytest.fixture
def planner(planner_for):
    planner = planner_for()
    assert planner.fit(HISTORY, task_id="task").cut
    return planner


@pytest.mark.parametrize("name", [*SIDE_CALLS, *COMPACTIONS, *EDITS])
def test_no_call_hides_the_archive_from_the_people_who_run_the_task(planner, name):
    planner.fit((SIDE_CALLS | COMPACTIONS | EDITS)[name], task_id="task")

    def evict(*arguments):
        return CliRunner().invoke(app, [*arguments, "--store", planner.settings.store]).output

    assert planner.restore("task") == json.loads(evict("export", "task"))["messages"] == HISTORY
    assert [(each.event.item_id, each.on_branch) for each in why(planner.store, "task", CODE)] == [
        ("m2", name not in EDITS)
    ]
    assert CODE in evict("recall", "task", "vault code")


@pytest.mark.parametrize("name", SIDE_CALLS)
def test_a_side_call_leaves_the_agent_its_archive_and_gets_none_itself(planner, name):
    side = planner.fit(SIDE_CALLS[name], task_id="task")
    assert CODE in planner.recall("task", "vault code")
    assert planner.recall(side.receipt, "vault code") == OUT_OF_REACH


@pytest.mark.parametrize("name", COMPACTIONS)
def test_the_archive_outlives_a_compaction_a_restart_and_the_cuts_that_follow(planner, planner_for, name):
    (first,) = planner.store.cuts()
    assert CODE in planner.recall(planner.fit(COMPACTIONS[name], task_id="task").receipt, "vault code")
    later = [*COMPACTIONS[name], *tool_loop("chat", 20, start=100)]
    restarted = planner_for()
    assert restarted.fit(later, task_id="task").cut

    assert CODE in restarted.recall("task", "vault code")
    assert "tool103x4 " in restarted.recall("task", "tool103x4")
    assert (restarted.restore("task"), restarted.restore("task", first.id)) == (later, HISTORY)
    assert why(restarted.store, "task", CODE)[0].cut_id == first.id


@pytest.mark.parametrize("name", EDITS)
def test_what_a_user_deleted_is_neither_given_to_the_agent_nor_denied(planner, name):
    fit = planner.fit(EDITS[name], task_id="task")
    assert planner.recall("task", "vault code") == planner.recall(fit.receipt, "m2") == OUT_OF_REACH
    assert planner.fit([*EDITS[name], *tool_loop("chat", 20, start=100)], task_id="task").cut
    answer = planner.recall("task", "vault code")
    assert CODE not in answer and "Other versions of this conversation are stored" in answer


def test_restore_takes_no_cut_of_another_task(planner):
    other = planner.fit(HISTORY, task_id="other").cut
    with pytest.raises(NotFound, match="no cut"):
        planner.restore("task", other.id)


@pytest.mark.parametrize("between", ["a continuation", "a side call", "a small model's cut"])
def test_a_usage_reading_counts_whatever_came_between_the_call_and_its_bill(planner_for, between):
    planner, history = planner_for(context_limit=None), [*OPENING, *tool_loop("chat", 60)]
    fit = planner.fit(history, task_id="task")
    {
        "a continuation": lambda: planner.continuation(history, task_id="task", max_output_tokens=2000),
        "a side call": lambda: planner.fit(SIDE_CALLS["a title"], task_id="task"),
        "a small model's cut": lambda: planner.fit(history, task_id="task", model="gpt-4"),
    }[between]()
    fit.record_usage({"prompt_tokens": fit.tokens + 5000, "completion_tokens": 5})
    assert planner.fit(history, task_id="task").tokens == fit.tokens + 5000
