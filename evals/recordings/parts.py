"""Writes the messages of a span, which are in no provider's format, in the format that the call was made in."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from eviction_planner.core.formats.message import ToolCall
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.evals.recordings.calls import Call, decoded
from eviction_planner.integrations import chat
from eviction_planner.schemas.base import FormatName, Json


@dataclass
class Said:
    role: str
    blocks: list[Json] = field(default_factory=list)
    """Texts and media, as Chat Completions has them."""
    calls: list[ToolCall] = field(default_factory=list)
    results: list[tuple[str, str]] = field(default_factory=list)
    """The id of a call, and what it returned."""


def as_call(sent: list[Said], reply: list[Said], tools: list[Json], name: FormatName) -> Call:
    """`name` is "chat", "anthropic" or "responses", and each frames messages and tools at its own cost in tokens."""
    form, write = FORMATS[name], {"anthropic": _anthropic, "responses": _responses}.get(name, _chat)
    fields: Json = {"format": name, "tools": [_tool(tool, name) for tool in tools]}
    if name != "chat" and sent and sent[0].role == "system":
        fields[form.system_field] = "\n".join(block.get("text", "") for block in sent[0].blocks)
        sent = sent[1:]
    messages, answer = ([each for said in _joined(side, name) for each in write(said)] for side in (sent, reply))
    return Call(messages, fields, answer)


def _tool(tool: Json, name: FormatName) -> Json:
    function = tool.get("function") or tool
    schema = decoded(function.get("parameters") or function.get("input_schema"))
    if not isinstance(schema, dict):
        return tool
    written = FORMATS[name].tool(function["name"], function.get("description") or "", schema)
    return {key: value for key, value in written.items() if key != "strict"}


def _joined(messages: list[Said], name: FormatName) -> list[Said]:
    """A turn's calls may be logged one to a message, and Anthropic takes a turn's results in one message."""
    joined: list[Said] = []
    for said in messages:
        last = joined[-1] if joined else Said("")
        is_one_turn = last.role == said.role == "assistant" and said.calls
        if is_one_turn or (name == "anthropic" and last.results and said.results):
            joined[-1] = Said(
                said.role, last.blocks + said.blocks, last.calls + said.calls, last.results + said.results
            )
        else:
            joined.append(said)
    return joined


def _chat(said: Said) -> Iterator[Json]:
    for call_id, text in said.results:
        yield {"role": "tool", "tool_call_id": call_id, "content": text}
    if said.blocks or not said.results:
        calls = [chat.call(call.id, call.name, call.arguments) for call in said.calls]
        message = chat.message("user" if said.results else said.role, said.blocks, tool_calls=calls)
        yield message if calls else {"content": ""} | message


def _anthropic(said: Said) -> Iterator[Json]:
    results = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in said.results]
    blocks = [
        {"type": "image", "source": _source(url)} if (url := _image_url(block)) is not None else block
        for block in said.blocks
    ]
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": decoded(call.arguments) or {}}
        for call in said.calls
    ]
    yield {"role": "user" if results else said.role, "content": [*results, *blocks, *calls]}


def _responses(said: Said) -> Iterator[Json]:
    for call_id, text in said.results:
        yield {"type": "function_call_output", "call_id": call_id, "output": text}
    if said.blocks:
        blocks = [
            {"type": "input_image", "image_url": url} if (url := _image_url(block)) is not None else block
            for block in said.blocks
        ]
        yield {"type": "message", "role": "user" if said.results else said.role, "content": blocks}
    for call in said.calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _image_url(block: Json) -> str | None:
    return block["image_url"]["url"] if block["type"] == "image_url" else None


def _source(url: str) -> Json:
    if url.startswith("http"):
        return {"type": "url", "url": url}
    return {"type": "base64", "data": url.rpartition(",")[2]}
