"""The recall tool at /mcp, through the SDK's own client."""

import asyncio
import json
import re

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from eviction_planner import Planner
from eviction_planner.core.recall.tool import RECALL_ANNOUNCEMENT, RECALL_PARAMETERS_WITH_HANDLE
from support import histories
from support.service import OPENING

FACT = "The spare key hangs behind the boiler in bay QX-7731."
TOKENS = {"billing": "billing-token-0123456789", "support": "support-token-0123456789"}
MENTION = re.compile(r'(\S+) can find the rest(?:, with handle \\"(\w+)\\")?\.')


def function(name, parameters=RECALL_PARAMETERS_WITH_HANDLE):
    return {"type": "function", "name": name, "description": "Looks up.", "parameters": parameters}


def history(rounds=25, fact=FACT):
    page = "\n".join([histories.prose("before", 30), fact, histories.prose("after", 30)])
    return [OPENING, *histories.tool_round("responses", 900, page), *histories.tool_loop("responses", rounds)]


def mention_in(body):
    found = MENTION.findall(json.dumps(body))
    assert "Record of earlier steps" in json.dumps(body) and len(found) <= 1
    return found[0] if found else None


def handle_after(service, provider, messages, task_id="run", **headers):
    tools = [function("evict_recall_evicted")]
    assert service.call("responses", messages, task_id=task_id, headers=headers, tools=tools).status_code == 200
    return mention_in(provider.bodies[-1])[1]


def with_client(service, use, headers=None, mode="auto"):
    async def run():
        async with (
            httpx2.AsyncClient(headers=headers, verify=False) as http,
            Client(streamable_http_client(f"{service.url}/mcp", http_client=http), mode=mode) as client,
        ):
            return await use(client)

    return asyncio.run(run())


def recall(service, handle, query="spare key", **options):
    """The text, and whether it is an error."""
    arguments = {"handle": handle, "query": query}
    result = with_client(service, lambda client: client.call_tool("recall_evicted", arguments), **options)
    return result.content[0].text, result.is_error


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_agent_that_is_given_the_listed_tool_gets_an_evicted_fact_back(service, provider, mode):
    (listed,) = with_client(service, lambda client: client.list_tools(), mode=mode).tools
    service.call("responses", history(), tools=[function(f"mcp__evict__{listed.name}", listed.input_schema)])
    name, handle = mention_in(provider.bodies[-1])

    assert name == "mcp__evict__recall_evicted" and listed.annotations.read_only_hint
    assert FACT not in json.dumps(provider.bodies[-1])
    text, is_error = recall(service, handle, mode=mode)
    assert FACT in text and not is_error


def test_a_handle_outlasts_cuts_and_replicas_but_not_a_purge(start, provider, store_url):
    first, second = start(store=store_url), start(store=store_url)
    handle = handle_after(first, provider, history())

    assert handle_after(second, provider, history(45)) == handle
    assert len(first.planner.store.cuts(task_id="run")) == 2
    assert FACT in recall(first, handle)[0]

    first.planner.purge("run")
    assert handle_after(second, provider, history()) != handle
    assert recall(second, handle)[1]


def test_a_handle_reaches_one_conversation_and_only_for_its_own_caller(start, provider):
    service = start(harness_tokens=TOKENS)
    billing, support = ({"x-evict-token": token} for token in TOKENS.values())
    ours = handle_after(service, provider, history(), **billing, authorization="Bearer key-a")
    theirs = handle_after(service, provider, history(fact="The spare key is lost."), **billing, authorization="key-b")

    assert FACT in recall(service, ours, headers=billing)[0]
    assert FACT not in recall(service, theirs, headers=billing)[0]
    unknown = recall(service, "a" * 16, headers=billing)
    assert unknown[1]
    assert recall(service, ours, headers=support) == unknown
    assert recall(service, ours, headers=billing | {"authorization": "key-b"}) == unknown
    assert recall(service, service.planner.store.tasks()[0].task_id, headers=billing) == unknown


