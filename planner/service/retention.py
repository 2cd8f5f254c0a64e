"""`retain_days`, which the service applies by itself. Replicas may all do so at once."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from eviction_planner.core.planner import Planner
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.service.metrics import Metrics

logger = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
_SWEEPS_A_PERIOD = 30
"""But one a day at least. No more, since each that erases anything rewrites a SQLite file."""
_RETRY_SECONDS = 60


async def apply_retention(planner: Planner, days: float, metrics: Metrics) -> None:
    """At once, and then until it is cancelled."""
    between_seconds = _DAY_SECONDS * min(days / _SWEEPS_A_PERIOD, 1)
    is_unfinished = False
    while True:
        try:
            await planner.offload(_sweep, planner, days, is_unfinished)
            metrics.swept_at.set_to_current_time()
            is_unfinished = False
        except StoreUnavailable as error:
            logger.warning("retain_days could not be applied, and will be tried again. %s", error)
            is_unfinished = True
        await asyncio.sleep(min(between_seconds, _RETRY_SECONDS) if is_unfinished else between_seconds)


def _sweep(planner: Planner, days: float, is_unfinished: bool) -> None:
    before = datetime.now(UTC) - timedelta(days=days)
    if (task_ids := planner.store.idle_tasks(before)) or is_unfinished:
        planner.erase(task_ids, idle_since=before)
