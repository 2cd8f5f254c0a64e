"""Times the review pages on a large synthetic store: `python -m eviction_planner.evals.benchmarks.pages`."""

import os
import random
import secrets
import tempfile
import time
from statistics import median

import httpx

from eviction_planner.core.planner import Planner
from eviction_planner.evals.benchmarks.proxy import evict_serve
from eviction_planner.schemas.base import Json

ITEMS = 1000
PLANS = 100
CALLS = 5000
REPEATS = 5
WINDOW_TOKENS = 200_000


def _history() -> list[Json]:
    """A task and 999 rounds, which together pass the high mark."""
    chance = random.Random(0)
    messages: list[Json] = [{"role": "user", "content": "Find the invoices that were paid twice."}]
    for number in range(ITEMS - 1):
        rows = (f"INV-{chance.randrange(10**5)} paid {chance.randrange(10**4)} euros by transfer" for _ in range(14))
        call = {"id": f"call_{number}", "type": "function", "function": {"name": "next_page", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "\n".join(rows)})
    return messages


def _fill(store: str) -> list[str]:
    """One task with all the events and calls, and others with a pending review each, whose addresses are returned."""
    history = _history()
    with Planner("gpt-4o", store=store) as planner:
        for plan in range(PLANS):
            items = [{"item_id": f"d{n}", "content_summary": f"Invoice {plan}-{n}.", "tokens": 9} for n in range(ITEMS)]
            planner.plan(items, task_id="long", goal="Find the invoice.", keep_tokens=ITEMS)
        fit = planner.fit(history[:1], task_id="long")
        for _ in range(CALLS):
            fit.record_usage({"prompt_tokens": fit.tokens, "completion_tokens": 20})
    with Planner("gpt-4o", store=store, context_limit=WINDOW_TOKENS, review=True) as planner:
        for number in range(REPEATS):
            planner.fit(history, task_id=f"wide-{number}")
        return [f"/reviews/{review.id}" for review in planner.reviews.list()]


def _milliseconds(client: httpx.Client, url: str, form: dict[str, str] | None) -> float:
    started = time.perf_counter()
    client.request("POST" if form else "GET", url, data=form, follow_redirects=True).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    token = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder:
        store = f"sqlite:///{folder}/store.db"
        reviews = _fill(store)
        review = reviews[0]
        pages = {
            "The queue": "/",
            f"A review of {ITEMS:,} items, with a new edit": review,
            "Another page of that review": f"{review}?page=2",
            "The list of tasks": "/tasks",
            f"A task with {CALLS:,} calls and {PLANS * ITEMS:,} events": "/tasks/long",
            f"A cut of {ITEMS:,} items": "/cuts/1",
            "Why is it gone, in that task": "/why?task=long&text=invoice+50-500",
        }
        with (
            evict_serve("--store", store, env=os.environ | {"EVICT_REVIEWER_TOKENS__TIMER": token}) as served,
            httpx.Client(base_url=served.url, headers={"x-evict-token": token}, timeout=60, trust_env=False) as client,
        ):
            opening_ms = median(_milliseconds(client, url, None) for url in reviews)
            print(f"A review of {ITEMS:,} items, opened for the first time: {opening_ms:.0f} ms")
            for name, url in pages.items():
                forms = [{f"item.m{2 * n + 1}": "keep"} if url == review else None for n in range(REPEATS)]
                print(f"{name}: {median(_milliseconds(client, url, form) for form in forms):.0f} ms")


if __name__ == "__main__":
    main()
