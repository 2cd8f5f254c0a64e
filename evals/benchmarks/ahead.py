"""What scoring ahead saves and costs: `python -m eviction_planner.evals.benchmarks.ahead [RECORDINGS...]`.

The scorer is a script that takes as long as ten of the agent's steps for each request.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from eviction_planner.core.models.tokens import counter_for
from eviction_planner.core.planner import Planner
from eviction_planner.evals.benchmarks.calls import MODEL, tool_loop
from eviction_planner.evals.benchmarks.slow_scorer import slow_scorer
from eviction_planner.evals.recordings.loading import load
from eviction_planner.evals.recordings.recording import Recording, texts_of
from eviction_planner.evals.scenarios.generate import scenarios

SCORER_STEPS = 10


@dataclass
class Totals:
    slowest_seconds: float = 0.0
    strategies: Counter[str] = field(default_factory=Counter)
    scorer_tokens: int = 0
    unused_tokens: int = 0
    unseen_tokens: int = 0
    """Of the items that left with local marks."""
    evicted_tokens: int = 0


def replay(runs: Iterable[tuple[Recording, int]], step_seconds: float, **settings: Any) -> Totals:
    """Each run comes with its window, and gets a planner that has yet to time its scorer."""
    totals = Totals()
    with tempfile.TemporaryDirectory() as folder:
        for number, (run, window_tokens) in enumerate(runs):
            with Planner(
                MODEL, context_limit=window_tokens, store=f"sqlite:///{folder}/{number}.db", **settings
            ) as planner:
                for length in run.call_positions:
                    started = time.perf_counter()
                    planner.fit(run.messages[:length], task_id="run", format=run.format, **run.fields)
                    totals.slowest_seconds = max(totals.slowest_seconds, time.perf_counter() - started)
                    time.sleep(step_seconds)
                _add_log(totals, planner)
    return totals


def _add_log(totals: Totals, planner: Planner) -> None:
    while any(each.status == "running" for each in planner.store.unused_preparations("run")):
        time.sleep(0.01)
    unused_tokens = sum(each.scorer_tokens for each in planner.store.unused_preparations("run"))
    totals.unused_tokens += unused_tokens
    totals.scorer_tokens += unused_tokens
    for cut in planner.store.cuts(task_id="run"):
        totals.strategies[cut.strategy] += 1
        totals.scorer_tokens += sum(a.input_tokens + a.output_tokens for a in (*cut.attempts, *cut.checkpoint_attempts))
        left = [event for event in cut.events if event.action in ("excerpted", "evicted")]
        totals.evicted_tokens += sum(event.tokens for event in left)
        totals.unseen_tokens += sum(event.tokens for event in left if "scored locally" in event.reasoning)


def waiting(recordings: list[Recording], window_tokens: int, step_seconds: float) -> None:
    run = [(Recording("loop", tool_loop(recordings, 6 * window_tokens)), window_tokens)]
    warm_up = [(Recording("warm-up", tool_loop(recordings, 9_000)), 8_000)]
    print(f"One loop in a window of {window_tokens:,}, with steps of {step_seconds:g} s. The slowest call:")
    with slow_scorer(seconds=SCORER_STEPS * step_seconds) as scorer:
        replay(warm_up, 0, **scorer)  # imports, which a process pays for once
        local = replay(run, 0)
        ways = {"scored locally": local, "at the mark": replay(run, 0, score_ahead=False, **scorer)}
        ways["ahead"] = replay(run, step_seconds, **scorer)
    for name, totals in ways.items():
        ratio = totals.slowest_seconds / local.slowest_seconds
        print(f"  {name}: {totals.slowest_seconds:.3f} s, {ratio:.1f} times local; cuts: {dict(totals.strategies)}")


def cost(recordings: list[Recording], step_seconds: float) -> None:
    count = counter_for(MODEL).text
    runs = [(run, sum(count(text) for each in run.read for text in texts_of(each)) // 2) for run in recordings]
    with slow_scorer() as scorer:
        at_mark = replay(runs, 0, score_ahead=False, **scorer)
    with slow_scorer(seconds=SCORER_STEPS * step_seconds) as scorer:
        ahead = replay(runs, step_seconds, **scorer)
    print(
        f"{len(runs)} runs, in windows that hold half of each. The scorer's tokens:\n"
        f"  at the mark: {at_mark.scorer_tokens:,}; cuts: {dict(at_mark.strategies)}\n"
        f"  ahead: {ahead.scorer_tokens:,}, {ahead.scorer_tokens / at_mark.scorer_tokens:.2f} times that, with "
        f"{ahead.unused_tokens:,} that no cut used; cuts: {dict(ahead.strategies)}\n"
        f"  of the tokens that left, {ahead.unseen_tokens / ahead.evicted_tokens:.0%} came after the scorer began"
    )


def main(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="RECORDINGS")] = None,
    window_tokens: int = 64_000,
    step_seconds: float = 0.1,
) -> None:
    recordings = load(paths).recordings if paths else scenarios()
    waiting(recordings, window_tokens, step_seconds)
    cost(recordings, step_seconds)


if __name__ == "__main__":
    typer.run(main)
