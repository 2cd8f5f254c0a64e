"""Reading a provider's bill for a call, whatever SDK or framework it came through."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from eviction_planner.core.models.facts import ModelFacts
from eviction_planner.schemas.calls import Usage
from eviction_planner.schemas.errors import InvalidSettings

_MAX_TOKENS = 10**10
_MAX_DEPTH = 4

# Where a response, a chunk or an event holds its usage.
_HOLDERS = ("usage", "usage_metadata", "usageMetadata", "response", "message", "metadata")
# Fields that mark a response, a chunk or an event, which may well come without usage.
_CARRIER_MARKS = (
    *_HOLDERS,
    *("choices", "candidates", "type"),
    *("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"),
)

# Each figure's names, by dotted path. The first that is set wins, so LiteLLM's two names for one figure count once.
_NAMES = {
    "whole_input": ("prompt_tokens", "promptTokenCount", "prompt_token_count"),
    "input": ("input_tokens", "inputTokens"),
    "output": ("completion_tokens", "output_tokens", "outputTokens", "candidatesTokenCount", "candidates_token_count"),
    "total": ("total_tokens",),
    "thoughts": ("thoughtsTokenCount", "thoughts_token_count"),
    "tool_input": ("toolUsePromptTokenCount", "tool_use_prompt_token_count"),
    "read": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "input_token_details.cache_read",
        "cache_read_tokens",
        "cachedContentTokenCount",
        "cached_content_token_count",
        "prompt_cache_hit_tokens",
    ),
    "write": (
        "prompt_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_creation_tokens",
        "input_tokens_details.cache_write_tokens",
        "input_token_details.cache_creation",
        "cache_write_tokens",
    ),
    # Anthropic and Bedrock leave these out of their input figure.
    "read_apart": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "write_apart": ("cache_creation_input_tokens", "cacheWriteInputTokens"),
    "write_minutes": ("input_token_details.ephemeral_5m_input_tokens",),
    "write_hour": (
        "cache_creation.ephemeral_1h_input_tokens",
        "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        "input_token_details.ephemeral_1h_input_tokens",
        "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
        "cache_write_1h_tokens",
        "cache_write_hour_tokens",
    ),
    "requests": ("requests",),
    "searches": ("server_tool_use.web_search_requests", "details.web_search_requests"),
    "fetches": ("server_tool_use.web_fetch_requests",),
}
_PATHS = [(figure, name, name.partition(".")[0]) for figure, names in _NAMES.items() for name in names]
_TOKEN_NAMES = (*_NAMES["whole_input"], *_NAMES["input"], *_NAMES["output"])
# Inner calls that tell nothing of the agent's own window.
_SIDE_CALLS = ("compaction", "advisor_message")


class StreamUsage:
    """The usage of a streamed reply, from its events one by one. Later figures replace earlier ones."""

    def __init__(self) -> None:
        self._figures: dict[str, int] = {}
        self._of_inner_calls: Usage | None = None

    def add(self, event: object) -> None:
        """An event without usage changes nothing."""
        bill = _bill_in(event)
        if bill is None:
            return
        if inner_calls := _listed(_field(bill, "iterations") or _field(bill, "request_usage_entries")):
            self._of_inner_calls = _total(inner_calls)
        self._figures |= _figures(bill)

    @property
    def usage(self) -> Usage | None:
        usage = self._of_inner_calls or _usage(self._figures)
        return usage if usage.input_tokens else None


def read_usage(source: object) -> Usage | None:
    """The usage in a usage object, a response, a stream's event or a list of its events. None if it carries none."""
    if source is None:
        return None
    if isinstance(source, Usage):
        checked = _usage(_figures(source))
        return checked.model_copy(update={"context_tokens": source.context_tokens})
    stream = StreamUsage()
    for event in source if isinstance(source, list | tuple) else (source,):
        bill = _bill_in(event)
        if bill is None and not _comes_without_usage(event):
            raise InvalidSettings(
                f"Found no token counts in this {type(event).__name__}. "
                "Pass the provider's response, its usage, or a list of its stream's events."
            )
        stream.add(bill)
    return stream.usage


