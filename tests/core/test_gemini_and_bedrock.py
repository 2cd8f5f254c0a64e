"""What Gemini's and Bedrock's own SDKs add to the promises: bytes, objects, JSON results and their own fields."""

import base64
import json

import boto3
import pytest
from botocore.exceptions import ClientError
from google import genai
from google.genai import types

from eviction_planner.core.formats.registry import FORMATS
from support import audit, wire
from support.harness import text_of
from support.histories import MODELS, png, prose, tool, tool_loop, tool_round, user
from support.native import Translator
from support.provider import ScriptedProvider

TASK = user(prose("task", 60))
in_both = pytest.mark.parametrize("format", ["gemini", "bedrock"])


def native(format, messages):
    return Translator(format, takes_bytes=True).messages(messages)


def fields(format, **more):
    """As the SDK takes them."""
    given = Translator(format).fields({"model": MODELS[format], "tools": [tool("anthropic", "read")], **more})
    if format == "bedrock":
        return given
    config = {"tools": given["tools"], "system_instruction": more.get("system")} | given.get("generationConfig", {})
    return {"model": given["model"], "config": types.GenerateContentConfig(**config)}


def sender(format, provider):
    if format == "gemini":
        client = genai.Client(vertexai=False, api_key="none", http_options={"base_url": provider.url})
        return lambda request: client.models.generate_content(**request)
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
    client = boto3.Session(**keys).client("bedrock-runtime", endpoint_url=provider.url)
    return lambda request: client.converse(**request)


