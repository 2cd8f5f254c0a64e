"""The work that shadow mode does on the side, and what becomes of work that fails or cannot be kept."""

import atexit
import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import cache
from itertools import count
from weakref import WeakSet

from eviction_planner.core import telemetry
from eviction_planner.core.task.sharing import TaskIsShared
from eviction_planner.schemas.errors import PlannerError
from eviction_planner.store import patience
from eviction_planner.store.forks import after_fork

logger = logging.getLogger("eviction_planner")

_MOST_THREADS = 64
"""A cut that waits on a scorer keeps its thread."""
_IDLE_SECONDS = 30
_JOB_BYTES = 2_000
_FELL_BEHIND = "the planner fell behind by more than memory_megabytes"


@dataclass(slots=True)
class _Job:
    lane: Hashable
    work: Callable[[], object]
    size_bytes: int
    context: Context
    is_call: bool


class Backlog:
    """The jobs of one lane run in order. Past the budget the longest lane loses its oldest, which the rest repeat."""

    def __init__(self, budget_bytes: int) -> None:
        self._budget_bytes = budget_bytes
        self._warned: deque[Hashable] = deque(maxlen=1_000)
        self._reset()
        after_fork(self._reset)  # they are the parent's

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._has_work, self._has_finished = threading.Condition(self._lock), threading.Condition(self._lock)
        self._numbers = count()
        self._waiting = OrderedDict[int, _Job]()
        self._running: set[int] = set()
        self._lanes: dict[Hashable, deque[int]] = {}
        """A lane is here while it is ready, or one of its jobs runs."""
        self._ready: deque[Hashable] = deque()
        self._size_bytes = self._threads = self._closings = 0

    def add(self, lane: Hashable, work: Callable[[], object], size_bytes: int = 0) -> None:
        """`size_bytes` is that of the request which the job holds, if it holds one."""
        job, dropped = _Job(lane, work, _JOB_BYTES + size_bytes, copy_context(), size_bytes > 0), []
        with self._lock:
            spared = not job.is_call  # a call that fills the budget alone is not dropped for its own usage
            while len(self._waiting) > spared and self._size_bytes + job.size_bytes > self._budget_bytes:
                dropped.append(self._take(max(self._lanes, key=lambda each: len(self._lanes[each])))[1])
            if lane not in self._lanes:
                self._lanes[lane] = deque()
                self._ready.append(lane)
            self._lanes[lane].append(number := next(self._numbers))
            self._waiting[number] = job
            self._size_bytes += job.size_bytes
            self._has_work.notify()
            if self._threads < min(len(self._lanes), _MOST_THREADS):
                self._start_thread()
        for each in dropped:
            if each.is_call:
                each.context.run(self.pass_over, _FELL_BEHIND)

    def catch_up(self) -> None:
        """Waits for the jobs that there are now, and not for those of later calls."""
        with self._lock:
            for _ in range(2):  # a job that finds a call's task hands it on to that task's lane
                self._wait_for_those_before(next(self._numbers))

    def close(self) -> None:
        """Lets the idle threads go. Later work starts new ones."""
        with self._lock:
            self._closings += 1
            self._has_work.notify_all()

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """Whatever fails inside is logged, and the model call goes on without it."""
        try:
            yield
        except TaskIsShared:
            raise
        except PlannerError as error:
            self.pass_over(str(error))
        except Exception as error:
            self.pass_over(type(error).__name__, error)

    def pass_over(self, reason: str, error: Exception | None = None) -> None:
        telemetry.observer.get().passed_over()
        self.warn_once(reason, f"Shadow mode passed over a call, which went out all the same: {reason}", error)

    def warn_once(self, key: Hashable, message: str, error: Exception | None = None) -> None:
        if key not in self._warned:
            self._warned.append(key)
            logger.warning("%s", message, exc_info=error)

    def _wait_for_those_before(self, end: int) -> None:
        self._has_finished.wait_for(lambda: min((next(iter(self._waiting), end), *self._running)) >= end)

    def _take(self, lane: Hashable) -> tuple[int, _Job]:
        job = self._waiting.pop(number := self._lanes[lane].popleft())
        self._size_bytes -= job.size_bytes
        return number, job

    def _start_thread(self) -> None:
        """A daemon, so that an idle one does not hold up the exit."""
        threading.Thread(target=self._serve, args=[self._closings], name="evict-shadow", daemon=True).start()
        self._threads += 1
        _finished_at_exit().add(self)

    def _serve(self, closings: int) -> None:
        with self._lock:
            while (
                self._has_work.wait_for(lambda: self._ready or self._closings > closings, _IDLE_SECONDS) and self._ready
            ):
                lane = self._ready.popleft()
                if self._lanes[lane]:
                    self._run_next(lane)
                if self._lanes[lane]:
                    self._ready.append(lane)
                else:
                    del self._lanes[lane]
                self._has_finished.notify_all()
            self._threads -= 1

    def _run_next(self, lane: Hashable) -> None:
        number, job = self._take(lane)
        self._running.add(number)
        self._lock.release()
        try:
            job.context.run(self._run, job)
        finally:
            self._lock.acquire()
            self._running.remove(number)

    def _run(self, job: _Job) -> None:
        patience.is_brief.set(True)  # or each job in turn would sit out a store that is down
        with self.excusing():
            job.work()


@cache
def _finished_at_exit() -> WeakSet[Backlog]:
    backlogs = WeakSet[Backlog]()

    def finish() -> None:
        for backlog in [*backlogs]:
            backlog.catch_up()

    # No public hook runs before the executors are shut down, and LiteLLM needs one to call a scorer.
    with suppress(RuntimeError):  # it has run already
        threading._register_atexit(finish)  # type: ignore[attr-defined]
    atexit.register(finish)  # for the calls of threads that outlive the main one
    return backlogs
