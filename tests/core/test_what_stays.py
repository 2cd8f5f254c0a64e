"""What never leaves, what leaves last, and how the scores choose among the rest."""

import pytest

from eviction_planner import CannotFit
from support import replies
from support.harness import assert_accepted, text_of
from support.histories import FORMATS, MODELS, image_part, png, prose, results, talk, tool_loop, tool_round, user
from support.replies import Call, Reply
from support.scorer import ScriptedScorer, plan

TASK = user("Reconcile the ledger.")
in_every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture
def scored(planner_for):
    """Fits a history whose items get these marks, by id, and else the lowest."""

    def fit(history, marks, **settings):
        with ScriptedScorer(then=lambda prompt: plan(prompt, lambda item_id: marks.get(item_id, 1))) as scorer:
            planner = planner_for(checkpoint=False, **scorer.settings(), **settings)
            fitted = planner.fit(history, task_id="task")
        assert fitted.cut.strategy == "model"
        return fitted

    return fit


def whole_and_untagged(cut):
    return [event.item_id for event in cut.events if event.action == "kept" and not event.tags]


def shown(fit, image):
    return image in text_of(fit.messages)


@in_every_format
def test_a_pinned_call_keeps_its_result_however_much_of_the_room_it_takes(planner_for, format):
    pinned = tool_round(format, 90, prose("rules", 60))
    fit = planner_for(MODELS[format], cache_markers=False).fit(
        [TASK, *pinned, *tool_loop(format, 20)], task_id="task", pinned=[1]
    )
    assert fit.cut
    assert fit.messages[1:3] == pinned


@in_every_format
def test_a_call_that_awaits_its_result_is_never_cut_to_make_room(planner_for, format):
    call = replies.turn(format, Reply(calls=[Call("write", {"content": prose("agent", 400)})]), 90)
    with pytest.raises(CannotFit):
        planner_for(MODELS[format]).fit([TASK, *tool_loop(format, 3), *call], task_id="task")


def test_a_batch_of_images_spares_those_in_immutable_content(planner_for):
    image = png(64, 64, noise_seed=1)
    history = [user([image_part("anthropic", image)])]
    history += [message for n in range(4) for message in tool_round("anthropic", n, "Shot.", image=png())]
    fit = planner_for(MODELS["anthropic"], 100_000, max_images=3, cache_markers=False).fit(history, task_id="task")
    assert fit.cut.trigger == "images"
    assert fit.messages[0] == history[0]


def test_a_batch_of_images_takes_a_tools_before_a_persons(planner_for):
    theirs, stale = png(64, 64, noise_seed=1), png(64, 64, noise_seed=2)
    history = [TASK, *talk("anthropic", 90, "Which page?", [image_part("anthropic", theirs)])]
    for number, image in enumerate([stale, stale, png()]):
        history += tool_round("anthropic", number, "Shot.", image=image)
    planner = planner_for(MODELS["anthropic"], 100_000, max_images=3, user_messages="people")
    fit = planner.fit(history, task_id="task")
    assert shown(fit, theirs)
    assert not shown(fit, stale)


@in_every_format
def test_a_batch_of_results_spares_those_that_the_model_has_not_read(planner_for, format):
    newest = tool_round(format, 90, *(prose(f"tool90n{n}", 3) for n in range(3)))
    planner = planner_for(MODELS[format], 100_000, max_results={"read": 4}, cache_markers=False)
    fit = planner.fit([TASK, *tool_loop(format, 3), *newest], task_id="task")
    assert fit.cut.trigger == "results"
    assert fit.messages[-len(newest) :] == newest


def crowded_by_a_person():
    """More of a person's turns than the window holds."""
    return [message for number in range(40) for message in talk("chat", number, "And?", prose(f"person{number}", 4))]


def test_when_a_persons_turns_cannot_all_stay_the_oldest_leave_and_the_request_says_so(planner_for):
    history = [TASK, *crowded_by_a_person(), *tool_loop("chat", 2)]
    fit = planner_for(user_messages="people").fit(history, task_id="task")
    stay = [event.action == "kept" for event in fit.cut.events if event.source_type == "user"]
    assert stay == sorted(stay)
    assert f"Not shown: {stay.count(False)} of the user's messages" in text_of(fit.messages)


def test_when_a_persons_turns_cannot_all_stay_the_latest_does_though_it_is_long(planner_for):
    latest = talk("chat", 90, "Anything else?", prose("person90", 14))
    history = [TASK, *crowded_by_a_person(), *latest, *tool_loop("chat", 2)]
    fit = planner_for(user_messages="people").fit(history, task_id="task")
    assert latest[-1] in fit.messages
    assert any(event.source_type == "user" and event.action != "kept" for event in fit.cut.events)


@pytest.mark.parametrize(("best", "good"), [("m1", "m9"), ("m9", "m1")])
def test_of_two_items_worth_keeping_the_better_gets_the_only_place(scored, best, good):
    history = [TASK, *tool_loop("chat", 20, lines=20)]
    assert whole_and_untagged(scored(history, {best: 5, good: 4}, context_limit=7000).cut) == [best]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, ["m1", "m3"]),
        ({"preservation_threshold": 12}, ["m1"]),
        ({"preservation_threshold": 8}, ["m1", "m3", "m5"]),
    ],
)
def test_with_room_to_spare_only_items_above_the_preservation_threshold_stay_whole(scored, settings, kept):
    history = [TASK, *tool_loop("chat", 3, lines=2), *tool_loop("chat", 20, lines=20, start=3)]
    fit = scored(history, {"m1": 5, "m3": 4, "m5": 3}, context_limit=7000, **settings)
    assert whole_and_untagged(fit.cut) == kept


@pytest.mark.parametrize(("error_lines", "kept"), [(2, ["m1"]), (200, [])])
def test_nothing_unprotected_stays_whole_once_something_protected_has_to_go(scored, error_lines, kept):
    failure = [
        *replies.turn("chat", Reply(calls=[Call("build", {}, "call_build")]), 90),
        *results("chat", [("call_build", f"Error: the build failed.\n{prose('tool90', error_lines)}")]),
    ]
    history = [TASK, *tool_round("chat", 91, prose("tool91", 2)), *failure, *tool_loop("chat", 20, lines=20)]
    fit = scored(history, {"m1": 5}, context_limit=7000)
    assert ("m3" in fit.cut.kept) == bool(kept)
    assert whole_and_untagged(fit.cut) == kept


def test_when_the_scorer_fails_the_latest_items_stay(planner_for):
    history = [TASK, *tool_loop("chat", 20)]
    with ScriptedScorer(then=401) as scorer:
        fit = planner_for(**scorer.settings()).fit(history, task_id="task")
    assert_accepted([fit])
    assert fit.cut.strategy == "oldest_first"
    kept = [event.action == "kept" for event in fit.cut.events[1:]]
    assert kept == sorted(kept)
    assert sum(kept) > 1
