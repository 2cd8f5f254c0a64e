"""Step 1: where the token limits lie, and whether a request has passed one."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from eviction_planner.core.models.facts import ModelFacts, is_same_model
from eviction_planner.schemas.calls import Calibration
from eviction_planner.schemas.cuts import Trigger
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.settings import Settings

DEFAULT_RESERVE_SHARE = 0.05
BYTES_MARK_SHARE = 0.9
_CLEARING_SHARE = 0.95
_LEAST_ROOM_SHARE = 0.04
_STEADYING_TOKENS = 2_000
UNCALIBRATED = Calibration()
_NO_WINDOW_TOKENS = 10**8

logger = logging.getLogger("eviction_planner")


@dataclass(frozen=True, slots=True)
class Scale:
    """Converts between our own count and the provider's, by the latest usage that it reported.

    What has been added since that reading is never counted below our estimate. The trigger and
    the cut use the same scale, so a reading cannot start a second cut once the first has been made.
    """

    counted_tokens: int
    reported_tokens: int

    @property
    def _growth(self) -> float:
        ratio = (self.reported_tokens + _STEADYING_TOKENS) / (self.counted_tokens + _STEADYING_TOKENS)
        return max(ratio, 1.0)

    def corrected(self, raw_tokens: int) -> int:
        if raw_tokens < self.counted_tokens:
            return raw_tokens * self.reported_tokens // self.counted_tokens
        return self.reported_tokens + int((raw_tokens - self.counted_tokens) * self._growth)

    def raw(self, tokens: int) -> int:
        if tokens < self.reported_tokens:
            return tokens * self.counted_tokens // self.reported_tokens
        return self.counted_tokens + int((tokens - self.reported_tokens) / self._growth)


class TokenLimits(NamedTuple):
    window_tokens: int
    reserve_tokens: int
    scale: Scale
    limit_tokens: int
    """By our own count, like `high_tokens`: the most that a request may hold."""
    high_tokens: int
    after_overflow: bool
    """Whether a refusal by the provider has lowered them."""
    ceiling_bytes: int | None = None

    def room_tokens(self, floor_tokens: int) -> int:
        """The room above IMMUTABLE content. With next to none under the high mark, the limit stands in for it."""
        room_tokens = self.high_tokens - floor_tokens
        cramped = room_tokens < _LEAST_ROOM_SHARE * self.limit_tokens
        return self.limit_tokens - floor_tokens if cramped else room_tokens


class Load(NamedTuple):
    tokens: int
    size_bytes: int
    image_count: int
    result_counts: Mapping[str, int]
    longest_edge_px: int = 0


def known_window(facts: ModelFacts, settings: Settings) -> int | None:
    """`context_limit` can raise the listed window only for the planner's own model, for which it was given."""
    given, listed = settings.context_limit, facts.window_tokens
    if given and listed and given > listed and not is_same_model(facts.name, settings.model or ""):
        return listed
    return given or listed


def window_of(facts: ModelFacts, settings: Settings) -> int:
    """For a model that the user has configured, and so can describe."""
    if window_tokens := known_window(facts, settings) or facts.default_window_tokens:
        return window_tokens
    raise InvalidSettings(f"LiteLLM does not know the window of {facts.name[:100]!r}. Set context_limit, in tokens.")


def assumed_window(facts: ModelFacts, settings: Settings) -> int:
    """A request may name any model. One that we do not know has no limit until the provider tells of one."""
    if window_tokens := known_window(facts, settings):
        return window_tokens
    _warn_of_guess(facts.name[:100], facts.default_window_tokens)
    return facts.default_window_tokens or _NO_WINDOW_TOKENS


@lru_cache(maxsize=1_000)
def _warn_of_guess(model: str, window_tokens: int | None) -> None:
    guess = f"It is taken to be {window_tokens:,} tokens" if window_tokens else "Nothing is cut until an overflow"
    logger.warning("The window of %r is not known. %s. Set context_limit.", model, guess)


def limits_for(
    facts: ModelFacts, settings: Settings, output_tokens: int | None, calibration: Calibration
) -> TokenLimits:
    window_tokens = assumed_window(facts, settings)
    if output_tokens is None or not (facts.reply_shares_window or window_tokens == settings.context_limit):
        output_tokens = int(DEFAULT_RESERVE_SHARE * window_tokens)
    scale = Scale(calibration.counted_tokens, calibration.reported_tokens)
    limit_tokens = scale.raw(max(window_tokens - output_tokens, 0))
    high_tokens = min(scale.raw(int(settings.high_watermark * window_tokens)), limit_tokens)
    ceiling_bytes = calibration.ceiling_bytes
    lowered = ceiling_bytes is not None
    if (ceiling := calibration.ceiling_tokens) is not None:
        lowered |= ceiling < limit_tokens
        if window_tokens == _NO_WINDOW_TOKENS:  # so that the log shows what was learned
            window_tokens, output_tokens = scale.corrected(ceiling), 0
        limit_tokens, high_tokens = min(limit_tokens, ceiling), min(high_tokens, int(settings.high_watermark * ceiling))
    return TokenLimits(window_tokens, output_tokens, scale, limit_tokens, high_tokens, lowered, ceiling_bytes)


def most_bytes(facts: ModelFacts, limits: TokenLimits) -> int | None:
    return limits.ceiling_bytes or facts.max_request_bytes


def before_clearing(limits: TokenLimits, clearing_tokens: int | None) -> TokenLimits:
    """Where the provider would clear old results, and the digest with them, our own cut comes first."""
    if clearing_tokens is None:
        return limits
    return limits._replace(
        high_tokens=min(limits.high_tokens, limits.scale.raw(int(_CLEARING_SHARE * clearing_tokens)))
    )


def most_images(facts: ModelFacts, settings: Settings, longest_edge_px: int) -> int | None:
    return min(filter(None, (settings.max_images, facts.most_images(longest_edge_px))), default=None)


def triggers(load: Load, limits: TokenLimits, facts: ModelFacts, settings: Settings) -> list[Trigger]:
    """Every reason to cut now, the weightiest first."""
    due: list[Trigger] = []
    if load.tokens > limits.high_tokens:
        due.append("overflow" if limits.after_overflow and load.tokens > limits.limit_tokens else "watermark")
    if (limit_bytes := most_bytes(facts, limits)) and load.size_bytes > BYTES_MARK_SHARE * limit_bytes:
        due.append("bytes")
    if load.image_count and load.image_count > (most_images(facts, settings, load.longest_edge_px) or load.image_count):
        due.append("images")
    if any(load.result_counts.get(tool, 0) > most for tool, most in settings.max_results.items()):
        due.append("results")
    return due


def too_many_tokens(tokens: int, limit_tokens: int) -> str:
    return f"it holds {tokens:,} tokens, and the limit is {limit_tokens:,}"


def refusal(load: Load, limits: TokenLimits, facts: ModelFacts) -> str | None:
    """Why the provider would refuse a request of this size, if it would."""
    if load.tokens > limits.limit_tokens:
        return too_many_tokens(limits.scale.corrected(load.tokens), limits.scale.corrected(limits.limit_tokens))
    if (most := facts.most_images(load.longest_edge_px)) and load.image_count > most:
        return f"it holds {load.image_count} images, and the provider takes {most}"
    if (limit_bytes := most_bytes(facts, limits)) and load.size_bytes > limit_bytes:
        return f"it is {load.size_bytes:,} bytes, and the provider takes {limit_bytes:,}"
    return None
