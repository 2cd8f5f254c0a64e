"""The messages of a task's latest call, read once each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, NamedTuple

from eviction_planner.core.formats.base import Format, Malformed
from eviction_planner.core.formats.pairing import Pairing
from eviction_planner.core.formats.parsed import ParsedMessage, chain
from eviction_planner.core.formats.plain import Sealed, plain_copy, snapshot
from eviction_planner.core.formats.registry import format_named, format_of, shown_by
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory

MAX_MESSAGES = 200_000


class Update(NamedTuple):
    only_grew: bool
    first_edit: int | None
    """The index of the first old message that changed or went. Moving a cache marker is no edit."""


class History:
    def __init__(self) -> None:
        self.form = format_named("chat")
        self.entries: list[ParsedMessage] = []
        self.hashes = [""]
        """`hashes[n]` stands for the first n messages."""
        self.size_bytes = 0
        self.with_objects: set[int] = set()
        """The messages that cannot go back as they came, because they hold SDK objects."""
        self.with_bytes: set[int] = set()
        """Those that were not plain JSON. If one is edited, its media go back as the bytes that the SDK takes."""
        self._snapshots: list[Any] = []
        self._shown: Format | None = None
        self._pairing = Pairing()

    @property
    def format_is_certain(self) -> bool:
        """Plain text fits every format, but only some have a system message at the start."""
        return self._shown is not None or self.entries[0].message.role == "system"

    def update(self, messages: list[Any], request: Json, format_name: str | None, *, partial: bool) -> Update:
        """Take in what is new. A bad history leaves this one as it was.

        Old messages are compared with snapshots that share their strings, which takes no time for
        the text and still notices an edit in place.
        """
        known = len(self._snapshots)
        stale = [] if messages[:known] == self._snapshots else self._differences(messages)
        raws = {index: _copy(messages, index) for index in (*stale, *range(known, len(messages)))}
        grew = not stale and len(messages) >= known
        kept = () if grew else (self.entries[n].raw for n in range(len(messages)) if n not in raws)
        shown = (self._shown if grew else None) or shown_by(raws.values()) or shown_by(kept)
        form = format_named(format_name) if format_name is not None else shown or format_of((), request)
        if form is not self.form:
            raws, grew = {index: _copy(messages, index) for index in range(len(messages))}, False

        read = {index: _read(raw, index, form) for index, raw in raws.items()}
        if grew:
            edited, pairing = None, _paired(self._pairing.copy(partial), [*read.values()], known, form)
        else:
            entries = [read.get(index) or self.entries[index] for index in range(len(messages))]
            edited, pairing = self._first_edit(entries), _paired(Pairing(partial=partial), entries, 0, form)
        if not (pairing.partial or (grew and known) or any(map(_has_speaker, read.values() if grew else entries))):
            raise InvalidHistory("No message has a `role`. Pass the messages as the provider's API has them.")
        self.form, self._shown, self._pairing = form, shown, pairing
        self._store(messages, read)
        del self.hashes[(known if edited is None else edited) + 1 :]
        chain(self.entries, self.hashes)
        return Update(grew, edited)

    def _differences(self, messages: list[Any]) -> list[int]:
        return [index for index, (new, old) in enumerate(zip(messages, self._snapshots, strict=False)) if new != old]

    def _first_edit(self, entries: list[ParsedMessage]) -> int | None:
        hashes = zip_longest((old.hash for old in self.entries), (new.hash for new in entries[: len(self.entries)]))
        return next((index for index, (old, new) in enumerate(hashes) if old != new), None)

    def _store(self, messages: list[Any], read: dict[int, ParsedMessage]) -> None:
        self.size_bytes -= sum(gone.size_bytes for gone in self.entries[len(messages) :])
        for indexes in (self.with_objects, self.with_bytes):
            indexes.difference_update(read, range(len(messages), len(self.entries)))
        del self.entries[len(messages) :], self._snapshots[len(messages) :]
        for index, parsed in read.items():
            place = slice(index, index + 1)
            self.size_bytes += parsed.size_bytes - sum(old.size_bytes for old in self.entries[place])
            self.entries[place], self._snapshots[place] = [parsed], [snapshot(messages[index], parsed.raw)]
            if type(messages[index]) is Sealed and self._snapshots[index] is parsed.raw:
                self._snapshots[index] = messages[index]
            elif self._snapshots[index] is not parsed.raw:
                self.with_bytes.add(index)
                if self.form.with_bytes(parsed.raw) != messages[index]:
                    self.with_objects.add(index)


def as_list(messages: object) -> list[Any]:
    if not isinstance(messages, list | tuple):
        raise InvalidHistory(f"`messages` must be a list of messages, and is a {type(messages).__name__}.")
    if not messages:
        raise InvalidHistory("`messages` is empty. Pass the history, with at least the task in it.")
    if len(messages) > MAX_MESSAGES:
        raise InvalidHistory(f"The history has {len(messages):,} messages, and the limit is {MAX_MESSAGES:,}.")
    return messages if isinstance(messages, list) else list(messages)


def _has_speaker(parsed: ParsedMessage) -> bool:
    return "role" in parsed.raw or parsed.message.role == "user"


@contextmanager
def blaming(index: int) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise InvalidHistory(f"messages[{index}] {error}.") from None


def _copy(messages: Sequence[Any], index: int) -> Json:
    with blaming(index):
        raw = plain_copy(messages[index])
        if not isinstance(raw, dict):
            raise Malformed(f"is a {type(raw).__name__}. Pass an object with a `role`")
        return raw


def _read(raw: Json, index: int, form: Format) -> ParsedMessage:
    with blaming(index):
        return ParsedMessage(raw, form)


def _paired(pairing: Pairing, entries: list[ParsedMessage], first_index: int, form: Format) -> Pairing:
    index = first_index
    try:
        for index, parsed in enumerate(entries, first_index):  # noqa: B007
            pairing.add(parsed.message, form)
        if entries:
            pairing.finish(entries[-1].message)
    except Malformed:
        with blaming(index):
            raise
    return pairing