@in_both
def test_the_format_is_told_from_the_messages_and_a_call_stays_with_its_result(planner_for, format):
    history = native(format, [TASK, *tool_loop("anthropic", 30)])
    fit = planner_for(MODELS[format], 5000).fit(history, task_id="task")
    assert (fit.format, bool(fit.cut)) == (format, True)
    assert fit.request.keys() == ({"model", "contents"} if format == "gemini" else {"modelId", "messages"})
    assert [origin % 2 for origin in fit.origins[1:]] == [1, 0] * (len(fit.origins) // 2)


@in_both
def test_tools_the_system_prompt_and_the_output_limit_are_read_where_the_sdk_has_them(planner_for, format):
    planner, history = planner_for(None, 6000), native(format, [TASK, *tool_loop("anthropic", 2)])
    plain = planner.fit(history, task_id="a", **fields(format))
    assert plain.tokens > planner.fit(history, task_id="b", model=MODELS[format]).tokens + 20
    assert planner.fit(history, task_id="c", **fields(format, system=prose("system", 20))).tokens > plain.tokens + 300
    assert planner.fit(history, task_id="d", **fields(format, max_tokens=6010 - plain.tokens)).cut


@in_both
def test_the_real_clients_overflow_error_leads_to_a_request_that_fits(planner_for, format):
    planner, history = planner_for(None, 50_000), native(format, [user("Go."), *tool_loop("anthropic", 20)])
    with ScriptedProvider(window_tokens=3000) as provider:
        send = sender(format, provider)
        fit = planner.fit(history, task_id="task", **fields(format))
        with pytest.raises((ClientError, genai.errors.ClientError)) as refusal:
            send(fit.request)
        assert fit.overflowed(refusal.value)
        fit = planner.fit(history, task_id="task", **fields(format))
        assert fit.record_usage(send(fit.request)).usage.input_tokens == provider.requests[-1].tokens


@in_both
def test_bytes_reach_the_provider_as_they_were_in_a_message_that_was_shortened(planner_for, format):
    history = native(format, [user("Go."), *tool_round("anthropic", 0, prose("tool0", 900), image=png(noise_seed=1))])
    if format == "gemini":
        history = [types.Content(**content) for content in history]
    with ScriptedProvider() as provider:
        for _ in ("first", "after a restart"):
            fit = planner_for(None, 12_000).fit(history, task_id="task", **fields(format))
            sender(format, provider)(fit.request)
    for body in provider.bodies:
        (image,) = [node["data"] for node in wire.nodes(body) if "media_type" in node]
        assert base64.b64decode(image.translate(str.maketrans("-_", "+/"))) == base64.b64decode(png(noise_seed=1))
        assert "tool0x0" in text_of(body)
        assert "tool0x450" not in text_of(body)


@in_both
def test_a_json_result_too_large_for_the_window_keeps_both_ends(planner_for, format):
    history = native(format, [TASK, *tool_round("anthropic", 0, "x")])
    value = {"rows": prose("tool0", 900).splitlines(), "total": 900}
    if format == "gemini":
        history[-1]["parts"][0]["functionResponse"]["response"] = value
    else:
        history[-1]["content"][0]["toolResult"]["content"] = [{"json": value}]
    with ScriptedProvider(window_tokens=6000) as provider:
        sender(format, provider)(planner_for(None, 6000).fit(history, task_id="task", **fields(format)).request)
    assert all(part in text_of(provider.bodies) for part in ("tool0x0", '"total": 900'))


@in_both
def test_the_export_is_a_request_of_the_same_format(planner_for, format):
    planner, history = planner_for(None, 5000), [TASK, *tool_loop("anthropic", 30)]
    assert planner.fit(native(format, history), task_id="task", **fields(format, system="Be exact.")).cut
    exported = FORMATS[format].request(planner.store.request(planner.store.task("task").head_cut_id))
    expected = {
        "model": MODELS[format],
        "system": "Be exact.",
        "tools": [tool("anthropic", "read")],
        "messages": history,
    }
    assert Translator(format).read_request(exported) == expected


def test_a_cache_point_of_the_callers_does_not_shift_an_edit(planner_for):
    history = native("bedrock", [TASK, *tool_round("anthropic", 0, "short", prose("tool0", 900))])
    history[-1]["content"].insert(1, {"cachePoint": {"type": "default"}})
    sent = planner_for(MODELS["bedrock"], 6000).fit(history, task_id="task").messages[-1]["content"]
    assert [[*block] for block in sent] == [["toolResult"], ["toolResult"], ["cachePoint"]]
    assert sent[0] == history[-1]["content"][0]


@pytest.mark.parametrize(
    ("model", "points"),
    [(MODELS["bedrock"], 2), ("anthropic.claude-v2:1", 0), ("us.meta.llama3-3-70b-instruct-v1:0", 0)],
)
def test_only_a_model_that_takes_cache_points_gets_them(planner_for, model, points):
    fit = planner_for(model, 9000).fit(native("bedrock", [TASK, *tool_loop("anthropic", 5)]), task_id="task")
    assert json.dumps(fit.request).count("cachePoint") == points


def test_geminis_functions_and_its_recall_tool_may_be_given_as_the_sdk_takes_them(planner_for):
    planner, history = planner_for(MODELS["gemini"], 5000), native("gemini", [TASK, *tool_loop("anthropic", 30)])
    config = types.GenerateContentConfig(tools=[audit.read_page, planner.recall_tool("gemini")])
    fit = planner.fit(history, task_id="task", config=config)
    assert fit.request["config"] is config
    assert audit.RECALL in text_of(fit.messages)


def test_geminis_calls_need_no_ids_and_those_that_have_them_may_be_answered_in_any_order(planner_for):
    history = [{"parts": [{"text": "Pay both."}]}]
    calls = [{"function_call": {"id": who, "name": "pay", "args": {"to": who}}} for who in ("ada", "bo")]
    answers = [{"id": "bo", "response": {"error": "Declined."}}, {"id": "ada", "response": {"output": "Paid."}}]
    history += [
        {"role": "model", "parts": calls},
        {"parts": [{"function_response": {"name": "pay"} | a} for a in answers]},
    ]
    twice = [{"functionCall": {"name": "roll"}}] * 2, [{"functionResponse": {"name": "roll", "response": {"n": 1}}}] * 2
    history += [{"role": "model", "parts": twice[0]}, {"role": "user", "parts": twice[1]}]
    cut = planner_for("gemini-2.5-pro").fit(history + native("gemini", tool_loop("anthropic", 30)), task_id="task").cut
    assert cut.events[1].content_summary.endswith("-> Paid.")


def test_a_signed_reply_of_geminis_loses_its_signature_when_it_is_shortened(planner_for):
    history = [{"role": "user", "parts": [{"text": "Explain the ledger."}]}]
    for number in range(20):
        history.append({"role": "model", "parts": [{"text": prose(f"agent{number}", 15), "thoughtSignature": "c2ln"}]})
        history.append({"role": "user", "parts": [{"text": f"And part {number}?"}]})
    fit = planner_for(MODELS["gemini"], 5000).fit(history, task_id="task")
    assert fit.cut
    assert all(f"And part {number}?" in text_of(fit.messages) for number in range(20))
    assert all(content in history for content in fit.messages if "thoughtSignature" in content["parts"][0])
