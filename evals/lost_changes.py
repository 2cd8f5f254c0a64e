"""The changes that a run made, and how many of them a request no longer shows.

Calls of one tool on one target are one change, and the latest of them says whether it failed. A request shows a change
if it holds such a call, or if text that the policy wrote names the tool and then the target. Either must agree on
whether it failed.
"""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from eviction_planner.core.formats.message import Message, Result, ToolCall
from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.inventory.changes import is_change
from eviction_planner.evals.recordings.recording import Recording
from eviction_planner.evals.words import Words, opening_words, phrases_in, unescape, words_of
from eviction_planner.schemas.settings import Settings

_TARGET_WORDS = 4
_ENTRY_CHARACTERS = 600
_NAMING_KEY = re.compile(r"(?:^|_)(?:path|file|filename|url|id|number|name)$|[a-z](?:Id|Path|Name)$")
_IDENTIFIER = re.compile(r"(?=.*[\d/.])\S{1,200}")
_CHANGE_OF_FOLDER = re.compile(r"\s*cd \S+\s*(?:&&|;)")
_FAILURE = re.compile(r"(?<![a-z])(?:error|failed|failure|refused|rejected|denied)(?![a-z])", re.IGNORECASE)


class Change(NamedTuple):
    tool: str
    target: Words


class _Attempt(NamedTuple):
    position: int
    failed: bool


_Shown = set[tuple[Change, bool]]
"""Changes, each with whether it is shown as having failed."""


class Changes:
    """Those of one recording. Each distinct call and message is read once."""

    def __init__(self, recording: Recording, settings: Settings) -> None:
        self._recording = recording
        self._settings = settings
        self._by_call: dict[ToolCall, Change | None] = {}
        self._written: dict[str, _Shown] = {}
        self._attempts: dict[Change, list[_Attempt]] = defaultdict(list)
        self._failure_openings: dict[Change, set[Words]] = defaultdict(set)
        for position, change, result in self._made_in(recording.read):
            self._attempts[change].append(_Attempt(position, _failed(result)))
            if _failed(result):
                self._failure_openings[change].add(opening_words(result.text, _TARGET_WORDS))
        self._first_positions = [attempts[0].position for attempts in self._attempts.values()]
        tools = sorted({call.name for call in self._by_call}, key=len, reverse=True)
        self._tool_name = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, tools))})(?!\w)")

    def count(self, length: int) -> int:
        """How many the first `length` messages made."""
        return bisect_left(self._first_positions, length)

    def count_lost(self, request: Sequence[ParsedMessage], length: int) -> int:
        """How many of those the request does not show."""
        if not self.count(length):
            return 0
        shown = {(change, _failed(result)) for _, change, result in self._made_in([each.message for each in request])}
        for entry in request:
            if entry.hash not in self._written:
                texts = self._recording.texts_added_to(entry.message)
                self._written[entry.hash] = {found for text in texts for found in self._named_in(text)}
            shown |= self._written[entry.hash]
        return self.count(length) - sum(self._last_failed(change, length) == failed for change, failed in shown)

    def _last_failed(self, change: Change, length: int) -> bool | None:
        """None if it had not been tried yet."""
        attempts = self._attempts.get(change, [])
        made = bisect_left(attempts, (length,))
        return attempts[made - 1].failed if made else None

    def _made_in(self, messages: Sequence[Message]) -> Iterator[tuple[int, Change, Result]]:
        waiting: dict[str, Change | None] = {}
        for position, message in enumerate(messages):
            for call in message.calls:
                if call not in self._by_call:
                    changes = is_change(call.name, call.arguments, self._settings)
                    self._by_call[call] = Change(call.name, _target(call.arguments)) if changes else None
                waiting[call.id] = self._by_call[call]
            for result in message.results:
                if change := waiting.pop(result.call_id, None):
                    yield position, change, result

    def _named_in(self, text: str) -> Iterator[tuple[Change, bool]]:
        for tool, entry in self._entries(text):
            phrases = {(), *phrases_in(words_of(unescape(entry)), _TARGET_WORDS)}
            for change in (Change(tool, phrase) for phrase in phrases):
                if change in self._attempts:
                    yield change, False
                    if _FAILURE.search(entry) or phrases & self._failure_openings[change]:
                        yield change, True

    def _entries(self, text: str) -> Iterator[tuple[str, str]]:
        """Each tool that the text names, with what follows it up to the next line that names one."""
        firsts: list[re.Match[str]] = []
        for match in self._tool_name.finditer(text):
            if not firsts or "\n" in text[firsts[-1].end() : match.start()]:
                firsts.append(match)
        for match, following in zip_longest(firsts, firsts[1:]):
            end = min(following.start() if following else len(text), match.end() + _ENTRY_CHARACTERS)
            yield match[0], text[match.end() : end]


def _failed(result: Result) -> bool:
    return result.is_error or bool(result.texts and _FAILURE.search(result.texts[0].value[:24]))


def _target(arguments: str) -> Words:
    """The end of the path or id that a call names, or else the opening of its first text. Empty if it has neither."""
    try:
        parsed = json.loads(arguments)
    except ValueError, RecursionError:
        parsed = None
    fields = parsed if isinstance(parsed, dict) else {"": arguments}
    texts = [value for value in fields.values() if isinstance(value, str) and value.strip()]
    named = [str(value) for key, value in fields.items() if _NAMING_KEY.search(key) and isinstance(value, str | int)]
    if identifiers := named or [text for text in texts if _IDENTIFIER.fullmatch(text)]:
        return words_of(unescape(identifiers[0]))[-_TARGET_WORDS:]
    text = texts[0] if texts else ""
    folder = _CHANGE_OF_FOLDER.match(text)
    return opening_words(text[folder.end() :] if folder else text, _TARGET_WORDS)
