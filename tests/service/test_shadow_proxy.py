"""In shadow mode the provider gets the caller's bytes, whatever they are."""

import gzip
import json
import time
from compression import zstd

import brotli
import pytest
from starlette.testclient import TestClient

from eviction_planner import Planner
from eviction_planner.service.app import create_app
from support.provider import Raw
from support.service import PATHS, SdkAgent, eventually, keeps_reading, long_history, request

CHAT = PATHS["chat"]


@pytest.mark.parametrize(("format", "stream"), [("chat", False), ("anthropic", True), ("responses", True)])
def test_an_sdks_run_reaches_the_provider_as_it_does_without_the_proxy(start, provider, format, stream):
    provider.script = keeps_reading
    service = start(mode="shadow", context_limit=1500, review=True, max_steps=1)
    agent, sent = SdkAgent(format, service.url, stream=stream, max_retries=0), []
    agent.client._client.event_hooks["request"].append(sent.append)
    for _ in range(12):
        agent.step()

    assert [each.raw for each in provider.requests] == [each.content for each in sent]
    assert provider.requests[0].headers["accept-encoding"] == sent[0].headers["accept-encoding"]
    store = service.planner.store
    eventually(lambda: len(store.calls(None)) == 12)
    (task,) = store.tasks()
    assert [call.usage.input_tokens for call in store.calls(None)] == [each.tokens for each in provider.requests]
    assert [cut.shadow for cut in store.cuts()] == [True] * task.cuts != []
    assert store.reviews() == []
    metrics = service.http.get("/metrics").text
    assert "evict_shadow_cuts_total{" in metrics
    assert "evict_cuts_total{" not in metrics


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (b'{"model": "gpt-4o", "messages": [', {}),
        (b'{"model": "gpt-4o", "messages": [{"role": "tool", "tool_call_id": "orphan"}]}', {}),
        (b'{"messages": [{"role": "user", "content": "No model is named."}]}', {}),
        (b"not gzip", {"content-encoding": "gzip"}),
        (gzip.compress(b" " * 2**21), {"content-encoding": "gzip"}),
        (b'{"model": "gpt-4o", "messages": "' + b"x" * 3 * 2**20 + b'"}', {}),
        (json.dumps(request("chat", long_history())).encode(), {"x-task-id": "x" * 600}),
    ],
    ids=["broken", "orphan", "no model", "bad gzip", "large gzip", "large", "bad id"],
)
def test_a_body_that_the_planner_refuses_still_goes_on(start, provider, monkeypatch, content, headers):
    monkeypatch.setattr(provider, "answer", lambda received: provider.requests.append(received) or Raw(200, {}))
    service = start(mode="shadow", max_body_megabytes=1)
    reply = service.http.post(CHAT, content=content, headers=headers)

    assert (reply.status_code, reply.headers["x-evict-mode"]) == (200, "shadow")
    (received,) = provider.requests
    assert (received.raw, received.headers["content-length"]) == (content, str(len(content)))
    service.planner.catch_up()
    assert 'evict_shadow_passed_over_total{harness=""' in service.http.get("/metrics").text


@pytest.mark.parametrize(("encoding", "compress"), [("br", brotli.compress), ("zstd", zstd.compress)])
def test_usage_is_read_in_whatever_encoding_the_caller_accepts(start, provider, encoding, compress):
    packed = compress(b'{"choices": [], "usage": {"prompt_tokens": 21}}')
    provider.script = lambda received: Raw(200, packed, {"content-encoding": encoding})
    service = start(mode="shadow")
    with service.http.stream("POST", CHAT, json=request("chat", long_history(rounds=1))) as reply:
        assert b"".join(reply.iter_raw()) == packed
    assert eventually(lambda: service.planner.store.calls(None))[0].usage.input_tokens == 21


def test_a_data_folder_that_cannot_be_written_stops_no_call(start, provider, data_folder):
    (data_folder / "eviction-planner").write_text("In the way of the key that keeps callers apart.")
    replies = [
        start(mode=mode).call("chat", long_history(), headers={"x-api-key": "key"}) for mode in ("enforce", "shadow")
    ]
    assert [reply.status_code for reply in replies] == [503, 200]


def test_a_conversation_with_no_name_keeps_its_task_when_enforcing_begins(start, provider):
    messages, shadow, enforcing = long_history(), start(mode="shadow"), start()
    for length in (41, 43):
        shadow.call("chat", messages[:length])
    eventually(lambda: len(shadow.planner.store.calls(None)) == 2)
    reply = enforcing.call("chat", messages[:45])

    (task,) = enforcing.planner.store.tasks()
    assert (task.task_id, task.cuts, task.shadow_cuts) == (reply.headers["x-task-id"], 2, 1)
    assert [len(body["messages"]) < 41 for body in provider.bodies] == [False, False, True]


def test_the_service_finishes_its_backlog_before_it_stops(sqlite_url, provider):
    """After a SIGTERM nothing runs once the application has stopped."""
    with Planner(store=sqlite_url, mode="shadow", upstream=provider.url, context_limit=4000) as planner:
        with TestClient(create_app(planner), "http://localhost") as client:
            planner.shadow.backlog.add("task", lambda: time.sleep(0.3))
            client.post(CHAT, json=request("chat", long_history()), headers={"x-task-id": "task"})
        assert len(planner.store.cuts()) == 1


def test_the_providers_refusal_is_passed_on_and_not_retried(start, provider):
    provider.window_tokens = 3000
    service = start(mode="shadow", context_limit=20_000)
    reply = service.call("chat", long_history(), task_id="task")
    assert (reply.status_code, len(provider.requests)) == (400, 1)
    row = eventually(lambda: (row := service.planner.store.task("task")) and row.calibrations)
    assert row["gpt-4o"].ceiling_tokens < 3000


def test_one_model_can_be_in_shadow_mode_while_another_is_enforced(start, provider):
    service = start(models={"gpt-5": {"mode": "shadow"}}, max_body_megabytes=1)
    for model in ("gpt-5", "gpt-4o"):
        service.call("chat", long_history(), model=model)
    assert [body["messages"] == long_history() for body in provider.bodies] == [True, False]
    large = [service.call("chat", long_history(rounds=1), model=each, user="x" * 2**21) for each in ("gpt-5", "gpt-4o")]
    assert [reply.status_code for reply in large] == [200, 413], large[0].text


def test_the_api_returns_the_request_as_it_came(start):
    service, body = start(mode="shadow", max_steps=1), request("anthropic", long_history("anthropic"))
    fit = service.http.post("/v1/fit", json=body | {"task_id": "task"}).json()
    assert (fit["request"], fit["cut"]) == (body, None)
    service.http.post("/v1/usage", json={"receipt": fit["receipt"], "usage": {"input_tokens": 6000}}).raise_for_status()
    service.planner.catch_up()
    assert [cut["shadow"] for cut in service.http.get("/v1/cuts?task_id=task").json()] == [True]
    assert service.planner.store.task("task").spent_tokens == 6000