def cost_usd(usage: Usage, facts: ModelFacts) -> float | None:
    """At list prices. None for a model without any."""
    if facts.prices is None:
        return None
    prices = facts.prices.at(usage.context_tokens or usage.input_tokens)
    return (
        (usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * prices.input_usd
        + usage.cache_read_tokens * prices.cache_read_usd
        + (usage.cache_write_tokens - usage.cache_write_hour_tokens) * prices.cache_write_usd
        + usage.cache_write_hour_tokens * prices.cache_write_hour_usd
        + usage.output_tokens * prices.output_usd
    )


def _comes_without_usage(event: object) -> bool:
    return not _field(event, "usage") and any(_has(event, mark) for mark in _CARRIER_MARKS)


def _has(source: object, name: str) -> bool:
    return name in source if isinstance(source, Mapping) else hasattr(source, name)


def _field(source: object, name: str) -> Any:
    return _getter(source)(name)


def _at(get: Callable[[str], Any], path: str) -> Any:
    name, _, rest = path.partition(".")
    value = get(name)
    return _at(_getter(value), rest) if rest and value is not None else value


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _getter(source: object) -> Callable[[str], Any]:
    if isinstance(source, dict | Mapping):
        return source.get
    if isinstance(source, BaseModel):  # most names are missing, and Pydantic is slow to say so
        return (vars(source) | (source.model_extra or {})).get
    return lambda name: getattr(source, name, None)


def _bill_in(source: object, depth: int = 0) -> object:
    if source is None or depth > _MAX_DEPTH:
        return None
    get = _getter(source)
    if any(get(name) is not None for name in _TOKEN_NAMES):
        return source
    bills = (_bill_in(get(holder), depth + 1) for holder in _HOLDERS)
    return next((bill for bill in bills if bill is not None), None)


def _figures(bill: object) -> dict[str, int]:
    """Zeros are left out: servers pad with them the fields and the events that carry no figure."""
    figures: dict[str, int] = {}
    get = _getter(bill)
    for figure, name, first_step in _PATHS:
        if figure in figures or get(first_step) is None or (count := _at(get, name)) is None:
            continue
        if type(count) not in (int, float) or not 0 <= count <= _MAX_TOKENS or count % 1:
            raise InvalidSettings(f"The usage's {name} must be a whole number from 0 to {_MAX_TOKENS:,}.")
        if count:
            figures[figure] = int(count)
    for write in _listed(get("cacheDetails")):  # Bedrock lists its writes by lifetime
        if _field(write, "ttl") == "1h":
            figures["write_hour"] = _usage(_figures(write)).input_tokens
    return figures


def _usage(figures: dict[str, int]) -> Usage:
    count = dict.fromkeys(_NAMES, 0) | figures
    prompt_tokens = count["whole_input"] or count["input"] + count["read_apart"] + count["write_apart"]
    read_tokens = count["read"] or count["read_apart"]
    write_tokens = count["write"] or count["write_apart"] or count["write_minutes"] + count["write_hour"]
    if read_tokens + write_tokens > prompt_tokens:
        # Some gateways give Anthropic's uncached figure under OpenAI's name.
        prompt_tokens += read_tokens + write_tokens
    adds_up_calls = count["requests"] > 1 or count["searches"] or count["fetches"]
    return Usage(
        input_tokens=prompt_tokens + count["tool_input"],
        # Gemini's compatible route bills thinking in the total alone.
        output_tokens=max(count["output"] + count["thoughts"], count["total"] - prompt_tokens),
        cache_read_tokens=read_tokens,
        cache_write_tokens=write_tokens,
        cache_write_hour_tokens=min(count["write_hour"], write_tokens),
        context_tokens=None if adds_up_calls else prompt_tokens,
    )


def _total(inner_calls: list[object]) -> Usage:
    """Every inner call is billed, and only the agent's last tells how full the window is."""
    bills = [_usage(_figures(call)) for call in inner_calls]
    own = [bill for bill, call in zip(bills, inner_calls, strict=True) if _field(call, "type") not in _SIDE_CALLS]
    sums = {name: sum(getattr(bill, name) or 0 for bill in bills) for name in Usage.model_fields}
    return Usage.model_validate(sums | {"context_tokens": own[-1].input_tokens if own else None})
