"""What the record holds and what it does not, and how it fares with purges, outages and replicas."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from eviction_planner import InvalidSettings, NotFound, StoreUnavailable
from eviction_planner.core.record import recorder
from eviction_planner.store import patience
from support.harness import fit_each_call
from support.histories import tool, tool_loop, user
from support.service import eventually
from support.sql import run_sql

HISTORY = [user("Audit the ledger."), *tool_loop("chat", 6)]
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def shown(planner, task_id="task"):
    return [planner.show(task_id, call.number) for call in planner.calls(task_id)]


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.glob("store.db*"))


def test_nothing_is_stored_unless_it_is_asked_for(start):
    planner = start(record=False)
    assert planner.fit(HISTORY, task_id="task").call is None
    assert planner.store.tasks() == []
    with pytest.raises(NotFound, match="record=True"):
        planner.show("task", 1)


def test_a_call_that_there_is_not_is_refused_with_those_that_there_are(planner):
    fit_each_call(planner, HISTORY)
    for number in (0, 8, 2**70):
        with pytest.raises(NotFound, match="Its calls are 1 to 7"):
            planner.show("task", number)
    with pytest.raises(InvalidSettings, match="is a str"):
        planner.show("task", "1")


def test_each_text_is_stored_once_whatever_the_markers_the_restarts_and_the_side_calls(start, sqlite_url):
    history = [user("Audit the ledger."), *tool_loop("anthropic", 20)]
    fields = {"tools": [tool("anthropic", "read", "Reads one page. " * 40)], "max_tokens": 100}
    for end in range(1, len(history) + 1, 2):
        if end % 10 == 1:
            planner = start(model="claude-sonnet-4-5", context_limit=None)
        system = f"It is 12:{end:02}."
        fit = planner.fit(history[:end], task_id="task", system=system, metadata={"call": end}, **fields)
        planner.fit([user("Write a title.")], task_id="task")
    assert "cache_control" in json.dumps(fit.messages)
    texts = "".join(text for (text,) in run_sql(sqlite_url, "SELECT text FROM eviction_texts"))
    results = [json.dumps(each["content"][0]["content"]) for each in history[2::2]]
    assert {texts.count(each) for each in [*results, json.dumps(fields["tools"][0]["description"])]} == {1}
    deltas = run_sql(sqlite_url, "SELECT sent, history FROM eviction_requests")
    assert max(len(json.loads(each)) for row in deltas for each in row) <= 5


def test_any_text_and_any_number_come_back_as_they_were(planner):
    odd = ["ref:messages", "ref:" + "0" * 32, "\0 \ud83d \uffff0041 é" * 40]
    for value in (1, 1.0, True, 10**30):
        fit = planner.fit([user(each) | {"extra": value} for each in odd], task_id="task", stop=odd, seed=value)
        assert json.dumps(planner.show("task", fit.call)) == json.dumps(fit.request)


def test_credentials_are_masked_where_they_stood(planner, tmp_path):
    parameters = {"type": "object", "properties": {"password": {"type": "string"}}}
    sign_in = {"type": "function", "name": "sign_in", "parameters": parameters}
    server = {"type": "mcp", "server_url": "https://me:SECRET@mcp.example/SECRET", "authorization": "SECRET"}
    plain = {"prompt_cache_key": "run-42", "max_output_tokens": 50, "instructions": "See https://example.com/a."}
    hidden = {
        "api_key": "SECRET",
        "extra_headers": {"name": "SECRET"},
        "extra_body": {"mcp_servers": [{"name": "docs", "authorization_token": "SECRET"}]},
        "metadata": {"author": "me", "note": "sk-proj-SECRET01234567890123456789"},
    }
    planner.fit([user("Hello.")], task_id="task", format="responses", tools=[sign_in, server], **plain, **hidden)
    assert planner.show("task", 1) == {
        "tools": [
            sign_in,
            {"type": "mcp", "server_url": "https://mcp.example/[credential]", "authorization": "[credential]"},
        ],
        **plain,
        "api_key": "[credential]",
        "extra_headers": {"name": "[credential]"},
        "extra_body": {"mcp_servers": [{"name": "docs", "authorization_token": "[credential]"}]},
        "metadata": {"author": "me", "note": "[credential]"},
        "model": "gpt-4o",
        "input": [user("Hello.")],
    }
    assert b"SECRET" not in stored_bytes(tmp_path)


def test_what_is_not_json_is_stored_as_an_sdk_would_send_it_or_by_its_class(planner):
    class Answer(BaseModel):
        total: int

    class Omit: ...

    planner.fit(HISTORY[:1], task_id="task", response_format=Answer, temperature=Omit(), extra={"client": object()})
    assert planner.show("task", 1) == {
        "response_format": Answer.model_json_schema(),
        "extra": {"client": "[object]"},
        "model": "gpt-4o",
        "messages": HISTORY[:1],
    }


def test_geminis_config_object_is_stored_without_its_headers(planner):
    from google.genai import types

    options = types.HttpOptions(headers={"x-goog-api-key": "SECRET"})
    config = types.GenerateContentConfig(system_instruction="Be brief.", temperature=0.5, http_options=options)
    planner.fit([{"role": "user", "parts": [{"text": "Hello."}]}], task_id="task", config=config)
    assert planner.show("task", 1)["config"] == {
        "httpOptions": {"headers": {"x-goog-api-key": "[credential]"}},
        "systemInstruction": "Be brief.",
        "temperature": 0.5,
    }


def test_a_retry_is_a_call_of_its_own_and_the_bill_is_that_of_the_attempt_that_was_answered(planner):
    fits = [planner.fit(HISTORY[:1], task_id="task") for _ in range(2)]
    fits[1].record_usage(USAGE)
    planner.fit(HISTORY[:1], task_id="task")
    calls = [(call.number, call.step, bool(call.bill), call.gap) for call in planner.calls("task")]
    assert calls == [(1, 1, False, ""), (2, 1, True, ""), (3, 1, False, "")]


def test_replicas_that_race_give_each_call_one_number(start, store_url):
    replicas = [start(store=store_url), start(store=store_url)]
    with ThreadPoolExecutor(4) as pool:
        fits = [*pool.map(lambda n: replicas[n % 2].fit(HISTORY[: 1 + n % 7 * 2], task_id="task", seed=n), range(16))]
    assert shown(replicas[0]) == [fit.request for fit in sorted(fits, key=lambda fit: fit.call)]
    assert replicas[0].store.verify().problems == ()


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("UPDATE eviction_texts SET text = replace(text, 'Audit', 'Shred')", "eviction_texts row request_id=1"),
        ("DELETE FROM eviction_texts WHERE request_id = 3", "eviction_texts row request_id=3"),
        ("DELETE FROM eviction_requests WHERE number = 7", "eviction_requests row id=7 was deleted."),
        ("UPDATE eviction_requests SET base_id = 4 WHERE number = 4", "eviction_requests row id=4 was edited."),
    ],
)
def test_tampering_is_named_and_does_not_stop_the_next_call(start, sqlite_url, statement, problem):
    fit_each_call(start(), HISTORY)
    run_sql(sqlite_url, statement)
    planner = start()
    assert planner.store.verify().problems[0].startswith(problem)
    assert planner.fit(HISTORY, task_id="task").call


def test_a_damaged_record_is_an_error_that_points_to_verify(planner, sqlite_url):
    fit_each_call(planner, HISTORY)
    run_sql(sqlite_url, "DELETE FROM eviction_texts WHERE request_id = 3")
    for read in (lambda: planner.show("task", 7), lambda: [*planner.store.recorded_run("task")]):
        with pytest.raises(StoreUnavailable, match="evict verify"):
            read()


@pytest.mark.parametrize(
    "erase",
    [
        lambda other: other.purge("task"),
        lambda other: other.purge_user("user-7"),
        lambda other: other.erase(other.store.idle_tasks(datetime.now(UTC))),
    ],
    ids=["task", "user", "idle"],
)
def test_a_purge_erases_the_record_and_a_later_call_starts_a_new_one(start, tmp_path, erase):
    planner = start()
    fit_each_call(planner, HISTORY, user="user-7")
    kept = planner.fit([user("Another task.")], task_id="other")
    assert b"Audit the ledger" in stored_bytes(tmp_path)
    assert "task" in erase(start())
    assert b"Audit the ledger" not in stored_bytes(tmp_path)
    assert b"user-7" not in stored_bytes(tmp_path)
    assert shown(planner, "other") in ([kept.request], [])
    fit = planner.fit(HISTORY, task_id="task", user="user-7")
    assert shown(planner) == [fit.request]
    assert planner.purge_user("user-7") == ["task"]
    assert planner.store.verify().problems == ()


@pytest.fixture
def outage(tmp_path, monkeypatch):
    monkeypatch.setattr(patience, "BRIEF_SECONDS", 0.01)

    @contextmanager
    def locked():
        with closing(sqlite3.connect(tmp_path / "store.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    return locked


def test_calls_wait_for_the_store_and_follow_in_order_without_another_call(planner, outage, monkeypatch):
    monkeypatch.setattr(recorder, "_RETRY_SECONDS", 0.02)
    fits = fit_each_call(planner, HISTORY[:3])
    with outage():
        fits += [planner.fit(HISTORY[:end], task_id="task", user="user-7") for end in (5, 7)]
        back_at = datetime.now(UTC)
    assert [fit.call for fit in fits] == [1, 2, None, None]
    eventually(lambda: len(planner.store.recorded_calls("task")) == 4)
    assert shown(planner) == [fit.request for fit in fits]
    assert all(call.timestamp < back_at and not call.gap for call in planner.calls("task"))
    assert planner.purge_user("user-7") == ["task"]


def test_a_request_that_could_not_be_kept_leaves_a_row_that_says_so(planner, outage, monkeypatch):
    planner.fit(HISTORY[:1], task_id="task")
    monkeypatch.setattr(recorder, "MOST_WAITING_BYTES", 3_500)
    with outage():
        fits = [planner.fit(HISTORY[:end], task_id="task") for end in (3, 5)]
    fits.append(planner.fit(HISTORY[:7], task_id="task"))
    assert [call.is_lost for call in planner.calls("task")] == [False, False, True, False]
    assert [planner.show("task", 2), planner.show("task", 4)] == [fits[0].request, fits[2].request]
    with pytest.raises(NotFound, match="was lost while the store was unavailable"):
        planner.show("task", 3)
    assert planner.store.verify().problems == ()


def test_calls_that_never_reach_the_store_show_as_a_gap(start, outage, evict, caplog):
    fit_each_call(start(), HISTORY[:3])
    dying = start()
    with outage():
        for end in (5, 7):
            dying.fit(HISTORY[:end], task_id="task")
        dying.close()
    assert "2 calls are missing from the record" in caplog.text
    start().fit(HISTORY[:9], task_id="task")
    assert "No call was recorded for steps 3 to 4." in evict("show", "task").stdout
    assert "gap at call 3" in evict("show", "task", "--call", 3).stderr


def test_a_gap_shows_though_an_earlier_history_had_those_steps_and_no_other_call_makes_one(start):
    compacted, replicas = [user("Go on from this summary."), *tool_loop("chat", 4, start=50)], [start(), start()]
    for step, end in enumerate(range(1, 14, 2)):
        replicas[step % 2].fit(HISTORY[:end], task_id="task")
        replicas[0].fit([user("Write a title.")], task_id="task")
    for end in (1, 3, 9, 9, 3):
        start().fit(compacted[:end], task_id="task")
    gaps = {call.number: call.gap for call in start().calls("task") if call.gap}
    assert gaps == {17: "No call was recorded for steps 3 to 4."}


def test_calls_that_wait_do_not_bring_a_purged_task_back(start, outage, tmp_path):
    planner, other = start(), start()
    other.fit(HISTORY[:1], task_id="task")
    with outage():
        planner.fit(HISTORY[:3], task_id="task", user="user-7")
    other.purge("task")
    planner.close()
    assert other.store.tasks() == []
    assert b"Audit the ledger" not in stored_bytes(tmp_path)
