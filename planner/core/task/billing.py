"""Each call's receipt, the caps of a run, and what the provider's answer teaches us."""

import logging
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from eviction_planner.core import telemetry
from eviction_planner.core.formats.plain import hash_of
from eviction_planner.core.models.facts import ModelFacts, facts_for, is_same_model
from eviction_planner.core.models.overflow import Overflow, read_overflow
from eviction_planner.core.models.usage import cost_usd, read_usage
from eviction_planner.core.task import ceilings
from eviction_planner.core.task.tasks import Task
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.core.watch import UNCALIBRATED, TokenLimits, assumed_window
from eviction_planner.schemas.calls import Calibration, Call, Receipt, Usage
from eviction_planner.schemas.errors import InvalidSettings, RunCapExceeded, StoreUnavailable
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store
from eviction_planner.store.patience import waiting

logger = logging.getLogger("eviction_planner")

_SERVED_SHARE = 0.5
"""A stable prefix counts as served if the cache read this much of it."""
_LEAST_CACHED_TOKENS = 1_024
# A reading outside these multiples of our count is a sum over inner calls, or a mistake.
_LEAST_RATIO, _MOST_FIRST_RATIO, _MOST_RATIO = 0.3, 3.0, 1.75
_HIDDEN_PROMPT_TOKENS = 1_000


class Billing:
    def __init__(self, store: Store, settings: Settings, unsaved: Unsaved) -> None:
        self._store, self._settings = store, settings
        self._warned: deque[tuple[str, str | None]] = deque(maxlen=1_000)
        self._unsaved = unsaved

    def check_steps(self, task: Task) -> None:
        """Every cap counts the whole tree of sub-agents. Without the store, by what was last read of the others."""
        if not self._settings.has_cap:
            return
        with suppress(StoreUnavailable):
            task.spent_by_others = self._store.spent_by_others(task.id)
        steps, most = task.branch.turns + task.spent_by_others.steps, self._settings.max_steps
        if most is not None and steps >= most:
            raise RunCapExceeded(f"Task {_run_of(task)} has taken {steps} steps, and max_steps is {most}.")

    def charge(self, task: Task, receipt: Receipt) -> None:
        """Under a cap, book the call at our own count now. Recorded usage takes that entry's place."""
        if ceilings.have_expired(task.calibration, receipt.step):
            with suppress(StoreUnavailable):
                self._store.set_calibration(task.id, task.model, task.calibration.lifted())
        if not self._settings.has_cap:
            return
        call = call_of(receipt, None)
        if self._settings.max_run_cost is not None and call.cost_usd is None:
            raise InvalidSettings(
                f"LiteLLM has no price for {task.model!r}, so max_run_cost cannot hold. Use max_run_tokens."
            )
        tokens, usd = (task.row.spent_tokens, task.row.spent_usd) if task.row else (0, 0.0)
        tokens, usd = tokens + task.spent_by_others.tokens, usd + task.spent_by_others.usd
        for each in (*self._unsaved.calls(task.id), call):
            tokens, usd = tokens + each.usage.input_tokens + each.usage.output_tokens, usd + (each.cost_usd or 0)
        if (excess := _excess(self._settings, tokens, usd)) and not self._is_booked(receipt):
            raise RunCapExceeded(f"The next call would bring task {_run_of(task)} to {excess}.")
        self._unsaved.add_call(call)

    def _is_booked(self, receipt: Receipt) -> bool:
        """A retry is already paid for."""
        calls = self._unsaved.calls(receipt.task_id)
        with suppress(StoreUnavailable):
            calls += self._store.calls(receipt.task_id)
        return any(each.request_hash == receipt.request_hash and not each.reported for each in calls)

    def record_usage(self, receipt: Receipt, source: object, model: str | None = None) -> Call:
        usage = read_usage(source)
        call, calibration = call_of(receipt, usage, model), None
        with suppress(StoreUnavailable):
            calibration = self._calibrated(receipt, usage.context_tokens) if usage else None
        self._unsaved.add_call(call, calibration)
        telemetry.observer.get().billed(call)
        cause = (receipt.task_id, receipt.caller_changed)
        if call.cache_warning and cause not in self._warned:  # every miss is in the log, so once is enough here
            self._warned.append(cause)
            logger.warning("Task %r, step %d: %s", receipt.task_id, receipt.step, call.cache_warning)
        return call

    def _calibrated(self, receipt: Receipt, reported_tokens: int | None) -> Calibration | None:
        row = self._store.task(receipt.task_id)
        if reported_tokens is None or (row and self._was_cut_since(receipt, row.head_cut_id)):
            return None
        known = row.calibrations.get(receipt.model, UNCALIBRATED) if row else UNCALIBRATED
        most_tokens = (
            _MOST_RATIO if known.counted_tokens else _MOST_FIRST_RATIO
        ) * receipt.tokens + _HIDDEN_PROMPT_TOKENS
        facts = facts_for(receipt.model)
        if facts.rules.cuts_silently and ceilings.has_stalled(known, receipt, reported_tokens):
            return ceilings.after_stall(known, receipt)
        if not facts.rules.cuts_silently:  # else the server's window is its own affair
            window_tokens = max(assumed_window(facts, self._settings), facts.window_tokens or 0)
            most_tokens = window_tokens if receipt.is_partial else min(most_tokens, window_tokens)
        if not 0 < _LEAST_RATIO * receipt.raw_tokens <= reported_tokens <= most_tokens:
            return None
        return known.model_copy(update={"counted_tokens": receipt.raw_tokens, "reported_tokens": reported_tokens})

    def _was_cut_since(self, receipt: Receipt, head_cut_id: int | None) -> bool:
        """A continuation, a side call or another model's cut in between leaves the reading good."""
        if receipt.shadow or head_cut_id is None or head_cut_id <= (receipt.head_cut_id or receipt.cut_id or 0):
            return False
        cut = self._store.cut(head_cut_id)
        return (cut.kind, cut.model, cut.shadow) == ("cut", receipt.model, False)

    def overflowed(self, receipt: Receipt, error: object) -> bool:
        if overflow := read_overflow(error):
            self.lower_ceiling(receipt, overflow)
        return overflow is not None

    def lower_ceiling(self, receipt: Receipt, overflow: Overflow) -> None:
        """The task's ceiling comes down to what the provider takes, so that the next requests are under it too."""
        with waiting(briefly=False):  # the request cannot go out without the cut that this asks for
            row = self._store.task(receipt.task_id)
            known = row.calibrations.get(receipt.model, UNCALIBRATED) if row else UNCALIBRATED
            self._store.set_calibration(receipt.task_id, receipt.model, ceilings.lowered(known, receipt, overflow))


