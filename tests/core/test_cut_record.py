"""The log holds all that a cut took out, the request that it was made of, and the sizes as the caller saw them."""

from support.harness import text_of
from support.histories import prose, tool, tool_loop, tool_round, user

TASK = user("Reconcile the ledger.")


def test_the_middle_of_a_shortened_result_can_be_recalled(planner_for):
    fact = "Your booking code is BK-77123."
    history = [TASK, *tool_round("chat", 1, f"{prose('tool1', 200)}\n{fact}\n{prose('tool2', 200)}")]
    planner = planner_for()
    assert fact not in text_of(planner.fit(history, task_id="task").messages)
    assert fact in planner.recall("task", "booking code")


def test_a_system_prompt_that_changed_between_cuts_is_restored_as_the_last_cut_saw_it(planner_for):
    planner = planner_for()
    for day, rounds in (("Monday", 20), ("Tuesday", 40)):
        history = [{"role": "system", "content": f"Today is {day}."}, TASK, *tool_loop("chat", rounds)]
        assert planner.fit(history, task_id="task").cut
        assert planner.restore("task") == history


def test_the_request_behind_a_cut_is_kept_with_its_tools_and_its_system_prompt(planner_for):
    planner, history = planner_for("claude-sonnet-4-5"), [TASK, *tool_loop("anthropic", 20)]
    fields = {"model": "claude-sonnet-4-5", "system": "You audit ledgers.", "tools": [tool("anthropic", "read")]}
    cut = planner.fit(history, task_id="task", **fields).cut
    assert planner.store.request(cut.id) == ("anthropic", *fields.values(), history)


def test_a_cuts_sizes_are_logged_in_the_providers_count_once_it_has_reported_one(planner_for):
    planner, history = planner_for(), [TASK, *tool_loop("chat", 20)]
    uncorrected = planner.fit(history, task_id="uncorrected").cut
    early = planner.fit(history[:11], task_id="task")
    early.record_usage({"prompt_tokens": int(1.3 * early.tokens), "completion_tokens": 10})
    fit = planner.fit(history, task_id="task")
    logged = planner.store.cut(fit.cut.id)
    assert logged.tokens_before > uncorrected.tokens_before
    assert logged.tokens_after == fit.tokens
