"""A provider's rules hold however the caller has switched them on."""

from itertools import pairwise

import pytest

from support import replies
from support.histories import prose, results, talk, tool_loop, user
from support.replies import Call, Reply

TASK = user("Reconcile the ledger.")


@pytest.mark.parametrize("switch", [{"thinking": {"type": "enabled"}}, {"reasoning_effort": "high"}], ids=str)
def test_claude_through_litellm_keeps_the_thinking_that_opened_its_tool_loop(planner_for, switch):
    (opener,) = replies.turn("chat", Reply(calls=[Call("read", {"page": 90}, "call_90")]), 90)
    opener["thinking_blocks"] = [{"type": "thinking", "thinking": prose("thought90", 3), "signature": "c2lnbmVk"}]
    history = [TASK, opener, *results("chat", [("call_90", prose("tool90", 10))]), *tool_loop("chat", 20)]
    fit = planner_for("claude-sonnet-4-5", cache_markers=False).fit(history, task_id="task", **switch)
    assert fit.cut
    assert fit.messages[1] == opener


@pytest.mark.parametrize("strict", [True, False])
def test_strict_alternation_overrides_what_is_known_of_the_model(planner_for, strict):
    turns = (talk("chat", n, prose(f"agent{n}", 4), prose(f"person{n}", 4)) for n in range(30))
    history = [TASK, *(message for turn in turns for message in turn)]
    model = "gpt-4o" if strict else "mistral/mistral-large-latest"
    fit = planner_for(model, strict_alternation=strict).fit(history, task_id="task")
    assert fit.cut
    assert all(one["role"] != other["role"] for one, other in pairwise(fit.messages)) == strict
