"""What every adapter does in shadow mode."""

from collections.abc import Callable

from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.plain import serialise
from eviction_planner.core.formats.request_fields import as_recorded
from eviction_planner.core.models.usage import read_usage
from eviction_planner.core.planner import Planner
from eviction_planner.core.shadow.deferred import DeferredCall
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Receipt


def may_enforce(planner: Planner) -> bool:
    """If not, the agent is not given the recall tool."""
    return "enforce" in planner.profiles.modes(planner.harness)


def is_shadow(planner: Planner, model: Callable[[], str | None]) -> bool:
    return planner.profiles.has_shadow and (not may_enforce(planner) or planner.is_shadow(model()))


class ShadowCall:
    """A model call that goes out as it came, inside `with`. No method fails, or waits for the store."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._excusing = planner, planner.shadow.backlog.excusing
        self.receipt: Receipt | None = None
        self._deferred: DeferredCall | None = None

    def show(self, arguments: Callable[[], Json]) -> ShadowCall:
        """`arguments` gives those of `Planner.fit`."""
        with self._excusing():
            self.receipt = self._planner.fit(**arguments()).receipt
        return self

    def show_unnamed(self, caller: str, arguments: Callable[[], Json], fit: Callable[[Json], Fit]) -> ShadowCall:
        """`fit` finds the task. It is given a copy of the arguments."""
        with self._excusing():
            copied = as_recorded(arguments())
            self._deferred = DeferredCall(self._planner, caller, lambda: fit(copied).receipt, len(serialise(copied)))
        return self

    def record(self, source: object, model: str | None = None) -> None:
        with self._excusing():
            usage = read_usage(source)
            self._then(lambda receipt: self._planner.record_usage(receipt, usage, model=model))

    def failed(self, error: BaseException) -> None:
        with self._excusing():
            self._then(lambda receipt: self._planner.overflowed(receipt, error))

    def __enter__(self) -> ShadowCall:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            self.failed(error)

    def _then(self, work: Callable[[Receipt], object]) -> None:
        if self._deferred:
            self._deferred.then(work)
        elif self.receipt:
            work(self.receipt)
