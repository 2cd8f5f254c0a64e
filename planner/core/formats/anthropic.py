"""Anthropic Messages."""

import json
from collections.abc import Collection
from typing import Any

from eviction_planner.core.formats.base import (
    Format,
    add_call,
    has_block,
    json_text,
    need,
    objects,
    program_of,
    role_of,
    tool_names,
    with_results,
)
from eviction_planner.core.formats.message import Media, Message, Path, Reasoning, Result, Text, ToolCall
from eviction_planner.schemas.base import Json

_THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_CALLS = ("tool_use", *_SERVER_CALLS)


class Anthropic(Format):
    name = "anthropic"
    cache_styles = ("anthropic",)
    results_share_a_message = True
    system_precedes_a_turn = True
    chains_server_calls = True

    def owns_message(self, message: Json) -> bool:
        return has_block(message, (*_CALLS, *_THINKING, "tool_result", "image", "document", "compaction"))

    def owns_request(self, request: Json) -> bool:
        return "system" in request or any("input_schema" in tool for tool in objects(request.get("tools")))

    def read(self, message: Json) -> Message:
        read = Message(role_of(message))
        self.read_content(message, "content", read)
        if message.get("clear_at") == "next_user_message" and read.role == "system":
            read.expires = not (read.unknown or message.get("output_config"))  # only text is cleared
        return with_results(read, "tool_result")

    def read_block(self, block: Json, path: Path, into: Message) -> None:
        kind = json_text(block.get("type"))
        if kind == "tool_use":
            add_call(_call(block), into)
        elif kind == "tool_result":
            into.results.append(self._read_result(block, path, into))
        elif kind in _THINKING:
            into.reasoning.append(read_thinking(block))
        elif kind in ("document", "search_result") and not self.read_media(block, path):
            self._read_document(block, path, into)
        elif not read_server_block(block, into):
            into.loads += tuple(tool_names([block] if kind == "tool_reference" else _offered(block, kind)))
            super().read_block(block, path, into)

    def _read_document(self, block: Json, path: Path, into: Message) -> None:
        into.unknown += [
            label for field in ("title", "context", "source") if isinstance(label := block.get(field), str)
        ]
        if isinstance(source := block.get("source"), dict):
            self.read_content(source, "data" if "data" in source else "content", into, (*path, "source"))
        else:
            self.read_content(block, "content", into, path)

    def _read_result(self, block: Json, path: Path, into: Message) -> Result:
        content = Message("tool")
        self.read_content(block, "content", content, path)
        call_id, status = need(block, "tool_use_id", str), block.get("status")
        into.unknown += content.unknown
        into.loads += content.loads
        into.running += (call_id,) if status == "running" else ()
        editable = None if content.loads else (*path, "content")  # a marker in its place would unload the tools
        is_error = bool(block.get("is_error")) or status == "failed"
        return Result(call_id, tuple(content.texts), tuple(content.media), editable, is_error)

    def read_media(self, block: Json, path: Path) -> Media | None:
        match block:
            case {"type": "image" | "document" as kind, "source": dict(source)} if source.get("type") not in (
                "text",
                "content",
            ):
                data = json_text(source.get("data") or source.get("url"))
                return Media("image" if kind == "image" else "document", data, path=path)
        return None

    def without_thinking(self, message: Json) -> Json | None:
        if not has_block(message, _THINKING):
            return message
        content = [block for block in message["content"] if block.get("type") not in _THINKING]
        is_empty = all(block.get("type") == "fallback" for block in content)  # which the model is never shown
        return None if is_empty else message | {"content": content}

    def without_calls(self, message: Json, call_ids: Collection[str]) -> Json | None:
        content = without_blocks_of(message, call_ids)
        return message | {"content": content} if content else None

    def tool_round(self, call: ToolCall, result: str) -> list[Json]:
        use = {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
        back = {"type": "tool_result", "tool_use_id": call.id, "content": result}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [back]}]

    def error_body(self, error: Json) -> Json:
        return {"type": "error", "error": error}

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}


def _call(block: Json) -> ToolCall:
    call_id, name, arguments = need(block, "id", str), need(block, "name", str), json_text(block.get("input"))
    return ToolCall(call_id, name, arguments, block["type"] != "tool_use", program_of(block))


def _offered(block: Json, kind: str) -> object:
    return [block.get("tool")] if kind == "tool_addition" else block.get("tools") if kind == "mcp_tool_listing" else ()


def read_server_block(block: Json, into: Message) -> bool:
    """Reads a block that the provider's own tools or its compaction wrote. False for any other."""
    kind = json_text(block.get("type"))
    if kind in _SERVER_CALLS:
        add_call(_call(block), into)
    elif kind.endswith("_tool_result") and "tool_use_id" in block:
        into.results.append(_read_server_result(block, into))
        into.unseen |= {block["tool_use_id"]} if program_of(block) else set()
    elif kind == "compaction":
        summary, sealed = json_text(block.get("content")), json_text(block.get("encrypted_content"))
        into.compacts |= bool(summary)  # one that failed has none, and changes nothing
        into.fixed |= bool(summary or sealed)
        into.unknown += [summary, json_text(block.get("tool_changes"))]
        into.reasoning += [] if summary or not sealed else [Reasoning("", len(sealed))]
    else:
        return False
    return True


def without_blocks_of(message: Json, call_ids: Collection[str]) -> list[Json]:
    """The message's blocks, but for these calls and their results."""
    content = [
        each
        for each in objects(message.get("content"))
        if json_text(each.get("tool_use_id", each.get("id"))) not in call_ids
    ]
    while content and content[-1].get("type") in _THINKING:  # a message may not end in it
        content.pop()
    return content


def read_thinking(block: Json) -> Reasoning:
    return Reasoning(json_text(block.get("thinking")), len(json_text(block.get("signature") or block.get("data"))))


def _read_server_result(block: Json, into: Message) -> Result:
    """Its text has no path, since the provider wants the block back unchanged."""

    def readable(value: Any) -> Any:
        match value:
            case {"type": "base64", "data": str(data)}:
                into.media.append(Media("document", data))
                return "[document]"
            case dict():
                into.loads += tuple(tool_names(value.get("tool_references")))
                sealed = [field for field in value if field.startswith("encrypted_")]
                into.reasoning += [Reasoning("", len(json_text(value[field]))) for field in sealed]
                return {field: readable(inner) for field, inner in value.items() if field not in sealed}
            case list():
                return [readable(inner) for inner in value]
        return value

    text = Text(json_text(readable(block.get("content"))))
    return Result(need(block, "tool_use_id", str), (text,), by_server=True)
