"""The threads that scoring runs on, and the bounds that keep a fleet's cuts from crowding out its ordinary calls."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import cache

from eviction_planner.schemas.settings import Settings
from eviction_planner.store.forks import after_fork

_THREADS_AT_WORK = 2
"""More would be no faster under the GIL, and each would lengthen every other thread's wait for it."""
NO_TURN = "The deadline passed while other requests went first. Raise scorer_concurrency."

_places: dict[tuple[object, ...], threading.Semaphore] = {}


@cache
def computing() -> threading.Semaphore:
    """Held for the CPU's share of a cut, and never while a scorer is waited for."""
    return threading.Semaphore(_THREADS_AT_WORK)


@cache
def reading(kind: str) -> threading.Semaphore:
    """Held while a long history is read, as all are after a restart. No cut holds it, so none is waited for.

    Each kind of task has its own, so that one which reads no store never waits behind one which does.
    """
    return threading.Semaphore(_THREADS_AT_WORK)


def start_request[T](
    request: Callable[[], T], settings: Settings, deadline: float, *, queues: bool = True
) -> Future[T] | None:
    """As one of at most `scorer_concurrency` to this scorer, or None if its turn did not come.

    One that is still unanswered at the deadline gives up its place.
    """
    scorer = settings.scorer_model, settings.scorer_api_base, settings.scorer_concurrency
    places = _places.setdefault(scorer, threading.Semaphore(settings.scorer_concurrency))
    if not places.acquire(timeout=seconds_until(deadline) if queues else 0):
        return None
    answer = in_background(request)

    def release() -> None:
        wait([answer], seconds_until(deadline))
        places.release()

    in_background(release)
    return answer


def seconds_until(deadline: float) -> float:
    return min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX / 2)


def in_background[T](work: Callable[[], T]) -> Future[T]:
    """On a daemon thread, since Python waits for an executor's threads at exit, and a server may never answer."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="eviction-planner-scorer", daemon=True, context=copy_context()).start()
    return future


after_fork(computing.cache_clear)
after_fork(reading.cache_clear)
after_fork(_places.clear)
