"""The rest of a request: what is counted beside the messages, and what the cut needs to know of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from eviction_planner.core.formats.base import Format, Malformed, blocks, json_text, objects
from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.plain import MAX_DEPTH, canonical, plain_copy, snapshot
from eviction_planner.core.formats.tool_credentials import without_credentials
from eviction_planner.core.models.tokens import TokenCounter
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory

_TOOL_FIELDS = ("tools", "functions")
_SYSTEM_FIELDS = ("system", "instructions")
_SCHEMA_FIELDS = ("response_format", "text", "output_config", "output_format", "text_format")
_CACHE_FIELDS = ("tool_choice", "parallel_tool_calls", "thinking", "reasoning", "reasoning_effort", "prompt_cache_key")
_WATCHED = (*_TOOL_FIELDS, *_SYSTEM_FIELDS, *_SCHEMA_FIELDS, *_CACHE_FIELDS, "context_management")
_OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_OMISSIONS = ("Omit", "NotGiven")
"""The types of the SDKs' `omit` and `NOT_GIVEN`."""
_REPLY_OPENING_TOKENS = 3
_DEFAULT_CLEARING_TOKENS = 100_000


@dataclass(frozen=True, slots=True)
class _Field:
    value: Any
    given: Any
    """Equal to what the caller passed, until the caller edits that."""
    tokens: int
    size_bytes: int


class RequestFields:
    """Only fields that shape the prompt are copied, so a key among the others is never held."""

    def __init__(self) -> None:
        self._fields: dict[str, _Field] = {}
        self._counter: TokenCounter | None = None
        self._definitions: dict[str, Json] = {}
        self._deferred_tokens: dict[str, int] = {}
        self.tokens = _REPLY_OPENING_TOKENS
        self.size_bytes = 0

    def update(self, request: Json, form: Format, counter: TokenCounter) -> list[str]:
        """Count what has changed since the last call, and return the names of those fields."""
        request, fields = form.prompt_fields(request), {}
        for name in _WATCHED:
            if name not in request or not is_given(value := request[name]):
                continue
            old = self._fields.get(name)
            same = old is not None and counter is self._counter and old.given == value
            fields[name] = self._fields[name] if same else _measure(name, value, form, counter)
        if fields == self._fields:
            return []
        changed = [name for name in _WATCHED if self.value(name) != (fields[name].value if name in fields else None)]
        self._fields, self._counter = fields, counter
        self._definitions = {name_of(tool): tool for tool in form.definitions(self.tools)}
        self._deferred_tokens = {}
        self.tokens = _REPLY_OPENING_TOKENS + sum(field.tokens for field in fields.values())
        self.size_bytes = sum(field.size_bytes for field in fields.values())
        return changed

    def deferred_tokens(self, tool_name: str) -> int:
        """What loading a tool adds to the context. Of thousands that are declared, few are ever counted."""
        if tool_name not in self._deferred_tokens:
            tool = self._definitions.get(tool_name, {})
            text = json_text(tool) if _is_deferred(tool) else ""
            self._deferred_tokens[tool_name] = self._counter.text(text) if self._counter else 0
        return self._deferred_tokens[tool_name]

    def value(self, name: str) -> Any:
        return self._fields[name].value if name in self._fields else None

    @property
    def tools(self) -> list[Json]:
        return [tool for name in _TOOL_FIELDS for tool in objects(self.value(name))]

    @property
    def tools_to_store(self) -> list[Json]:
        return without_credentials(self.tools)

    @property
    def system(self) -> str | list[Json] | None:
        system: str | list[Json] | None = self.value("system") or self.value("instructions")
        return system

    def declares(self, tool_name: str) -> bool:
        return tool_name in self._definitions

    @property
    def clearing_tokens(self) -> int | None:
        """The size at which the provider has been told to clear old results, of which the digest's would be one."""
        management = self.value("context_management")
        for edit in objects(management.get("edits")) if isinstance(management, dict) else ():
            if json_text(edit.get("type")).startswith("clear_tool_uses"):
                match edit.get("trigger"):
                    case None:
                        return _DEFAULT_CLEARING_TOKENS
                    case {"type": "input_tokens", "value": int(tokens)} if tokens > 0:
                        return tokens
        return None

    @property
    def thinks_manually(self) -> bool:
        thinking = self.value("thinking")
        return bool(self.value("reasoning_effort")) or (
            isinstance(thinking, dict) and thinking.get("type") == "enabled"
        )


