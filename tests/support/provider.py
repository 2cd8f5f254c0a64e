"""A strict model provider on loopback, for the real SDKs to talk to.

def script(received):
    return Reply(calls=[Call("read", {"page": received.step})]) if received.step < 30 else Reply("Done.")

with ScriptedProvider(script, window_tokens=4000) as provider:
    OpenAI(base_url=f"{provider.url}/v1", api_key="none") or Anthropic(base_url=provider.url, api_key="none")
assert not provider.refused
assert_stable(provider.bodies, cuts=[12, 21])
"""

import gzip
import json
import re
import threading
import time
from compression import zstd
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from urllib.parse import unquote, urlsplit

from support import replies, validity, wire
from support.native import Translator
from support.replies import Call, Raw, Reply
from support.wire import assert_stable, moved_prefixes

__all__ = ["Call", "Raw", "Received", "Reply", "ScriptedProvider", "assert_stable", "moved_prefixes"]

FORMATS = {"/v1/chat/completions": "chat", "/v1/messages": "anthropic", "/v1/responses": "responses"}
UNPACK = {"identity": bytes, "gzip": gzip.decompress, "zstd": zstd.decompress}
NATIVE_ROUTES = {
    "gemini": re.compile(r"/v1\w*/(?:.+/)?models/(.+):(generateContent|streamGenerateContent)"),
    "bedrock": re.compile(r"/model/(.+)/(converse)"),
}
LOOKBACK = 20
POLL_SECONDS = 0.01


@dataclass
class Received:
    method: str
    path: str
    """With its query."""
    headers: dict
    """Names are in lower case."""
    raw: bytes
    body: dict | None = None
    """Gemini's or Bedrock's is translated to Anthropic's."""
    step: int = 0
    """How many requests the script was given before this one."""
    tokens: int = 0
    cached_tokens: int = 0
    refusal: str | None = None
    hung_up: threading.Event = field(default_factory=threading.Event)
    """Set when the client leaves in the middle of a stream."""

    @property
    def format(self):
        path = urlsplit(self.path).path
        native = next((name for name, route in NATIVE_ROUTES.items() if route.fullmatch(path)), None)
        return FORMATS.get(path, native) if self.method == "POST" else None

    @property
    def model_in_path(self):
        route = NATIVE_ROUTES.get(self.format)
        return route and unquote(route.fullmatch(urlsplit(self.path).path)[1])


