"""The planner and the usual alternatives to it, behind one interface: the history grows, and a request comes out."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from eviction_planner.core.formats.markers import ANTHROPIC_MARKER, marker_paths
from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.formats.plain import replaced
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.planner import Planner
from eviction_planner.core.watch import UNCALIBRATED, limits_for
from eviction_planner.evals.billing import usual_markers
from eviction_planner.evals.meter import Meter
from eviction_planner.evals.recordings.recording import REQUEST_FIELDS
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Cut
from eviction_planner.schemas.errors import CannotFit
from eviction_planner.schemas.settings import Settings

REPLAY_TASK = "replay"
CLEARED = "[cleared]"
_MARKED_STYLES = {"anthropic", "openai"}
"""Styles of cache that a request asks for. A run whose format cannot do so would reach that model in another format."""


@dataclass(frozen=True, slots=True)
class Sent:
    entries: list[ParsedMessage]
    marked: Collection[int] = ()
    """As `with_markers` takes them."""
    is_cut: bool = False
    log: Cut | None = None
    """The planner's record of the cut."""
    refusal: str | None = None
    """Why the planner would not send it."""


class Policy(Protocol):
    def send(self, length: int) -> Sent:
        """The request for the call that follows the first `length` messages. Lengths only grow."""


def scratch_planner(settings: Settings) -> Planner:
    """A planner with the user's settings, but with a store in memory and nothing that would stop a replay."""
    given: Json = dict(settings) | {"store": "sqlite://", "mode": "enforce", "review": False, "score_ahead": False}
    given |= {"models": {}, "harnesses": {}}
    return Planner(**given | dict.fromkeys(("max_steps", "max_run_tokens", "max_run_cost")))


def _usual_markers(meter: Meter, settings: Settings, count: int, newest_count: int) -> set[int]:
    return usual_markers(count, meter.recording.opening_length, newest_count) if settings.cache_markers else set()


class Planned:
    """Takes a planner that has seen no other run."""

    def __init__(self, meter: Meter, planner: Planner) -> None:
        self._meter = meter
        self._planner = planner
        self._entries: list[ParsedMessage] = []
        self._length = 0

    def send(self, length: int) -> Sent:
        meter, recording = self._meter, self._meter.recording
        newest, self._length = meter.history[self._length : length], length
        try:
            fit = self._planner.fit(
                recording.messages[:length], task_id=REPLAY_TASK, format=recording.format, **recording.fields
            )
        except CannotFit as error:
            self._entries = [*self._entries, *newest]
            return Sent(self._entries, refusal=str(error))
        self._entries = [meter.entry(message) for message in fit.messages]
        if meter.facts.cache.style in _MARKED_STYLES - {*FORMATS[recording.format].cache_styles}:
            marked = _usual_markers(meter, self._planner.settings, len(self._entries), len(newest))
        else:
            marked = self._markers_in(fit.request)
        return Sent(self._entries, marked, is_cut=fit.cut is not None, log=fit.cut)

    def _markers_in(self, request: Json) -> set[int]:
        marked = {index for index, entry in enumerate(self._entries) if entry.markers}
        if any(marker_paths({"content": request.get(name)}) for name in REQUEST_FIELDS):
            marked.add(-1)
        if request.get(ANTHROPIC_MARKER):
            marked.add(len(self._entries) - 1)
        return marked


class Never:
    """Sends everything, as if the window had no end.

    The other baselines build on it. Each keeps the opening and the newest round, starts at the planner's high mark, and
    has cache markers where they serve it best.
    """

    def __init__(self, meter: Meter, settings: Settings) -> None:
        self._meter = meter
        self._settings = settings
        self._high_tokens = limits_for(meter.facts, settings, None, UNCALIBRATED).high_tokens
        self._low_tokens = meter.floor_tokens + settings.low_watermark * (self._high_tokens - meter.floor_tokens)
        self._opening = meter.history[: meter.recording.opening_length]
        self._rounds: deque[list[ParsedMessage]] = deque()
        self._tokens = meter.floor_tokens
        self._length = len(self._opening)

    def send(self, length: int) -> Sent:
        newest = self._meter.history[self._length : length]
        self._rounds.append(newest)
        self._tokens += self._meter.tokens(newest)
        self._length, tokens_before = length, self._tokens
        if self._tokens > self._high_tokens:
            self._shrink()
        entries = [*self._opening, *(entry for each in self._rounds for entry in each)]
        marked = _usual_markers(self._meter, self._settings, len(entries), len(newest))
        return Sent(entries, marked, is_cut=self._tokens < tokens_before)

    def _shrink(self) -> None:
        """Called above the high mark."""

    def _drop_oldest(self, down_to_tokens: float) -> None:
        while self._tokens > down_to_tokens and len(self._rounds) > 1:
            self._tokens -= self._meter.tokens(self._rounds.popleft())


class TrimEachCall(Never):
    """Drops just enough of the oldest rounds, at every call."""

    def _shrink(self) -> None:
        self._drop_oldest(self._high_tokens)


class OldestFirst(Never):
    """Drops the oldest rounds in a batch, down to the low mark."""

    def _shrink(self) -> None:
        self._drop_oldest(self._low_tokens)


class MaskResults(Never):
    """Clears the oldest results down to the low mark, and drops rounds only if that leaves it above the high one."""

    def _shrink(self) -> None:
        for each in list(self._rounds)[:-1]:
            if self._tokens <= self._low_tokens:
                break
            cleared = [self._cleared(entry) for entry in each]
            if (saved_tokens := self._meter.tokens(each) - self._meter.tokens(cleared)) > 0:
                each[:] = cleared
                self._tokens -= saved_tokens
        if self._tokens > self._high_tokens:
            self._drop_oldest(self._low_tokens)

    def _cleared(self, entry: ParsedMessage) -> ParsedMessage:
        form = FORMATS[self._meter.recording.format]
        paths = [result.path for result in entry.message.results if result.path]
        if entry.message.role == "user" and (entry.message.media or not self._meter.recording.uses_tools):
            paths = [(form.content_field,)]
        message = entry.raw
        for path in paths:
            message = replaced(message, path, form.text_at(message, path, CLEARED))
        return entry if message == entry.raw else self._meter.entry(message)


PLANNER, NEVER = "planner", "never evict"
BASELINES: dict[str, type[Never]] = {
    "oldest first": OldestFirst,
    "mask results": MaskResults,
    "trim each call": TrimEachCall,
    NEVER: Never,
}
