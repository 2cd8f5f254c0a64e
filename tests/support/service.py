"""The service on a real loopback socket, and agents that talk to it through the providers' own SDKs."""

import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import uvicorn

from eviction_planner import Planner
from eviction_planner.service.app import create_app
from eviction_planner.service.server import server_config
from support import histories
from support.provider import FORMATS, Call, Reply

PATHS = {format: path for path, format in FORMATS.items()}
MODELS = {"chat": "gpt-4o", "anthropic": "claude-sonnet-4-5", "responses": "gpt-4o"}
OPENING = histories.user("Read every page, then say which ledger is short.")


@dataclass
class Service:
    url: str
    planner: Planner
    app: object
    http: httpx.Client

    def call(self, format, messages, *, task_id=None, headers=None, **fields):
        """One model call through the proxy."""
        named = {"x-task-id": task_id} if task_id else {}
        return self.http.post(PATHS[format], json=request(format, messages, **fields), headers=named | (headers or {}))


@contextmanager
def running(*, loopback=True, **settings):
    """In a thread of this process, so that a test can look into the planner. It always binds to loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with Planner(**{"review_url": url, **settings}) as planner:
            app = create_app(planner, loopback=loopback)
            server = uvicorn.Server(server_config(app))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                with httpx.Client(base_url=url, timeout=60) as http:
                    yield Service(url, planner, app, http)
            finally:
                server.should_exit = True
                thread.join()


def request(format, messages, **fields):
    history = {"input": messages} if format == "responses" else {"messages": messages, "max_tokens": 100}
    return {"model": MODELS[format], **history, **fields}


def long_history(format="chat", rounds=25, *, start=0):
    """About 200 tokens a round."""
    return [OPENING, *histories.tool_loop(format, rounds, start=start)]


def eventually(read):
    """The first true value of `read()`. Usage is recorded after the reply has gone out."""
    started = time.monotonic()
    while not (value := read()):
        waited_seconds = time.monotonic() - started
        assert waited_seconds < 120, "it never came true"
        time.sleep(min(0.005 + waited_seconds / 5, 0.2))
    return value


def keeps_reading(received):
    return Reply(calls=[Call("read", {"path": f"page_{received.step}.txt"})])


class SdkAgent:
    """A tool loop on the real SDK, with nothing changed but its base URL."""

    def __init__(self, format, url, *, stream, model=None, output_tokens=100, **client_options):
        self.format, self.stream, self.output_tokens = format, stream, output_tokens
        self.fields = {"model": model or MODELS[format], "tools": [histories.tool(format, "read")]}
        self.history = [OPENING]
        if format == "anthropic":
            from anthropic import Anthropic

            self.client = Anthropic(base_url=url, api_key="provider-key", **client_options)
        else:
            from openai import OpenAI

            self.client = OpenAI(base_url=f"{url}/v1", api_key="provider-key", **client_options)

    def step(self):
        said, call_ids = self.ask()
        outputs = [(call_id, histories.prose(call_id, 10)) for call_id in call_ids]
        self.history += [*said, *histories.results(self.format, outputs)]

    def ask(self):
        """The model's messages, and the ids of its calls."""
        return getattr(self, f"_ask_{self.format}")()

    def _ask_chat(self):
        fields = {**self.fields, "messages": self.history, "max_tokens": self.output_tokens}
        if self.stream:
            with self.client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
                reply = stream.until_done().current_completion_snapshot
        else:
            reply = self.client.chat.completions.create(**fields)
        message = reply.choices[0].message
        return [message.to_dict(exclude_none=True)], [call.id for call in message.tool_calls or ()]

    def _ask_anthropic(self):
        fields = {**self.fields, "messages": self.history, "max_tokens": self.output_tokens}
        if self.stream:
            with self.client.messages.stream(**fields) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.client.messages.create(**fields)
        call_ids = [block.id for block in reply.content if block.type == "tool_use"]
        return [{"role": "assistant", "content": reply.content}], call_ids

    def _ask_responses(self):
        fields = {**self.fields, "input": self.history, "max_output_tokens": self.output_tokens}
        if self.stream:
            *_, completed = self.client.responses.create(**fields, stream=True)
            reply = completed.response
        else:
            reply = self.client.responses.create(**fields)
        return reply.output, [item.call_id for item in reply.output if item.type == "function_call"]
