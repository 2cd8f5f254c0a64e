"""A message that has been read once, and its place in a request."""

from dataclasses import dataclass

from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.markers import identity, marker_paths, unmarked
from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.core.models.tokens import TokenCounter
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Change


class ParsedMessage:
    """`raw` is private to the planner, and is never handed out or changed."""

    __slots__ = ("_counted", "_form", "_pin", "hash", "image_count", "markers", "message", "raw", "size_bytes")

    def __init__(self, raw: Json, form: Format) -> None:
        self.raw = raw
        self.markers = marker_paths(raw)
        bare = unmarked(raw) if self.markers else raw
        self.message = form.read(bare)
        text = canonical(identity(bare))
        self.hash = hash_of(text)
        self.size_bytes = len(text)
        self.image_count = sum(media.kind == "image" for media in self.message.all_media)
        self._form = form
        self._counted: tuple[TokenCounter, int] | None = None
        self._pin: str | None = None

    def tokens(self, counter: TokenCounter) -> int:
        """Counted on demand, so that what an earlier cut evicted is not tokenised after a restart."""
        if self._counted is None or self._counted[0] is not counter:
            self._counted = counter, counter.message(self.message)
        return self._counted[1]

    @property
    def pin(self) -> str:
        """The name under which a pin is remembered. It outlasts the stripping of thinking. Empty if nothing would."""
        if self._pin is None:
            rest = self._form.without_thinking(self.raw)
            self._pin = self.hash if rest is self.raw else hash_of(canonical(identity(unmarked(rest)))) if rest else ""
        return self._pin


@dataclass(slots=True)
class PositionedMessage:
    parsed: ParsedMessage
    position: int
    """Its index in the original history."""
    turn: int
    """How many model turns the original history holds, through this message."""
    origin: int | None = None
    """Its index in the messages that the caller passed."""
    change: Change | None = None
    original: Message | None = None
    """What a shortened message was. Loaded from the archive for a cut."""

    @property
    def message(self) -> Message:
        return self.parsed.message


def chained(previous: str, parsed: ParsedMessage, opening: bool) -> str:
    """The hash of a history that has grown by one message.

    The text of the opening system messages is left out. Many harnesses put the time there, and
    since those messages are always sent as they come, a change to them is no reason to lose a cut.
    """
    return hash_of(previous + ("system" if opening and parsed.message.role == "system" else parsed.hash))


def chain(entries: list[ParsedMessage], hashes: list[str]) -> list[str]:
    """Extend `hashes`, where `hashes[n]` stands for the first n entries, until it covers them all."""
    opening_length = next((n for n, parsed in enumerate(entries) if parsed.message.role != "system"), len(entries))
    for index in range(len(hashes) - 1, len(entries)):
        hashes.append(chained(hashes[-1], entries[index], index < opening_length))
    return hashes
