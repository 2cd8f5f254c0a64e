"""A call as it goes out, read on the caller's thread with no store, so that nothing on the side can hold it up."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, override

from eviction_planner.core import watch
from eviction_planner.core.formats.request_fields import as_recorded, is_omitted
from eviction_planner.core.record.trail import signature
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
    sent_as: Json | None
    pins: frozenset[str]
    """All so far, so that none is lost with a call that is passed over."""
    sent_at: datetime


class UncutTask(Task):
    """Its receipts are of the request that the provider sees, so the reported usage calibrates the right count."""

    _copies: dict[int, Any] = {}
    """Of the last call's messages and fields, by their signatures."""

    def sighting(
        self, messages: Sequence[Any], request: Json, sent_as: Json | None, name: str, settings: Settings
    ) -> Sighting:
        """For a task that has taken in this call."""
        last, messages_field = self._copies, self.history.form.messages_field
        self._copies = {}

        def copy(value: Any) -> Any:
            key = signature(value)
            self._copies[key] = copied = last[key] if key in last else as_recorded(value)
            return copied

        def fields(given: Json) -> Json:
            return {
                field: [] if field == messages_field and not isinstance(value, str) else copy(value)
                for field, value in given.items()
                if not is_omitted(value)
            }

        limits = watch.limits_for(self.facts, settings, None, watch.UNCALIBRATED)
        receipt = receipt_for(self, limits, name).model_copy(update={"shadow": True})
        copies = [*map(copy, messages)], fields(request), sent_as and fields(sent_as)
        return Sighting(receipt, *copies, self.state.pins, datetime.now(UTC))

    @override
    def add_pins(self, pins: set[str]) -> None:
        if pins:
            self.state = self.state._replace(pins=self.state.pins | pins)

    @override
    def _read_state(self) -> None:
        pass
