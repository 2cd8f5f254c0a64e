"""Tells a person's turn from an observation, which some harnesses also send as a user message."""

import re
from itertools import pairwise

from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.parsed import PositionedMessage

PIN_PREFIX = "[IMMUTABLE]"
_SHORT_CHARACTERS = 600
_LONG_CHARACTERS = 1_200
_LABELLED = re.compile(
    r"\s*(?:<[\w-]*(?:result|response|output|observation|returncode|stdout|stderr|error)|"
    r"\W{0,4}(?:observation|(?:tool|command|execution|function|code)[ _-]?(?:result|output|response)s?|"
    r"exit ?code|stdout|traceback \()\W*?[:\n\](m]|\[(?:tool|digest))",
    re.IGNORECASE,
)
_STRUCTURED = re.compile(r"\s*(?:<[\w-]+>|\{\s*[\"']|\[\s*[{\"']|```|\$ )")
_ENDS_IN_ACTION = re.compile(r"(?:```|</[\w-]+>|[\"\]}]\s*\})\s*$|^Action(?: Input)?:", re.MULTILINE)
_ACTION_CHARACTERS = 300


def observations(messages: list[PositionedMessage], setting: str, declares_tools: bool) -> set[int]:
    """The positions of the user messages that report on the model's turn before them."""
    replies = [
        (before.message, each)
        for before, each in pairwise(messages)
        if each.message.role == "user" and each.change != "inserted"
        if before.message.role != "user" and each.position == before.position + 1
    ]
    if setting != "auto":
        return {each.position for _, each in replies if setting == "observations"}
    if declares_tools or any(each.message.calls for each in messages):
        return {each.position for before, each in replies if _completes_a_result(before, each.message)}
    # One message is weak evidence, since people paste logs too. A harness shows itself in most of them.
    votes = sum(_looks_reported(before, each.message) for before, each in replies)
    if 2 * votes <= len(replies):
        return {each.position for _, each in replies if _LABELLED.match(each.message.text)}
    return {each.position for before, each in replies if not _steps_in(before, each.message)}


def _completes_a_result(before: Message, message: Message) -> bool:
    """Chat Completions has no place for an image in a result, so it follows in a user message."""
    if before.role == "tool" and message.media:
        return len(message.text) <= _SHORT_CHARACTERS
    return bool(_LABELLED.match(message.text))


def _looks_reported(before: Message, message: Message) -> bool:
    text = message.text
    if _LABELLED.match(text) or _STRUCTURED.match(text) or (message.media and not text):
        return True
    long_listing = len(text) > max(_LONG_CHARACTERS, 2 * len(before.text)) and text.count("\n") > 5
    return long_listing or (_ends_in_action(before) and not _looks_typed(message))


def _steps_in(before: Message, message: Message) -> bool:
    """What answers an action cannot pin itself. After any other turn, a pin is the harness's own."""
    return not _ends_in_action(before) if message.text.lstrip().startswith(PIN_PREFIX) else _looks_typed(message)


def _ends_in_action(message: Message) -> bool:
    return bool(_ENDS_IN_ACTION.search(message.text[-_ACTION_CHARACTERS:]))


def _looks_typed(message: Message) -> bool:
    """Short prose, as when a person steps into an agent's run."""
    text = message.text.strip()
    if message.media or not text or len(text) > _SHORT_CHARACTERS or text.count("\n") > 3:
        return False
    if _LABELLED.match(text) or _STRUCTURED.match(text):
        return False
    return sum(character.isalpha() or character in " ,.'" for character in text) > 0.7 * len(text)


def ends_with_person(messages: list[PositionedMessage], setting: str, declares_tools: bool) -> bool:
    """Whether the last message is a person's turn. It reads only the last few, since it is asked at every call."""
    last = messages[-1]
    if last.message.role != "user" or last.change:
        return False
    return last.position not in observations(messages[-12:], setting, declares_tools)
