"""Pydantic AI's messages, to the planner's format and back.

A response is one message there and here. A request holds several parts, and each is a message of its own here.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai

from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.integrations import chat
from eviction_planner.schemas.base import Json

Unit = ai.ModelResponse | ai.ModelRequestPart

_READ_BACK = (ai.LoadCapabilityReturnPart, ai.ToolSearchReturnPart)
_RETRY_PARTS = ("retry-prompt", "retry-feedback")


class Units:
    """What the model reads of a history, piece by piece, and the way back from a fit of those pieces."""

    def __init__(self, messages: Sequence[ai.ModelMessage]) -> None:
        self.units: list[Unit] = []
        self.pinned: list[int] = []
        """Results that the framework reads back: they hold a loaded capability's instructions, or the tools found."""
        self._messages = messages
        self._holders: list[int] = []
        """For each unit, the index of its message."""
        self._recorders: set[int] = set()
        """The requests that hold a record."""
        units, holders = self.units, self._holders
        for index, message in enumerate(messages):
            if type(message) is ai.ModelResponse or message.kind == "response":
                units.append(message)
                holders.append(index)
            elif len(parts := message.parts) == 1 and type(parts[0]) is ai.ToolReturnPart:  # nearly every request
                units.append(parts[0])
                holders.append(index)
            else:
                self._add_request(message, index)

    def _add_request(self, request: ai.ModelRequest, index: int) -> None:
        for part in sorted(request.parts, key=_is_result, reverse=True):
            if _is_record(part):
                self._recorders.add(index)
                continue
            if type(part) in _READ_BACK:
                self.pinned.append(len(self.units))
            self.units.append(part)
            self._holders.append(index)

    def from_fit(self, fit: Fit, dicts: Sequence[Json]) -> list[ai.ModelMessage]:
        """The caller's own objects, but for copies of those that a cut changed."""
        if fit.receipt.cut_id is None:
            return list(self._messages)
        stayed: dict[int, Any] = {}
        before: dict[int, list[ai.ModelMessage]] = {}
        added: list[Json] = []
        shown = set(self._recorders)
        for sent, origin in zip(fit.messages, fit.origins, strict=True):
            if origin is None:
                added.append(sent)
                continue
            unit = self.units[origin]
            stayed[id(unit)] = kept = unit if sent is dicts[origin] else _edited(unit, sent)
            shown.add(self._holders[origin])
            if added:
                before[id(kept)], added = _added(added), []
        fitted: list[ai.ModelMessage] = []
        for index in sorted(shown):
            message = self._messages[index]
            if message.kind == "response":
                fitted += (*before.get(id(stayed[id(message)]), ()), stayed[id(message)])
            else:
                fitted += _around(_request(message, stayed), before)
        return fitted + _added(added)


def _added(messages: Sequence[Json]) -> list[ai.ModelMessage]:
    """The planner's own messages: the digest, or what was brought back."""
    added: list[ai.ModelMessage] = []
    tools: dict[str, str] = {}
    for sent in messages:
        if calls := FORMATS["chat"].read(sent).calls:
            tools = {call.id: call.name for call in calls}
            added.append(ai.ModelResponse([ai.ToolCallPart(call.name, call.arguments, call.id) for call in calls]))
        elif call_id := sent.get("tool_call_id"):
            added.append(ai.ModelRequest([ai.ToolReturnPart(tools[call_id], sent["content"], call_id)]))
        elif sent["role"] == "assistant":
            added.append(ai.ModelResponse([ai.TextPart(sent["content"])]))
        else:
            added.append(ai.ModelRequest([ai.UserPromptPart(sent["content"])]))
    return added


def _around(request: ai.ModelRequest, before: dict[int, list[ai.ModelMessage]]) -> list[ai.ModelMessage]:
    """The request, split wherever messages were added before one of its parts."""
    if before.keys().isdisjoint(map(id, request.parts)):
        return [request]
    pieces: list[ai.ModelMessage] = []
    parts: list[ai.ModelRequestPart] = []
    for part in sorted(request.parts, key=_is_result, reverse=True):
        if id(part) in before:
            pieces += [replace(request, parts=parts)] if parts else []
            pieces += before[id(part)]
            parts = []
        parts.append(part)
    return [*pieces, request if len(parts) == len(request.parts) else replace(request, parts=parts)]


def _is_record(part: ai.ModelRequestPart) -> bool:
    """Such as the framework's note of a tool revealed or a setting changed. It has no text, and never leaves."""
    return not hasattr(part, "content")


