"""LangChain's messages, as `messages_to_dict`, `dumpd` and `model_dump` write them, read as its adapter reads them."""

from eviction_planner.core.formats.base import objects
from eviction_planner.integrations import chat
from eviction_planner.integrations.langchain_blocks import to_block, to_calls
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory

_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool", "function": "function", "chat": ""}


def is_langchain(messages: list[Json]) -> bool:
    return any(_kind_and_fields(message)[0] in _ROLES for message in objects(messages))


def read_langchain(messages: list[Json]) -> list[Json]:
    return [_message(message, index) for index, message in enumerate(messages)]


def _kind_and_fields(message: Json) -> tuple[str, Json]:
    match message:
        case {"lc": 1 | 2, "id": [*_, str(name)], "kwargs": dict(fields)}:
            pass
        case {"type": str(name), "data": {"content": _} as fields}:
            pass
        case {"type": str(name), "content": _} if "role" not in message or name == "chat":
            fields = message
        case _:
            return "", message
    return name.removesuffix("Chunk").removesuffix("Message").lower(), dict(fields)


def _message(message: Json, index: int) -> Json:
    kind, fields = _kind_and_fields(message)
    if kind not in _ROLES:
        if "role" in message:  # a graph's state may hold the provider's own dicts among LangChain's
            return message
        raise InvalidHistory(f"messages[{index}] is not one of LangChain's messages, though others are.")
    content = fields.get("content") or ""
    sources = [content] if isinstance(content, str) else content
    blocks, extras = [*map(to_block, sources)], fields.get("additional_kwargs") or {}
    if kind == "ai":
        calls = to_calls(sources, fields.get("tool_calls") or (), fields.get("invalid_tool_calls") or ())
        return chat.message(
            "assistant",
            blocks,
            tool_calls=calls or extras.get("tool_calls"),
            function_call=None if calls else extras.get("function_call"),
            reasoning_content=extras.get("reasoning_content"),
        )
    own: Json = {"name": fields["name"]} if kind == "function" else {}
    if kind == "tool":
        own = {"tool_call_id": fields["tool_call_id"], "is_error": fields.get("status") == "error"}
    return {"content": ""} | chat.message(_ROLES[kind] or fields["role"], blocks, **own)
