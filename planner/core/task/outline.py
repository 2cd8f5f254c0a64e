"""A request reduced to the hashes by which a later one is known to continue it, or to be an edit of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.plain import plain_copy, serialise
from eviction_planner.store.conversations import LOOKBACK_TURNS

_BLOCK_MESSAGES = 32
_MAX_BLOCKS = 20_000
_DIGEST_BYTES = 16
_LONG_CHARACTERS = 80
"""Shorter messages, such as "go on" and "Done.", recur in conversations that have nothing to do with each other."""


class _Block(NamedTuple):
    voices: str
    """For each message, "m" if it is the model's and else a dot."""
    lengths: str
    """For each message, "l" if it is long and else a dot."""
    digests: bytes


class Outline:
    """Its hashes hold for one `owner` alone."""

    def __init__(self, owner: str, blocks: list[_Block], last: Message | None) -> None:
        self._owner = owner
        self._voices = "".join(each.voices for each in blocks).rstrip("m")  # the next request will not hold a prefill
        self._lengths = "".join(each.lengths for each in blocks)
        self._digests = b"".join(each.digests for each in blocks)
        self._turns = [turn.span() for turn in re.finditer("m+", self._voices)]
        lengths = [len(self._voices), *(start for start, _ in self._turns[: -LOOKBACK_TURNS - 1 : -1])]
        self.requests = [self._hash("request", self._span(0, length)) for length in lengths]
        """Of this request, then of the one before it, and so on."""
        self.without_note = self._without_note(last) or self.requests[0]
        """Of this request without the note that some harnesses end it with, and drop from the next."""

    @property
    def has_turns(self) -> bool:
        return bool(self._turns)

    def exchanges(self, latest: int | None = None) -> list[str]:
        """Of each model turn with what led to it, oldest first, among all turns or the `latest`.

        Short ones are left out. The opening does not count towards the length, since all callers may share it.
        """
        return [*self._exchanges(0 if latest is None else max(len(self._turns) - latest, 0))]

    def _exchanges(self, first: int) -> Iterator[str]:
        for index, (start, end) in enumerate(self._turns[first:], first):
            since = self._turns[index - 1][1] if index else 0
            if "l" in self._lengths[since if index else start : end]:
                yield self._hash("exchange", self._span(since, end))

    def _without_note(self, last: Message | None) -> str | None:
        """A note never stands alone after the model's turn. What does is a person's turn or an observation."""
        length = len(self._voices)
        if last is None or not self._turns or last.role == "assistant" or not last.text:
            return None
        if last.results:
            return self._hash("request", self._span(0, length - 1) + _digest(replace(last, texts=[])))
        return self._hash("request", self._span(0, length - 1)) if length - self._turns[-1][1] > 1 else None

    def _span(self, start: int, end: int) -> bytes:
        return self._digests[start * _DIGEST_BYTES : end * _DIGEST_BYTES]

    def _hash(self, kind: str, digests: bytes) -> str:
        return sha256(f"{kind} {self._owner} ".encode(errors="surrogatepass") + digests).hexdigest()[:32]


class Outlines:
    """Reading every message again costs more than the rest of a call, so blocks are known by their bytes' hash."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, bytes], _Block] = {}

    def of(self, owner: str, format: Format, messages: Sequence[Any]) -> Outline:
        """Raises `Malformed`."""
        if len(self._blocks) > _MAX_BLOCKS:
            self._blocks.clear()
        plain = [each if type(each) is dict else plain_copy(each) for each in messages]
        blocks = []
        for start in range(0, len(plain), _BLOCK_MESSAGES):
            block = plain[start : start + _BLOCK_MESSAGES]
            key = format.name, sha256(serialise(block)).digest()
            blocks.append(self._blocks.get(key) or self._blocks.setdefault(key, _block(_read(format, block))))
        return Outline(owner, blocks, next(iter(_read(format, plain[-1:])), None))


def _read(format: Format, block: list[Any]) -> list[Message]:
    return [format.read(plain_copy(message)) for message in block if isinstance(message, dict)]


def _block(messages: list[Message]) -> _Block:
    return _Block(
        "".join("m" if message.role == "assistant" else "." for message in messages),
        "".join("l" if _characters(message) >= _LONG_CHARACTERS else "." for message in messages),
        b"".join(map(_digest, messages)),
    )


def _characters(message: Message) -> int:
    texts = (message.text, *(call.arguments for call in message.calls), *(result.text for result in message.results))
    return sum(map(len, texts))


def _digest(message: Message) -> bytes:
    """Of what a message says, without the cache markers and the thinking that harnesses move or drop."""
    calls = [(call.id, call.name, call.arguments) for call in message.calls]
    results = [(result.call_id, result.text) for result in message.results]
    media = [each.source for each in message.all_media]
    return sha256(serialise([message.role, message.text, calls, results, media])).digest()[:_DIGEST_BYTES]
