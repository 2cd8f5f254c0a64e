"""What real clients send the proxy beside plain calls: other routes, other formats, packed and signed bodies."""

import gzip
import json
import logging
from compression import zstd

import boto3
import pytest
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError
from google import genai

from support.histories import MODELS, prose, tool, tool_loop, user
from support.native import Translator
from support.provider import assert_stable
from support.service import OPENING, SdkAgent, eventually, keeps_reading, long_history, request

PACK = {"gzip": gzip.compress, "zstd": zstd.compress}
packings = pytest.mark.parametrize("encoding", PACK)


def post_packed(service, encoding, data):
    return service.http.post("/v1/responses", content=data, headers={"content-encoding": encoding})


def converse(service, messages, **config):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
    client = boto3.Session(**keys).client("bedrock-runtime", endpoint_url=service.url, config=Config(**config))
    fields = Translator("bedrock").fields({"model": MODELS["bedrock"], "tools": [tool("anthropic", "read")]})
    return client.converse(messages=Translator("bedrock").messages(messages), **fields)


@packings
def test_a_packed_body_is_fitted_and_keeps_its_bytes_if_nothing_changes(service, provider, encoding):
    short, long = (
        PACK[encoding](json.dumps(request("responses", long_history("responses", n))).encode()) for n in (1, 25)
    )
    assert post_packed(service, encoding, short).status_code == 200
    assert "x-evict-cut" in post_packed(service, encoding, long).headers
    first, second = provider.requests
    assert (first.raw, first.headers["content-encoding"]) == (short, encoding)
    assert second.tokens < 3200
    assert not provider.refused


@packings
def test_the_size_limit_holds_for_the_unpacked_body_and_a_broken_one_is_named(start, provider, encoding):
    service = start(max_body_megabytes=1)
    assert post_packed(service, encoding, PACK[encoding](b" " * 2**23)).headers["x-evict-error"] == "body_too_large"
    for broken in (b"{}", PACK[encoding](prose("task", 50).encode())[:-20]):
        reply = post_packed(service, encoding, broken)
        assert (reply.status_code, encoding in reply.json()["error"]["message"]) == (400, True)
    assert not provider.requests


def test_a_websocket_upgrade_gets_the_status_on_which_clients_fall_back(service, provider, caplog):
    upgrade = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    assert service.http.get("/v1/responses", headers=upgrade).status_code == 426
    assert "pip install" not in caplog.text
    assert not provider.requests


@pytest.mark.parametrize("task_id", [None, "named"])
@pytest.mark.parametrize(("lines", "cuts"), [(1, 1), (50, 2)], ids=["between cuts", "when a cut is due"])
@pytest.mark.parametrize(
    ("format", "path"), [("anthropic", "/v1/messages/count_tokens"), ("responses", "/v1/responses/input_tokens")]
)
def test_what_is_counted_is_what_is_sent_next(start, provider, format, path, lines, cuts, task_id):
    service, headers = start(cache_markers=False), {"x-task-id": task_id} if task_id else {}
    service.call(format, long_history(format), task_id=task_id)
    history = long_history(format) + tool_loop(format, 3, start=25, lines=lines)
    service.http.post(path, json=request(format, history), headers=headers)
    service.call(format, history, task_id=task_id)
    _, counted, sent = provider.requests
    assert json.loads(counted.raw) == sent.body
    assert sent.tokens < 3200
    assert [task.cuts for task in service.planner.store.tasks()] == [cuts]


def test_a_count_books_no_call_and_one_of_too_much_text_still_reaches_the_provider(start, provider):
    service, path = start(max_run_tokens=10**6), "/v1/messages/count_tokens"
    service.http.post(path, json=request("anthropic", [OPENING]), headers={"x-task-id": "run"})
    assert not service.planner.store.calls("run")
    whole_file = request("anthropic", [user(prose("task", 900))])
    assert service.http.post(path, json=whole_file).headers["x-evict-unfitted"] == "would_be_refused"
    assert json.loads(provider.requests[-1].raw) == whole_file


