"""What a provider's refusal teaches a task, and for how long.

A refusal may have come from a passing fallback or a gateway that has since been mended. So a ceiling is lifted after
some steps. If it was real, the next refusal brings it back for twice as long.
"""

from eviction_planner.core.models.overflow import Overflow
from eviction_planner.schemas.calls import Calibration, Receipt

_FITTING_SHARE = 0.9
"""How much of a refused request is taken to fit, where the provider gives no figures."""
_GUESS_HOLD_STEPS = 8
_STATED_HOLD_STEPS = 128
"""Where the provider has named its limit."""
_MOST_HOLD_STEPS = 4_096
_USUAL_BYTES_A_TOKEN, _MOST_BYTES_A_TOKEN = 6, 16
"""Of text as JSON."""
_STALLED_SHARE = 0.25
"""Usage that grows by less than this share of what was added has stopped growing."""
_TELLING_GROWTH = 1.15
_LEAST_FULL_SHARE = 0.6


def lowered(known: Calibration, receipt: Receipt, overflow: Overflow) -> Calibration:
    share = _FITTING_SHARE
    if overflow.tokens and overflow.limit_tokens:
        share *= min(overflow.limit_tokens / overflow.tokens, 1)
    if overflow.in_bytes and _is_heavy_with_media(receipt):
        ceiling = {"ceiling_bytes": min(int(share * receipt.size_bytes), known.ceiling_bytes or receipt.size_bytes)}
    else:
        ceiling = {"ceiling_tokens": min(int(share * receipt.raw_tokens), known.ceiling_tokens or receipt.raw_tokens)}
    hold_steps = max(
        known.hold_steps if known.has_ceiling else min(2 * known.hold_steps, _MOST_HOLD_STEPS),
        _STATED_HOLD_STEPS if overflow.limit_tokens else _GUESS_HOLD_STEPS,
    )
    return known.model_copy(update={**ceiling, "refused_step": receipt.step, "hold_steps": hold_steps})


def has_stalled(known: Calibration, receipt: Receipt, reported_tokens: int) -> bool:
    """Whether the request has grown since the last good reading, and the server's count has stayed near it."""
    added_tokens = receipt.raw_tokens - known.counted_tokens
    most_tokens = known.reported_tokens + _STALLED_SHARE * added_tokens
    is_flat = 0 < _LEAST_FULL_SHARE * known.reported_tokens <= reported_tokens < most_tokens
    return added_tokens > 0 and is_flat


def after_stall(known: Calibration, receipt: Receipt) -> Calibration | None:
    """Once it is plain that the server drops text, the last request that it read whole is the ceiling."""
    if receipt.raw_tokens < _TELLING_GROWTH * known.counted_tokens:
        return None
    return lowered(known, receipt, Overflow(receipt.raw_tokens, known.counted_tokens))


def _is_heavy_with_media(receipt: Receipt) -> bool:
    """Any other request gets smaller only by losing tokens."""
    bytes_a_token = _USUAL_BYTES_A_TOKEN if receipt.image_count else _MOST_BYTES_A_TOKEN
    return receipt.size_bytes > bytes_a_token * receipt.raw_tokens


def have_expired(known: Calibration, step: int) -> bool:
    """Steps also count down, as when a harness compacts its history."""
    return known.has_ceiling and abs(step - known.refused_step) >= known.hold_steps
