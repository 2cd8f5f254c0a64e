"""What shadow mode adds to a call: `python -m eviction_planner.evals.benchmarks.shadow [RECORDINGS...]`.

The agent's history grows to 200,000 tokens under a window of 64,000, so the run passes several cuts. Between calls it
pauses, as it would for a model. The proxy and its upstream are processes of their own.
"""

import json
import multiprocessing
import tempfile
import time
from functools import partial
from http.server import ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from eviction_planner.core.planner import Planner
from eviction_planner.evals.benchmarks.calls import MODEL, seconds, tool_loop
from eviction_planner.evals.benchmarks.proxy import Upstream, evict_serve, latencies_ms
from eviction_planner.evals.recordings.loading import load
from eviction_planner.evals.scenarios.generate import scenarios
from eviction_planner.evals.shadow.account import shadow_account
from eviction_planner.schemas.base import Json

RUN_TOKENS = 200_000
WINDOW_TOKENS = 64_000
PAUSE_SECONDS = 0.05
MODES = ("enforce", "shadow")


def library(histories: list[list[Json]], folder: str) -> None:
    for mode in MODES:
        with Planner(MODEL, mode=mode, context_limit=WINDOW_TOKENS, store=f"sqlite:///{folder}/{mode}.db") as planner:
            planner.fit(histories[0], task_id="warm-up")
            taken_ms, started = [], time.process_time()
            for history in histories:
                taken_ms.append(1000 * seconds(partial(planner.fit, history, task_id="benchmark")))
                time.sleep(PAUSE_SECONDS)
            planner.catch_up()
            cpu_ms = 1000 * (time.process_time() - started) / len(histories)
            print(
                f"Library, {mode}: fit takes a median of {median(taken_ms):.2f} ms and at most {max(taken_ms):.0f} ms; "
                f"{cpu_ms:.1f} ms of CPU a call on all threads, with {len(planner.store.cuts())} cuts"
            )
            if mode == "shadow":
                account = partial(shadow_account, planner.store, "benchmark", planner.settings)
                print(f"The account of its {len(histories)} calls takes {seconds(account):.1f} s")


def proxy(histories: list[list[Json]], folder: str, upstream: str) -> None:
    bodies = [json.dumps({"model": MODEL, "messages": each}).encode() for each in histories]
    direct_ms = median(latencies_ms(upstream, bodies))
    for mode in MODES:
        settings = {"mode": mode, "context_limit": WINDOW_TOKENS, "store": f"sqlite:///{folder}/proxy-{mode}.db"}
        with evict_serve(
            "--upstream", upstream, *(f"--set={name}={each}" for name, each in settings.items())
        ) as served:
            latencies_ms(served.url, bodies[:2], pause=1)
            added_ms = [each - direct_ms for each in latencies_ms(served.url, bodies, pause=PAUSE_SECONDS)]
        print(f"Proxy, {mode}: adds a median of {median(added_ms):.1f} ms and at most {max(added_ms):.0f} ms")


def main(paths: Annotated[list[Path] | None, typer.Argument()] = None) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
        messages = tool_loop(list(load(paths).recordings) if paths else scenarios(), RUN_TOKENS)
        histories = [messages[:end] for end in range(2, len(messages) + 1, 2)]
        library(histories, folder)
        proxy(histories, folder, f"http://127.0.0.1:{server.server_port}")


if __name__ == "__main__":
    typer.run(main)
