"""A call whose task is not known yet. Finding it takes the store, so that too is done on the side."""

from collections.abc import Callable, Hashable

from eviction_planner.core.planner import Planner
from eviction_planner.schemas.calls import Receipt


class DeferredCall:
    """`fit` holds a copy of `size_bytes`. The calls of one `caller` are taken in order, so each finds the last."""

    def __init__(self, planner: Planner, caller: Hashable, fit: Callable[[], Receipt | None], size_bytes: int) -> None:
        self._planner, self._lane = planner, (caller,)  # which no task's id equals
        self._receipt: Receipt | None = None
        planner.shadow.backlog.add(self._lane, lambda: setattr(self, "_receipt", fit()), size_bytes)

    def then(self, work: Callable[[Receipt], object]) -> None:
        """On the side, unless the call was passed over."""
        self._planner.shadow.backlog.add(self._lane, lambda: self._receipt and work(self._receipt))
