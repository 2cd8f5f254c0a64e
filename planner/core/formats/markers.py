"""Cache markers inside a message. They move between calls, so they are no part of what a message is."""

from eviction_planner.core.formats.base import Format, objects
from eviction_planner.core.formats.message import Path
from eviction_planner.core.formats.plain import removed, replaced
from eviction_planner.schemas.base import Json

ANTHROPIC_MARKER = "cache_control"
OPENAI_MARKER = "prompt_cache_breakpoint"
BEDROCK_MARKER = "cachePoint"
"""Unlike the others, it is a block of its own."""
_MARKERS = (ANTHROPIC_MARKER, OPENAI_MARKER, BEDROCK_MARKER)
_MARKABLE = (
    *("text", "image", "document", "search_result", "tool_use", "tool_result", "server_tool_use", "compaction"),
    *("image_url", "file", "input_audio", "input_text", "input_image", "input_file"),
)
"""A block of any other type may have no such field."""
_BEFORE_CACHE_POINTS = ("text", "image", "toolUse", "toolResult")


def marker_paths(holder: Json, at: Path = ()) -> list[Path]:
    """In the order in which the provider meets them."""
    paths: list[Path] = []
    for field in ("content", "output", "tool_calls"):
        if isinstance(inner := holder.get(field), list):
            for index, block in enumerate(inner):
                if isinstance(block, dict):
                    paths += marker_paths(block, (*at, field, index))
    return paths + [(*at, marker) for marker in _MARKERS if holder.get(marker)]


def without_marker(message: Json, path: Path) -> Json:
    """Later paths in the same message may no longer hold."""
    rest: Json = removed(message, path[:-1] if path[-1] == BEDROCK_MARKER and path[:-1] else path)
    return rest


def unmarked(message: Json) -> Json:
    for path in reversed(marker_paths(message)):
        message = without_marker(message, path)
    return message


def identity(message: Json) -> Json:
    """For an unmarked message. Marking a string turns it into a block, which must not make it another message."""
    match message.get("content"):
        case [{"type": "text" | "input_text", "text": text, **rest}] if not rest:
            return message | {"content": text}
    return message


def marked(message: Json, form: Format, field: str, marker: Json, *, on_message: bool) -> Json | None:
    """The message with a marker at its end, or None if it has no place for one."""
    content = message.get("content")
    if message.get("clear_at") not in (None, "never"):
        return None
    if field == BEDROCK_MARKER:
        has_place = any(name in last for last in objects(content)[-1:] for name in _BEFORE_CACHE_POINTS)
        return message | {"content": [*objects(content), {field: marker}]} if has_place else None
    if on_message and (isinstance(content, str) or message["role"] == "tool"):
        return message | {field: marker} if content else None  # LiteLLM moves it onto the block that it makes
    if isinstance(content, str) and content.strip():
        return message | {"content": [form.text_block(content) | {field: marker}]}
    for index, block in reversed(list(enumerate(content))) if isinstance(content, list) else ():
        if block.get("type") in _MARKABLE and block.get("text") != "":
            edited: Json = replaced(message, ("content", index, field), marker)
            return edited
    return None
