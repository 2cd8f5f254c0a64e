"""Harnesses edit old messages by routine, and people now and then. The runs are synthetic."""

import copy
import sqlite3
from contextlib import closing
from itertools import cycle

import pytest

from support import wire
from support.harness import assert_accepted, cuts_of, text_of
from support.histories import FORMATS, prose, talk, tool_loop, tool_round, user

MODELS = {"chat": "gpt-4o", "anthropic": "claude-sonnet-4-5", "responses": "gpt-4o"}
OPENING = [user("Audit the ledger for March.")]
MASKS = {
    "a stub": lambda text: "(10 lines omitted)",
    "a stub in other words": lambda text: f"[sortie de {len(text)} caractères]",
    "a start and a stub": lambda text: text[:60] + "... [truncated]",
    "a bare start": lambda text: text[:60],
}
in_both_styles = pytest.mark.parametrize("keeps_ours", [False, True], ids=["whole history", "our messages"])


def edited(history, start, change):
    """A copy, in which the text that opens with `start` is changed."""
    history = copy.deepcopy(history)
    for node in wire.nodes(history):
        for key, value in node.items():
            if isinstance(value, str) and value.startswith(start):
                node[key] = change(value)
    return history


def play(planner, task_id, steps, next_history, keeps_ours):
    history, fits = OPENING, []
    for step in range(steps):
        history = next_history(history, step)
        fits.append(planner.fit(history, task_id=task_id))
        history = fits[-1].messages if keeps_ours else history
    return fits, history


@pytest.fixture(scope="module")
def plain_cuts():
    """How many cuts an unedited run takes. Both styles of harness get the same ones, so it is played once."""
    counts = {}

    def count(planner, steps, grown, name):
        if name not in counts:
            counts[name] = len(cuts_of(play(planner, "plain", steps, grown, keeps_ours=False)[0]))
        return counts[name]

    return count


def stored_times(tmp_path, text):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        return sum(text in message for (message,) in connection.execute("SELECT message FROM eviction_messages"))


@in_both_styles
@pytest.mark.parametrize(("mask", "format"), [*zip(MASKS, cycle(FORMATS))])
def test_masking_an_old_result_at_each_call_makes_no_more_cuts(planner_for, plain_cuts, format, mask, keeps_ours):
    def grown(history, step):
        return [
            *history,
            *talk(format, f"t{step}", prose(f"agent{step}", 8), "Go on.")[:1],
            user("Go on."),
            *tool_loop(format, 1, start=step),
        ]

    def masked(history, step):
        return edited(grown(history, step), f"tool{step - 4}x0", MASKS[mask])

    planner = planner_for(MODELS[format], 4000)
    plain = plain_cuts(planner, 36, grown, format)
    fits, history = play(planner, "masked", 36, masked, keeps_ours)

    assert 2 <= len(cuts_of(fits)) <= plain
    assert len(planner.store.branch("masked", fits[-1].receipt.cut_id)) == len(cuts_of(fits))
    assert_accepted(fits)
    again = planner_for(MODELS[format], 4000).fit(history, task_id="masked")
    assert again.cut is None and wire.unmarked(again.messages) == wire.unmarked(fits[-1].messages)


@in_both_styles
@pytest.mark.parametrize("place", ["in the turn", "before the turn"])
def test_a_status_block_that_moves_to_the_newest_turn_makes_no_more_cuts(planner_for, plain_cuts, place, keeps_ours):
    def grown(history, step):
        turn = talk("chat", f"t{step}", "That part is done.", f"Now part {step}.") if step % 5 == 0 else []
        return [*history, *turn, *tool_loop("chat", 1, start=step)]

    def with_status(history, step):
        history, status = grown(history, step), f"<status>{step} files open</status>"
        history = [each for each in history if not str(each["content"]).startswith("<status>")]
        history = edited(history, "Now part", lambda text: text.partition("\n")[0])
        last = max(index for index, each in enumerate(history) if each["role"] == "user")
        if place == "in the turn":
            return [*history[:last], user(f"{history[last]['content']}\n{status}"), *history[last + 1 :]]
        return [*history[:last], user(status), *history[last:]] if step % 5 == 0 else history

    planner = planner_for()
    plain = plain_cuts(planner, 50, grown, "with turns")
    fits, _ = play(planner, "status", 50, with_status, keeps_ours)
    assert len(planner.store.branch("status", fits[-1].receipt.cut_id)) == len(cuts_of(fits)) <= plain + 1
    assert all(text_of(fit.messages).count("<status>") <= 1 for fit in fits)
    assert_accepted(fits)


