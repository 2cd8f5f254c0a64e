"""What `Planner.fit` returns."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.calls import Call, Receipt
from eviction_planner.schemas.cuts import Cut


class Bills(Protocol):
    def record_usage(self, receipt: Receipt, source: object, model: str | None = None) -> Call: ...

    def overflowed(self, receipt: Receipt, error: object) -> bool: ...


@dataclass(frozen=True, slots=True)
class Fit:
    messages: list[Json] = field(repr=False)
    """Plain dicts, in the format that came in. A dict that was not changed is the caller's own."""
    request: Json = field(repr=False)
    """The whole request, ready for the SDK."""
    format: FormatName
    cut: Cut | None = field(repr=False)
    """The cut that this call made, if it made one."""
    origins: list[int | None] = field(repr=False)
    """For each message, its index among those passed in. None for a message that the planner added."""
    receipt: Receipt
    _billing: Bills = field(repr=False)
    call: int | None = None
    """Its number in the record. None without `record=True`, in shadow mode, and while the store is unavailable."""

    @property
    def tokens(self) -> int:
        """The size of the request, tools included."""
        return self.receipt.tokens

    def record_usage(self, usage: object) -> Call:
        """Log the call's bill, and correct later counts by it. Takes a usage, a response, stream events or None."""
        return self._billing.record_usage(self.receipt, usage)

    def overflowed(self, error: object) -> bool:
        """Whether the provider's error says that the request was too long. If so, the next `fit` cuts deeper."""
        return self._billing.overflowed(self.receipt, error)


class Preview(NamedTuple):
    """What `fit` would send, with no call booked."""

    messages: list[Json]
    cut: Cut | None
