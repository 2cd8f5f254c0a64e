"""A scripted scorer model in a process of its own, which answers any scoring or checkpoint prompt after a pause."""

import json
import multiprocessing
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from eviction_planner.core.models.tokens import counter_for
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.digest import Checkpoint, StateCheckpoint

MODEL = "gpt-4o-mini"
_SCORE, _SUMMARISE = "Ids to score: ", "Ids that may have a summary"
_CHECKPOINT = Checkpoint(state_checkpoint=StateCheckpoint(findings=("The work goes on as planned.",)))


def _reply(prompt: str) -> str:
    if prompt.rfind(_SUMMARISE) > prompt.rfind(_SCORE):
        return _CHECKPOINT.model_dump_json()
    plan = [
        {"item_id": item_id, "score": 0.5, "reasoning": "totals still needed for the final report"}
        | dict.fromkeys(("recency", "relevance", "dependency"), 1 + zlib.crc32(item_id.encode()) % 5)
        for item_id in prompt.rpartition(_SCORE)[2].split()
    ]
    return json.dumps({"eviction_plan": plan}, separators=(",", ":"))


@contextmanager
def slow_scorer(*, seconds: float = 0, seconds_a_token: float = 0) -> Iterator[Json]:
    """Yields the settings that name it."""
    count = counter_for(MODEL).text
    count("Loaded before the fork.")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            due = time.monotonic() + seconds
            prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][0]["content"]
            text = _reply(prompt)
            usage = {"prompt_tokens": count(prompt), "completion_tokens": count(text)}
            time.sleep(max(0, due - time.monotonic()) + usage["completion_tokens"] * seconds_a_token)
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
            with suppress(OSError):
                self.send_response_only(200)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(1024)
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            api_base = f"http://127.0.0.1:{server.server_port}/v1"
            yield {"scorer_model": MODEL, "scorer_api_base": api_base, "scorer_api_key": "none"}
        finally:
            process.terminate()