def test_what_was_masked_after_it_left_is_still_recalled(planner_for):
    planner, history = planner_for(), [*OPENING, *tool_loop("chat", 20)]
    first = planner.fit(history, task_id="task")
    fit = planner.fit(edited(history, "tool3x0", MASKS["a stub"]), task_id="task")
    assert fit.cut is None and fit.messages == first.messages
    assert "tool3x4 " in planner.recall("task", "tool3x4")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "[redacted]",
        lambda text: "(secret omitted)",
        lambda text: "Nothing here.",
        lambda text: text.replace("tool3x4", "***"),
        lambda text: text.partition("tool3x4")[0],
    ],
)
def test_what_a_person_took_out_of_an_evicted_result_never_comes_back(planner_for, change):
    planner, history = planner_for(), [*OPENING, *tool_loop("chat", 20)]
    planner.fit(history, task_id="task")
    fit = planner.fit(edited(history, "tool3x0", change), task_id="task")
    assert "tool3x4" not in text_of(fit.messages) + planner.recall("task", "tool3x4") + planner.recall("task", "m7")


@in_both_styles
def test_an_edit_of_the_task_keeps_the_cut_and_the_old_words_never_come_back(planner_for, keeps_ours):
    planner, history = planner_for(), [*OPENING, *tool_loop("chat", 20)]
    first = planner.fit(history, task_id="task")
    history = [user("Check the books for April."), *(first.messages if keeps_ours else history)[1:]]
    fit = planner.fit(history, task_id="task")

    assert fit.cut is None and fit.messages == [history[0], *first.messages[1:]]
    assert "tool3x4 " in planner.recall("task", "tool3x4")
    later = planner.fit([*history, *tool_loop("chat", 20, start=20)], task_id="task")
    assert later.cut and "March" not in text_of(
        [later.messages, planner.restore("task"), planner.recall("task", "March")]
    )


def test_a_message_is_stored_once_however_often_the_history_is_cut_afresh(planner_for, tmp_path):
    planner, history = planner_for(), [*OPENING, *tool_loop("chat", 20)]
    for number in range(4):
        history = [*OPENING, *tool_round("chat", 100 + number, "Something new."), *history[1:]]
        assert planner.fit(history, task_id="task").cut
    assert stored_times(tmp_path, "tool3x4") == 1
    assert planner.restore("task") == history
    assert planner.store.verify().problems == ()


def test_a_cut_for_a_small_model_is_not_used_for_a_large_one(planner_for):
    planner, history = planner_for(context_limit=None), [*OPENING, *tool_loop("chat", 60)]
    large, small, large_again, small_again = (
        planner.fit(history, task_id="task", model=model) for model in ("gpt-4o", "gpt-4", "gpt-4o", "gpt-4")
    )
    assert small.cut and large_again.messages == large.messages == history
    assert small_again.cut is None and small_again.messages == small.messages


def test_a_harness_that_kept_a_small_models_cut_still_has_its_archive_on_a_large_one(planner_for):
    planner = planner_for(context_limit=None)
    small = planner.fit([*OPENING, *tool_loop("chat", 60)], task_id="task", model="gpt-4")
    assert planner.fit(small.messages, task_id="task").receipt.cut_id == small.cut.id
