"""The rest of a request: what is counted beside the messages, and what the cut needs to know of it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_origin

from pydantic import PydanticUserError, TypeAdapter

from eviction_planner.core.formats.base import Format, Malformed, blocks, json_text, objects
from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.plain import canonical, plain_copy
from eviction_planner.core.formats.tool_credentials import without_credentials
from eviction_planner.core.models.tokens import TokenCounter
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory

_TOOL_FIELDS = ("tools", "functions")
_SYSTEM_FIELDS = ("system", "instructions")
_SCHEMA_FIELDS = ("response_format", "text", "output_config", "output_format", "text_format")
_CACHE_FIELDS = ("tool_choice", "parallel_tool_calls", "thinking", "reasoning", "reasoning_effort", "prompt_cache_key")
_WATCHED = (*_TOOL_FIELDS, *_SYSTEM_FIELDS, *_SCHEMA_FIELDS, *_CACHE_FIELDS)
_OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_REPLY_OPENING_TOKENS = 3


@dataclass(frozen=True, slots=True)
class _Field:
    value: Any
    tokens: int
    size_bytes: int


class RequestFields:
    """Only fields that shape the prompt are copied, so a key among the others is never held."""

    def __init__(self) -> None:
        self._fields: dict[str, _Field] = {}
        self._counter: TokenCounter | None = None
        self.tokens = _REPLY_OPENING_TOKENS
        self.size_bytes = 0

    def update(self, request: Json, form: Format, counter: TokenCounter) -> list[str]:
        """Count what has changed since the last call, and return the names of those fields."""
        fields = {}
        for name in _WATCHED:
            if not is_given(value := request.get(name)):
                continue
            old = self._fields.get(name)
            same = old is not None and counter is self._counter and old.value == value
            fields[name] = self._fields[name] if same else _measure(name, value, form, counter)
        if fields == self._fields:
            return []
        changed = [name for name in _WATCHED if self.value(name) != (fields[name].value if name in fields else None)]
        self._fields, self._counter = fields, counter
        self.tokens = _REPLY_OPENING_TOKENS + sum(field.tokens for field in fields.values())
        self.size_bytes = sum(field.size_bytes for field in fields.values())
        return changed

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
        return any(tool_name in (tool.get("name"), *_function_name(tool)) for tool in self.tools)

    @property
    def thinks_manually(self) -> bool:
        thinking = self.value("thinking")
        return bool(self.value("reasoning_effort")) or (
            isinstance(thinking, dict) and thinking.get("type") == "enabled"
        )


def is_given(value: object) -> bool:
    """False for None, and for the SDKs' `omit` and `NOT_GIVEN`."""
    return value is not None and type(value).__name__ not in ("Omit", "NotGiven")


def is_chained(request: Json) -> bool:
    """Whether the provider holds the earlier history, so that there is none here to cut."""
    return is_given(request.get("previous_response_id")) or is_given(request.get("conversation"))


def output_limit(request: Json) -> int | None:
    for name in _OUTPUT_LIMITS:
        if is_given(value := request.get(name)):
            if not isinstance(value, int):
                raise InvalidHistory(f"`{name}` must be a whole number of tokens, and is a {type(value).__name__}.")
            return value if value > 0 else None  # llama.cpp takes -1 for no limit
    return None


def _function_name(tool: Json) -> list[object]:
    return [function.get("name") for function in objects([tool.get("function")])]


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
            tokens = counter.tools([tool for _, tool in blocks(holder, name)])
        elif name in _SYSTEM_FIELDS:
            system = Message("system")
            form.read_content(holder, name, system)
            tokens = counter.message(system)
        else:
            tokens = counter.text(json_text(holder[name])) if name in _SCHEMA_FIELDS else 0
    except Malformed as error:
        raise InvalidHistory(f"The request's `{name}` {error}.") from None
    return _Field(holder[name], tokens, len(canonical(holder)))
