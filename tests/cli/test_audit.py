import json

import pytest
from typer.testing import CliRunner

from eviction_planner import Planner
from eviction_planner.cli.main import app
from eviction_planner.schemas.errors import NotFound, StoreUnavailable
from eviction_planner.store.database import Store
from support.histories import talk, tool_loop, user
from support.records import add, attempt, call, event, record
from support.sql import run_sql


@pytest.fixture
def store(sqlite_url):
    with Store(sqlite_url) as opened:
        events = [event("m1", text="invoice INV-2291"), event("m2", "kept", "the newest round")]
        add(opened, {1: "invoice INV-2291"}, events=events, attempts=[attempt("m1 is missing")])
        opened.add_call(call(cache_read_tokens=900))
        yield opened


@pytest.fixture
def evict(store, sqlite_url):
    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(app, [*arguments, "--store", sqlite_url], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


def test_log_shows_what_left_why_and_the_cache_read_share(evict):
    shown = evict("log", "run")
    for expected in ("850 -> 400 tokens", "m1 is missing", "Not used since: invoice", "under_threshold", "90%"):
        assert expected in shown
    assert "the newest round" not in shown
    assert "the newest round" in evict("log", "--action", "kept")


def test_log_shows_what_was_brought_back(evict, sqlite_url):
    history = [user("Audit."), *tool_loop("chat", 30), *talk("chat", "end", "Done.", "What was tool3x4 about?")]
    with Planner("gpt-4o", context_limit=3000, store=sqlite_url) as planner:
        for length in (-2, None):
            planner.fit(history[:length], task_id="asked")
    assert "trigger: question" in evict("log", "asked")
    assert 'It has "tool3x4"' in evict("log", "--action", "recalled")


def test_log_filters_and_prints_json(evict, store):
    add(store, {1: "other"}, task_id="other", strategy="oldest_first")

    def tasks(*arguments):
        return [cut["task_id"] for cut in json.loads(evict("log", "--json", *arguments))["cuts"]]

    assert tasks() == tasks("--since", "2026-03-01") == tasks("--until", "1s") == ["run", "other"]
    assert tasks("--strategy", "oldest_first") == tasks("--limit", "1") == tasks("other") == ["other"]
    assert tasks("--since", "2026-03-01T14:00+01:00") == []
    assert json.loads(evict("log", "run", "--json"))["calls"][0]["cache_read_share"] == 0.9
    assert "neither an age" in evict("log", "--since", "yesterday", exit_code=2)


def test_log_shows_the_newest_calls_of_tasks_that_were_never_cut(evict, store):
    store.add_call(call(task_id="uncut", cache_read_tokens=370))
    shown = evict("log", "--calls", "1")
    assert "37%" in shown
    assert "90%" not in shown
    assert "--calls 0" in shown
    assert json.loads(evict("log", "--json", "--since", "2026-03-02"))["calls"] == []


def test_users_text_cannot_drive_the_terminal(evict, store):
    text = "[bold]x[/red] \x1b[2J \ud800"
    add(store, {1: text}, task_id=text, attempts=[attempt(text)])
    for command in (["log"], ["why", text, "x"], ["recall", text, "m1"], ["purge", text]):
        shown = evict(*command)
        assert "[bold]x[/red]" in shown
        assert "\x1b" not in shown


def test_verify_prints_the_head_hash_and_fails_on_an_edit(evict, store, sqlite_url):
    assert f"intact. Entries: 1. Head hash: {store.verify().head_hash}" in evict("verify")
    assert "rewritten" in evict("verify", "--head", "f" * 64, exit_code=1)
    run_sql(sqlite_url, "UPDATE eviction_events SET reasoning = 'another' WHERE item_id = 'm2'")
    assert "eviction_events row cut_id=1, number=1 was edited." in evict("verify", exit_code=1)


def test_purge_takes_tasks_or_idleness_and_shows_in_the_log(evict, store):
    assert evict("purge", "--idle", "1h") == "Nothing to purge.\n"
    assert evict("purge", "--idle", "0s", "--dry-run") == "Would purge task run.\n"
    assert "either" in evict("purge", exit_code=2)
    with pytest.raises(NotFound):
        evict("purge", "run", "mistyped")
    assert store.task("run")

    assert evict("purge", "--idle", "0s") == "Purged task run.\n"
    assert "Task run was purged" in evict("log", "run")
    assert "intact" in evict("verify")


def test_recall_and_why_tell_of_evicted_text(evict):
    assert evict("recall", "run", "2291") == "[m1 result] lookup\ninvoice INV-2291\n"
    told = evict("why", "run", "INV-2291")
    for expected in (
        "Lost at cut 1, where m1 was evicted",
        "0.25",
        "Not used since",
        "under_threshold",
        "evict recall run m1",
    ):
        assert expected in told
    assert json.loads(evict("why", "run", "m1", "--json"))[0]["cut_id"] == 1
    assert "No cut removed" in evict("why", "run", "zebra")


@pytest.mark.parametrize(("name", "fields"), [("anthropic", "system messages"), ("responses", "instructions input")])
def test_export_prints_a_request_in_the_runs_own_format(evict, store, name, fields):
    written = record({0: "task"}, task_id=name, format=name)
    store.add_cut(written.model_copy(update={"system": "Be brief.", "tools": [{"name": "lookup"}]}), version=None)
    system, history = fields.split()
    assert json.loads(evict("export", name)) == {
        "model": "gpt-4o",
        system: "Be brief.",
        "tools": [{"name": "lookup"}],
        history: [{"role": "user", "content": "task"}],
    }


@pytest.mark.parametrize("command", [["log"], ["export"], ["recall", "x"], ["why", "x"]])
def test_a_mistyped_task_is_an_error(evict, command):
    with pytest.raises(NotFound, match="no task 'mistyped'"):
        evict(command[0], "mistyped", *command[1:])


def test_a_task_that_the_service_stored_under_a_longer_id_is_offered(evict, store):
    store.add_call(call(task_id="run-42~billing"))
    with pytest.raises(NotFound, match="Did you mean 'run-42~billing'"):
        evict("why", "run-42", "x")


@pytest.mark.parametrize("command", [["verify"], ["purge", "--idle", "30d"], ["review"], ["review", "show", "5c1e"]])
def test_a_mistyped_store_is_an_error_and_is_not_made(tmp_path, command):
    result = CliRunner().invoke(app, [*command, "--store", f"sqlite:///{tmp_path / 'mistyped.db'}"])
    assert isinstance(result.exception, StoreUnavailable)
    assert not any(tmp_path.iterdir())


def test_a_task_id_too_long_for_its_column_is_shown_whole(evict, store):
    store.add_call(call(task_id="#" * 300))
    assert evict("log").count("#") == 300


@pytest.mark.parametrize("damage", ["emptied", "without its tables"])
@pytest.mark.parametrize("is_default", [False, True], ids=["named", "default"])
def test_a_store_that_is_lost_does_not_verify(tmp_path, data_folder, damage, is_default):
    file = data_folder / "eviction-planner/store.db" if is_default else tmp_path / "store.db"
    file.parent.mkdir(exist_ok=True)
    file.touch()
    if damage != "emptied":
        run_sql(f"sqlite:///{file}", "CREATE TABLE other (id)")
    options = [] if is_default else ["--store", f"sqlite:///{file}"]
    for command in ("log", "verify"):  # the first must not make a store for the second to pass
        with pytest.raises(StoreUnavailable, match="There is no store"):
            CliRunner().invoke(app, [command, *options], catch_exceptions=False)