@pytest.mark.parametrize(
    ("format", "path"),
    [
        ("responses", "/v1/responses/compact"),
        ("anthropic", "/v1/projects/p/locations/l/publishers/anthropic/models/claude-sonnet-4-5:streamRawPredict"),
        ("anthropic", "/model/us.anthropic.claude-sonnet-4-6/invoke"),
        ("anthropic", "/model/arn:aws:bedrock:us-east-1:1:inference-profile%2Fus.anthropic.claude-sonnet-4-6/invoke"),
    ],
)
def test_other_routes_that_carry_a_history_are_fitted_and_gain_no_field(service, provider, format, path):
    body = request(format, long_history(format))
    if "claude" in path:
        del body["model"]
    assert int(service.http.post(path, json=body).headers["x-evict-tokens"]) < 3200
    assert json.loads(provider.requests[0].raw).keys() == body.keys()
    assert len(provider.requests[0].raw) < len(json.dumps(body)) / 2


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_googles_client_runs_a_long_tool_loop_with_only_its_base_url_changed(start, provider, stream):
    provider.script, provider.window_tokens = keeps_reading, 2500
    service = start(context_limit=2500)
    client = genai.Client(vertexai=False, api_key="none", http_options={"base_url": service.url})
    contents = Translator("gemini").messages([OPENING])
    read = {"name": "read", "parameters_json_schema": {"type": "object"}}
    fields = {"model": MODELS["gemini"], "config": {"tools": [{"function_declarations": [read]}]}}
    for step in range(20):
        ask = (
            client.models.generate_content_stream
            if stream
            else lambda **given: [client.models.generate_content(**given)]
        )
        (reply,) = ask(contents=contents, **fields)
        (call,) = reply.function_calls
        result = {"id": call.id, "name": call.name, "response": {"output": prose(f"tool{step}", 10)}}
        contents += [reply.candidates[0].content, {"role": "user", "parts": [{"function_response": result}]}]

    (task,) = service.planner.store.tasks()
    calls = eventually(lambda: len(calls := service.planner.store.calls(task.task_id)) == 20 and calls)
    calls.sort(key=lambda call: call.step)
    assert not provider.refused
    assert task.cuts >= 2
    assert_stable(provider.bodies, cuts=[n for n in range(1, 20) if calls[n].cut_id != calls[n - 1].cut_id])
    assert [call.usage.input_tokens for call in calls] == [received.tokens for received in provider.requests]


def test_a_key_in_the_query_keeps_callers_apart(service):
    body = {"contents": Translator("gemini").messages(long_history("anthropic"))}
    path, named = f"/v1beta/models/{MODELS['gemini']}:generateContent", {"x-task-id": "run"}
    ids = {service.http.post(f"{path}?key={key}", json=body, headers=named).headers["x-task-id"] for key in "ab"}
    assert len(ids) == 2


def test_converse_is_fitted_if_it_is_not_signed_and_boto3_can_read_our_errors(service, provider):
    reply = converse(service, long_history("anthropic"), signature_version=UNSIGNED)
    assert "x-evict-cut" in reply["ResponseMetadata"]["HTTPHeaders"]
    assert provider.requests[0].tokens < 3200
    with pytest.raises(ClientError, match="cannot fit"):
        converse(service, [user(prose("task", 900))], signature_version=UNSIGNED)


def test_a_signed_body_passes_whole_and_each_reply_says_so_but_the_log_only_once(service, provider, caplog):
    for _ in range(2):
        headers = converse(service, long_history("anthropic"))["ResponseMetadata"]["HTTPHeaders"]
        assert headers["x-evict-unfitted"] == "signed_body"
    assert len(provider.bodies[-1]["messages"]) == 51
    assert caplog.text.count("passed unfitted") == 1


@pytest.mark.parametrize(
    ("path", "fields", "headers", "why"),
    [
        ("/api/chat", {}, {}, "unknown_route"),
        ("/v1/chat/completions", {}, {"content-encoding": "br"}, "unknown_encoding"),
        ("/v1/messages", {"thread": {"type": "continue"}}, {}, "held_by_provider"),
        ("/v1/embeddings", {"messages": None, "input": ["a text"]}, {}, None),
    ],
)
def test_a_history_that_cannot_be_fitted_passes_with_the_reason(service, provider, path, fields, headers, why):
    raw = json.dumps(request("chat", long_history()) | fields).encode()
    assert service.http.post(path, content=raw, headers=headers).headers.get("x-evict-unfitted") == why
    assert provider.requests[0].raw == raw


@pytest.mark.parametrize("format", ["chat", "responses"], ids=["the limit is named", "it is not"])
def test_a_model_that_we_do_not_know_passes_with_a_warning_and_learns_its_limit(start, provider, caplog, format):
    provider.script, provider.window_tokens = keeps_reading, 2500
    agent = SdkAgent(format, start(context_limit=None).url, stream=False, model=f"house-{format}", max_retries=0)
    with caplog.at_level(logging.WARNING):
        for _ in range(30):
            agent.step()
    assert 1 <= len(provider.refused) <= (1 if format == "chat" else 2)
    assert caplog.text.count(f"'house-{format}' is not known") == 1
