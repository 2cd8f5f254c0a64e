import json

import anthropic
import httpx
import openai
import pytest

from eviction_planner.core.models.overflow import Overflow, read_overflow

CONTEXT = "This model's maximum context length is 8192 tokens"
OVERFLOWS = [
    (f"{CONTEXT}. However, your messages resulted in 9000 tokens.", 9000, 8192),
    (f"{CONTEXT}. However, you requested 9000 tokens (8000 in the messages, 1000 in the completion).", 8000, 8192),
    ("Your input exceeds the context window of this model.", None, None),
    ("Input tokens exceed the configured limit of 272,000 tokens.", None, 272_000),
    ("prompt is too long: 210000 tokens > 200000 maximum", 210_000, 200_000),
    ("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", 190_000, 200_000),
    ("The input token count (9000) exceeds the maximum number of tokens allowed (8192).", 9000, 8192),
    ("Input is too long for requested model.", None, None),
    ("You passed 9000 input tokens. However, the model's context length is only 8192 tokens.", 9000, 8192),
    ("Please reduce the length of the messages or completion.", None, None),
    ("prompt too long; exceeded max context length by 808 tokens", None, None),
    ("ContextOverflowError: the provider refused the request", None, None),
    ("At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels", None, None),
    ("Prompt contains 9000 tokens, too large for model with 8192 maximum context length", 9000, 8192),
    ("request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it", 9000, 8192),
    ("The decoder prompt (length 9000) is longer than the maximum model length of 8192.", 9000, 8192),
    (f"'max_tokens' is too large: 900. {CONTEXT} and your request has 8000 input tokens", 8000, 8192),
]


def sdk_error(sdk, status, body):
    response = httpx.Response(status, json=body, request=httpx.Request("POST", "http://127.0.0.1/"))
    return sdk.APIStatusError(f"Error code: {status}", response=response, body=body)


@pytest.mark.parametrize(("text", "tokens", "limit"), OVERFLOWS)
def test_each_providers_wording_is_read_from_a_text_a_body_or_an_exception(text, tokens, limit):
    body = {"error": {"message": text}}
    forms = (text, body, [body], json.dumps(body).encode(), RuntimeError(text), sdk_error(openai, 400, body))
    assert {read_overflow(form) for form in forms} == {Overflow(tokens, limit)}


@pytest.mark.parametrize(
    "signal",
    [
        {"error": {"code": "context_length_exceeded", "message": "?"}},
        {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}},
        {"type": "message", "stop_reason": "model_context_window_exceeded"},
        {"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}},
        {"Error": {"Code": "ValidationException", "Message": "Input is too long for requested model."}},
    ],
)
def test_a_code_or_a_stop_reason_is_enough(signal):
    assert read_overflow(signal) == Overflow(None, None)


@pytest.mark.parametrize(
    "signal",
    ["413 Request Entity Too Large", {"error": {"type": "request_too_large"}}, sdk_error(anthropic, 413, None)],
)
def test_a_413_is_about_bytes(signal):
    assert read_overflow(signal) == Overflow(None, None, in_bytes=True)


def test_llama_cpps_figures_are_read_from_its_fields():
    error = {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 8192}
    assert read_overflow({"error": error}) == Overflow(9000, 8192)


def test_litellms_error_is_known_by_its_class_unless_it_wraps_a_throttle(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    from litellm import ContextWindowExceededError

    assert read_overflow(ContextWindowExceededError("?", "m", "bedrock")) == Overflow(None, None)
    assert read_overflow(ContextWindowExceededError("Too many tokens, please wait.", "m", "bedrock")) is None


def test_an_overflow_is_found_under_a_frameworks_wrapper():
    wrapper = RuntimeError("The step failed.")
    wrapper.__cause__ = ValueError("prompt is too long: 9 tokens > 8 maximum")
    assert read_overflow(wrapper) == Overflow(9, 8)


@pytest.mark.parametrize(
    "error",
    [
        "ThrottlingException: Too many tokens, please wait before trying again.",
        sdk_error(openai, 429, {"message": "The input is too long for your tier."}),
        sdk_error(openai, 413, {"message": "Request too large on tokens per minute (TPM): Limit 6000"}),
        "max_tokens: 90000 > 64000, which is the maximum allowed number of output tokens",
        "max_tokens is too large: 50000. This model supports at most 16384 completion tokens.",
        f"'max_tokens' is too large: 9000. {CONTEXT} and your request has 20 input tokens",
        f"{CONTEXT}. However, you requested 9020 tokens (20 in the messages, 9000 in the completion).",
        {"type": "message", "stop_reason": "end_turn", "content": [{"type": "text", "text": "prompt is too long"}]},
        TimeoutError("context deadline exceeded"),
        sdk_error(anthropic, 401, {"error": {"message": "invalid x-api-key"}}),
        None,
        object(),
    ],
    ids=range(12),
)
def test_throttling_a_bad_output_limit_and_other_errors_are_not_overflow(error):
    assert read_overflow(error) is None
