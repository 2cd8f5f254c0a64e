"""Writing a framework's content as Chat Completions, and carrying a cut's edits back to it.

Every model gets this one format, so that a conversation keeps its cuts when a fallback changes the provider.
"""

from collections.abc import Callable, Iterator, Sequence

from eviction_planner.schemas.base import Json

_THINKING = ("thinking", "redacted_thinking")


def text(value: str) -> Json:
    return {"type": "text", "text": value}


def media(media_type: str, source: str, detail: str | None = None) -> Json:
    """`source` is base64, a URL, or empty for a file that the provider holds."""
    if media_type.startswith("image"):
        return {"type": "image_url", "image_url": {"url": source, "detail": detail}}
    if media_type.startswith("video"):
        return {"type": "video_url", "video_url": {"url": source}}
    if media_type.startswith("audio"):
        return {"type": "input_audio", "input_audio": {"data": source}}
    return {"type": "file", "file": {"file_data": source}}


def thinking(visible: str, signature: str | None) -> Json:
    return {"type": "thinking", "thinking": visible, "signature": signature or ""}


def call(call_id: str | None, name: str | None, arguments: str, caller: object = None) -> Json:
    made = {"id": call_id or "", "type": "function", "function": {"name": name or "", "arguments": arguments}}
    return made | {"caller": caller} if caller else made


def server_call(call_id: str, name: str, arguments: object) -> Json:
    return {"type": "server_tool_use", "id": call_id, "name": name, "input": arguments}


def server_result(call_id: str, content: object) -> Json:
    return {"type": "server_tool_result", "tool_use_id": call_id, "content": content}


def message(role: str, blocks: Sequence[Json | None], **fields: object) -> Json:
    """A block is None where the framework keeps a tool call among its content.

    The planner compares each message at each call, so it is kept small: no empty field, and lone text as a string.
    """
    content = [block for block in blocks if block and block["type"] not in _THINKING]
    fields["content"] = content[0]["text"] if len(content) == 1 and content[0]["type"] == "text" else content
    fields["thinking_blocks"] = [block for block in blocks if block and block["type"] in _THINKING]
    return {"role": role} | {name: value for name, value in fields.items() if value}


def _is_server_block(block: Json) -> bool:
    return "tool_use_id" in block or block["type"] in ("server_tool_use", "mcp_tool_use")


def call_ids(message: Json) -> set[str]:
    """A cut may take the calls of a program out of a message, with the program."""
    return {each["id"] for each in message.get("tool_calls", ())}


def carry_edits[Source](
    sources: Sequence[Source], to_block: Callable[[Source], Json | None], edited: Json
) -> Iterator[Source | str]:
    """A message's content after a cut: the framework's own piece where it stayed, and else the text in its place."""
    blocks = [to_block(source) for source in sources]
    content = edited.get("content") or []
    content = [text(content)] if isinstance(content, str) else content
    pieces = (sources[blocks.index(block)] if block in blocks else block["text"] for block in content)
    for source, block in zip(sources, blocks, strict=True):
        if block is None or (block["type"] in _THINKING and "thinking_blocks" in edited):
            yield source
        elif _is_server_block(block) and block not in content:
            continue
        elif block["type"] not in _THINKING and (piece := next(pieces, None)) is not None:
            yield piece
    yield from pieces
