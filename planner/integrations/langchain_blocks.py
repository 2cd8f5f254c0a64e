"""The content and calls of LangChain's messages, as plain data. Reading a dump of them needs no LangChain."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from eviction_planner.core.formats.base import program_of
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.integrations import chat
from eviction_planner.schemas.base import Json

_CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "custom_tool_call", "invalid_tool_call")
_MEDIA_BLOCKS = ("image", "audio", "video", "file")


def to_calls(
    blocks: Sequence[str | Json], valid: Sequence[Mapping[str, Any]], invalid: Sequence[Mapping[str, Any]]
) -> list[Json]:
    uses = [block | (block.get("extras") or {}) for block in blocks if isinstance(block, dict)]
    callers = {use.get("call_id") or use.get("id"): use["caller"] for use in uses if program_of(use)}
    parsed = [
        chat.call(
            call["id"], call["name"], json.dumps(call["args"], ensure_ascii=False, default=str), callers.get(call["id"])
        )
        for call in valid
    ]
    return parsed + [chat.call(call["id"], call["name"], call["args"] or "") for call in invalid]


def to_block(block: str | Json) -> Json | None:
    """LangChain takes its own standard blocks, and those of any provider."""
    if isinstance(block, str):
        return chat.text(block)
    kind, extras = block.get("type"), block.get("extras") or {}
    if kind in _CALL_BLOCKS:
        return None
    if kind in ("text", "text-plain") and "text" in block:
        return chat.text(block["text"])
    if kind == "non_standard":
        return to_block(block["value"])
    if kind == "server_tool_call":
        return chat.server_call(block.get("id", ""), block.get("name", ""), block.get("args"))
    if kind == "server_tool_result":
        return chat.server_result(block.get("tool_call_id", ""), block.get("output"))
    if kind == "reasoning":
        visible = block.get("reasoning") or "\n".join(part.get("text", "") for part in block.get("summary") or ())
        sealed = block | extras
        return chat.thinking(visible, sealed.get("signature") or sealed.get("encrypted_content"))
    for wire_format in FORMATS.values():
        if media := wire_format.read_media(block, ()):
            return chat.media(media.kind, media.source, media.detail)
    if kind in _MEDIA_BLOCKS:
        source = block.get("base64") or block.get("data") or block.get("url") or ""
        return chat.media(kind, source, extras.get("detail"))
    return {"type": kind} | {name: value for name, value in block.items() if name != "cache_control"}
