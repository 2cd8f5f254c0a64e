"""When the agent lacked something, judged by the requests that it was sent."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from eviction_planner.core.fates.shown import SentMessage
from eviction_planner.core.fates.trail import Stage, Trail
from eviction_planner.schemas.cuts import Event
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.words import joined


class Loss(NamedTuple):
    stage: Stage
    """Of the cut after which the request no longer held it."""
    first_call: int
    last_call: int | None
    """None if it has not come back, as far as the store knows."""


class Source(NamedTuple):
    """The item that held it last."""

    stage: Stage
    event: Event
    """What that cut did with the item."""


class Watch:
    """Follows one thing along a trail. `is_in` tells whether a text holds it.

    `among` may narrow the search to some stages, by index and in order. It must list all whose `texts_at` hold it.
    """

    def __init__(self, trail: Trail, is_in: Callable[[str], object], among: Sequence[int] | None = None) -> None:
        self._trail, self._is_in = trail, cache(is_in)
        self._among = range(len(trail.stages)) if among is None else among

    def losses(self) -> list[Loss]:
        """Oldest first. A cut whose loss was made good before any call felt it is not among them."""
        stages, losses = self._trail.stages, []
        lost_at: Stage | None = None
        for index in self._among:
            stage = stages[index]
            had_it = self._holder(stage.before) or (stage.previous and any(self._recalls(stage.previous)))
            if self._holder(stage.after):
                back_at: int | None = stage.first_call
            else:
                lost_at = lost_at or (stage if had_it else None)
                back_at = min(self._returns(index), default=None)
            if lost_at and back_at is not None:
                losses += [Loss(lost_at, lost_at.first_call, back_at - 1)] * (back_at > lost_at.first_call)
                lost_at = None
        return losses + ([Loss(lost_at, lost_at.first_call, None)] if lost_at else [])

    def source(self, stage: Stage) -> Source | None:
        """The item that held it until this cut, in place or through its lines. None if the history never did."""
        if holder := self._holder(stage.before, in_place=True):
            return Source(stage, stage.event_at(holder.position))
        quoting = self._quoting(stage.quoted_before)
        stages = self._trail.stages
        for index in reversed(self._among[: bisect_left(self._among, stages.index(stage))]):
            earlier = stages[index]
            holder = self._holder(earlier.before, in_place=True)
            if quoting:
                event = next((each for each in earlier.cut.events if each.item_id == quoting.item_id), None)
            else:  # a checkpoint had it
                event = earlier.event_at(holder.position) if holder else None
            if event and holder:
                return Source(earlier, event)
        return None

    def is_quoted(self, stage: Stage) -> bool:
        """Whether the digest of this cut holds it."""
        return any(self._is_in(text) for each in stage.after for text in each.quoting_texts)

    def _returns(self, index: int) -> Iterator[int]:
        """The calls at which it came back while the cut was in force: said again, fetched again or brought back."""
        yield from self._recalls(self._trail.stages[index])
        later = _added_after(self._trail, index)
        yield from (self._trail.call_after(each.position + 1) for each in later if self._holder([each]))

    def _recalls(self, stage: Stage) -> Iterator[int]:
        return (call for call, message in _brought_back(stage) if self._holder([message]))

    def _holder(self, request: list[SentMessage], *, in_place: bool = False) -> SentMessage | None:
        for each in reversed(request):
            if any(map(self._is_in, each.own_texts if in_place else each.own_texts + each.quoting_texts)):
                return each
        return None

    def _quoting(self, excerpts: Iterable[Passage]) -> Passage | None:
        return next((each for each in reversed(joined(excerpts)) if self._is_in(each.text)), None)


def texts_at(trail: Trail, index: int) -> set[str]:
    """All in which a watch looks at this stage."""
    stage = trail.stages[index]
    recalled = [message for each in (stage.previous, stage) if each for _, message in _brought_back(each)]
    messages = [*stage.before, *stage.after, *_added_after(trail, index), *recalled]
    return {text for each in messages for text in each.own_texts + each.quoting_texts}


def _added_after(trail: Trail, index: int) -> list[SentMessage]:
    """Up to the next cut."""
    lengths = [stage.fingerprint.seen.length for stage in trail.stages[index : index + 2]]
    return trail.between(lengths[0], lengths[-1])


def _brought_back(stage: Stage) -> Iterator[tuple[int, SentMessage]]:
    """Each with the first call that got it."""
    for slot in (slot for layout in stage.recalled for slot in layout.slots):
        yield slot.turn + 1, stage.trail.read(slot.position, slot.message or {}, slot)
