"""What the proxy costs: `python -m eviction_planner.evals.benchmarks.proxy [--store URL]`.

It sends synthetic histories through `evict serve` to an upstream that answers at once. Each is a process of its own.
"""

import argparse
import json
import multiprocessing
import random
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from eviction_planner.core.models.tokens import counter_for
from eviction_planner.evals.benchmarks.slow_scorer import slow_scorer
from eviction_planner.schemas.base import Json

LARGE_TOKENS = 150_000
USUAL_TOKENS = 10_000
CALLS = 60
CLIENTS = 16
WAITING_AGENTS = 200
CHUNKS = 600
CHUNK_SECONDS = 0.01
ROUTES = {"chat": ("/v1/chat/completions", "gpt-4o"), "anthropic": ("/v1/messages", "claude-sonnet-4-5")}


class Served(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]
    log: Path


@contextmanager
def evict_serve(*arguments: str, env: Mapping[str, str] | None = None) -> Iterator[Served]:
    """The real command, on a free port."""
    command = [sys.executable, "-c", "from eviction_planner.cli.main import main; main()", "serve", "--port", "0"]
    with (
        tempfile.NamedTemporaryFile() as file,
        subprocess.Popen([*command, *arguments], stderr=file, env=env) as process,
    ):
        try:
            log = Path(file.name)
            while not (listening := re.search(r"Listening on (\S+)\n", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.01)
            yield Served(listening[1], process, log)
        finally:
            process.terminate()


class Upstream(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        size_bytes = len(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        if self.path.endswith("?stream"):
            self.send_header("content-type", "text/event-stream")
            self.send_header("connection", "close")
            self.end_headers()
            for _ in range(CHUNKS):
                self.wfile.write(b'data: {"choices":[{"delta":{"content":"word"}}]}\n')
                time.sleep(CHUNK_SECONDS)
        else:
            usage = {"input_tokens": 500, "cache_read_input_tokens": size_bytes // 4, "output_tokens": 20}
            reply = json.dumps({"usage": usage}).encode()
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_: object) -> None:
        pass


def _rounds(format: str, seed: str) -> Iterator[tuple[list[Json], int]]:
    """Calls with their results, and the size of each result in tokens."""
    choose, counter = random.Random(seed), counter_for("gpt-4o")
    words = ("def", "return", "self", "order", "ledger", '"status":', "failed", "import", "request", "=", "(", ")")
    for number in count():
        lines = (f"src/part_{choose.randrange(999)}.py: {' '.join(choose.choices(words, k=10))}" for _ in range(28))
        text, call_id, arguments = "\n".join(lines), f"call_{seed}_{number}", {"page": number}
        if format == "chat":
            call: Json = {"type": "function", "function": {"name": "read", "arguments": json.dumps(arguments)}}
            said: Json = {"tool_calls": [{"id": call_id, **call}]}
            result: Json = {"role": "tool", "tool_call_id": call_id, "content": text}
        else:
            said = {"content": [{"type": "tool_use", "id": call_id, "name": "read", "input": arguments}]}
            result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}
        yield [{"role": "assistant", **said}, result], counter.text(text)


def _bodies(format: str, tokens: int, calls: int) -> list[bytes]:
    """One agent's requests, from about `tokens` on, each a round longer than the last."""
    messages: list[Json] = [{"role": "user", "content": "Find out why the nightly export fails."}]
    bodies: list[bytes] = []
    rounds = _rounds(format, secrets.token_hex(3))
    while len(bodies) < calls:
        more, more_tokens = next(rounds)
        messages += more
        tokens -= more_tokens
        if tokens <= 0:
            bodies.append(json.dumps({"model": ROUTES[format][1], "max_tokens": 1000, "messages": messages}).encode())
    return bodies


def _connect(url: str) -> closing[HTTPConnection]:
    return closing(HTTPConnection(url.removeprefix("http://")))


def _post(connection: HTTPConnection, path: str, body: bytes, task_id: str | None) -> HTTPResponse:
    connection.request("POST", path, body, {"x-task-id": task_id} if task_id else {})
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(response.read().decode())
    return response


def latencies_ms(
    url: str, bodies: list[bytes], *, format: str = "chat", named: bool = True, pause: float = 0
) -> list[float]:
    task_id = secrets.token_hex(8) if named else None
    latencies = []
    with _connect(url) as connection:
        for body in bodies:
            started = time.perf_counter()
            _post(connection, ROUTES[format][0], body, task_id).read()
            latencies.append((time.perf_counter() - started) * 1000)
            time.sleep(pause)
    return latencies


def _reparse_ms(body: bytes) -> float:
    started = time.perf_counter()
    json.dumps(json.loads(body)).encode()
    return (time.perf_counter() - started) * 1000


def _p99(values: list[float]) -> float:
    return quantiles(values, n=100, method="inclusive")[-1]


def added_latency(proxy: str, upstream: str) -> None:
    print(f"Median added to a call of {LARGE_TOKENS:,} tokens and up, beside json.loads plus json.dumps of its body:")
    for format in ROUTES:
        for named in (True, False):
            bodies = _bodies(format, LARGE_TOKENS, CALLS)
            timed = partial(latencies_ms, bodies=bodies, format=format, named=named, pause=0.02)
            first_ms, *later_ms = timed(proxy)
            added_ms = median(later_ms) - median(timed(upstream))
            reparse_ms = median(map(_reparse_ms, bodies))
            print(
                f"  {format}, {'with' if named else 'without'} X-Task-Id: {added_ms:.1f} ms, "
                f"{added_ms / reparse_ms:.2f} times {reparse_ms:.1f} ms (first call: {first_ms:.0f} ms)"
            )


def throughput(proxy: str) -> None:
    agents = [_bodies("chat", USUAL_TOKENS, CALLS) for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        started = time.perf_counter()
        latencies = [ms for agent in pool.map(partial(latencies_ms, proxy), agents) for ms in agent]
        seconds = time.perf_counter() - started
    print(
        f"{CLIENTS} agents at once, from {USUAL_TOKENS:,} tokens up: {len(latencies) / seconds:.0f} requests a second, "
        f"median {median(latencies):.0f} ms, p99 {_p99(latencies):.0f} ms"
    )


def _gaps_ms(proxy: str) -> list[float]:
    with _connect(proxy) as connection:
        response = _post(connection, ROUTES["chat"][0] + "?stream", _bodies("chat", 1, 1)[0], secrets.token_hex(8))
        arrivals = [time.perf_counter() for _ in response]
    return [(later - earlier) * 1000 for earlier, later in pairwise(arrivals)]


def stream_beside_cuts(proxy: str) -> None:
    histories = [_bodies("chat", LARGE_TOKENS, 1) for _ in range(10)]
    latencies_ms(proxy, histories.pop())  # the first cut imports what cuts need
    quiet = _gaps_ms(proxy)
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(_gaps_ms, proxy)
        cuts_ms = [latencies_ms(proxy, bodies)[0] for bodies in histories if not stream.done()]
    busy = stream.result()
    cuts = _metric(proxy, "evict_cuts_total")
    print(
        f"Gaps in a stream of a chunk every {CHUNK_SECONDS * 1000:.0f} ms: p99 {_p99(quiet):.0f} ms and at most "
        f"{max(quiet):.0f} ms alone; p99 {_p99(busy):.0f} ms and at most {max(busy):.0f} ms beside {cuts - 1:.0f} cuts "
        f"of {LARGE_TOKENS:,} tokens, which took a median of {median(cuts_ms):.0f} ms"
    )


def beside_waiting_agents(arguments: tuple[str, ...]) -> None:
    """The scorer answers nobody while the calls are timed."""
    with slow_scorer(seconds=600) as scorer, ThreadPoolExecutor(WAITING_AGENTS) as agents:
        given = (f"--set={name}={value}" for name, value in (scorer | {"scorer_deadline_seconds": 1200}).items())
        with evict_serve(*arguments, "8000", *given) as proxy:

            def timed() -> list[float]:
                return [ms for _ in range(100) for ms in latencies_ms(proxy.url, _bodies("chat", 1, 10), pause=0.005)]

            _wait_until_idle(proxy.url, waiting=0)
            timed()
            idle = timed()
            for _ in range(WAITING_AGENTS):
                agents.submit(latencies_ms, proxy.url, _bodies("chat", USUAL_TOKENS, 1))
            arriving = latencies_ms(proxy.url, _bodies("chat", 1, 10) * 5, pause=0.05)
            _wait_until_idle(proxy.url, waiting=WAITING_AGENTS)
            busy = timed()
            proxy.process.kill()
    print(
        f"A call that needs no cut: median {median(idle):.1f} ms and p99 {_p99(idle):.1f} ms alone; median "
        f"{median(busy):.1f} ms and p99 {_p99(busy):.1f} ms while {WAITING_AGENTS} agents wait on a scorer, which is "
        f"{_p99(busy) / _p99(idle):.2f} times the p99; median {median(arriving):.0f} ms and at most "
        f"{max(arriving):.0f} ms while they all arrive"
    )


def _wait_until_idle(url: str, *, waiting: int) -> None:
    used_seconds = -1.0
    while used_seconds + 0.05 < (used_seconds := _metric(url, "process_cpu_seconds_total")) or (
        _metric(url, "evict_calls_in_progress") < waiting
    ):
        time.sleep(1)


def _metric(url: str, name: str) -> float:
    with _connect(url) as connection:
        connection.request("GET", "/metrics")
        return sum(map(float, re.findall(rf"(?m)^{name}\S* (\S+)", connection.getresponse().read().decode())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", metavar="URL", help="A scratch store. By default, a temporary SQLite file.")
    store = parser.parse_args().store
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        server.socket.listen(128)
        multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
        upstream = f"http://127.0.0.1:{server.server_port}"
        arguments = ("--upstream", upstream, "--store", store or f"sqlite:///{folder}/store.db", "--context-limit")
        with evict_serve(*arguments, "1000000") as proxy:
            added_latency(proxy.url, upstream)
            throughput(proxy.url)
        with evict_serve(*arguments, "128000") as proxy:
            stream_beside_cuts(proxy.url)
        beside_waiting_agents(arguments)


if __name__ == "__main__":
    main()
