"""Which cut is in force for a history.

A task's cuts form a tree. Each is recognised by hash, either in the original history or, where the harness has
replaced its history with ours, in what it sent. Failing that, the history is compared with the archive message by
message. So nothing is remembered that a restart would lose, and a fork finds only the cuts that it shares.
"""

from collections.abc import Callable

from eviction_planner.core.task.alignment import Aligner
from eviction_planner.core.task.original import Alignment, Original
from eviction_planner.core.task.own_history import OwnHistory
from eviction_planner.schemas.audit import TaskState
from eviction_planner.schemas.cuts import Layout
from eviction_planner.schemas.errors import StoreUnavailable

Layouts = Callable[[int], Layout]
Found = tuple[Original, int | None]

_MOST_COMPARED = 4
"""Of the newest cuts, message by message."""


class Finder:
    """`too_deep` holds the cuts that were made for a smaller model. They apply only to a history that kept them."""

    def __init__(self, state: TaskState, layouts: Layouts, aligner: Aligner, too_deep: set[int]) -> None:
        self._fingerprints, self._pins, self._layouts = state.fingerprints, state.pins, layouts
        self._aligner, self._too_deep = aligner, too_deep
        self.was_cut_short = False
        """Whether the store failed before every newer cut had been compared."""

    def find(self, history: OwnHistory) -> Found:
        """The newest cut that was made for this history, or for a start of it."""
        found = self._by_hash(history)
        newer = [cut_id for cut_id in self._fingerprints if cut_id > (found[1] or 0)]
        try:
            for cut_id in reversed(newer[-_MOST_COMPARED:]):
                if original := self._despite_edits(history, cut_id):
                    if later := self._newest(original, cut_id):  # made for this very history, with its edits
                        return Original(history, original.alignment._replace(edits={})), later
                    return original, cut_id
        except StoreUnavailable:
            self.was_cut_short = True
        return found

    def _by_hash(self, history: OwnHistory) -> Found:
        whole = Original(history)
        if (cut_id := self._newest(whole)) is not None:
            return whole, cut_id
        readings: list[Found] = []
        for base, fingerprint in self._fingerprints.items():
            if (
                whole.opens_with(fingerprint.sent)
                and not whole.opens_with(fingerprint.replaces)
                and _is_recognisable(self._layouts(base))
            ):
                replaced = Original(history, Alignment.of_layout(fingerprint, self._layouts(base)))
                readings.append((replaced, self._newest(replaced, base) or base))
        # Where two readings lead to one cut, the first wins: it has seen the very messages that the cut removed.
        return max(readings, key=lambda reading: reading[1] or 0, default=(whole, None))

    def _newest(self, original: Original, after: int = -1) -> int | None:
        fitting = (
            cut_id
            for cut_id in reversed([*self._fingerprints])
            if cut_id > after and original.opens_with(self._fingerprints[cut_id].anchor)
        )
        return next((each for each in fitting if each not in self._too_deep and self._keeps_pins(original, each)), None)

    def _despite_edits(self, history: OwnHistory, cut_id: int) -> Original | None:
        fingerprint = self._fingerprints[cut_id]
        if 2 * len(history.entries) < fingerprint.sent.length or Original(history).opens_with(fingerprint.anchor):
            return None  # a short side call, or a cut that its hash found and that was passed over
        layout = self._layouts(cut_id)
        for as_sent in (False, True):
            if _is_recognisable(layout) if as_sent else cut_id not in self._too_deep:
                alignment = self._aligner.align(history, self._fingerprints, cut_id, layout, as_sent=as_sent)
                if alignment and self._keeps_pins(original := Original(history, alignment), cut_id):
                    return original
        return None

    def _keeps_pins(self, original: Original, cut_id: int) -> bool:
        """A message may be pinned after it has left. Then the cut no longer applies, and the message comes back."""
        if not self._pins:
            return True
        slots = {slot.position: slot for slot in self._layouts(cut_id).slots}
        for position, parsed in original.entries():
            if position < self._fingerprints[cut_id].replaces.length and parsed.pin in self._pins:
                slot = slots.get(position)
                if slot is None or (slot.change not in (None, "restated") and slot.message != parsed.raw):
                    return False
        return True


def _is_recognisable(layout: Layout) -> bool:
    """If nothing but the opening stayed, any fork would look like our own request."""
    return any(slot.position != index or slot.change for index, slot in enumerate(layout.slots))
