"""A history without what we brought back into it, which a harness that keeps our messages passes again."""

from collections.abc import Collection

from eviction_planner.core.formats.parsed import chain
from eviction_planner.core.task.history import History


class OwnHistory:
    """Nearly always the history itself, whose lists it then shares. `added` holds the hashes of our messages."""

    def __init__(self, history: History, added: Collection[str]) -> None:
        self._history, self.added = history, added
        self.entries, self.hashes = history.entries, history.hashes
        self._origins: list[int] | None = None
        self._length = 0
        if not self.grow():
            self.entries, self.hashes, self._origins = [], [""], []
            self.grow()

    def origin(self, index: int) -> int:
        """Where an entry stands among the passed messages."""
        return index if self._origins is None else self._origins[index]

    def grow(self) -> bool:
        """Takes in the new messages. False if the first of ours is among them, so that it must be made afresh."""
        passed = self._history.entries
        if self._origins is None:
            if self.added and any(each.hash in self.added for each in passed[self._length :]):
                return False
        else:
            for origin in range(self._length, len(passed)):
                if passed[origin].hash not in self.added:
                    self.entries.append(passed[origin])
                    self._origins.append(origin)
            chain(self.entries, self.hashes)
        self._length = len(passed)
        return True
