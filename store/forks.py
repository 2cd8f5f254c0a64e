"""All handling of forks: `after_fork` for state that a child must renew, and a gate for database connections.

A child that inherits a SQLite connection believes that it holds locks which it does not, even on connections that it
opens later. One that inherits a PostgreSQL connection shares its parent's socket. So a fork waits for the work in
progress and closes every connection first, and both sides open new ones.
"""

import logging
import os
import threading
from collections.abc import Callable
from functools import cache
from inspect import ismethod
from weakref import ref

logger = logging.getLogger("eviction_planner")

Callbacks = dict[object, Callable[[], object]]
"""Each under a key of its own, since a method's object may not be hashable."""

_renewals: Callbacks = {}


def after_fork(method: Callable[[], object]) -> None:
    """Calls `method` in the child after every fork, in the order of registration. It may use a store.

    A bound method is held weakly, and forgotten with its object. Any other function is held for good.
    """
    fork_gate()
    _register(_renewals, method)


def _register(callbacks: Callbacks, method: Callable[[], object]) -> None:
    """Not with a `WeakMethod`, which prints an error if the interpreter's exit collects it with its object."""
    key = object()
    if not ismethod(method):
        callbacks[key] = method
        return
    owner, function = ref(method.__self__, lambda _: callbacks.pop(key)), method.__func__
    callbacks[key] = lambda: (alive := owner()) is not None and function(alive)


def _renew() -> None:
    for renew in _renewals.copy().values():
        try:
            renew()
        except Exception:  # nobody could catch it, and the others must still run
            logger.exception("Could not renew state after a fork.")


class ForkGate:
    """Any number of threads may be inside. A fork waits until none is."""

    def __init__(self) -> None:
        self._closers: Callbacks = {}
        self.reset()

    def reset(self) -> None:
        self._entrance = threading.Lock()
        self._changed = threading.Condition()
        self._inside = 0

    def close_before_forks(self, close: Callable[[], None]) -> None:
        _register(self._closers, close)

    def __enter__(self) -> None:
        with self._entrance, self._changed:
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside -= 1
            if not self._inside:
                self._changed.notify()

    def shut(self) -> None:
        self._entrance.acquire()
        with self._changed:
            self._changed.wait_for(lambda: not self._inside)
        for close in self._closers.copy().values():
            close()

    def open(self) -> None:
        self._entrance.release()


@cache
def fork_gate() -> ForkGate:
    gate = ForkGate()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=gate.shut, after_in_parent=gate.open, after_in_child=gate.reset)
        os.register_at_fork(after_in_child=_renew)
    return gate
