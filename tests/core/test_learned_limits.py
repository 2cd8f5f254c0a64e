"""What a refusal or a setting says about one limit must not become another, nor last for ever."""

import pytest

from support.histories import image_part, png, talk, tool_loop, user

TASK = user("Reconcile the ledger.")
TOO_LARGE = "413 Request Entity Too Large"


def grow(planner, history, steps, is_refused=lambda fit: False):
    """Each step's answered fit, and the steps at which the provider refused one."""
    fits, refused = [], []
    for step in range(steps):
        history += tool_loop("chat", 1, start=1000 + len(history))
        while is_refused(fit := planner.fit(history, task_id="run")):
            assert fit.overflowed({"error": {"code": "context_length_exceeded"}})
            refused.append(step)
        fits.append(fit)
    return fits, refused


@pytest.mark.parametrize("rounds", [3, 200], ids=["short history", "long history"])
def test_a_413_for_a_photo_costs_the_photo_and_no_text(planner_for, rounds):
    planner, photo = planner_for(context_limit=None), png(500, 500, noise_seed=1)
    history = [TASK, *talk("chat", 0, "Send the receipt.", [image_part("chat", photo)]), *tool_loop("chat", rounds)]
    assert planner.fit(history, task_id="run").overflowed(TOO_LARGE)

    fits, _ = grow(planner, history, 20)
    assert photo not in str(fits[0].messages)
    assert len(fits[-1].messages) == len(history)
    assert len(planner.store.cuts()) == 1


def test_a_413_for_text_alone_is_answered_by_a_cut(planner_for):
    planner, history = planner_for(context_limit=None), [TASK, *tool_loop("chat", 50)]
    refused = planner.fit(history, task_id="run")
    assert refused.overflowed(TOO_LARGE)
    assert planner.fit(history, task_id="run").tokens < 0.6 * refused.tokens


def test_a_ceiling_from_one_stray_refusal_is_lifted(planner_for):
    planner, history = planner_for(context_limit=None), [TASK, *tool_loop("chat", 10)]
    refused = planner.fit(history, task_id="run")
    refused.overflowed({"error": {"code": "context_length_exceeded"}})

    fits, _ = grow(planner, history, 40)
    assert fits[0].tokens < refused.tokens
    assert fits[-1].tokens > 3 * refused.tokens


def test_a_real_ceiling_is_tried_again_ever_more_rarely(planner_for):
    _, refused = grow(planner_for(context_limit=None), [TASK], 150, lambda fit: fit.tokens > 2000)
    assert 2 <= len(refused) <= 5
    assert refused[-1] - refused[-2] > 2 * (refused[1] - refused[0])


@pytest.mark.parametrize("own_model", ["my-gateway-model", None])
def test_context_limit_never_raises_the_window_of_a_model_that_a_request_names(planner_for, own_model):
    planner, history = planner_for(own_model, 100_000), [TASK, *tool_loop("chat", 60)]
    assert planner.fit(history, task_id="small", model="gpt-4").tokens <= 8192
    assert planner.fit(history, task_id="unknown", model="my-gateway-model").messages == history


def test_context_limit_raises_the_window_of_the_model_that_it_was_given_for(planner_for):
    history = [TASK, *tool_loop("chat", 60)]
    assert planner_for("gpt-4", 100_000).fit(history, task_id="run", model="openai/gpt-4").messages == history


@pytest.mark.parametrize(("fields", "window_tokens"), [({}, 4096), ({"num_ctx": 6000}, 6000)])
def test_ollamas_window_is_the_servers_and_not_the_hosted_models(planner_for, fields, window_tokens):
    planner = planner_for("ollama_chat/gpt-oss:20b", None)
    cut = planner.fit([TASK, *tool_loop("chat", 40)], task_id="run", **fields).cut
    assert cut.window_tokens == window_tokens


@pytest.mark.parametrize("served_tokens", [3000, 10**6], ids=["it drops text", "it reads all"])
def test_usage_that_stops_growing_shows_that_ollama_drops_text(planner_for, served_tokens):
    planner, history, sizes = planner_for("llama3.1:8b", 32_000), [TASK], []
    for step in range(45):
        history += tool_loop("chat", 1, start=step)
        fit = planner.fit(history, task_id="run")
        sizes.append(fit.receipt.raw_tokens)
        fit.record_usage({"prompt_tokens": min(sizes[-1], served_tokens), "completion_tokens": 5})
    assert (max(sizes[25:]) < 3000) == bool(planner.store.cuts()) == (served_tokens == 3000)
