"""The preparations that this process is working on. It renews their leases, and stores what comes of them."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from eviction_planner.core import telemetry
from eviction_planner.core.scoring.session import ScorerResults
from eviction_planner.core.scoring.threads import in_background
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.schemas.preparations import Preparation
from eviction_planner.store import patience, preparations
from eviction_planner.store.database import Store
from eviction_planner.store.forks import after_fork

logger = logging.getLogger("eviction_planner")

_POLL_SECONDS = 0.02, 0.5
"""The first and the longest pause between looks at another process's work."""


class Jobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._reset()
        after_fork(self._reset)  # they are the parent's

    def _reset(self) -> None:
        self._running: dict[str, tuple[Preparation, Future[None]]] = {}
        self._lock = threading.Lock()
        self._is_renewing = False

    def start(
        self, preparation: Preparation, work: Callable[[], ScorerResults], *, may_fall_back: bool
    ) -> Future[None]:
        """Without `may_fall_back`, a scorer's failure leaves nothing to use, since there is time to try again."""
        with self._lock:
            job = in_background(lambda: self._run(preparation, work, may_fall_back))
            self._running[preparation.id] = preparation, job
            if not self._is_renewing:
                self._is_renewing = True
                in_background(self._renew)
        return job

    def wait_for(self, preparation: Preparation) -> None:
        """Until it is no longer running, here or in another process."""
        started = time.monotonic()
        with telemetry.span("evict wait", {"evict.preparation.id": preparation.id}):
            self._wait_for(preparation)
        telemetry.observer.get().waited(time.monotonic() - started)

    def _wait_for(self, preparation: Preparation) -> None:
        if own := self._running.get(preparation.id):
            wait([own[1]])
            return
        pause_seconds, longest_seconds = _POLL_SECONDS
        with suppress(StoreUnavailable), patience.waiting(briefly=True):
            while self._store.preparation_status(preparation.id) == "running":
                time.sleep(pause_seconds)
                pause_seconds = min(2 * pause_seconds, longest_seconds)

    def close(self) -> None:
        """Another process need not wait for a lease to end. Work that does finish is still billed."""
        with suppress(StoreUnavailable), patience.waiting(briefly=True):
            for preparation, _ in [*self._running.values()]:
                if not preparation.is_awaited:
                    self._store.finish_preparation(preparation.model_copy(update={"status": "dropped"}), None)

    def _run(self, preparation: Preparation, work: Callable[[], ScorerResults], may_fall_back: bool) -> None:
        patience.is_brief.set(False)  # in this thread's own copy of the context
        results, outcome = None, dict[str, object](status="failed")
        try:
            attributes = {"evict.preparation.id": preparation.id, "gen_ai.request.model": preparation.model}
            with telemetry.span("evict score", {**attributes, "evict.ahead": not preparation.is_awaited}) as span:
                results = work()
                if results.scoring.fallback_reason:
                    telemetry.fail(span, "no_plan")
            attempts = (*results.scoring.attempts, *results.checkpoint_attempts)
            outcome = {
                "status": "failed" if results.scoring.fallback_reason and not may_fall_back else "ready",
                "scorer_tokens": sum(each.input_tokens + each.output_tokens for each in attempts),
                "scorer_cost_usd": sum(each.cost_usd or 0.0 for each in attempts),
            }
        except Exception as error:
            if not preparation.is_awaited:
                logger.warning("Task %r could not be scored ahead. %r", preparation.task_id, error)
            raise
        finally:
            try:
                stored = results.model_dump() if results and outcome["status"] == "ready" else None
                self._store.finish_preparation(preparation.model_copy(update=outcome), stored)
            finally:
                with self._lock:
                    self._running.pop(preparation.id, None)

    def _renew(self) -> None:
        while True:
            time.sleep(preparations.LEASE_SECONDS / 4)
            with self._lock:
                if not (ids := [*self._running]):
                    self._is_renewing = False
                    return
            with suppress(StoreUnavailable):
                self._store.renew_preparations(ids)
