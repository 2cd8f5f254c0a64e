"""Settings for each model and harness, sub-agents, and end users, in the library."""

import pytest

from eviction_planner import InvalidSettings, NotFound, Planner, RunCapExceeded
from eviction_planner.schemas.errors import StoreUnavailable
from support.histories import tool_loop, user

HELLO = [user("Audit the ledger.")]
CONFIG = """
scorer_model = "gpt-4o-mini"
scorer_api_key = "the-first-providers-key"
max_steps = 100

[models."gpt-4o"]
high_watermark = 0.7

[models."claude-*"]
scorer_model = "claude-haiku-4-5"

[models."prod"]
model = "gpt-4o"
context_limit = 200000

[harnesses."batch"]
scorer_model = ""
max_steps = 5
context_limit = 300000
"""


def test_a_call_goes_by_the_top_of_the_file_then_its_model_then_its_harness(tmp_path):
    (config := tmp_path / "evict.toml").write_text(CONFIG)
    with Planner(config=config, store="sqlite://") as planner:
        dated, claude, prod = (
            planner.settings_for({"model": name}) for name in ("openai/gpt-4o-2024-08-06", "claude-sonnet-4-5", "prod")
        )
        batch = planner.for_harness("batch").settings_for({"model": "prod"})
        fit = planner.fit(HELLO, task_id="run", model="prod")
    assert (dated.high_watermark, dated.scorer_api_key.get_secret_value()) == (0.7, "the-first-providers-key")
    assert (claude.high_watermark, claude.scorer_model, claude.scorer_api_key) == (0.8, "claude-haiku-4-5", None)
    assert (prod.high_watermark, prod.context_limit) == (0.7, 200_000)
    assert (batch.scorer_model, batch.max_steps, batch.context_limit) == (None, 5, 200_000)
    assert (fit.request["model"], fit.receipt.model) == ("prod", "gpt-4o")


def test_each_model_is_fitted_to_the_window_in_its_table(planner_for):
    planner = planner_for(
        context_limit=None, models={"small": {"context_limit": 3000}, "gpt-4": {"context_limit": 20_000}}
    )
    history = [*HELLO, *tool_loop("chat", 50)]
    cuts = [planner.fit(history, task_id=name, model=name).cut for name in ("small", "gpt-4", "gpt-4o")]
    assert [cut and cut.window_tokens for cut in cuts] == [3000, None, None]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"models": {"gpt-4o": {"max_step": 5}}}, r'models."gpt-4o".*Did you mean max_steps'),
        ({"models": {"gpt-4o": {"high_watermark": 7}}}, r'models."gpt-4o".*high_watermark'),
        ({"models": {"prod": {"model": "gpt-unheard-of"}}}, "gpt-unheard-of"),
        ({"models": {"prod": {"model": 5}}}, "must be a name"),
        ({"models": {"prod": {"upstream": "http://127.0.0.1:1"}}}, "upstream cannot be set"),
        ({"harnesses": {"batch": {"store": "sqlite://"}}}, "store cannot be set"),
        ({"models": {"gpt-4o": 5}}, "models"),
    ],
)
def test_a_bad_table_is_refused_at_once(tables, message):
    with pytest.raises(InvalidSettings, match=message):
        Planner(store="sqlite://", **tables)


@pytest.mark.parametrize("cap", [{"max_steps": 3}, {"max_run_tokens": 3500}, {"max_run_cost": 0.009}])
def test_caps_count_a_whole_tree_and_no_other(store_url, cap):
    with Planner("gpt-4o", store=store_url, **cap) as planner, Planner("gpt-4o", store=store_url, **cap) as replica:
        for task_id, parent in (("grandchild", "child"), ("lead", None), ("child", "lead")):
            fit = planner.fit(HELLO, task_id=task_id, parent_task_id=parent)
            fit.record_usage({"prompt_tokens": 10, "completion_tokens": 1200 if "max_run_tokens" in cap else 300})
        for task_id, parent in (("lead", None), ("sibling", "lead"), ("grandchild", None)):
            with pytest.raises(RunCapExceeded, match="tree"):
                replica.fit([*HELLO, *tool_loop("chat", 1)], task_id=task_id, parent_task_id=parent)
        replica.fit(HELLO, task_id="stranger")


def test_a_purge_covers_the_tree_below_a_task_even_if_that_was_never_stored(store_url):
    with Planner("gpt-4o", store=store_url) as planner:
        for task_id, parent in (("child", "lead"), ("grandchild", "child"), ("sibling", "lead")):
            planner.fit(HELLO, task_id=task_id, parent_task_id=parent)
        assert planner.purge("child") == ["grandchild", "child"]
        assert planner.purge("lead") == ["sibling"]


@pytest.mark.parametrize(("task_id", "parent"), [("child", "other"), ("lead", "child"), ("lead", "lead"), ("new", 7)])
def test_a_second_parent_and_a_cycle_are_refused(planner_for, task_id, parent):
    planner = planner_for()
    planner.fit(HELLO, task_id="child", parent_task_id="lead")
    with pytest.raises(InvalidSettings, match=r"sub-agent|parent_task_id"):
        planner.fit(HELLO, task_id=task_id, parent_task_id=parent)
    planner.fit(HELLO, task_id=task_id)


def test_a_user_is_erased_from_cuts_plans_and_continuations_and_again_after_coming_back(store_url):
    history = [*HELLO, *tool_loop("chat", 20)]
    with Planner("gpt-4o", context_limit=3000, store=store_url) as planner, Planner(store=store_url) as other:
        planner.plan([{"item_id": "a", "content": "text"}], task_id="plan", goal="", keep_tokens=0, user_id="u")
        planner.continuation(history, task_id="continuation", max_output_tokens=500, user="u")
        assert planner.fit(history, task_id="cut", user="u").request["user"] == "u"
        assert other.purge_user("u") == ["continuation", "cut", "plan"]
        with pytest.raises(NotFound):
            other.purge_user("u")
        planner.fit(history, task_id="cut", user="u")
        assert other.purge_user("u") == ["cut"]


def test_no_text_is_stored_before_its_user_is(planner_for, monkeypatch):
    def fail(*_):
        raise StoreUnavailable("Locked.")

    planner = planner_for()
    with monkeypatch.context() as patch:
        patch.setattr(planner.store, "link", fail)
        planner.fit(HELLO, task_id="run", user="u")
        with pytest.raises(StoreUnavailable):
            planner.fit([*HELLO, *tool_loop("chat", 20)], task_id="run")
    planner.fit([*HELLO, *tool_loop("chat", 20)], task_id="run")
    assert planner.purge_user("u") == ["run"]