def is_given(value: object) -> bool:
    return value is not None and type(value).__name__ not in _OMISSIONS


def is_omitted(value: object) -> bool:
    return type(value).__name__ in _OMISSIONS


def as_recorded(value: Any, depth: int = 0) -> Any:
    """Any field as plain JSON. A type becomes its schema, and an object such as a client only its class's name."""
    with suppress(Malformed, ValueError):
        return plain_copy(_schema_of(value), depth)
    if isinstance(value, BaseModel):
        value = {name: each for name, each in value if each is not None}
    if isinstance(value, Mapping) and depth < MAX_DEPTH:
        return {str(name): as_recorded(each, depth + 1) for name, each in value.items() if not is_omitted(each)}
    if isinstance(value, list | tuple) and depth < MAX_DEPTH:
        return [as_recorded(each, depth + 1) for each in value]
    return f"[{type(value).__name__}]"


def is_chained(request: Json) -> bool:
    """Whether the provider holds the earlier history, so that there is none here to cut."""
    thread = request.get("thread")
    continues = isinstance(thread, dict) and thread.get("type") == "continue"
    return continues or is_given(request.get("previous_response_id")) or is_given(request.get("conversation"))


def requested_window(request: Json) -> int | None:
    """Ollama's window is whatever the request asks for, in LiteLLM's `num_ctx`."""
    return tokens if type(tokens := request.get("num_ctx")) is int and tokens > 0 else None


def output_limit(request: Json, form: Format) -> int | None:
    request = form.prompt_fields(request)
    for name in _OUTPUT_LIMITS:
        if is_given(value := request.get(name)):
            if not isinstance(value, int):
                raise InvalidHistory(f"`{name}` must be a whole number of tokens, and is a {type(value).__name__}.")
            return value if value > 0 else None  # llama.cpp takes -1 for no limit
    return None


def name_of(tool: Json) -> str:
    return json_text(next(iter(objects([tool.get("function"), tool]))).get("name"))


def _is_deferred(tool: Json) -> bool:
    return any(each.get("defer_loading") is True for each in objects([tool, tool.get("function")]))


def _loaded_at_first(tools: list[Json]) -> list[Json]:
    """Of a namespace, the model sees the name and the tools that are not deferred."""
    return [
        tool | {"tools": _loaded_at_first(objects(tool["tools"]))} if "tools" in tool else tool
        for tool in tools
        if not _is_deferred(tool)
    ]


def _schema_of(value: Any) -> Any:
    """The SDKs' `parse` methods take a type in place of a schema."""
    if not isinstance(value, type) and get_origin(value) is None:
        return value
    try:
        return _type_schema(value)
    except PydanticUserError:
        raise Malformed("is a type that has no JSON Schema") from None


@lru_cache(maxsize=64)
def _type_schema(kind: Any) -> Json:
    return TypeAdapter(kind).json_schema()


def _measure(name: str, value: Any, form: Format, counter: TokenCounter) -> _Field:
    try:
        holder = {name: plain_copy(_schema_of(value) if name in _SCHEMA_FIELDS else value)}
        if name in _TOOL_FIELDS:
            tokens = counter.tools(_loaded_at_first(form.definitions([tool for _, tool in blocks(holder, name)])))
        elif name in _SYSTEM_FIELDS:
            system = Message("system")
            holder[name] = form.system_blocks(holder[name])
            form.read_content(holder, name, system)
            tokens = counter.message(system)
        else:
            tokens = counter.text(json_text(holder[name])) if name in _SCHEMA_FIELDS else 0
    except Malformed as error:
        raise InvalidHistory(f"The request's `{name}` {error}.") from None
    return _Field(holder[name], snapshot(value, holder[name]), tokens, len(canonical(holder)))
