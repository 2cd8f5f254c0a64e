"""The markers that stand where something has left. They describe, ask for nothing, and never change once sent."""

import re

from eviction_planner.core.formats.message import Media, Message, Result

IN_REPLY = "[…]"
_EMPTIED = "[evicted from the context; archived as "
_MIDDLE = "\n[... gap: the middle of this text is left out for length; archived in full as "
_MARKER = re.compile(
    rf"{re.escape(_MIDDLE)}m\d+ \.\.\.\]\n|{re.escape(IN_REPLY)}|\[(?:\w+ )?{re.escape(_EMPTIED[1:])}m\d+\]"
)


def emptied(item_id: str) -> str:
    return f"{_EMPTIED}{item_id}]"


def middle(item_id: str) -> str:
    return f"{_MIDDLE}{item_id} ...]\n"


def media_gone(media: Media, item_id: str) -> str:
    return f"[{media.kind} evicted from the context; archived as {item_id}]"


def is_emptied(text: str) -> bool:
    return len(text) < 2 * len(_EMPTIED) and text.startswith(_EMPTIED)


def is_clipped(message: Message) -> bool:
    return any(_MIDDLE in text for text in (message.text, *(result.text for result in message.results)))


def holds_content(result: Result) -> bool:
    """Whether emptying it is possible, and would change it."""
    return result.path is not None and not (result.texts and is_emptied(result.texts[0].value))


def between_markers(text: str) -> list[str]:
    """The verbatim parts of a text that a cut has shortened."""
    return _MARKER.split(text)