def _is_result(part: Unit) -> bool:
    """Results are sent first, wherever they stand in their request."""
    return getattr(part, "tool_name", None) is not None


def fields(unit: Any) -> object:
    """All that `to_dict` reads. The commonest parts come first. Their metadata is never sent, and may be large."""
    kind = type(unit)
    if kind is ai.ToolReturnPart:
        return unit.content, unit.tool_call_id, unit.outcome
    if kind is ai.ModelResponse:
        if len(unit.parts) != 1:
            return [*map(fields, unit.parts)]
        kind = type(unit := unit.parts[0])
    if kind is ai.ToolCallPart:
        return unit.args, unit.tool_call_id, unit.tool_name
    if kind is ai.TextPart:
        return unit.content
    return kind, vars(unit)


def to_dict(unit: Unit) -> Json:
    if isinstance(unit, ai.ModelResponse):
        calls = [
            chat.call(part.tool_call_id, part.tool_name, _arguments(part))
            for part in unit.parts
            if isinstance(part, ai.ToolCallPart)
        ]
        return chat.message("assistant", [_block(part) for part in unit.parts], tool_calls=calls)
    blocks = [_block(piece) for piece in _pieces(unit)]
    if _is_result(unit):
        result: Any = unit
        failed = getattr(result, "outcome", None) != "success"  # a request to retry has no outcome
        return chat.message("tool", blocks, tool_call_id=result.tool_call_id, is_error=failed)
    # All but plain input stays where it stands: instructions, a compaction, data that only its own class can render.
    is_data = isinstance(unit, ai.DataCapabilityPart) and isinstance(unit.content, str | list)
    is_input = is_data or isinstance(unit, ai.UserPromptPart) or unit.part_kind in _RETRY_PARTS
    return chat.message("user" if is_input else "system", blocks)


def _arguments(part: ai.BaseToolCallPart[Any]) -> str:
    return part.args if isinstance(part.args, str) else json.dumps(part.args or {}, ensure_ascii=False, default=str)


def _pieces(part: Any) -> Sequence[object]:
    if isinstance(part, ai.BaseToolReturnPart):
        return part.content_items(mode="str", wrap_if_error=False)
    if part.part_kind in _RETRY_PARTS:
        return [part.model_response()]
    content = part.model_content() if isinstance(part, ai.CapabilityPart) else part.content
    return content if isinstance(content, list | tuple) else [content or ""]


def _block(piece: object) -> Json | None:
    match piece:
        case str(text) | ai.TextContent(content=text) | ai.TextPart(content=text):
            return chat.text(text)
        case ai.ThinkingPart():
            return chat.thinking(piece.content, piece.signature)
        case ai.BinaryContent() if piece.media_type.startswith("text/"):
            return chat.text(piece.data.decode(errors="replace"))
        case ai.BinaryContent():
            return chat.media(piece.media_type, piece.base64, (piece.vendor_metadata or {}).get("detail"))
        case ai.FilePart():
            return _block(piece.content)
        case ai.ImageUrl() | ai.AudioUrl() | ai.DocumentUrl() | ai.VideoUrl():
            return chat.media(piece.kind, piece.url, (piece.vendor_metadata or {}).get("detail"))
        case ai.UploadedFile():
            return chat.media(piece.media_type, "")
        case ai.NativeToolCallPart():
            return chat.server_call(piece.tool_call_id, piece.tool_name, _arguments(piece))
        case ai.NativeToolReturnPart():
            return chat.server_result(piece.tool_call_id, piece.model_response_str())
        case ai.CompactionPart():
            return {"type": "compaction", "content": piece.content, "encrypted_content": piece.encrypted_content}
    return None


def _request(request: ai.ModelRequest, stayed: dict[int, Any]) -> ai.ModelRequest:
    for part in request.parts:
        if stayed.get(id(part)) is not part and not _is_record(part):
            left = (stayed.get(id(each), each if _is_record(each) else None) for each in request.parts)
            return replace(request, parts=[each for each in left if each is not None])
    return request


def _edited(unit: Any, sent: Json) -> Unit:
    if isinstance(unit, ai.ModelResponse):
        parts = chat.carry_edits(unit.parts, _block, sent)
        return replace(unit, parts=[ai.TextPart(part) if isinstance(part, str) else part for part in parts])
    pieces = list(chat.carry_edits(_pieces(unit), _block, sent))
    content: Any = pieces[0] if len(pieces) == 1 and isinstance(pieces[0], str) else pieces
    edited: Unit = replace(unit, content=content)
    return edited
