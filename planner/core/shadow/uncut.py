"""A call as it goes out, read on the caller's thread with no store, so that nothing on the side can hold it up."""

from datetime import UTC, datetime
from typing import NamedTuple, override

from eviction_planner.core import watch
from eviction_planner.core.formats.request_fields import as_recorded, is_omitted
from eviction_planner.core.task.billing import receipt_for
from eviction_planner.core.task.tasks import Task
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.settings import Settings


class Sighting(NamedTuple):
    """One call, in copies that the caller cannot change."""

    receipt: Receipt
    messages: list[Json]
    request: Json
    pins: frozenset[str]
    """All so far, so that none is lost with a call that is passed over."""
    sent_at: datetime


class UncutTask(Task):
    """Its receipts are of the request that the provider sees, so the reported usage calibrates the right count."""

    _copies: Json = {}

    def sighting(self, request: Json, name: str, settings: Settings) -> Sighting:
        """For a task that has taken in this call."""
        limits = watch.limits_for(self.facts, settings, None, watch.UNCALIBRATED)
        last, given = self._copies, ((field, value) for field, value in request.items() if not is_omitted(value))
        self._copies = {
            field: last.get(field) if value == last.get(field) else as_recorded(value) for field, value in given
        }
        receipt = receipt_for(self, limits, name).model_copy(update={"shadow": True})
        return Sighting(
            receipt, [each.raw for each in self.history.entries], self._copies, self.state.pins, datetime.now(UTC)
        )

    @override
    def add_pins(self, pins: set[str]) -> None:
        if pins:
            self.state = self.state._replace(pins=self.state.pins | pins)

    @override
    def _read_state(self) -> None:
        pass
