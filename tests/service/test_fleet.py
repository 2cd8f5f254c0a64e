"""One service for many models, harnesses, users and sub-agents."""

import json
import time

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from eviction_planner import InvalidSettings
from eviction_planner.cli.main import app
from support.provider import ScriptedProvider
from support.scorer import ScriptedScorer
from support.service import OPENING, PATHS, eventually, long_history, request

TOKENS = {"billing": "billing-token-0123456", "support": "support-token-0123456"}
REVIEWER = {"reviewer-a": "reviewer-token-0123456"}
AS_REVIEWER = {"x-evict-token": REVIEWER["reviewer-a"]}


def of(harness, **headers):
    return {"x-evict-token": TOKENS[harness], **headers}


def task_ids(service):
    return sorted(task.task_id for task in service.planner.store.tasks())


def metric(service, name, **labels):
    families = text_string_to_metric_families(service.http.get("/metrics", headers=AS_REVIEWER).text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_each_harness_gets_its_own_settings_and_cannot_choose_anothers(start, provider):
    harnesses = {"billing": {"context_limit": 100_000, "max_steps": 26}}
    service = start(harness_tokens=TOKENS, harnesses=harnesses)
    replies = [service.call("chat", long_history(), headers=of(name), harness="billing") for name in TOKENS]
    assert ["x-evict-cut" in reply.headers for reply in replies] == [False, True]
    longer = request("chat", long_history(rounds=26), task_id="run")
    assert [service.http.post("/v1/fit", json=longer, headers=of(name)).status_code for name in TOKENS] == [402, 200]


def test_a_table_for_a_harness_without_a_token_is_refused(start):
    with pytest.raises(InvalidSettings, match="biling"):
        start(harness_tokens=TOKENS, harnesses={"biling": {"max_steps": 5}})


def test_each_format_goes_to_its_own_upstream_and_to_no_other(start, provider):
    with ScriptedProvider() as other:
        service = start(upstream=None, upstreams={"chat": provider.url, "anthropic": other.url})
        statuses = [service.call(format, [OPENING]).status_code for format in ("chat", "anthropic", "responses")]
        service.http.get("/v1/models", headers={"anthropic-version": "2023-06-01"})
        service.http.get("/v1/models")
        assert service.http.get("/v1beta/models", headers={"x-goog-api-key": "key"}).status_code == 404
    assert statuses == [200, 200, 404]
    assert [each.path for each in provider.requests] == [PATHS["chat"], "/v1/models"]
    assert [each.path for each in other.requests] == [PATHS["anthropic"], "/v1/models"]


def test_a_harness_may_have_an_upstream_of_its_own(start, provider):
    with ScriptedProvider() as other:
        service = start(harness_tokens=TOKENS, harnesses={"support": {"upstream": other.url}})
        service.call("chat", [OPENING], headers=of("support"))
    assert (len(provider.requests), len(other.requests)) == (0, 1)


def test_a_deployment_is_fitted_and_priced_as_its_model_and_keeps_its_name(start, provider):
    service = start(context_limit=None, models={"prod": {"model": "gpt-4"}})
    reply = service.call("chat", long_history(rounds=50), task_id="run", model="prod")
    (call,) = eventually(lambda: service.planner.store.calls("run"))
    assert ("x-evict-cut" in reply.headers, provider.bodies[0]["model"]) == (True, "prod")
    assert (call.model, call.cost_usd > 0) == ("gpt-4", True)


def test_a_parents_header_joins_caps_pages_and_purges_and_stays_with_its_caller(start, provider):
    service = start(harness_tokens=TOKENS, reviewer_tokens=REVIEWER, max_steps=5)
    service.call("chat", long_history(rounds=3), task_id="lead", headers=of("billing"))
    helpers = [
        service.call("chat", long_history(rounds=1), task_id="helper", headers=of(name, **{"x-parent-task-id": "lead"}))
        for name in TOKENS
    ]
    assert [reply.status_code for reply in helpers] == [402, 200]
    assert "x-parent-task-id" not in provider.requests[-1].headers
    assert "helper~billing" in service.http.get("/tasks/lead~billing", headers=AS_REVIEWER).text
    assert "Sub-agent of" in service.http.get("/tasks/helper~billing", headers=AS_REVIEWER).text
    assert "helper~support" in service.http.get("/tasks/lead~support", headers=AS_REVIEWER, follow_redirects=True).text
    service.http.post("/v1/purge", json={"task_id": "lead~billing"}, headers=AS_REVIEWER)
    assert task_ids(service) == ["helper~support"]


def test_a_trees_cap_outlasts_a_rotated_credential_and_counts_each_step_once(start):
    service = start(max_steps=7)

    def call(task_id, rounds, key):
        headers = {"x-api-key": key} | ({"x-parent-task-id": "lead"} if task_id == "helper" else {})
        history = long_history(rounds=rounds, start=100 * (task_id == "helper"))
        return service.call("chat", history, task_id=task_id, headers=headers).status_code

    steps = [("lead", 1, "old"), ("helper", 1, "old"), ("helper", 2, "new"), ("lead", 2, "new"), ("lead", 3, "new")]
    assert [call(*each) for each in steps] == [200] * 5
    assert call("helper", 3, "new") == 402


def test_a_named_run_whose_history_the_provider_holds_is_billed_and_capped(start, provider):
    service = start(max_run_tokens=60)
    statuses = []
    for number in range(8):
        said = [{"role": "user", "content": f"Turn {number} of the talk."}]
        statuses.append(service.call("responses", said, task_id="run", previous_response_id="held").status_code)
    assert (statuses[0], statuses[-1]) == (200, 402)


@pytest.mark.parametrize(
    ("format", "naming"),
    [
        ("chat", {"user": "user-7"}),
        ("responses", {"safety_identifier": "user-7"}),
        ("anthropic", {"metadata": {"user_id": "user-7"}}),
        ("chat", {"headers": {"x-evict-user": "user-7"}}),
    ],
)
def test_an_end_user_is_erased_by_whatever_named_them(start, provider, tmp_path, format, naming):
    service = start(reviewer_tokens=REVIEWER)
    history = [*long_history(format), {"role": "user", "content": "privateword"}]
    service.call(format, history, task_id="theirs", **naming)
    service.call("chat", long_history(), task_id="helper", headers={"x-parent-task-id": "theirs"})
    service.call("chat", long_history(), task_id="others", user="user-8")
    eventually(lambda: len(service.planner.store.calls(None)) == 3)

    assert service.http.post("/v1/purge", json={"user_id": "user-7"}).status_code == 401
    erased = service.http.post("/v1/purge", json={"user_id": "user-7"}, headers=AS_REVIEWER)
    assert (erased.json(), task_ids(service)) == ({"task_ids": ["helper", "theirs"]}, ["others"])
    assert not [
        path for path in tmp_path.iterdir() if b"privateword" in path.read_bytes() or b"user-8" in path.read_bytes()
    ]
    assert service.http.post("/v1/purge", json={"user_id": "user-7"}, headers=AS_REVIEWER).status_code == 404
    assert "x-evict-user" not in provider.requests[0].headers


def test_the_command_erases_a_user_in_one_harness_or_in_all(start, sqlite_url):
    service = start(harness_tokens=TOKENS)
    for name in TOKENS:
        service.call("chat", [OPENING], task_id="run", headers=of(name), user="42")
    purge = ["purge", "--store", sqlite_url, "--user", "42"]
    assert CliRunner().invoke(app, [*purge, "--dry-run"]).output.count("Would purge") == 2
    assert CliRunner().invoke(app, [*purge, "--harness", "billing"]).output == "Purged task run~billing.\n"


def test_the_service_purges_idle_tasks_by_itself(start):
    service = start(retain_days=1.5 / 86_400, reviewer_tokens=REVIEWER)
    service.call("chat", long_history(), task_id="idle")
    started = time.monotonic()
    while "idle" in task_ids(service):
        service.call("chat", [OPENING], task_id="busy")
        assert time.monotonic() - started < 60
    assert [purge.task_id for purge in service.planner.store.purges()] == ["idle"]
    assert metric(service, "evict_retention_timestamp_seconds") > 0


def test_metrics_tell_whose_cuts_fell_back_what_the_scorer_cost_and_who_waits(start):
    with ScriptedScorer(401) as scorer:
        harnesses = {"billing": scorer.settings(), "support": {"review": True}}
        service = start(harness_tokens=TOKENS, reviewer_tokens=REVIEWER, harnesses=harnesses)
        for task_id in ("first", "second"):
            service.call("chat", long_history(), task_id=task_id, headers=of("billing"))
        service.call("chat", long_history(), headers=of("support"), model="made-up-by-a-caller")
    whose = {"model": "gpt-4o", "harness": "billing"}
    assert (metric(service, "evict_cuts_total", **whose), metric(service, "evict_fallbacks_total", **whose)) == (2, 1)
    assert metric(service, "evict_scorer_wait_seconds_count", **whose) == 2
    assert metric(service, "evict_scorer_cost_usd_total", **whose) == pytest.approx(
        sum(cut.scorer_cost_usd for cut in service.planner.store.cuts())
    )
    assert (metric(service, "evict_pending_reviews"), metric(service, "evict_fit_seconds_count", model="other")) == (
        1,
        1,
    )


def test_a_cut_its_scorer_requests_and_its_write_are_in_the_callers_trace_without_content(start, monkeypatch):
    tracing, exported = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(exported))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracing)
    trace_id, span_id = "ab" * 16, "cd" * 8
    with ScriptedScorer(500) as scorer:
        service = start(**scorer.settings())
        service.call("chat", [OPENING], headers={"traceparent": f"00-{'ef' * 16}-{span_id}-01"})
        service.call("chat", long_history(), task_id="private", headers={"traceparent": f"00-{trace_id}-{span_id}-01"})
    spans = [each for each in exported.get_finished_spans() if each.instrumentation_scope.name == "eviction_planner"]
    names = {each.context.span_id: each.name for each in exported.get_finished_spans()}
    assert {each.context.trace_id for each in spans} == {int(trace_id, 16)}
    assert {each.name for each in spans} == {
        "evict score",
        "chat gpt-4o-mini",
        "evict wait",
        "evict cut",
        "evict write",
    }
    assert {(each.name, names.get(each.parent.span_id)) for each in spans} >= {
        ("chat gpt-4o-mini", "evict score"),
        ("evict write", "evict cut"),
    }
    failed, answered, *_ = (each.attributes for each in spans if each.name.startswith("chat"))
    assert (failed["error.type"], answered["gen_ai.provider.name"]) == ("InternalServerError", "openai")
    assert answered["gen_ai.usage.input_tokens"] > 0
    said = json.dumps([[dict(each.attributes), each.events, each.status.description] for each in spans])
    assert not [word for word in ("private", "ledger", "scripted") if word in said.lower()]
