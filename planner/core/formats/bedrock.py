"""Bedrock Converse. A block has no `type`: its one key says what it is."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from eviction_planner.core.formats.base import Format, blocks, json_text, need, objects, role_of, with_results
from eviction_planner.core.formats.message import Media, MediaKind, Message, Path, Reasoning, Result, Text, ToolCall
from eviction_planner.schemas.audit import OriginalRequest
from eviction_planner.schemas.base import Json

_MEDIA: tuple[MediaKind, ...] = ("image", "document", "video", "audio")
_BLOCKS = (*_MEDIA, "text", "toolUse", "toolResult", "reasoningContent", "guardContent", "citationsContent")
_BLOBS = ("bytes", "redactedContent")
_FREE_FORM = ("input", "json")


class Bedrock(Format):
    name = "bedrock"
    model_field = "modelId"
    cache_styles = ("anthropic",)
    results_share_a_message = True
    system_precedes_a_turn = True

    def owns_message(self, message: Json) -> bool:
        found = objects(message.get("content"))
        return any(not block.keys().isdisjoint(_BLOCKS) for block in found) and not any(
            "type" in each for each in found
        )

    def owns_request(self, request: Json) -> bool:
        return "modelId" in request or "toolConfig" in request

    def read(self, message: Json) -> Message:
        read = Message(role_of(message))
        self.read_content(message, "content", read)
        if read.role == "assistant":  # the provider's own tools are answered in the model's turn
            read.results = [result._replace(path=None, by_server=True) for result in read.results]
        return with_results(read, "toolResult")

    def read_block(self, block: Json, path: Path, into: Message) -> None:
        if "text" in block:
            into.texts.append(Text(need(block, "text", str), (*path, "text")))
        elif "json" in block:
            into.texts.append(Text(json_text(block["json"]), path))
        elif "toolUse" in block:
            use = need(block, "toolUse", dict)
            call_id, by_server = need(use, "toolUseId", str), use.get("type") == "server_tool_use"
            into.calls.append(ToolCall(call_id, need(use, "name", str), json_text(use.get("input")), by_server))
        elif "toolResult" in block:
            into.results.append(self._read_result(need(block, "toolResult", dict), (*path, "toolResult"), into))
        elif "reasoningContent" in block:
            into.reasoning.append(_read_reasoning(need(block, "reasoningContent", dict)))
        elif media := self.read_media(block, path):
            into.media.append(media)
        else:
            self._read_sealed(block, into)

    def _read_sealed(self, block: Json, into: Message) -> None:
        """Text that a guardrail checks, or that citations point into, is read but never edited."""
        match block:
            case {"guardContent": {"text": {"text": str(text)}}}:
                into.texts.append(Text(text))
            case {"guardContent": dict(guarded)} if media := self.read_media(guarded, ()):
                into.media.append(media._replace(path=None))
            case {"citationsContent": {"content": content, **rest}} | {"searchResult": {"content": content, **rest}}:
                into.texts += [Text(json_text(each.get("text"))) for each in objects(content)]
                into.unknown.append(json_text(rest))
            case _:
                into.unknown.append(json_text(block))

    def _read_result(self, result: Json, path: Path, into: Message) -> Result:
        content = Message("tool")
        for index, block in blocks(result, "content"):
            self.read_block(block, (*path, "content", index), content)
        into.unknown += content.unknown
        call_id, is_error = need(result, "toolUseId", str), result.get("status") == "error"
        return Result(call_id, tuple(content.texts), tuple(content.media), (*path, "content"), is_error)

    def read_media(self, block: Json, path: Path) -> Media | None:
        for kind in _MEDIA:
            match block.get(kind):
                case {"source": {"bytes": bytes(data)}}:
                    return Media(kind, base64.b64encode(data).decode(), path=path)
                case {"source": {"bytes": str(data)}}:
                    return Media(kind, data, path=path)
                case {"source": {"s3Location": _}}:
                    return Media(kind, "", path=path)
        return None

    def without_thinking(self, message: Json) -> Json | None:
        found = objects(message.get("content"))
        content = [block for block in found if "reasoningContent" not in block]
        if len(content) == len(found):
            return message
        return message | {"content": content} if any("cachePoint" not in block for block in content) else None

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def text_at(self, message: Json, path: Path, text: str) -> object:
        if path[-1] == "text":
            return text
        return [self.text_block(text)] if path[-1] == "content" else self.text_block(text)

    def with_bytes(self, message: Json) -> Json:
        decoded: Json = _decoded(message)
        return decoded

    def prompt_fields(self, request: Json) -> Json:
        tools, inference, extra = (
            _object(request.get(name)) for name in ("toolConfig", "inferenceConfig", "additionalModelRequestFields")
        )
        return {
            "system": request.get("system"),
            "tools": tools.get("tools"),
            "tool_choice": tools.get("toolChoice"),
            "max_tokens": inference.get("maxTokens"),
            "thinking": extra.get("thinking") or extra.get("reasoning_config"),
            "context_management": extra.get("context_management"),
            "output_config": request.get("outputConfig"),
        }

    def definitions(self, tools: list[Json]) -> list[Json]:
        specs = objects([tool.get("toolSpec") for tool in tools])
        named = [{"name": spec.get("name"), "description": spec.get("description")} for spec in specs]
        functions = [each | {"parameters": spec.get("inputSchema")} for each, spec in zip(named, specs, strict=True)]
        return functions + [tool for tool in tools if tool.keys().isdisjoint(("toolSpec", "cachePoint"))]

    def tool_round(self, call: ToolCall, result: str) -> list[Json]:
        use = {"toolUse": {"toolUseId": call.id, "name": call.name, "input": json.loads(call.arguments)}}
        back = {"toolResult": {"toolUseId": call.id, "content": [self.text_block(result)]}}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [back]}]

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": parameters}}}

    def error_body(self, error: Json) -> Json:
        return {"message": error["message"], "error": error}

    def request(self, parts: OriginalRequest) -> Json:
        request = super().request(parts)
        if "tools" in request:
            request["toolConfig"] = {"tools": request.pop("tools")}
        return request


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _read_reasoning(reasoning: Json) -> Reasoning:
    visible = _object(reasoning.get("reasoningText"))
    hidden = visible.get("signature") or reasoning.get("redactedContent")
    return Reasoning(json_text(visible.get("text")), len(json_text(hidden)))


def _decoded(value: Any, field: str = "") -> Any:
    if isinstance(value, dict):
        return {name: inner if name in _FREE_FORM else _decoded(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_decoded(inner) for inner in value]
    if field in _BLOBS and isinstance(value, str):
        with suppress(ValueError):
            return base64.b64decode(value, validate=True)
    return value
