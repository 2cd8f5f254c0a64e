"""The JSON API gives what the library gives."""

import json
import threading

from support.histories import prose, user
from support.service import OPENING, long_history

REVIEWER = {"authorization": "Bearer reviewer-a-0123456789"}


def fit(service, messages, **fields):
    body = json.dumps({"model": "gpt-4o", "task_id": "run", "messages": messages, **fields})
    return service.http.post("/v1/fit", content=body, headers={"content-type": "application/json"})


def test_fit_takes_its_arguments_at_the_top_level_and_answers_like_the_library(service):
    history = [*long_history(), user("half \ud83d and \0")]
    reply = fit(service, history, pinned=[2], goal="Find the ledger.", temperature=0).json()

    local = service.planner.fit(history, task_id="run", model="gpt-4o", temperature=0)
    assert (reply["messages"], reply["request"], reply["tokens"]) == (local.messages, local.request, local.tokens)
    assert history[2] in reply["messages"]
    assert history[-1] in reply["messages"]
    assert reply["cut"] == service.http.get("/v1/cuts", params={"task_id": "run"}).json()[0]
    assert fit(service, history).json()["cut"] is None


def test_usage_and_overflow_are_reported_with_the_receipt_to_any_replica(start):
    first, second = start(context_limit=20_000), start(context_limit=20_000)
    fitted = fit(first, long_history()).json()
    usage = {"prompt_tokens": fitted["tokens"], "completion_tokens": 9}
    assert second.http.post("/v1/usage", json={"receipt": fitted["receipt"], "usage": usage}).json()["cost_usd"] > 0
    assert first.http.get("/v1/calls", params={"task_id": "run"}).json()[0]["usage"]["output_tokens"] == 9

    for error, overflowed in (("Rate limit reached", False), ({"error": {"code": "context_length_exceeded"}}, True)):
        reply = second.http.post("/v1/overflow", json={"receipt": fitted["receipt"], "error": error})
        assert reply.json() == {"overflowed": overflowed}
    assert fit(first, long_history()).json()["cut"]["trigger"] == "overflow"


def test_plan_and_continuation(service):
    items = [{"item_id": f"doc{n}", "content": prose(f"doc{n}", 10), "age_in_turns": 9 - n} for n in range(9)]
    plan = service.http.post("/v1/plan", json={"task_id": "a", "items": items, "goal": "Audit.", "keep_tokens": 700})
    assert sorted(plan.json()["kept"] + plan.json()["evicted"]) == [item["item_id"] for item in items]
    assert 0 < len(plan.json()["kept"]) < 9

    body = {"model": "gpt-4o", "task_id": "b", "messages": long_history(), "max_output_tokens": 2000}
    preserved = service.http.post("/v1/continuation", json=body).json()["preserved_elements"]
    assert OPENING["content"] in preserved[0]["content"]


def test_the_recall_tool_comes_in_each_format(service):
    assert "input_schema" in service.http.get("/v1/recall/tool", params={"format": "anthropic"}).json()


def test_a_harness_waits_for_a_review_and_goes_on_with_the_reviewers_edits(start):
    service = start(review=True, reviewer_tokens={"reviewer-a": "reviewer-a-0123456789"})
    path = f"/v1/reviews/{fit(service, long_history()).json()['error']['review_id']}"
    assert service.http.get(path, params={"wait_seconds": 0.01}).json()["status"] == "pending"
    assert len(service.http.get("/v1/reviews", params={"status": "pending"}, headers=REVIEWER).json()) == 1
    assert service.http.post(f"{path}/approve", json={"evict": ["m0"]}, headers=REVIEWER).status_code == 422

    preview = service.http.post(f"{path}/preview", json={"keep": ["m5"]}, headers=REVIEWER).json()
    approval = {"json": {"keep": ["m5"]}, "headers": REVIEWER}
    threading.Timer(0.05, service.http.post, [f"{path}/approve"], approval).start()
    assert service.http.get(path, params={"wait_seconds": 30}).json()["status"] == "approved"

    fitted = fit(service, long_history()).json()
    assert long_history()[6] in fitted["messages"]
    assert fitted["cut"]["events"] == preview["cut"]["events"]


def test_a_mistake_is_named_without_quoting_the_body(service):
    assert fit(service, "secret").json()["error"]["message"] == "body.messages: Input should be a valid list"
    assert fit(service, [OPENING], self=1).status_code == 400
    assert "Content-Type" in service.http.post("/v1/fit", content=b"{}").json()["error"]["message"]


def test_metrics_count_cuts_and_name_no_task(service):
    fit(service, long_history(), task_id="private-name")
    metrics = service.http.get("/metrics").text
    assert 'evict_cuts_total{harness="",model="gpt-4o",strategy="local",trigger="watermark"} 1.0' in metrics
    assert 'evict_fit_seconds_count{harness="",model="gpt-4o"} 1.0' in metrics
    assert "private-name" not in metrics


def test_without_an_upstream_there_is_no_proxy_and_never_a_docs_page(start):
    service = start(upstream=None)
    assert "/v1/fit" in service.http.get("/openapi.json").json()["paths"]
    assert {service.http.get(path).status_code for path in ("/docs", "/redoc", "/v1/models")} == {404}
