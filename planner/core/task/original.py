"""The history as it first was, behind the messages that a harness passes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from eviction_planner.core.formats.parsed import ParsedMessage, chained
from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.core.task.own_history import OwnHistory
from eviction_planner.schemas.cuts import CutFingerprint, Layout, Prefix


class Alignment(NamedTuple):
    """Where the start of an original history stands among messages that are no longer the same."""

    start: Prefix
    """Hashes go on from here."""
    length: int
    """How much of the original `indexes` accounts for."""
    indexes: Mapping[int, int]
    """By position. One that the passed messages lack is left out."""
    shift: int
    """A later message's position, less its index."""
    edits: Mapping[int, str] = {}
    """By position, the new hash of each message that stays and was edited. Empty for one that was deleted."""

    @property
    def salt(self) -> str:
        """Sets what is made for an edited history apart from what was made for the unedited one."""
        return hash_of(canonical(sorted(self.edits.items()))) if self.edits else ""

    @classmethod
    def of_layout(cls, fingerprint: CutFingerprint, layout: Layout) -> Alignment:
        """For a harness that has replaced its history with what that cut sent."""
        indexes = {slot.position: index for index, slot in enumerate(layout.slots) if slot.change != "inserted"}
        length = fingerprint.replaces.length
        return cls(fingerprint.replaces, length, indexes, length - fingerprint.sent.length)


_AS_PASSED = Alignment(Prefix(length=0, hash=""), 0, {}, 0)


class Original:
    """Without an alignment, it is the passed messages themselves."""

    def __init__(self, history: OwnHistory, alignment: Alignment = _AS_PASSED) -> None:
        self._history, self.alignment = history, alignment
        self._start, self._shift = alignment.start.length, alignment.shift
        self._hashes = history.hashes if alignment is _AS_PASSED else [alignment.start.hash]

    def __len__(self) -> int:
        return len(self._history.entries) + self._shift

    def index(self, position: int) -> int | None:
        """Where a message stands among the history's entries. None if the harness has dropped it."""
        return position - self._shift if position >= self.alignment.length else self.alignment.indexes.get(position)

    def entries(self) -> Iterator[tuple[int, ParsedMessage]]:
        indexes = self.alignment.indexes
        for position in (*indexes, *range(self.alignment.length, len(self))):
            yield position, self._history.entries[indexes.get(position, position - self._shift)]

    def prefix(self, length: int) -> Prefix:
        return Prefix(length=length, hash=self.hash(length))

    def hash(self, length: int) -> str:
        hashes, entries = self._hashes, self._history.entries
        while (position := self._start + len(hashes) - 1) < length:
            index = self.index(position)
            hashes.append(hashes[-1] if index is None else chained(hashes[-1], entries[index], opening=False))
        return hashes[length - self._start]

    def opens_with(self, prefix: Prefix) -> bool:
        return self._start <= prefix.length <= len(self) and self.hash(prefix.length) == prefix.hash

    def through_results(self, anchor: Prefix) -> Prefix:
        """`anchor`, and on through the tools' results that follow it. A note after or beside the last is left out."""
        lengths = range(len(self), anchor.length, -1)
        return next(filter(None, map(self._ending_in_results, lengths)), anchor)

    def shares(self, prefix: Prefix) -> bool:
        """`opens_with`, for what `through_results` gave."""
        return self.opens_with(prefix) or self._ending_in_results(prefix.length) == prefix

    def _ending_in_results(self, length: int) -> Prefix | None:
        if not self._start < length <= len(self) or (index := self.index(length - 1)) is None:
            return None
        results = self._history.entries[index].message.results
        return Prefix(length=length, hash=hash_of(self.hash(length - 1) + canonical(results))) if results else None
