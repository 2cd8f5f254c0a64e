"""Which edits of an old message a cut outlives.

Harnesses mask old results and move status blocks at every call, and a new cut for each would lose the cache for
nothing. A person's edit is another matter: what it adds must reach the agent, and what it takes out must not.
"""

import re
from collections.abc import Sequence
from itertools import takewhile
from operator import eq

from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.prompts.checkpoint import checkpoint_text
from eviction_planner.schemas.cuts import Layout
from eviction_planner.store.words import words_of

_STUB_CHARACTERS = 400
_SAVES_ROOM = re.compile(r"omitted|elided|cleared|truncated|masked|pruned|compacted|to save|for brevity", re.IGNORECASE)
_WITHDRAWS = re.compile(r"redact|withdraw|delet|censor|secret|sensitive|confidential|privacy", re.IGNORECASE)
_SET_APART = re.compile(r"[(\[<…]|\.\.\.")
_DIGITS = re.compile(r"\d+")
_ROUTINE = 3
"""A stub in any other words is a mask once this many messages have it."""
_QUOTED_CHARACTERS = 20
_NEWEST_MESSAGES = 4


def is_mask(old: Message, new: Message, history: Sequence[ParsedMessage]) -> bool:
    """Whether the harness only saved room: it took out thinking, media or arguments, or put a stub in place of text."""
    calls = zip(old.calls, new.calls, strict=False)
    if len(old.calls) != len(new.calls) or any(now not in (was, was._replace(arguments="{}")) for was, now in calls):
        return False
    if old.role != new.role or not set(new.all_media) <= set(old.all_media) or old.unknown != new.unknown:
        return False
    if [each.call_id for each in old.results] != [each.call_id for each in new.results]:
        return False
    changed = [(was, now) for was, now in zip(_texts(old), _texts(new), strict=True) if was != now]
    if old.role == "assistant" and changed:
        return False
    return all(
        _is_stub(_new_part(was, now), history, by_person=_may_be_typed(old, now))
        or (old.role == "tool" and _is_clipped_by_routine(was, now, history))
        for was, now in changed
    )


def is_quoted(old: Message, new: Message | None, layout: Layout, history: Sequence[ParsedMessage]) -> bool:
    """Whether the digest may still show what an edit took out of a message that stays."""
    was, now = " ".join(_texts(old)), " ".join(_texts(new)) if new else ""
    opening = " ".join(was.split())[:_QUOTED_CHARACTERS]
    if opening and not " ".join(now.split()).startswith(opening):
        written = repr([slot.message for slot in layout.slots if slot.change in ("carrier", "inserted")])
        if _plain(opening) in _plain(written):
            return True
    if not layout.digest.checkpoint:
        return False
    moved = " ".join(text for each in history[-_NEWEST_MESSAGES:] for text in _texts(each.message))
    gone = words_of(was) - words_of(now) - words_of(moved)
    return not gone.isdisjoint(words_of(checkpoint_text(layout.digest.checkpoint)))


def _texts(message: Message) -> list[str]:
    return [message.text, *(result.text for result in message.results)]


def _plain(text: str) -> str:
    return re.sub(r"\\+n|\W", "", text)


def _new_part(was: str, now: str) -> str:
    """What stands between the start and the end that the two share. A short text is taken whole."""
    start = _shared_length(was, now)
    if len(now) <= _STUB_CHARACTERS and start < _QUOTED_CHARACTERS:
        return now
    return now[start : len(now) - _shared_length(was[start:][::-1], now[start:][::-1])]


def _shared_length(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one, other, strict=False)))


def _is_clipped_by_routine(was: str, now: str, history: Sequence[ParsedMessage]) -> bool:
    """With no stub at all, but to the very length that many other results have."""
    lengths = [len(result.text) for each in history for result in each.message.results]
    return was.startswith(now) and lengths.count(len(now)) >= max(_ROUTINE, len(lengths) / 4)


def _may_be_typed(old: Message, now: str) -> bool:
    """A person may well write "omitted" or "cleared", but a harness sets its stub apart."""
    return old.role != "tool" and not _SET_APART.search(now)


def _is_stub(text: str, history: Sequence[ParsedMessage], *, by_person: bool) -> bool:
    if by_person or len(text) > _STUB_CHARACTERS or _WITHDRAWS.search(text):
        return False
    if _SAVES_ROOM.search(text):
        return True
    if not _SET_APART.search(text):
        return False
    stub = _DIGITS.sub("0", text)
    ends = (each[-2 * len(text) :] for parsed in history for each in _texts(parsed.message))
    return sum(_DIGITS.sub("0", end).endswith(stub) for end in ends) >= _ROUTINE
