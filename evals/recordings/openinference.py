"""A model call in the attributes of OpenInference's conventions."""

from collections import defaultdict

from eviction_planner.core.formats.base import json_text, objects
from eviction_planner.core.formats.message import ToolCall
from eviction_planner.evals.recordings.calls import Call, call_of, decoded
from eviction_planner.evals.recordings.langchain import is_langchain, read_langchain
from eviction_planner.evals.recordings.parts import Said, as_call
from eviction_planner.integrations import chat
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.errors import InvalidHistory


def is_openinference_call(attributes: Json) -> bool:
    """The kind is set last, so a span with too many attributes may have lost it."""
    kind = attributes.get("openinference.span.kind")
    return kind == "LLM" or (kind is None and "llm.input_messages.0.message.role" in attributes)


def read_openinference(attributes: Json, *, is_clipped: bool) -> Call:
    """The body is read where it was kept. The messages take several attributes each, so a long run loses most."""
    tools = objects([decoded(tool.get("tool.json_schema")) for tool in _numbered(attributes, "llm.tools.")])
    if call := _from_bodies(attributes, tools):
        if not (call.reply or is_clipped):  # a stream may leave no body
            call.reply = as_call([], _messages(attributes, "output"), [], call.format).reply
        return call
    if is_clipped:
        raise InvalidHistory("it lost some of its messages. Raise OTEL_ATTRIBUTE_COUNT_LIMIT.")
    if not (sent := _messages(attributes, "input")):
        raise InvalidHistory("it has no `llm.input_messages`. Unset OPENINFERENCE_HIDE_INPUTS.")
    name: FormatName = "anthropic" if attributes.get("llm.system") == "anthropic" else "chat"
    return as_call(sent, _messages(attributes, "output"), tools, name)


def _messages(attributes: Json, side: str) -> list[Said]:
    return [*map(_said, _numbered(attributes, f"llm.{side}_messages."))]


def _from_bodies(attributes: Json, tools: list[Json]) -> Call | None:
    response = decoded(attributes.get("output.value"))
    match decoded(attributes.get("input.value")):
        case {"messages": [list(messages)]} if is_langchain(messages):
            parameters = decoded(attributes.get("llm.invocation_parameters"))
            declared = tools or objects(parameters.get("tools") if isinstance(parameters, dict) else None)
            call = Call(read_langchain(messages), {"format": "chat", "tools": declared})
            match response:
                case {"generations": [[{"message": dict(message)}, *_]]}:
                    call.reply = read_langchain([message])
            return call
        case dict({"model": _, "messages": [dict(), *_]} | {"model": _, "input": list() | str()}) as request:
            call = call_of(request)
            if isinstance(response, dict):
                call.answer(response)
            return call
    return None


def _numbered(attributes: Json, prefix: str) -> list[Json]:
    """A list that was flattened into attributes named `PREFIX0.name`, `PREFIX1.name` and so on."""
    entries: dict[int, Json] = defaultdict(dict)
    for name, value in attributes.items():
        if name.startswith(prefix):
            index, _, rest = name.removeprefix(prefix).partition(".")
            entries[int(index)][rest] = value
    return [entries[index] for index in sorted(entries)]


def _said(message: Json) -> Said:
    said = Said("assistant" if message["message.role"] == "model" else message["message.role"])
    for part in [{"message_content.text": message.get("message.content")}, *_numbered(message, "message.contents.")]:
        if url := part.get("message_content.image.image.url"):
            said.blocks.append(chat.media("image", url))
        elif (text := part.get("message_content.text")) and part.get("message_content.type") != "reasoning":
            said.blocks.append(chat.text(json_text(text)))
    for call in _numbered(message, "message.tool_calls."):
        name, arguments = call["tool_call.function.name"], json_text(call.get("tool_call.function.arguments"))
        said.calls.append(ToolCall(call.get("tool_call.id") or name, name, arguments))
    if "message.tool_call_id" in message or said.role == "tool":
        text = "\n".join(block["text"] for block in said.blocks if "text" in block)
        said.results.append((message.get("message.tool_call_id") or message.get("message.name") or "", text))
        said.blocks = [block for block in said.blocks if "text" not in block]
    return said
