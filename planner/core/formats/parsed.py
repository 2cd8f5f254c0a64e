"""A message that has been read once, and its place in a request."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.markers import identity, marker_paths, unmarked
from eviction_planner.core.formats.message import Message, Result, Text
from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.core.models.media import size_px
from eviction_planner.core.models.tokens import TokenCounter
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Change

_RETURNED = (Text("[returned to the program that made the call]"),)


class Setting(NamedTuple):
    """What the rest of a request makes of one message."""

    ignored: bool = False
    """Whether the provider shows the model none of it."""
    unseen: frozenset[str] = frozenset()
    """The calls whose results here go to a program."""
    tool_tokens: Callable[[str], int] | None = None
    """The size of a deferred tool, for a message that loads some."""
    order: tuple[str, ...] = ()
    """The labels of the calls that it answers, if its own come in another order."""


_PLAIN = Setting()


class ParsedMessage:
    """`raw` is private to the planner, and is never handed out or changed."""

    __slots__ = (
        *("_counted", "_form", "_longest_edge_px", "_pin"),
        *("hash", "image_count", "markers", "message", "raw", "setting", "size_bytes"),
    )

    def __init__(self, raw: Json, form: Format) -> None:
        self.raw = raw
        self.markers = tuple(marker_paths(raw))
        bare = unmarked(raw) if self.markers else raw
        self.message = form.read(bare).finished()
        text = canonical(identity(bare))
        self.hash = hash_of(text)
        self.size_bytes = len(text)
        self.image_count = sum(media.kind == "image" for media in self.message.all_media)
        self.setting = _PLAIN
        self._form = form
        self._counted: tuple[TokenCounter, int] | None = None
        self._longest_edge_px: int | None = None
        self._pin: str | None = None

    @property
    def ignored(self) -> bool:
        return self.setting.ignored

    def within(self, setting: Setting) -> ParsedMessage:
        """A copy that is read and counted as the model sees it there."""
        if setting == self.setting:
            return self
        seen = copy(self)
        seen.setting, seen.message, seen._counted = setting, _as_seen(self.message, setting), None
        return seen

    def edited(self, raw: Json) -> ParsedMessage:
        """Another message in the same place. The caller's cache markers go, or they would stand there for ever."""
        return ParsedMessage(unmarked(raw), self._form).within(self.setting)

    def tokens(self, counter: TokenCounter) -> int:
        """Counted on demand, so that what an earlier cut evicted is not tokenised after a restart."""
        if self._counted is None or self._counted[0] is not counter:
            tokens = 0 if self.setting.ignored else counter.message(self.message)
            if self.setting.tool_tokens and tokens:
                tokens += sum(map(self.setting.tool_tokens, self.message.loads))
            self._counted = counter, tokens
        return self._counted[1]

    @property
    def longest_edge_px(self) -> int:
        """Of its images, as far as they can be opened."""
        if self._longest_edge_px is None:
            sizes = (size_px(media.source) for media in self.message.all_media if media.kind == "image")
            self._longest_edge_px = max((max(size) for size in sizes if size), default=0)
        return self._longest_edge_px

    @property
    def pin(self) -> str:
        """The name under which a pin is remembered. It outlasts the stripping of thinking. Empty if nothing would."""
        if self._pin is None:
            rest = self._form.without_thinking(self.raw)
            self._pin = self.hash if rest is self.raw else hash_of(canonical(identity(unmarked(rest)))) if rest else ""
        return self._pin


def _as_seen(message: Message, setting: Setting) -> Message:
    if setting.ignored and message.expires:
        return Message(message.role, expires=True)
    if not (setting.unseen or setting.order):
        return message
    results = [
        Result(each.call_id, _RETURNED, (), None, each.is_error) if each.call_id in setting.unseen else each
        for each in message.results
    ]
    if setting.order:
        by_label = dict(zip(message.labels, results, strict=True))
        results = [by_label[label] for label in setting.order]
    return replace(message, results=results, unseen=setting.unseen, labels=setting.order or message.labels)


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
