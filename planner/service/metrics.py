"""Prometheus metrics. A label's values come from the settings or from a fixed list, and never from a caller."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from eviction_planner.core import telemetry
from eviction_planner.schemas.calls import Call
from eviction_planner.schemas.cuts import Cut
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.schemas.plan import Attempt
from eviction_planner.store.database import Store
from eviction_planner.store.patience import waiting

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 90)
_WHOSE = ("model", "harness")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.fit_seconds = self._histogram("fit_seconds", "Time to fit a request, cuts included.")
        self.wait_seconds = self._histogram("scorer_wait_seconds", "Each wait of a call for a scorer.")
        self.errors = self._counter("errors", "Our own error replies.", "code")
        self.upstream_replies = self._counter("upstream_replies", "The upstream's replies.", "status")
        self.overflow_retries = self._counter("overflow_retries", "Requests sent again after a deeper cut.")
        self.recalls = self._counter("mcp_recalls", "Calls of the recall tool at /mcp.", "outcome")
        self.cuts = self._counter("cuts", "Cuts that this replica made.", *_WHOSE, "trigger", "strategy")
        self.shadow_cuts = self._counter("shadow_cuts", "Cuts that it only logged.", *_WHOSE, "trigger", "strategy")
        self.passed_over = self._counter("shadow_passed_over", "Calls that shadow mode did not follow.", *_WHOSE)
        self.fallbacks = self._counter("fallbacks", "Those for which the scorer gave no plan.", *_WHOSE)
        self.freed_tokens = self._counter("freed_tokens", "Tokens that the cuts took out.", *_WHOSE)
        self.usage_tokens = self._counter(
            "usage_tokens", "Reported tokens. Input includes the cache's.", *_WHOSE, "kind"
        )
        self.scorer_requests = self._counter("scorer_requests", "Requests to scorer models.", *_WHOSE, "outcome")
        self.scorer_cost = self._counter("scorer_cost_usd", "Their cost at list prices, used or not.", *_WHOSE)
        self.in_progress = self._gauge("calls_in_progress", "Requests that are being fitted, or wait for a scorer.")
        self.swept_at = self._gauge("retention_timestamp_seconds", "When retain_days was last applied.")
        self._pending = self._gauge("pending_reviews", "Undecided reviews of cuts that have not applied, in the store.")
        self._oldest = self._gauge("oldest_review_seconds", "The age of the oldest of them.")
        self._store_up = self._gauge("store_up", "Whether the store could be read for this scrape.")

    def observer(self, harness: str | None) -> CallMetrics:
        return CallMetrics(self, harness)

    @contextmanager
    def observing(self, harness: str | None) -> Iterator[CallMetrics]:
        """Counts what the planner does inside, and in the background work that it starts there."""
        with telemetry.observer.set(call := self.observer(harness)):
            yield call

    @contextmanager
    def fitting(self, harness: str | None) -> Iterator[CallMetrics]:
        started = time.perf_counter()
        with self.observing(harness) as call, self.in_progress.track_inprogress():
            try:
                yield call
            finally:
                self.fit_seconds.labels(*call.whose).observe(time.perf_counter() - started)

    def read_store(self, store: Store) -> None:
        self._store_up.set(0)
        with suppress(StoreUnavailable), waiting(briefly=True):
            count, oldest = store.pending_reviews()
            self._pending.set(count)
            self._oldest.set((datetime.now(UTC) - oldest).total_seconds() if oldest else 0)
            self._store_up.set(1)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"evict_{name}", description, labels, registry=self.registry)

    def _gauge(self, name: str, description: str) -> Gauge:
        return Gauge(f"evict_{name}", description, registry=self.registry)

    def _histogram(self, name: str, description: str) -> Histogram:
        return Histogram(f"evict_{name}", description, _WHOSE, buckets=_SECONDS, registry=self.registry)


class CallMetrics(telemetry.Observer):
    def __init__(self, metrics: Metrics, harness: str | None) -> None:
        self._metrics = metrics
        self.whose = "other", harness or ""

    def fitting(self, model: str) -> None:
        self.whose = model, self.whose[1]

    def waited(self, seconds: float) -> None:
        self._metrics.wait_seconds.labels(*self.whose).observe(seconds)

    def asked_scorer(self, attempt: Attempt) -> None:
        self._metrics.scorer_requests.labels(*self.whose, "error" if attempt.error else "ok").inc()
        self._metrics.scorer_cost.labels(*self.whose).inc(attempt.cost_usd or 0)

    def logged(self, cut: Cut) -> None:
        cuts = self._metrics.shadow_cuts if cut.shadow else self._metrics.cuts
        cuts.labels(*self.whose, cut.trigger, cut.strategy).inc()
        self._metrics.fallbacks.labels(*self.whose).inc(cut.fallback_reason is not None)
        if not cut.shadow:
            self._metrics.freed_tokens.labels(*self.whose).inc(max(0, cut.tokens_before - cut.tokens_after))

    def passed_over(self) -> None:
        self._metrics.passed_over.labels(*self.whose).inc()

    def billed(self, call: Call) -> None:
        for kind in ("input", "output", "cache_read", "cache_write") if call.reported else ():
            self._metrics.usage_tokens.labels(*self.whose, kind).inc(getattr(call.usage, f"{kind}_tokens"))
