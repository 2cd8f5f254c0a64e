"""The history as a person's requests, and what came of each."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from eviction_planner.core.inventory.item import Item
from eviction_planner.store.words import words_of

_OPENINGS_SHARE = 0.1
"""Of what a cut keeps, the part that the openings of all replies share."""
_CHARACTERS_A_TOKEN = 4
_SHORTEST_OPENING_CHARACTERS, _LONGEST_OPENING_CHARACTERS = 70, 500
_REQUEST_CHARACTERS = 40
"""A shorter turn, such as "hi" or "go on", may not say what the task is, so the longer one before it is given too."""
_SHORT_TURNS = 3
_SAME_TURN_SHARE = 0.75
_COMPARED_TURNS = 40


class Exchange(NamedTuple):
    turn: Item
    reply: Item | None
    """The model's last item before a person spoke again. None if there was none, or if nobody has yet."""


def exchanges(items: Sequence[Item]) -> list[Exchange]:
    found: list[Exchange] = []
    last: Item | None = None
    for item in items:
        if item.by_model and not item.carries_digest:
            last = item
        if item.source_type == "task" or "person" in item.tags:
            if found and last:
                found[-1] = Exchange(found[-1].turn, last)
            found.append(Exchange(item, None))
            last = None
    return found


def opening_characters(asked: Sequence[Exchange], keep_tokens: int) -> int:
    """How much of each closing reply stays."""
    characters = int(_CHARACTERS_A_TOKEN * _OPENINGS_SHARE * keep_tokens / max(len(asked) - 1, 1))
    return min(max(characters, _SHORTEST_OPENING_CHARACTERS), _LONGEST_OPENING_CHARACTERS)


def current_task(items: Sequence[Item]) -> str:
    """What the person is asking for now. A later request may only amend the first, so that is given too."""
    said = [turn.said for turn, _ in exchanges(items)]
    first = next((index for index, text in enumerate(said) if _is_long(text) or len(text.split()) > 2), 0)
    latest = max((index for index, text in enumerate(said) if _is_long(text)), default=first)
    later = [*said[latest : latest + (latest > first)], *said[max(first, latest) + 1 :][-_SHORT_TURNS:]]
    if not later:
        return "".join(said[first : first + 1])
    return "\n\n".join(
        [f"The first request:\n{said[first]}", "The latest turns, which may amend or replace it:", *later]
    )


def _is_long(text: str) -> bool:
    return len(text.encode(errors="replace")) >= _REQUEST_CHARACTERS


def repeated(turns: Sequence[Item]) -> set[Item]:
    """The turns that a later one says again, in nearly the same words. They can leave before older ones.

    Not among them is one whose own words also occur in an older turn that is no repeat, which it may have amended.
    """
    words = [words_of(turn.said[:2_000]) for turn in turns]
    holders = Counter(word for each in words for word in each)
    repeats: set[Item] = set()
    older: set[str] = set()
    for index, (turn, own) in enumerate(zip(turns, words, strict=True)):
        later = words[index + 1 : index + 1 + _COMPARED_TURNS]
        nearest = max(later, key=lambda other: len(own & other), default=set())
        is_said_again = own and len(own & nearest) >= _SAME_TURN_SHARE * max(len(own), len(nearest))
        if is_said_again and not any(word in older and 4 * holders[word] <= len(turns) for word in own - nearest):
            repeats.add(turn)
        elif not is_said_again:
            older |= own
    return repeats
