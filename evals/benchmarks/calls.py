"""What the library and the command cost: `python -m eviction_planner.evals.benchmarks.calls [RECORDINGS...]`.

The steps of the recordings, or of the synthetic scenarios, are strung into one long tool loop.
"""

import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import compress, cycle, pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

import typer

from eviction_planner.core.models.bundled import encoding
from eviction_planner.core.models.tokens import counter_for
from eviction_planner.core.planner import Planner
from eviction_planner.evals.recordings.loading import load
from eviction_planner.evals.recordings.recording import Recording, texts_of
from eviction_planner.evals.scenarios.generate import scenarios
from eviction_planner.schemas.base import Json

MODEL = "gpt-4o"
WINDOW_TOKENS = 200_000
RUN_TOKENS = 600_000
REPEATS = 5
_LARGEST_RESULT_CHARACTERS = 30_000

Step = Callable[..., Any]


def tool_loop(recordings: list[Recording], tokens: int) -> list[Json]:
    """Repeated steps get fresh ids and first lines."""
    steps = [
        ("\n".join(texts_of(action)), "\n".join(texts_of(result))[:_LARGEST_RESULT_CHARACTERS])
        for recording in recordings
        for action, result in pairwise(recording.read)
        if action.role == "assistant" and result.role in ("tool", "user")
    ]
    messages: list[Json] = [{"role": "system", "content": "You are an agent."}, {"role": "user", "content": "Work."}]
    for action, result in cycle(steps):
        call_id, arguments = f"call_{len(messages)}", json.dumps({"input": action})
        call = {"id": call_id, "type": "function", "function": {"name": "act", "arguments": arguments}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": f"{call_id}\n{result}"})
        if (tokens := tokens - counter_for(MODEL).text(arguments + result)) <= 0:
            break
    return messages


@contextmanager
def fitting(window_tokens: int) -> Iterator[Step]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Planner(MODEL, context_limit=window_tokens, store=f"sqlite:///{folder}/audit.db", scorer_model=None) as planner,
    ):
        yield partial(planner.fit, task_id="benchmark")


def trimming(*, converts_once: bool) -> Step:
    """LangChain's `trim_messages`, with its fastest counter."""
    from langchain_core.messages import convert_to_messages, trim_messages

    converted: list[Any] = []

    def step(history: list[Json]) -> object:
        start = len(converted) if converts_once else 0
        converted[start:] = convert_to_messages(history[start:])
        most_tokens = int(0.8 * WINDOW_TOKENS)
        return trim_messages(converted, max_tokens=most_tokens, token_counter="approximate", include_system=True)

    return step


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def each_call(step: Step, messages: list[Json], *, parsed: bool = False) -> list[float]:
    step(messages[:2])
    histories = (messages[:end] for end in range(4, len(messages) + 1, 2))
    return [seconds(partial(step, json.loads(json.dumps(each)) if parsed else each)) for each in histories]


def ordinary_calls(recordings: list[Recording]) -> None:
    messages = tool_loop(recordings, RUN_TOKENS)
    for label, parsed in (("the same objects", False), ("freshly parsed", True)):
        with fitting(WINDOW_TOKENS) as fit:
            ours = each_call(fit, messages, parsed=parsed)
        theirs = each_call(trimming(converts_once=not parsed), messages, parsed=parsed)
        for average in (median, fmean):
            mine, peer = average(ours), average(theirs)
            print(
                f"{label}, {average.__name__}: {mine * 1e3:.2f} ms, {peer / mine:.1f} times faster than trim_messages"
            )


def one_cut(recordings: list[Recording]) -> None:
    messages = tool_loop(recordings, 200_000)
    texts = [text for each in Recording("loop", messages).read for text in texts_of(each)]
    tokenising = median(seconds(lambda: [*map(encoding("o200k_base").encode_ordinary, texts)]) for _ in range(REPEATS))
    cuts = []
    for _ in range(REPEATS):
        with fitting(2 * WINDOW_TOKENS) as fit:
            fit(messages)  # as in a run, the history has been read and counted by earlier calls
            cuts.append(seconds(partial(fit, messages, max_tokens=WINDOW_TOKENS + 1)))
    print(f"a cut of 200,000 tokens: {median(cuts):.2f} s, {median(cuts) / tokenising:.1f} times tokenising them")