class ScriptedProvider:
    """Refuses what a real provider would, and answers the rest with `script(received) -> Reply | Raw`.

    `token_scale` makes it count more than the planner does. With `overflow_in_stream`, a streamed Responses request
    learns of an overflow under HTTP 200. `GET /v1/models` lists one model, and any other path is a 404.
    """

    def __init__(
        self, script=lambda received: Reply("Done."), *, window_tokens=None, token_scale=1.0, overflow_in_stream=False
    ):
        self.script = script
        self.window_tokens = window_tokens
        self.token_scale = token_scale
        self.overflow_in_stream = overflow_in_stream
        self.requests = []
        self._steps = 0
        self._cache = set()
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    @property
    def bodies(self):
        """Of the model calls that were accepted."""
        return [received.body for received in self.requests if received.format and not received.refusal]

    @property
    def refused(self):
        return [received.refusal for received in self.requests if received.refusal]

    def answer(self, received):
        """A `Raw`, or the events of a stream and the `Reply` that paces them."""
        self.requests.append(received)
        if received.format is None:
            if (received.method, urlsplit(received.path).path) == ("GET", "/v1/models"):
                return Raw(200, {"object": "list", "data": [{"id": "gpt-4o", "object": "model"}]})
            return replies.error("chat", 404, f"Unknown path {received.path}")
        if refusal := self._refusal(received):
            received.refusal = refusal.body.get("error", refusal.body)["message"]
            return self._as_sent(refusal, received)
        with self._lock:
            received.step, self._steps = self._steps, self._steps + 1
            received.cached_tokens, written_tokens = self._use_cache(received.body)
        reply = self.script(received)
        if isinstance(reply, Raw):
            return reply
        messages = replies.turn(received.format, reply, received.step)
        bill = replies.Bill(received.tokens, received.cached_tokens, written_tokens, max(1, wire.tokens(messages)))
        body = replies.response(received.format, received.body, messages, bill, received.step)
        if received.body.get("stream") or ":streamGenerateContent" in received.path:
            return replies.stream(received.format, received.body, body), reply
        return Raw(200, body)

    def _refusal(self, received):
        try:
            received.body = body = json.loads(
                UNPACK[received.headers.get("content-encoding", "identity")](received.raw)
            )
            if model := received.model_in_path:
                body["modelId" if received.format == "bedrock" else "model"] = model
            problems = validity.problems(received.format, body, model or body["model"])
            received.body = body = body if problems else Translator(received.format).read_request(body)
            received.tokens = int(wire.request_tokens(body) * self.token_scale)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return replies.error(received.format, 400, f"The request is malformed: {error!r}")
        if received.format == "anthropic" and "max_tokens" not in body:
            problems.append("max_tokens: Field required")
        if problems:
            return replies.error(received.format, 400, "; ".join(problems))
        if self.window_tokens and received.tokens + wire.output_limit(body) > self.window_tokens:
            return replies.overflow(received.format, received.tokens, self.window_tokens - wire.output_limit(body))
        return None

    def _as_sent(self, refusal, received):
        error = refusal.body.get("error")
        if self.overflow_in_stream and received.format == "responses" and error["code"] and received.body.get("stream"):
            started = {"id": "refused", "object": "response", "status": "in_progress", "output": []}
            events = [
                {"type": "response.created", "response": started},
                {"type": "error", "error": error},
                {"type": "response.failed", "response": {**started, "status": "failed", "error": error}},
            ]
            return [*map(replies.event_bytes, events)], Reply()
        return refusal

    def _use_cache(self, body):
        """The tokens read and written. Claude caches only at markers, and other models after every message."""
        prefix = wire.prefix_of(body)
        chain = accumulate(
            prefix, lambda key, entry: wire.fingerprint([key, wire.unmarked(entry)]), initial=body["model"]
        )
        keys = list(chain)
        sizes = [int(size * self.token_scale) for size in accumulate(map(wire.tokens, prefix), initial=0)]
        ends = range(1, len(keys))
        if at_markers := "claude" in body["model"]:
            ends = [end for end in ends if any(node.get("cache_control") for node in wire.nodes(prefix[end - 1]))]
            ends += [len(prefix)] if body.get("cache_control") else []
        reachable = {start for end in ends for start in range(max(1, end - LOOKBACK + 1), end + 1)}
        read_tokens = max((sizes[end] for end in reachable if keys[end] in self._cache), default=0)
        self._cache.update(keys[end] for end in ends)
        return read_tokens, sizes[ends[-1]] - read_tokens if at_markers and ends else 0


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        received = Received(self.command, self.path, headers, self._read_body())
        answer = self.server.provider.answer(received)
        try:
            if isinstance(answer, Raw):
                self._send_whole(answer)
            else:
                self._send_stream(*answer)
        except ConnectionError:
            self.close_connection = True
            received.hung_up.set()

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, *arguments):
        """Keeps the tests' output clean."""

    def _read_body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def _send_head(self, status, headers):
        self.send_response(status)
        for name, value in {"x-request-id": "scripted", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_whole(self, raw):
        body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self._send_head(raw.status, {"content-type": "application/json", "content-length": len(body), **raw.headers})
        self.wfile.write(body)

    def _send_stream(self, events, reply):
        self._send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events:
            self._send_chunk(event)
            time.sleep(reply.pause_seconds)
            while reply.hold and not reply.hold.wait(POLL_SECONDS):
                self._send_chunk(b": waiting\n\n")  # only a write tells that the client has left
        self._send_chunk(b"")

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
