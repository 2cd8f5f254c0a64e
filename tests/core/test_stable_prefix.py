"""A history is cut once, and gets that cut whenever it comes again."""

from support.harness import cuts_of, fit_each_call
from support.histories import tool_loop, user

HISTORY = [user("Reconcile the ledger."), *tool_loop("chat", 30)]


def test_a_run_that_is_replayed_from_its_start_meets_its_old_cuts_and_makes_none(planner_for):
    planner = planner_for()
    first, again = fit_each_call(planner, HISTORY), fit_each_call(planner, HISTORY)
    assert len(cuts_of(first)) > 1
    assert cuts_of(again) == []
    assert [fit.messages for fit in again] == [fit.messages for fit in first]


def test_a_retry_that_still_fits_is_not_cut_again_when_the_bill_puts_it_over_the_high_mark(planner_for):
    planner = planner_for(low_watermark=0.8)
    first = planner.fit(HISTORY, task_id="task")
    first.record_usage({"prompt_tokens": 2700, "completion_tokens": 10})
    retry = planner.fit(HISTORY, task_id="task")
    assert retry.tokens > 0.8 * 3000
    assert retry.cut is None
    assert retry.messages == first.messages
