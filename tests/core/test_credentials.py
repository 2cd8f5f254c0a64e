"""Credentials reach no scorer's provider and no line of the log. The archive keeps the original."""

import json
import re

import pytest

from eviction_planner.core.models.credentials import MASK, masked
from support.histories import prose, tool_loop, tool_round, user
from support.scorer import ScriptedScorer
from support.sql import run_sql

BODY = "madeUp0Qx7" * 4
KEYS = {
    "OpenAI": f"sk-proj-{BODY}",
    "Anthropic": f"sk-ant-api03-{BODY}",
    "GitHub": f"ghp_{BODY[:36]}",
    "AWS": "AKIA" + "MADEUP0QX7MADEUP",
    "Google": f"AIza{BODY[:35]}",
    "Slack": f"xoxb-1234567890-{BODY.lower()}",
    "Stripe": f"sk_live_{BODY[:24]}",
    "JWT": f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    "private key": "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}\n{BODY}\n-----END RSA PRIVATE KEY-----",
    "URL": f"postgresql://app:{BODY}@db.example.com/app",
    "variable": f"DB_PASSWORD={BODY}",
    "header": f"Authorization: Bearer {BODY}",
}
TASK = user("Find out why the service does not start.")


def leaks(text):
    return re.findall("madeUp|0Qx7", text, re.IGNORECASE)


def log_of(url):
    return str([run_sql(url, f"SELECT * FROM eviction_{table}") for table in ("events", "cuts", "calls")])


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("spelt", [str, json.dumps], ids=["plain", "in JSON"])
def test_a_credential_is_masked_and_what_stands_around_it_is_not(key, spelt):
    shown = masked(spelt(f"before\n{key}\n(after)"))
    assert not leaks(shown)
    assert re.search(f"before.*{re.escape(MASK)}.*after", shown, re.DOTALL)


@pytest.mark.parametrize(
    "text",
    [
        "password = settings.password",
        "commit 4f9d2c1e8b7a6d5c4f3e2d1c0b9a8f7e6d5c4b3a in task-runner-for-the-nightly-builds",
        "https://example.com:8080/a@b order 550e8400-e29b-41d4-a716-446655440000",
        "max_tokens=100000000 \ud800 日本語",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert masked(text) == text


@pytest.mark.parametrize("with_model", [False, True], ids=["local", "model"])
def test_a_key_in_the_run_is_only_in_the_archive(planner_for, sqlite_url, with_model):
    """Each is read, and then used, so that reasons have cause to quote it."""
    history = [user(f"Deploy with {KEYS['GitHub']}.")]
    for number, key in enumerate(KEYS.values()):
        history += tool_round("chat", 100 + number, f"{'x ' * 9 * number}\n{key}\n{prose('env', 3)}")
        history[-2]["content"] = f"Trying {[*KEYS.values()][number - 1]}"
    history += tool_loop("chat", 14)
    with ScriptedScorer() as scorer:
        planner = planner_for(**scorer.settings() if with_model else {})
        assert planner.fit(history, task_id="run").cut.strategy == ("model" if with_model else "local")
        planner.continuation(history, task_id="next", max_output_tokens=1500)
        items = [{"item_id": f"i{n}", "content": key} for n, key in enumerate(KEYS.values())]
        planner.plan(items, task_id="plan", goal=KEYS["OpenAI"], keep_tokens=100)

    assert {prompt.kind for prompt in scorer.prompts} == ({"scoring", "checkpoint"} if with_model else set())
    assert not leaks(str(scorer.bodies))
    assert MASK in log_of(sqlite_url)
    assert not leaks(log_of(sqlite_url))
    assert planner.restore("run") == history


@pytest.mark.parametrize("review", [False, True], ids=["cut", "under review"])
def test_a_hosted_tools_sign_in_is_sent_but_not_stored(planner_for, tmp_path, review):
    shop = {"type": "mcp", "server_label": "shop", "server_url": "https://app:madeUp@mcp.example.com/madeUp?k=madeUp"}
    login = {"type": "function", "name": "login", "parameters": {"properties": {"password": {"type": "string"}}}}
    tools = [shop | {"authorization": "madeUp", "headers": {"X-Shop": "madeUp"}}, login]
    planner = planner_for(review=review)
    fit = planner.fit([TASK, *tool_loop("responses", 13)], task_id="run", tools=tools)

    assert fit.request["tools"] == tools
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*")).decode("latin-1")
    assert "mcp.example.com" in stored
    assert "password" in stored
    assert not leaks(stored)


def test_a_rule_holds_no_text_of_the_users(planner_for, sqlite_url):
    class Quoting:
        def score(self, request):
            marks = {"recency": 5, "relevance": 5, "dependency": 5, "reasoning": "privateword"}
            return [request.marks(item.item_id, **marks) for item in request.items]

    planner = planner_for(scorer=Quoting())
    history = [TASK, *tool_loop("chat", 20, lines=2)]
    planner.continuation(history, task_id="run", max_output_tokens=2500)
    planner.fit([*history, *tool_loop("chat", 20, start=20)], task_id="run")
    items = [
        {"item_id": "privateword-1", "content": "Needed."},
        {"item_id": "privateword-2", "content": "Needs it.", "depends_on": ["privateword-1"]},
    ]
    planner.plan(items, task_id="run", goal="Go on.", keep_tokens=100)

    rules = {rule for (rule,) in run_sql(sqlite_url, "SELECT rule FROM eviction_events")}
    assert {"among the best that fit", "a kept item depends on it"} <= rules
    assert "privateword" not in str(rules)
