"""What each provider demands of a scorer's requests, through real LiteLLM against a scripted server."""

import json
import time
from email.utils import formatdate

import pytest

from eviction_planner.core.models.waits import wait_seconds
from eviction_planner.core.scoring.session import score_inventory
from eviction_planner.schemas.plan import InventoryItem
from eviction_planner.schemas.settings import Settings
from support import replies
from support.provider import Raw
from support.scorer import Prompt, ScriptedScorer, valid

ITEMS = [InventoryItem(item_id=f"m{number}", content_summary="read a page", tokens=100) for number in range(5)]


def score(server, model, **given):
    settings = Settings(**server.settings(model) | given)
    return score_inventory("run", None, settings, ITEMS, goal="Balance it.", latest="", keep_tokens=200).scoring


class AnyRoute(ScriptedScorer):
    """Answers with `respond(body)`, or else validly as Chat Completions or as Ollama would."""

    def __init__(self, respond=lambda body: None):
        super().__init__()
        self.respond, self.asked = respond, []

    def answer(self, received):
        if received.path.endswith("/api/show"):
            return Raw(200, {})
        self.asked.append(body := json.loads(received.raw))
        if refusal := self.respond(body):
            return refusal
        if received.path.endswith("/api/chat"):
            text = json.dumps(valid(Prompt(body["messages"][-1]["content"], body["model"])))
            return Raw(200, {"message": {"role": "assistant", "content": text}, "done": True})
        received.path = "/v1/chat/completions"
        return super().answer(received)


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "2"}, "", 1.5),
        ({"retry-after": "7"}, "", 7),
        ({}, '{"@type": "google.rpc.RetryInfo", "retryDelay": "34s"}', 34),
        ({}, "Rate limit reached. Please try again in 1m2.5s.", 62.5),
        ({}, "Please try again in 250ms.", 0.25),
        ({"retry-after": "soon"}, "Try again in ...s", 0),
    ],
)
def test_each_kind_of_wait_hint_is_read(headers, message, seconds):
    assert wait_seconds(headers, message) == seconds


def test_a_wait_may_be_given_as_a_date():
    assert 3000 < wait_seconds({"retry-after": formatdate(time.time() + 3600, usegmt=True)}, "") <= 3600


def test_the_next_try_comes_no_sooner_than_the_provider_asks():
    asked_at = []

    def respond(body):
        asked_at.append(time.monotonic())
        return Raw(429, {"error": {"message": "Slow down."}}, {"retry-after-ms": "700"}) if len(asked_at) == 1 else None

    with AnyRoute(respond) as server:
        assert score(server, "gpt-4o-mini").strategy == "model"
    assert asked_at[1] - asked_at[0] >= 0.7


def test_a_wait_that_outlasts_the_deadline_is_not_sat_out_or_ignored():
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "3600s"}]
    quota = Raw(429, {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Quota.", "details": details}})
    with AnyRoute(lambda body: quota) as server:
        scoring = score(server, "gemini/gemini-2.5-flash")
    assert (scoring.strategy, len(server.asked)) == ("oldest_first", 1)
    assert "a wait of 3600 s" in scoring.fallback_reason


@pytest.mark.parametrize(
    ("model", "field", "message"),
    [
        (
            "azure/prod",
            "max_tokens",
            "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        ),
        ("openai/behind-a-gateway", "response_format", "This response_format type is unavailable now"),
    ],
)
def test_a_parameter_that_a_deployment_refuses_is_sent_once_and_costs_no_try(model, field, message):
    with AnyRoute(lambda body: field in body and replies.error("chat", 400, message)) as server:
        for _ in range(2):
            scoring = score(server, model)
            assert (scoring.strategy, len(scoring.attempts)) == ("model", 1)
    assert [field in body for body in server.asked] == [True, False, False]
    assert all(body.get("max_tokens") or body["max_completion_tokens"] for body in server.asked)


def test_deepseek_scores_at_the_first_try_although_it_takes_no_schema():
    refusal = replies.error("chat", 400, "This response_format type is unavailable now")
    with AnyRoute(lambda body: "json_schema" in body.get("response_format", ()) and refusal) as server:
        scoring = score(server, "deepseek/deepseek-chat")
    assert (scoring.strategy, len(scoring.attempts)) == ("model", 1)


@pytest.mark.parametrize(("limit", "num_ctx"), [(None, 8192), (32_000, 32_000)])
def test_ollama_is_told_the_window_that_the_prompt_was_written_for(limit, num_ctx, monkeypatch):
    with AnyRoute() as server:
        monkeypatch.setenv("OLLAMA_API_BASE", server.url)  # LiteLLM asks it about the model
        scoring = score(server, "ollama_chat/llama3.1", scorer_api_base=server.url, scorer_context_limit=limit)
    assert scoring.strategy == "model"
    assert server.asked[0]["options"]["num_ctx"] == num_ctx
