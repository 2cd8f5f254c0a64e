"""A request is inside each of the provider's limits, or it is refused."""

import pytest

from eviction_planner import CannotFit
from support import replies
from support.histories import image_part, png, prose, results, tool_loop, tool_round, user
from support.replies import Call, Reply

TASK = user("Reconcile the ledger.")


def task_with(image, count):
    return user([image_part("anthropic", image) for _ in range(count)])


@pytest.mark.parametrize("shots", [0, 3], ids=["nothing can leave", "too little can leave"])
def test_more_immutable_images_than_the_provider_takes_are_refused(planner_for, shots):
    planner, history = planner_for("claude-haiku-4-5", None), [task_with(png(64, 64), 101)]
    history += [message for n in range(shots) for message in tool_round("anthropic", n, "Shot.", image=png())]
    with pytest.raises(CannotFit, match="101 images"):
        planner.fit(history, task_id="task")
    assert planner.store.cuts(task_id="task") == []


def test_more_immutable_bytes_than_the_provider_takes_are_refused(planner_for):
    history = [task_with(png(1000, 1000, noise_seed=1), 25)]
    with pytest.raises(CannotFit, match="bytes"):
        planner_for("claude-haiku-4-5", None).fit(history, task_id="task")


def test_a_history_of_which_no_message_has_room_is_refused_and_not_sent_empty(planner_for):
    call = Call("write", {"content": prose("agent", 400)}, "call_1")
    history = [*replies.turn("chat", Reply(calls=[call]), 1), *results("chat", [(call.id, "Written.")])]
    with pytest.raises(CannotFit):
        planner_for().fit(history, task_id="task")


def test_without_an_output_limit_a_twentieth_of_the_window_is_left_for_the_reply(planner_for):
    history = [user(prose("task", 100))]
    tokens = planner_for(context_limit=100_000).fit(history, task_id="measure").tokens
    assert planner_for(context_limit=int(tokens / 0.94)).fit(history, task_id="enough").messages == history
    with pytest.raises(CannotFit):
        planner_for(context_limit=int(tokens / 0.96)).fit(history, task_id="too little")


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens", "max_output_tokens"])
def test_the_reply_is_left_its_output_limit_under_each_of_its_names(planner_for, name):
    planner, history = planner_for(), [TASK, *tool_loop("chat", 9)]
    assert planner.fit(history, task_id="unlimited").tokens > 1500
    assert planner.fit(history, task_id="limited", **{name: 1500}).tokens <= 1500


@pytest.mark.parametrize("name", ["response_format", "text", "output_config"])
def test_a_schema_for_the_reply_counts_toward_the_window(planner_for, name):
    schema = {"type": "json_schema", "schema": {"type": "object", "description": prose("schema", 400)}}
    with pytest.raises(CannotFit):
        planner_for().fit([TASK], task_id="task", **{name: schema})
