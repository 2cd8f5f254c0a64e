"""A model's list prices, from its entry in LiteLLM's map."""

import re
from dataclasses import dataclass, replace

from eviction_planner.schemas.base import Json

_TIER_KEY = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
_LONG_WRITE_KEYS = ("cache_creation_input_token_cost_above_1hr", "cache_creation_input_token_cost_above_12hr")


@dataclass(frozen=True, slots=True)
class Prices:
    """US dollars a token."""

    input_usd: float
    output_usd: float
    cache_read_usd: float
    cache_write_usd: float
    """In place of the input price, not on top of it."""
    cache_write_hour_usd: float
    """The long-lived write: Anthropic's hour, or OpenAI's twelve."""
    tiers: tuple[tuple[int, Prices], ...] = ()
    """The prices of a whole call whose prompt is above so many tokens, lowest first."""

    def at(self, prompt_tokens: int) -> Prices:
        return next((prices for above, prices in reversed(self.tiers) if prompt_tokens > above), self)


def prices_in(parsed: Json) -> Prices | None:
    ranges = [tier for tier in parsed.get("tiered_pricing", ()) if "range" in tier and "input_cost_per_token" in tier]
    base = ranges[0] if ranges else parsed
    if "input_cost_per_token" not in base:
        return None
    tiers = {int(tier["range"][0]): _flat(tier) for tier in ranges[1:]}
    for match in filter(None, map(_TIER_KEY.fullmatch, parsed)):
        dearer = {key.removesuffix(match[1]): price for key, price in parsed.items() if key.endswith(match[1])}
        tiers[int(match[2]) * 1_000] = _flat(parsed | dearer)
    return replace(_flat(base), tiers=tuple(sorted(tiers.items())))


def _flat(parsed: Json) -> Prices:
    input_usd: float = parsed["input_cost_per_token"]
    # The map writes 0 where a write has no surcharge.
    write_usd = parsed.get("cache_creation_input_token_cost") or input_usd
    return Prices(
        input_usd=input_usd,
        output_usd=parsed.get("output_cost_per_token", 0.0),
        cache_read_usd=parsed.get("cache_read_input_token_cost", input_usd),
        cache_write_usd=write_usd,
        cache_write_hour_usd=max(write_usd, *(parsed.get(key, 0.0) for key in _LONG_WRITE_KEYS)),
    )
