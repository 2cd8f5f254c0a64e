"""Wrote the other files in this folder, with the code of commit 4ca61a1. All the content is synthetic.

Do not run it with later code: the files stand for stores that users already have. To cover a later release, copy
the folder and run this there, with that release installed and `tests` on PYTHONPATH.
"""

import json
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from eviction_planner import Planner, ReviewPending
from support.postgres import Cluster, postgres_folder
from support.scorer import ScriptedScorer

HERE = Path(__file__).parent
SETTINGS = {"model": "gpt-4o", "context_limit": 1500}
SYSTEM, GOAL = "You check deliveries for a plant nursery.", "Check every crate, and report the damaged ones."
PLANTS = ("fern", "ivy", "basil", "aloe", "thyme", "sage", "mint")
SCHEMA = {"type": "object", "properties": {"crate": {"type": "integer"}}}
FIELDS = {
    "chat": {"tools": [{"type": "function", "function": {"name": "inspect", "parameters": SCHEMA}}]},
    "anthropic": {
        "model": "claude-sonnet-4-5",
        "max_tokens": 100,
        "system": SYSTEM,
        "tools": [{"name": "inspect", "input_schema": SCHEMA}],
    },
    "responses": {"instructions": SYSTEM, "tools": [{"type": "function", "name": "inspect", "parameters": SCHEMA}]},
}
ITEMS = [
    {"item_id": "policy", "content": "Damaged crates go back to the grower.", "tags": ["IMMUTABLE"]},
    {"item_id": "prices", "content_summary": "Last year's price list", "tokens": 3000, "age_in_turns": 12},
    {"item_id": "report", "content_summary": "The damage report", "tokens": 800, "depends_on": ["policy"]},
]
PLAN = {"items": ITEMS, "goal": GOAL, "keep_tokens": 1000}
ROUNDS = 26


def tool_round(form, number):
    lines = [f"Crate {number} has the seal ZX{7000 + 37 * number} and came from Orléans."]
    lines += [f"Tray {tray} holds {number + 3 * tray} pots of {PLANTS[(number + tray) % 7]}." for tray in range(1, 7)]
    call_id, arguments, result = f"call_{number}", {"crate": number}, "\n".join(lines)
    if form == "anthropic":
        use = {"type": "tool_use", "id": call_id, "name": "inspect", "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    function = {"name": "inspect", "arguments": json.dumps(arguments)}
    if form == "responses":
        return [
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    calls = [{"id": call_id, "type": "function", "function": function}]
    return [
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def history(form):
    opening = [{"role": "system", "content": SYSTEM}] * (form == "chat") + [{"role": "user", "content": GOAL}]
    return opening + [message for number in range(1, ROUNDS + 1) for message in tool_round(form, number)]


HISTORIES = {form: history(form) for form in FIELDS}


def fit(planner, task_id, form, length):
    return planner.fit(HISTORIES[form][:length], task_id=task_id, **FIELDS[form])


def run_until(planner, task_id, form, is_done):
    for length in range(len(HISTORIES[form]) - 2 * (ROUNDS - 4), len(HISTORIES[form]), 2):
        sent = fit(planner, task_id, form, length)
        sent.record_usage({"prompt_tokens": sent.tokens, "completion_tokens": 12})
        if is_done():
            return {"format": form, "length": length}
    raise AssertionError(f"The history is too short for {task_id}.")


def continuation(planner, task_id):
    return planner.continuation(HISTORIES["chat"][:10], task_id=task_id, max_output_tokens=700)


def fill(url):
    """The tasks that were left running, and how far each got."""
    tasks = {}

    def cut(planner, task_id, form, count=1):
        return run_until(planner, task_id, form, lambda: len(planner.store.cuts(task_id=task_id)) == count)

    with ScriptedScorer() as scorer, Planner(store=url, **SETTINGS, **scorer.settings()) as planner:
        tasks["chat"] = cut(planner, "chat", "chat", count=2)
    with Planner(store=url, **SETTINGS) as planner:
        cut(planner, "purged", "chat")
        planner.purge("purged")
        for form in ("anthropic", "responses"):
            tasks[form] = cut(planner, form, form)
        planner.plan(**PLAN, task_id="plan")
        continuation(planner, "continuation")
    with Planner(store=url, review=True, **SETTINGS) as planner:
        for name in ("pending", "approved"):
            tasks[name] = run_until(planner, name, "chat", lambda name=name: planner.reviews.list(task_id=name))
        (review,) = planner.reviews.list(task_id="approved")
        planner.reviews.approve(review.id, reviewer="reviewer-a", note="Crate 1 stays.", keep=["m2"])
        with suppress(ReviewPending):
            planner.plan(**PLAN, task_id="pending-plan")
        with suppress(ReviewPending):
            continuation(planner, "pending-continuation")
    return tasks


def observe(url, tasks):
    """What this release does next. It changes the store, so it runs after the dump."""
    with Planner(store=url, **SETTINGS) as planner:
        verified = planner.store.verify()
        assert not verified.problems
        log = [[cut.task_id, cut.kind, cut.evicted] for cut in planner.store.cuts()]
        calls = len(planner.store.calls(None))
        (pending,) = planner.reviews.list(task_id="pending")
        planner.reviews.approve(pending.id, reviewer="reviewer-b")
        for task_id, task in tasks.items():
            task["next_request"] = fit(planner, task_id, task["format"], task["length"] + 2).request
    return verified.head_hash, {"entries": verified.entries, "log": log, "calls": calls, "tasks": tasks}


def dump_sqlite(path):
    """Python's own dump cannot restore an FTS5 table. Making one also makes its inner tables, which are refilled."""
    with closing(sqlite3.connect(path)) as database:
        objects = database.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL").fetchall()
        inner = re.compile("sqlite_sequence|eviction_search_(data|idx|config|docsize)")
        lines = [f"{sql};" for _, name, sql in objects if not inner.fullmatch(name)]
        tables = [name for kind, name, sql in objects if kind == "table" and "VIRTUAL" not in sql]
        for name in sorted(tables):
            lines += [f"DELETE FROM {name};"] if inner.fullmatch(name) else []
            quoted = ", ".join(f'quote("{column[1]}")' for column in database.execute(f"PRAGMA table_info({name})"))
            rows = database.execute(f"SELECT {quoted} FROM {name}")
            lines += [f"INSERT INTO {name} VALUES ({', '.join(row)});" for row in rows]
    return "\n".join(["BEGIN;", *lines, "COMMIT;\n"])


def dump_postgres(url):
    """Without the session's settings and the schema's name, so that it loads into any schema."""
    command = [postgres_folder() / "pg_dump", "--inserts", "--no-owner", url]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    kept = [line for line in lines if line and not line.startswith(("--", "\\", "SET ", "SELECT pg_catalog.set_"))]
    return "\n".join([*kept, ""]).replace("public.", "")


def main():
    heads, outcomes = {}, []
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster:
        for name, url in {"sqlite": f"sqlite:///{folder}/store.db", "postgresql": cluster.url}.items():
            tasks = fill(url)
            dump = dump_sqlite(f"{folder}/store.db") if name == "sqlite" else dump_postgres(url)
            (HERE / f"{name}.sql").write_text(dump, encoding="utf-8")
            heads[name], outcome = observe(url, tasks)
            outcomes.append(outcome)
    assert outcomes[0] == outcomes[1]
    given = {"settings": SETTINGS, "fields": FIELDS, "plan": PLAN, "histories": HISTORIES}
    for name, content in {"given": given, "expected": {"heads": heads, **outcomes[0]}}.items():
        (HERE / f"{name}.json").write_text(json.dumps(content, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
