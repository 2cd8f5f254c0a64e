"""Cache breakpoints, for the models that cache only where a request asks."""

from itertools import islice
from typing import NamedTuple

from eviction_planner.core.formats.base import Format, objects
from eviction_planner.core.formats.markers import (
    ANTHROPIC_MARKER,
    BEDROCK_MARKER,
    OPENAI_MARKER,
    marked,
    without_marker,
)
from eviction_planner.core.formats.message import Path
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.formats.plain import at
from eviction_planner.core.formats.request_fields import RequestFields
from eviction_planner.core.models.facts import CacheRules
from eviction_planner.core.models.tokens import TokenCounter
from eviction_planner.schemas.base import Json

_MARKABLE_TAIL = 3
"""How far back from the end a place for the tail's marker is looked for."""


class Prompt(NamedTuple):
    """What is known of the request that gets the markers."""

    form: Format
    format_is_certain: bool
    fields: RequestFields
    messages: list[PositionedMessage]
    marked: list[int]
    """Which of the messages came with markers."""
    tokens: int
    counter: TokenCounter


def place_markers(prompt: Prompt, rules: CacheRules, messages: list[Json], request: Json) -> None:
    """Mark the opening, which survives every cut, and the tail. Only the given list and dict are changed."""
    if rules.style not in prompt.form.cache_styles:
        return
    if rules.style == "anthropic":
        field = BEDROCK_MARKER if prompt.form.name == "bedrock" else ANTHROPIC_MARKER
        _Markers(prompt, rules, messages, field).place_for_anthropic(request)
    else:
        _Markers(prompt, rules, messages, OPENAI_MARKER).place_for_openai()


class _Markers:
    def __init__(self, prompt: Prompt, rules: CacheRules, messages: list[Json], field: str) -> None:
        self._prompt, self._messages, self._field = prompt, messages, field
        self._rules, self._positioned = rules, prompt.messages
        self._marker = {"type": "default" if field == BEDROCK_MARKER else "ephemeral"}
        self._own: list[tuple[int, Path]] = [
            (index, path)
            for index in prompt.marked
            for path in self._positioned[index].parsed.markers
            if path[-1] == field
        ]
        openings = (
            n
            for n, each in enumerate(self._positioned)
            if (each.message.role == "user" or each.message.compacts) and not each.parsed.ignored
        )
        self._opening = next(openings, 0)

    def place_for_openai(self) -> None:
        """The provider marks the tail by itself, and that marker counts."""
        if len(self._own) + 1 < self._rules.max_markers and self._opening_is_due():
            self._mark(self._opening, {"mode": "explicit"})

    def place_for_anthropic(self, request: Json) -> None:
        automatic = request.get(ANTHROPIC_MARKER)
        holders = (*self._prompt.fields.tools, *objects(self._prompt.fields.system))
        spare = self._rules.max_markers - len(self._own) - bool(automatic) - sum(map(_has_marker, holders))
        last = len(self._positioned) - 1
        long_enough = self._prompt.tokens >= self._rules.min_tokens
        tail_is_due = long_enough and not automatic and not self._is_marked(last)
        spare += self._unmark(tail_is_due - spare)
        if tail_is_due and spare > 0:
            spare -= self._mark_tail(request)
        for index in (self._opening if self._opening_is_due() else None, self._previous_tail()):
            if index is not None and spare > 0 and index < last and not self._is_marked(index):
                later = [at(self._positioned[n].parsed.raw, path) for n, path in self._own if n > index]
                # A marker may not live shorter than one after it.
                hourly = any(marker.get("ttl") == "1h" for marker in objects([*later, automatic]))
                spare -= self._mark(index, self._marker | ({"ttl": "1h"} if hourly else {}))

    def _is_marked(self, index: int) -> bool:
        return any(n == index for n, _ in self._own)

    def _opening_is_due(self) -> bool:
        opening = self._positioned[: self._opening + 1]
        tokens = self._prompt.fields.tokens + sum(each.parsed.tokens(self._prompt.counter) for each in opening)
        return tokens >= self._rules.min_tokens and not self._is_marked(self._opening)

    def _unmark(self, count: int) -> int:
        """The oldest past the opening go. A harness that keeps our messages sends all our earlier tails back."""
        going = [(index, path) for index, path in self._own if index > self._opening][: max(count, 0)]
        for index, path in reversed(going):
            self._messages[index] = without_marker(self._messages[index], path)
            self._own.remove((index, path))
        return len(going)

    def _mark_tail(self, request: Json) -> bool:
        last = len(self._positioned) - 1
        is_string = isinstance(self._messages[last].get("content"), str) and last != self._opening
        is_string &= not self._messages[last].get("clear_at")
        if is_string and self._prompt.form.name == "anthropic" and self._rules.top_level_marker:
            request[ANTHROPIC_MARKER] = {"type": "ephemeral"}  # so that the string need not become a block
            return True
        seen = (n for n in range(last, self._opening - 1, -1) if not self._positioned[n].message.unseen)
        for index in islice(seen, _MARKABLE_TAIL):
            if self._is_marked(index):
                break
            if self._mark(index, dict(self._marker)):
                self._own.append((index, ()))
                return True
        return False

    def _previous_tail(self) -> int | None:
        """Where the last request ended, if so many blocks have come since that the provider would not look that far."""
        blocks = 0
        for index in reversed(range(self._opening + 1, len(self._positioned))):
            message = self._positioned[index].message
            blocks += len([*message.texts, *message.media, *message.calls, *message.results, *message.reasoning])
            if message.role == "assistant" and self._positioned[index].change != "recalled":
                return index - 1 if blocks >= self._rules.lookback else None
        return None

    def _mark(self, index: int, marker: Json) -> bool:
        form = self._prompt.form
        if self._positioned[index].message.unseen:
            return False
        # Plain text alone may be bound for Anthropic's own API, which takes a marker only on a block.
        on_message = self._field == ANTHROPIC_MARKER and form.name == "chat" and self._prompt.format_is_certain
        message = marked(self._messages[index], form, self._field, marker, on_message=on_message)
        if message is not None:
            self._messages[index] = message
        return message is not None


def _has_marker(holder: Json) -> bool:
    return any(
        each.get(ANTHROPIC_MARKER) or each.get(BEDROCK_MARKER) for each in objects([holder, holder.get("function")])
    )
