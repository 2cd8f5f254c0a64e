"""What a fleet's features add to a call, and how they grow: `python -m eviction_planner.evals.benchmarks.fleet`."""

import secrets
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import typer

from eviction_planner.core.planner import Planner
from eviction_planner.evals.benchmarks.calls import MODEL, seconds, tool_loop
from eviction_planner.evals.scenarios.generate import scenarios
from eviction_planner.schemas.base import Json

SIZES = 100, 1_000
_HELLO = [{"role": "user", "content": "Work."}]


def _call_ms(planner: Planner, messages: list[Json], **arguments: Any) -> float:
    fit = partial(planner.fit, task_id=secrets.token_hex(8), **arguments)
    return 1e3 * median(seconds(partial(fit, messages[:end])) for end in range(4, len(messages), 2))


def ordinary_calls(new: Callable[..., Planner]) -> None:
    messages, cap = tool_loop(scenarios(), 60_000), {"max_run_tokens": 10**12}
    cases: dict[str, tuple[Json, Json]] = {
        "plain": ({}, {}),
        "with a scorer model, far from a cut": ({"scorer_model": MODEL, "context_limit": 10**6}, {}),
        "with a parent and a user": ({}, {"parent_task_id": "lead", "user": "someone"}),
        **{
            f"with {size} tables": ({"models": {f"m{n}": {"max_steps": 5} for n in range(size)}}, {})
            for size in (10, 100)
        },
        "under a cap": (cap, {}),
    }
    for label, (settings, arguments) in cases.items():
        with new(**settings) as planner:
            print(f"A call, {label}: {_call_ms(planner, messages, **arguments):.2f} ms")
    for size in SIZES:
        with new(**cap) as planner:
            lead = secrets.token_hex(8)
            for number in range(size):
                planner.store.link(f"{lead}-{number}", lead, ())
            print(
                f"A call, under a cap, in a tree of {size}: {_call_ms(planner, messages, parent_task_id=lead):.2f} ms"
            )


def erasure(new: Callable[..., Planner]) -> None:
    for size in SIZES:
        with new() as planner:
            user = secrets.token_hex(8)
            for number in range(size):
                planner.fit(_HELLO, task_id=f"{user}-{number}", user=user)
            started = time.perf_counter()
            planner.purge_user(user)
            print(f"Erasing a user of {size} tasks: {time.perf_counter() - started:.2f} s")


def main(store: str | None = None) -> None:
    """`--store` is a scratch store. By default, a temporary SQLite file."""
    with tempfile.TemporaryDirectory() as folder:
        new = partial(Planner, MODEL, store=store or f"sqlite:///{folder}/store.db")
        ordinary_calls(new)
        erasure(new)


if __name__ == "__main__":
    typer.run(main)
