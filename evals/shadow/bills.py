"""What the input cost as it was sent, and what it would have cost with the cuts.

Both sides go through the cache model of `evict eval`, so each cut pays for the cache that it breaks. Where the provider
reported usage, that is the bill as sent, and it corrects the other side: its tokens are scaled alike, and a cache that
served less than the model expects of the uncut request serves as much less of the cut one.
"""

from datetime import datetime

from eviction_planner.core.models.facts import ModelFacts, facts_for
from eviction_planner.core.models.usage import cost_usd
from eviction_planner.evals.billing import PromptCache
from eviction_planner.evals.shadow.requests import Pair
from eviction_planner.schemas.base import Frozen
from eviction_planner.schemas.calls import Usage


class Bill(Frozen):
    """Of the input alone. The agent's output is taken to be the same either way."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    largest_tokens: int = 0
    cost_usd: float | None = 0.0
    """At list prices. None if a model has none."""

    def plus(self, usage: Usage, facts: ModelFacts) -> Bill:
        usd = cost_usd(usage, facts)
        return Bill(
            input_tokens=self.input_tokens + usage.input_tokens,
            cache_read_tokens=self.cache_read_tokens + usage.cache_read_tokens,
            largest_tokens=max(self.largest_tokens, usage.context_tokens or usage.input_tokens),
            cost_usd=None if usd is None or self.cost_usd is None else self.cost_usd + usd,
        )


class Bills:
    def __init__(self) -> None:
        self.sent = self.enforced = Bill()
        self._caches: dict[str, tuple[PromptCache, PromptCache]] = {}
        self._called_at: dict[str, datetime] = {}

    def add(self, pair: Pair) -> Usage:
        """Returns the call's usage had it been enforced."""
        call, facts = pair.call, facts_for(pair.call.model)
        caches = self._caches.setdefault(call.model, (PromptCache(facts.cache), PromptCache(facts.cache)))
        sent, enforced = caches[0].bill(pair.sent.segments), caches[1].bill(pair.enforced.segments)
        idle = call.timestamp - self._called_at.get(call.model, call.timestamp)
        self._called_at[call.model] = call.timestamp
        billed = sent
        if call.bill:
            billed = call.bill.usage.model_copy(update={"output_tokens": 0})
        elif idle.total_seconds() > facts.cache.lifetime_seconds:
            written = 0 if facts.cache.style == "prefix" else _cached(sent)
            billed = Usage(input_tokens=sent.input_tokens, cache_write_tokens=written)
        enforced = billed if pair.enforced is pair.sent else _corrected(enforced, sent, billed)
        self.sent, self.enforced = self.sent.plus(billed, facts), self.enforced.plus(enforced, facts)
        return enforced


def _corrected(usage: Usage, expected: Usage, billed: Usage) -> Usage:
    """`usage`, put right by how far the bill for another request was from what was expected of it."""
    scale = billed.input_tokens / expected.input_tokens
    served = _share(billed.cache_read_tokens, scale * expected.cache_read_tokens)
    read_tokens = round(scale * served * usage.cache_read_tokens)
    cached_tokens = round(scale * _share(_cached(billed), scale * _cached(expected)) * _cached(usage))
    write_tokens = max(cached_tokens - read_tokens, 0) if billed.cache_write_tokens else 0
    return Usage(
        input_tokens=round(scale * usage.input_tokens),
        cache_read_tokens=read_tokens,
        cache_write_tokens=write_tokens,
        cache_write_hour_tokens=write_tokens * billed.cache_write_hour_tokens // (billed.cache_write_tokens or 1),
        context_tokens=billed.context_tokens and billed.context_tokens * usage.input_tokens // expected.input_tokens,
    )


def _cached(usage: Usage) -> int:
    return usage.cache_read_tokens + usage.cache_write_tokens


def _share(tokens: int, expected_tokens: float) -> float:
    return min(tokens / expected_tokens, 1) if expected_tokens else 1
