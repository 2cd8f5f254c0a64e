"""Ties something that a request no longer held to the cut that removed it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.evals.needs import Context, Need, Needs
from eviction_planner.evals.recordings.recording import texts_of
from eviction_planner.evals.results import Cause
from eviction_planner.evals.words import Words
from eviction_planner.schemas.cuts import Cut, Event
from eviction_planner.schemas.digest import item_id_at


def newest_texts(entries: Sequence[ParsedMessage]) -> Iterator[str]:
    return (text for entry in reversed(entries) for text in texts_of(entry.message))


class Blame:
    """Cuts are numbered from 1."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._calls: list[int] = []
        self._events: dict[str, dict[int, Event]] = defaultdict(dict)
        self._last_held_before: dict[tuple[Words, Context], int] = {}

    def note(self, cut: Cut, call: int, uncut: Sequence[ParsedMessage]) -> None:
        """`uncut` is the request as it would have been without this cut."""
        self._calls.append(call)
        number = len(self._calls)
        for event in cut.events:
            self._events[event.item_id][number] = event
        for text in newest_texts(uncut):
            for words, contexts in self._needs.scan(text).items():
                self._last_held_before.update({(words, context): number for context in contexts})

    def cause_of(self, need: Need) -> Cause:
        """The need must be one that the latest request misses."""
        cut = max(self._last_held_before.get((need.words, context), 0) for context in self._needs.contexts(need))
        holders = [self._item_at(position) for position in reversed(self._needs.sources(need))]
        events = [(number, event) for item in holders for number, event in self._events[item].items() if number <= cut]
        # If this cut moved none of the holders, the line stood in the digest, and its item's event is an earlier cut's.
        number, event = max(events, key=lambda pair: (pair[1].action != "kept", pair[0]))
        return Cause(cut=cut, call=self._calls[cut - 1], event=event, from_digest=number < cut)

    def _item_at(self, position: int) -> str:
        return next(item for item in map(item_id_at, range(position, -1, -1)) if item in self._events)
