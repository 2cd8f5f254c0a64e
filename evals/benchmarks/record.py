"""What `record=True` costs: `python -m eviction_planner.evals.benchmarks.record [RECORDINGS...]`.

The steps of the recordings, or of the synthetic scenarios, are strung into one long tool loop.
"""

import json
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from eviction_planner.core.planner import Planner
from eviction_planner.evals.benchmarks.calls import RUN_TOKENS, WINDOW_TOKENS, seconds, tool_loop
from eviction_planner.evals.recordings.loading import load
from eviction_planner.evals.recordings.stored import exported
from eviction_planner.evals.scenarios.generate import scenarios
from eviction_planner.schemas.base import Json

MODEL = "claude-sonnet-4-5"
"""Its cache marker moves at each call, so no request merely extends the last."""
QUARTERS = 4


def store_bytes(path: Path) -> int:
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.execute(query).fetchone()[0])


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Milliseconds on the clock, and of CPU. The rest is mostly the wait for the disk."""
    started = time.thread_time()
    return seconds(work) * 1e3, (time.thread_time() - started) * 1e3


def compare(messages: list[Json], folder: Path) -> None:
    """Both planners get each call in turn, so that a busy machine slows them alike."""
    plain_path, record_path = folder / "plain.db", folder / "record.db"
    start = partial(Planner, MODEL, context_limit=WINDOW_TOKENS, scorer_model=None)
    ends = range(2, len(messages) + 1, 2)
    print("calls  history  ms a call: off  added  of it CPU   MB: text  all requests  record")
    with start(store=f"sqlite:///{plain_path}") as plain, start(store=f"sqlite:///{record_path}", record=True) as kept:
        for part in batched(ends, -(-len(ends) // QUARTERS), strict=False):
            off, on = [], []
            for end in part:
                off.append(timed(partial(plain.fit, messages[:end], task_id="benchmark")))
                on.append(timed(partial(kept.fit, messages[:end], task_id="benchmark")))
            sent_bytes = sum(len(json.dumps(each.request)) for each in kept.store.recorded_run("benchmark"))
            text_bytes = len(json.dumps(messages[: part[-1]], ensure_ascii=False).encode())
            added_bytes = store_bytes(record_path) - store_bytes(plain_path)
            (off_ms, off_cpu_ms), (on_ms, on_cpu_ms) = (map(median, zip(*each, strict=True)) for each in (off, on))
            print(
                f"{part[-1] // 2:5} {part[-1]:8} {off_ms:15.2f} {on_ms - off_ms:6.2f} {on_cpu_ms - off_cpu_ms:10.2f} "
                f"{text_bytes / 1e6:10.2f} {sent_bytes / 1e6:13.1f} {added_bytes / 1e6:7.2f}"
            )
        before, retries = store_bytes(record_path), 200
        for _ in range(retries):
            kept.fit(messages, task_id="benchmark")
        print(f"A call with nothing new adds {(store_bytes(record_path) - before) / retries:,.0f} bytes.")
        print(f"Showing the last call takes {seconds(partial(kept.show, 'benchmark', len(ends))) * 1e3:.0f} ms.")
        print(f"Exporting the run takes {seconds(partial(exported, kept.store, 'benchmark')):.2f} s.")
        print(f"Verifying the store takes {seconds(kept.store.verify):.2f} s.")


def main(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="RECORDINGS")] = None, tokens: int = RUN_TOKENS
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        compare(tool_loop(load(paths).recordings if paths else scenarios(0), tokens), Path(folder))


if __name__ == "__main__":
    typer.run(main)