def receipt_for(task: Task, limits: TokenLimits, name: str) -> Receipt:
    """Also notes it as the task's last request."""
    branch, load, now = task.branch, task.load, time.monotonic()
    request_hash = hash_of(f"{branch.original.hash(len(branch.original))}{branch.cut_id}")
    stable_tokens, changed = 0, ", ".join(dict.fromkeys(task.changes))
    if task.last:
        last, then = task.last
        if last.request_hash == request_hash and not changed:  # a retry, and the first may never have been sent
            stable_tokens = last.stable_tokens
        elif (changed or last.cut_id == branch.cut_id) and now - then < task.facts.cache.lifetime_seconds:
            stable_tokens = last.tokens
    receipt = Receipt(
        task_id=task.id,
        model=task.model,
        name=None if name == task.model else name,
        step=branch.turns + 1,
        request_hash=request_hash,
        cut_id=branch.cut_id,
        head_cut_id=task.head_cut_id,
        follows=task.follows,
        raw_tokens=load.tokens,
        tokens=limits.scale.corrected(load.tokens),
        stable_tokens=stable_tokens,
        caller_changed=changed if changed and task.last else None,
        size_bytes=load.size_bytes,
        image_count=load.image_count,
        is_partial=branch.has_references,
    )
    task.last, task.changes = (receipt, now), []
    return receipt


def _run_of(task: Task) -> str:
    return f"{task.id!r}, with the rest of its tree," if any(task.spent_by_others) else repr(task.id)


def _excess(settings: Settings, tokens: int, usd: float) -> str | None:
    if settings.max_run_tokens is not None and tokens > settings.max_run_tokens:
        return f"{tokens:,} tokens, and max_run_tokens is {settings.max_run_tokens:,}"
    if settings.max_run_cost is not None and usd > settings.max_run_cost:
        return f"${usd:.4f}, and max_run_cost is ${settings.max_run_cost:g}"
    return None


def call_of(receipt: Receipt, reported: Usage | None, model: str | None = None) -> Call:
    """`model` is the one that answered, which may have been a fallback."""
    if model and facts_for(model).window_tokens and not is_same_model(model, receipt.model):
        receipt = receipt.model_copy(update={"model": model, "stable_tokens": 0})
    facts = facts_for(receipt.model)
    # Without a bill, the cache is taken to serve what we held stable. The reply's size is not known.
    served_tokens = min(receipt.stable_tokens, receipt.tokens) if _expects_a_hit(receipt, facts) else 0
    usage = reported or Usage(
        input_tokens=receipt.tokens, cache_read_tokens=0 if receipt.caller_changed else served_tokens
    )
    warning = None
    if reported and reported.cache_read_tokens < _SERVED_SHARE * served_tokens:
        cause = "The planner moved nothing, and saw no change by the caller"
        if receipt.caller_changed:
            cause = f"The caller changed: {receipt.caller_changed}"
        warning = f"The cache served {reported.cache_read_tokens:,} of {served_tokens:,} repeated tokens. {cause}."
    return Call(
        task_id=receipt.task_id,
        timestamp=datetime.now(UTC),
        step=receipt.step,
        request_hash=receipt.request_hash,
        model=receipt.model,
        cut_id=receipt.cut_id,
        counted_tokens=receipt.tokens,
        reported=reported is not None,
        usage=usage,
        cost_usd=cost_usd(usage, facts),
        cache_warning=warning,
    )


def _expects_a_hit(receipt: Receipt, facts: ModelFacts) -> bool:
    has_cache = facts.prices is not None and facts.prices.cache_read_usd < facts.prices.input_usd
    return has_cache and receipt.stable_tokens >= max(facts.cache.min_tokens, _LEAST_CACHED_TOKENS)
