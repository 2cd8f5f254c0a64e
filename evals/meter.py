"""Counts one recording's requests as the planner counts them, so that every policy is measured alike."""

from collections.abc import Collection, Iterable, Sequence

from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.formats.request_fields import RequestFields
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.models.tokens import counter_for
from eviction_planner.evals.billing import Segment, segment_of, with_markers
from eviction_planner.evals.recordings.recording import Recording
from eviction_planner.schemas.base import Json


class Meter:
    def __init__(self, recording: Recording, model: str) -> None:
        self.recording = recording
        self.facts = facts_for(model)
        self._form = FORMATS[recording.format]
        self._counter = counter_for(model)
        envelope = RequestFields()
        envelope.update(recording.fields, self._form, self._counter)
        self._fields_tokens = envelope.tokens
        self._segments: dict[str, Segment] = {}

        self.history = [ParsedMessage(message, self._form) for message in recording.messages]
        self._originals = {id(entry.raw): entry for entry in self.history}
        self.floor_tokens = self.request_tokens(self.history[: recording.opening_length])
        """What no policy evicts."""
        self.peak_tokens = self.request_tokens(self.history[: recording.call_positions[-1]])
        """The last request, with nothing evicted."""

    def entry(self, message: Json) -> ParsedMessage:
        return self._originals.get(id(message)) or ParsedMessage(message, self._form)

    def tokens(self, entries: Iterable[ParsedMessage]) -> int:
        return sum(self._segment(entry).tokens for entry in entries)

    def request_tokens(self, entries: Iterable[ParsedMessage]) -> int:
        return self._fields_tokens + self.tokens(entries)

    def segments(self, entries: Sequence[ParsedMessage], marked: Collection[int]) -> list[Segment]:
        return with_markers([Segment("", self._fields_tokens, "system"), *map(self._segment, entries)], marked)

    def _segment(self, entry: ParsedMessage) -> Segment:
        # By hash, because the planner hands out a fresh copy of a changed message at every call.
        if entry.hash not in self._segments:
            self._segments[entry.hash] = segment_of(entry, self._counter)
        return self._segments[entry.hash]
