"""Whether a request still tells what the agent did and what it answered. Only the request's text is read."""

from collections.abc import Sequence

from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.evals.lost_changes import Changes
from eviction_planner.evals.meter import Meter
from eviction_planner.evals.unanswered import PersonTurns
from eviction_planner.schemas.settings import Settings


class Story:
    """One serves every replay of a recording."""

    def __init__(self, meter: Meter, settings: Settings) -> None:
        self._changes = Changes(meter.recording, settings)
        self._turns = PersonTurns(meter.recording, meter.history, settings)

    def counts(self, request: Sequence[ParsedMessage], length: int, *, is_whole: bool) -> dict[str, int]:
        """Fields of a `Tally`, for the request that was sent in place of the first `length` messages."""
        return {
            "changes": self._changes.count(length),
            "lost_changes": 0 if is_whole else self._changes.count_lost(request, length),
            "person_requests": self._turns.count(length),
            "unanswered_requests": 0 if is_whole else self._turns.count_unanswered(request, length),
        }
