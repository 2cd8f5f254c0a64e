"""How fast a task's request grows, from its last few calls in this process."""

import time
from collections import deque
from statistics import fmean, median
from typing import NamedTuple

_REMEMBERED_CALLS = 12


class _Call(NamedTuple):
    at: float
    turns: int
    tokens: int
    cut_id: int | None


class Pace:
    def __init__(self) -> None:
        self._last: _Call | None = None
        self._seconds: deque[float] = deque(maxlen=_REMEMBERED_CALLS)
        self._gains: deque[int] = deque(maxlen=_REMEMBERED_CALLS)
        self.first_tokens = 0
        """Of the first request that was seen under the cut in force."""

    def has_grown(self, turns: int) -> bool:
        """Whether the agent has been seen on its way here, and so will soon call again."""
        return self._last is not None and (
            turns > self._last.turns or (turns == self._last.turns and bool(self._gains))
        )

    def note(self, turns: int, tokens: int, cut_id: int | None) -> None:
        """A request that is about to go out. A retry says nothing new, and nor does a side call, as for a title."""
        last, call = self._last, _Call(time.monotonic(), turns, tokens, cut_id)
        if last and ((turns, cut_id) == (last.turns, last.cut_id) or turns == 0):
            return
        if last and turns > last.turns and cut_id == last.cut_id:
            self._seconds.append(call.at - last.at)
            self._gains.append(max(tokens - last.tokens, 0))
        else:
            self.first_tokens = tokens
        self._last = call

    def tokens_within(self, seconds: float) -> float:
        """The growth to expect, through the first call after that time. A person's pauses do not count as steps."""
        if not self._gains:
            return 0
        return fmean(self._gains) * (1 + seconds / max(median(self._seconds), 1e-6))