def _megabytes(field: str) -> float:
    """Of this process, on Linux."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def in_a_new_process[T](work: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _cut_seconds_and_added_megabytes(messages: list[Json], window_tokens: int) -> tuple[float, float]:
    made: list[bool] = []
    with fitting(window_tokens) as fit:
        fit(messages[:2])
        before_megabytes = _megabytes("VmRSS")
        times = each_call(lambda history: made.append(fit(history).cut is not None), messages)
    return fmean(compress(times, made[1:])), _megabytes("VmHWM") - before_megabytes


def growth(recordings: list[Recording]) -> None:
    def measure(times: int, window_tokens: int) -> tuple[float, float]:
        messages = tool_loop(recordings, times * RUN_TOKENS)
        return in_a_new_process(_cut_seconds_and_added_megabytes, messages, window_tokens)

    base_seconds, base_megabytes = measure(1, WINDOW_TOKENS)
    for label, times, window_tokens in (("a run", 10, WINDOW_TOKENS), ("a window and a run", 5, 5 * WINDOW_TOKENS)):
        cut_seconds, megabytes = measure(times, window_tokens)
        print(
            f"{label} {times} times as long: {cut_seconds / base_seconds:.1f} times the time for each cut, "
            f"and {megabytes / base_megabytes:.1f} times the added memory, which is {megabytes:.0f} MB"
        )


def _peak_megabytes(file: Path) -> float:
    with Planner(MODEL, store=f"sqlite:///{file}.db") as planner:
        planner.fit(json.loads(file.read_bytes()), task_id="benchmark")
    return _megabytes("VmHWM")


def extremes(_: list[Recording]) -> None:
    """Each in a process of its own, whose peak includes the imports and the tokenizer."""

    def rounds(results: Iterable[str]) -> Iterator[Json]:
        yield {"role": "user", "content": "Work."}
        for number, result in enumerate(results):
            call = {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
            yield {"role": "assistant", "tool_calls": [call]}
            yield {"role": "tool", "tool_call_id": f"c{number}", "content": result}

    characters = map(chr, random.Random(0).choices(range(0x4E00, 0xA000), k=5_000_000 // 3))
    histories = {
        "one round": rounds(["ok"]),
        "100,000 tiny messages": rounds(f"ok {number}" for number in range(50_000)),
        "5 MB of varied CJK": rounds(["".join(characters)]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for number, (label, messages) in enumerate(histories.items()):
            (file := Path(folder, str(number))).write_text(
                json.dumps([*messages], ensure_ascii=False), encoding="utf-8"
            )
            print(f"{label}: the process peaks at {in_a_new_process(_peak_megabytes, file):.0f} MB")


def commands(recordings: list[Recording]) -> None:
    def run_seconds(code: str, *arguments: str) -> float:
        def run(folder: str) -> None:
            environment = os.environ | {
                "LITELLM_LOCAL_MODEL_COST_MAP": "True",
                "EVICT_STORE": f"sqlite:///{folder}/a.db",
            }
            subprocess.run([sys.executable, "-c", code, *arguments], env=environment, check=True, capture_output=True)

        return median(seconds(partial(run, tempfile.mkdtemp(dir=scratch))) for _ in range(REPEATS))

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "run.json")
        file.write_text(json.dumps(tool_loop(recordings, 100_000)))
        litellm = run_seconds("import litellm")
        for arguments in (["--help"], ["fit", str(file), "--model", MODEL, "--context-limit", "100000"]):
            taken = run_seconds("from eviction_planner.cli.main import main; main()", *arguments)
            print(f"evict {arguments[0]}: {taken:.2f} s, {taken / litellm:.2f} of the time of importing litellm")


def main(paths: Annotated[list[Path] | None, typer.Argument()] = None) -> None:
    recordings = list(load(paths).recordings) if paths else scenarios()
    for benchmark in (ordinary_calls, one_cut, commands, growth, extremes):
        benchmark(recordings)


if __name__ == "__main__":
    typer.run(main)
