"""What is known about a model: the figures of LiteLLM's map, and its family's rules for the rest."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from eviction_planner.core.models import rules as table
from eviction_planner.core.models.bundled import model_map
from eviction_planner.core.models.prices import Prices, prices_in
from eviction_planner.core.models.rules import CacheRules, Rules
from eviction_planner.schemas.base import Json

__all__ = ["CacheRules", "ModelFacts", "Prices", "facts_for", "is_same_model", "listed_name"]

_MAX_NAME_LENGTH = 300
_ROUTE = re.compile(r"^(?:[^/]*/|[a-z_-]+[:.](?=[a-z]))")
_RELEASE = re.compile(r"(?:\[\w+\]|:[\w-]+|-v\d+|@\w+|-latest|-\d{8}|-\d{4}-\d\d-\d\d)$")
_OLLAMA_ROUTE = re.compile(r"ollama(?:_chat)?[/:](?!.*cloud$)")
_OLLAMA_TAG = re.compile(r":(?:latest|e?[\d.]+[bm]\b)(?!.*cloud$)")
_FINE_TUNE = re.compile(r"(ft:[^:]+):.*")
# The map lists some makers' models, and retired ones, only under a route.
_LISTINGS = ("gemini/{}", "mistral/{}", "deepseek/{}", "xai/{}", "vertex_ai/{}")


@dataclass(frozen=True, slots=True)
class ModelFacts:
    name: str
    window_tokens: int | None
    default_window_tokens: int | None
    """Where the window is the server's setting and not the model's own."""
    reply_shares_window: bool
    """False where `window_tokens` limits the input alone."""
    max_output_tokens: int | None
    structured_output: bool
    prices: Prices | None
    cache: CacheRules
    thinking_bound_to_prefix: bool
    lenient_roles: bool
    """Whether repeated roles are known to be accepted."""
    max_images: int | None
    max_request_bytes: int | None
    rules: Rules
    """The family's own rules, by which tokens are counted."""

    def most_images(self, longest_edge_px: int) -> int | None:
        """In a request whose largest image is of this size."""
        many = self.rules.many_images
        return many.count if many and longest_edge_px > many.max_edge_px else self.max_images


@functools.lru_cache(maxsize=256)
def facts_for(model: str) -> ModelFacts:
    """A model that the map lacks has no window and no prices, and still gets its family's rules."""
    name = model.strip()[-_MAX_NAME_LENGTH:]
    listed_name, parsed = _look_up(name)
    # A fine-tune's own suffix, or a route, may hold the name of another family.
    family_name = (listed_name or name).lower()
    family, _ = table.family_of(family_name)
    rules = table.rules_for(family_name)
    on_bedrock = bool(re.search(r"bedrock|anthropic\.claude|openai\.gpt", name))
    route = "bedrock" if on_bedrock else "vertex" if re.search(r"vertex|@\d", name) else ""
    window_tokens = _count(parsed, "max_input_tokens")
    if family == "gpt":
        window_tokens = table.INPUT_OF_WINDOWS.get(window_tokens or 0, window_tokens)
    if on_bedrock and parsed and not parsed.get("supports_prompt_caching"):  # such a model refuses a cache point
        rules = replace(rules, cache=CacheRules())
    on_ollama = bool(_OLLAMA_ROUTE.match(name))
    if on_ollama or _OLLAMA_TAG.search(name):
        rules = replace(rules, cuts_silently=True, reply_shares_window=False)
    large_claude = family == "claude" and (window_tokens or 0) >= table.LARGE_WINDOW_TOKENS
    return ModelFacts(
        name=model,
        window_tokens=None if on_ollama else window_tokens,
        default_window_tokens=table.OLLAMA_WINDOW_TOKENS if on_ollama else None,
        reply_shares_window=rules.reply_shares_window
        and not (family == "gpt" and window_tokens in table.INPUT_OF_WINDOWS.values()),
        max_output_tokens=_count(parsed, "max_output_tokens"),
        structured_output=bool(parsed.get("supports_response_schema")),
        prices=prices_in(parsed),
        cache=replace(
            rules.cache,
            min_tokens=_count(parsed, "prompt_cache_min_tokens") or rules.cache.min_tokens,
            top_level_marker=rules.cache.top_level_marker and not on_bedrock,
        ),
        thinking_bound_to_prefix=rules.thinking_bound_to_prefix,
        lenient_roles=rules.lenient_roles and not on_bedrock,
        max_images=table.LARGE_WINDOW_CLAUDE_IMAGES if large_claude else rules.max_images,
        max_request_bytes=rules.max_request_bytes and table.ROUTE_BYTES.get(route, rules.max_request_bytes),
        rules=rules,
    )


@functools.lru_cache(maxsize=256)
def is_same_model(one: str, other: str) -> bool:
    """Whether two names differ only in their route or release."""
    bare_names = {[*_spellings(name.strip()[-_MAX_NAME_LENGTH:].lower())][-1] for name in (one, other)}
    return len(bare_names) == 1


def listed_name(model: str) -> str:
    """The name under which the map has the model, or else empty."""
    return _look_up(model.strip()[-_MAX_NAME_LENGTH:])[0]


def _count(parsed: Json, key: str) -> int | None:
    value = parsed.get(key)
    return int(value) if isinstance(value, int | float) and value > 0 else None


def _look_up(name: str) -> tuple[str, Json]:
    """The closest entry that gives a window, or else the closest at all, with the name that it is listed under."""
    entries = model_map()
    spellings = [*_spellings(name), *_spellings(name.lower())]
    keys = [*spellings, *(listing.format(spelling) for spelling in spellings for listing in _LISTINGS)]
    # A retired Claude stays listed on Bedrock, and only with its date.
    retired = f"anthropic.{spellings[-1].removesuffix('-0')}-20"
    keys += (key for key in entries if key.startswith(retired))
    found = [entries[key].get("alias_of", key) for key in keys if key in entries]
    if not found:
        return "", {}
    best = next((key for key in found if _count(entries.get(key, {}), "max_input_tokens")), found[0])
    return best, entries.get(best, {})


def _spellings(name: str) -> Iterator[str]:
    """The name, then ever less of it. A route goes before a date does, since dates differ in window and price."""
    name = _FINE_TUNE.sub(r"\1", name)
    for release in _peeled(name, _RELEASE):
        for spelling in _peeled(release, _ROUTE):
            yield spelling
            if spelling.startswith("claude"):
                yield spelling.replace(".", "-").replace("@", "-")


def _peeled(name: str, layer: re.Pattern[str]) -> Iterator[str]:
    peeled = 1
    while peeled:
        yield name
        name, peeled = layer.subn("", name, count=1)
