"""The record through the proxy, the API and the pages."""

import json

import pytest

from support.pages import ODD_TEXT, ODD_TEXT_SHOWN, TOKENS, Page
from support.provider import ScriptedProvider
from support.service import MODELS, OPENING, eventually, long_history, running

REVIEWER = {"x-evict-token": TOKENS["reviewer-a"]}
MINE, THEIRS = {"authorization": "Bearer my-key"}, {"authorization": "Bearer their-key"}


@pytest.fixture(scope="module")
def provider():
    with ScriptedProvider(window_tokens=3000) as provider:
        yield provider


@pytest.fixture(scope="module")
def service(provider, tmp_path_factory):
    store = f"sqlite:///{tmp_path_factory.mktemp('record') / 'store.db'}"
    models = {"watched": {"model": "gpt-4o", "mode": "shadow"}}
    settings = {"context_limit": 9000, "record": True, "reviewer_tokens": TOKENS, "models": models}
    with running(store=store, upstream=provider.url, **settings) as service:
        yield service


def shown(service, task_id, headers=None):
    def get(path):
        return service.http.get(path, params={"task_id": task_id}, headers=headers).json()

    return [json.dumps(get(f"/v1/record/{call['number']}")) for call in get("/v1/record")]


@pytest.mark.parametrize("format", MODELS)
def test_it_is_what_the_provider_got_the_attempt_that_overflowed_included(service, provider, format):
    before = len(provider.requests)
    for rounds in (2, 21, 22):
        reply = service.call(format, long_history(format, rounds), task_id=format, temperature=0, goal="theirs")
        assert reply.status_code == 200
    assert len(got := provider.requests[before:]) == 4
    assert shown(service, format) == [json.dumps(each.body) for each in got]


@pytest.mark.parametrize("model", ["gpt-4o", "watched"])
def test_an_input_that_is_a_string_stays_one(service, provider, model):
    service.call("responses", "Hello.", task_id=model, model=model, temperature=0)
    assert eventually(lambda: shown(service, model)) == [json.dumps(provider.bodies[-1])]


def test_a_caller_reads_only_the_tasks_that_it_named(service):
    service.call("chat", [OPENING], task_id="private", headers=MINE)
    service.call("chat", long_history(rounds=1), headers=MINE)
    named, unnamed = service.planner.store.recorded_tasks()[-2:]

    def status(task_id, headers):
        return service.http.get("/v1/record/1", params={"task_id": task_id}, headers=headers).status_code

    assert [status("private", MINE), status("private", THEIRS), status(named, THEIRS)] == [200, 404, 404]
    assert shown(service, named, THEIRS) == []
    assert [status(unnamed, MINE), status(unnamed, REVIEWER), status(named, REVIEWER)] == [403, 200, 200]
    assert service.http.get(f"/tasks/{named}/calls/1/request", headers=MINE).status_code == 401


def test_a_tasks_page_leads_to_each_call_and_tells_of_a_gap(service):
    history = [*long_history(rounds=3), {"role": "user", "content": ODD_TEXT}]
    fits = [service.planner.fit(history[:end], task_id="a/b", model="gpt-4o", stop=ODD_TEXT) for end in (1, 3, 8)]
    fits[2].record_usage({"prompt_tokens": 1234, "completion_tokens": 5})
    task = Page(service, "/tasks").follow("a/b")
    assert "The record has 1 gap. At call 3: No call was recorded for step 3." in task.text
    call = task.follow("Call 3")
    assert "Input tokens1,234" in call.text
    assert ODD_TEXT_SHOWN in call.text
    assert call.all("script") == []
    assert call.follow("The exact request").response.json() == fits[2].request
    assert "3 messages" in call.follow("Previous call").text
    assert Page(service, "/tasks/a!2Fb/calls/9").status == 404