def test_the_services_guards_hold_and_nothing_goes_upstream(start, provider):
    service = start(harness_tokens=TOKENS, max_body_megabytes=1)
    token = {"authorization": f"Bearer {TOKENS['billing']}"}
    ping, large = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}), b" " * (2**20 + 1)

    def status(headers, content=ping):
        kinds = {"content-type": "application/json", "accept": "application/json"}
        return service.http.post("/mcp", content=content, headers=kinds | headers).status_code

    assert status(token) == 200
    assert status({}) == 401
    assert status(token | {"host": "elsewhere.example"}) == 400
    assert status(token | {"origin": "https://elsewhere.example"}) == 403
    assert status(token, large) == status(token, iter([large])) == 413
    assert service.http.get("/mcp", headers=token).status_code == 405
    assert not provider.requests


def test_a_bad_call_is_told_what_is_wrong(service):
    messages = history(fact="The spare key \ud83d is clipped.")
    handle = mention_in(service.planner.fit(messages, task_id="run", model="gpt-4o", tools=[NAMESPACE]).messages)[1]

    async def use(client):
        with pytest.raises(MCPError, match="The only tool is recall_evicted"):
            await client.call_tool("forget", {})
        return await client.call_tool("recall_evicted", {"query": 7})

    assert "`handle` and `query`" in with_client(service, use).content[0].text
    assert "Copy it from the line" in recall(service, "\x00")[0]
    assert "The spare key ? is clipped." in recall(service, f' "{handle.upper()}"')[0]


NAMESPACE = {"type": "namespace", "name": "mcp__evict", "description": "", "tools": [function("recall_evicted")]}
ONLY_A_QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}


@pytest.mark.parametrize(
    ("tools", "opening", "name", "has_handle"),
    [
        ([function("recall_evicted")], [], "recall_evicted", True),
        ([function("evict-recall_evicted") | {"defer_loading": True}], [], "evict-recall_evicted", True),
        ([NAMESPACE], [], "mcp__evict.recall_evicted", True),
        ([], [{"type": "additional_tools", "tools": [NAMESPACE]}], "mcp__evict.recall_evicted", True),
        ([], [{"role": "developer", "content": f"- mcp__evict: {RECALL_ANNOUNCEMENT}"}], "recall_evicted", True),
        ([function("exec", {}) | {"description": RECALL_ANNOUNCEMENT}], [], "recall_evicted", True),
        ([function("ours_recall_evicted", ONLY_A_QUERY)], [], "ours_recall_evicted", False),
        ([function("norecall_evicted"), function("recall_evicted_rows")], [], None, False),
        ([], [{"role": "developer", "content": "There is no recall_evicted."}], None, False),
        ([], [histories.user(RECALL_ANNOUNCEMENT)], None, False),
    ],
)
def test_the_record_names_the_tool_as_the_request_declares_it(tools, opening, name, has_handle):
    with Planner("gpt-4o", store="sqlite://", context_limit=4000) as planner:
        fit = planner.fit([*opening, *history()], task_id="run", tools=[histories.tool("responses", "read"), *tools])
        handle = planner.store.handle("run") if has_handle else ""
    assert mention_in(fit.messages) == (name and (name, handle))


def test_what_comes_back_for_a_persons_turn_rides_in_a_call_that_the_tool_would_take():
    asking = [*history(), {"role": "assistant", "content": "Done."}, histories.user("Where does the spare key hang?")]
    with Planner("gpt-4o", store="sqlite://", context_limit=4000) as planner:
        sent = planner.fit(asking, task_id="run", tools=[function("evict_recall_evicted")]).messages
    (call,) = (each for each in sent if each.get("name") == "evict_recall_evicted")
    assert json.loads(call["arguments"])["handle"] == mention_in(sent)[1]
