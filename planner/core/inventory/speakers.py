"""Who wrote a text. A role does not say: harnesses send observations and notices as user messages, and a person's
words can arrive inside a tool's result. In doubt, a user message is a person's."""

import re
import unicodedata
from collections import Counter
from itertools import pairwise

from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.parsed import PositionedMessage

PIN_PREFIX = "[IMMUTABLE]"
_SHORT_CHARACTERS = 600
_STANDARD_CHARACTERS = 100
_LONG_CHARACTERS = 1_200
_ACTION_CHARACTERS = 20_000
_PROSE_SHARE = 0.85

_LABELLED = re.compile(
    r"\s*(?:<[\w-]*(?:result|response|output|observation|returncode|stdout|stderr|error)|"
    r"\W{0,4}(?:observation|(?:tool|command|execution|function|code)[ _-]?(?:result|output|response)s?|exit ?code)"
    r"\W*?[:\n\](]|\[(?:tool|digest))",
    re.IGNORECASE,
)
_STRUCTURED = re.compile(r"\s*(?:<[\w-]+>|\{\s*[\"']|\[\s*[{\"']|\$ )")
_FENCED = re.compile(r"```([^\n`]*)\n(.*?)(?:```|\Z)", re.DOTALL)
_RUNNABLE = re.compile(r"|\w*sh|shell|console|cmd|json|[\w-]*(?:action|tool|command)[\w-]*", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"</([\w-]+)>\Z")
_ACTION_LINE = re.compile(r"^(?:Action(?: Input)?:|\{(?=.*[\"\]}]\s*\}\Z))", re.MULTILINE | re.DOTALL)

_OPENING_TAG = re.compile(r"\s*<([a-zA-Z]+[_-][\w-]{1,60})(?: [^<>]{0,200})?>")
_PERSONS_TAG = re.compile(r"user|human|message|query|question|request|prompt|feedback|answer|args|input|description")
_ASKING_TOOL = re.compile(r"(?<![a-z])ask|question|clarif|human|user_?(?:input|reply|confirm|approv)", re.IGNORECASE)
_REPORTED_SPEECH = re.compile(
    r"\b(?:user|human|operator|reviewer)(?:'s)? (?:\w+ ){0,2}(?:said|says|answer|repl(?:y|ied)|respon(?:se|ded)"
    r"|declined|reject|denied|refused|approved|feedback|do(?:es)?n't want|does not want)"
    r"|(?:declined|rejected|denied|refused|approved) by (?:the |a )?(?:user|human|operator|reviewer)"
    r"|^\W{0,3}<(?:feedback|answer|user_message)>",
    re.IGNORECASE,
)
_REPORT_CHARACTERS = 120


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
    # Nobody types the same paragraph twice. It is the harness's standard answer, as to a malformed action.
    texts = Counter(each.message.text for _, each in replies if len(each.message.text) > _STANDARD_CHARACTERS)
    return {
        each.position for before, each in replies if texts[each.message.text] > 1 or not _steps_in(before, each.message)
    }


def action_start(text: str) -> int | None:
    """Where the action begins, if the model's turn ends in one that a harness without tool calls would run."""
    text = text.rstrip()
    earliest = max(0, len(text) - _ACTION_CHARACTERS)
    if text.endswith("```"):
        blocks = [*_FENCED.finditer(text)]
        return blocks[-1].start(2) if blocks and _RUNNABLE.fullmatch(blocks[-1][1].strip()) else None
    if closing := _CLOSING_TAG.search(text, max(0, len(text) - 80)):
        opening = text.rfind(f"<{closing[1]}")
        return opening if opening >= 0 else None
    line = _ACTION_LINE.search(text, earliest) if text.endswith("}") or "Action" in text else None
    return line.start() if line else None


def harness_kind(text: str) -> str | None:
    """The name of its first tag, if the text is nothing but a harness's blocks, such as `<system-reminder>`."""
    end, kind = 0, None
    while opening := _OPENING_TAG.match(text, end):
        closing = text.find(f"</{opening[1]}>", opening.end())
        if closing < 0 or _PERSONS_TAG.search(opening[1].lower()):
            return None
        end, kind = closing + len(opening[1]) + 3, kind or opening[1]
    return kind if kind and not text[end:].strip() else None


def is_harness_text(text: str) -> bool:
    return harness_kind(text) is not None


def relays_a_person(tool: str, result: str) -> bool:
    """Whether a result claims to hold a person's answer, refusal or feedback. These are the harness's own words."""
    return bool(_ASKING_TOOL.search(tool) or _REPORTED_SPEECH.search(result[:_REPORT_CHARACTERS].split("\n")[0]))


def _completes_a_result(before: Message, message: Message) -> bool:
    """Chat Completions has no place for an image in a result, so it follows in a user message."""
    if before.role == "tool" and message.media:
        return len(message.text) <= _SHORT_CHARACTERS
    return bool(_LABELLED.match(message.text)) and (before.role == "tool" or action_start(before.text) is not None)


def _looks_reported(before: Message, message: Message) -> bool:
    text = message.text
    if _LABELLED.match(text) or (message.media and not text):
        return True
    if _looks_typed(message):
        return False
    if action_start(before.text) is not None:
        return True
    if "```" in before.text and not _STRUCTURED.match(text):  # code that was written for a person to try
        return False
    is_listing = len(text) > max(_LONG_CHARACTERS, 2 * len(before.text)) and text.count("\n") > 5
    return is_listing or bool(_STRUCTURED.match(text))


def _steps_in(before: Message, message: Message) -> bool:
    """What answers an action cannot pin itself. After any other turn, a pin is the harness's own."""
    if message.text.lstrip().startswith(PIN_PREFIX):
        return action_start(before.text) is None
    return _looks_typed(message)


def _looks_typed(message: Message) -> bool:
    """Short prose or a list, in any script, with or without pasted code. Or a longer paste under a question."""
    text = message.text.strip()
    if message.media or _LABELLED.match(text) or _STRUCTURED.match(text):
        return False
    own = _FENCED.sub("", text).strip() if "```" in text else text
    if len(own) > _SHORT_CHARACTERS:
        own = own[:_SHORT_CHARACTERS].partition("\n")[0].rstrip()
        if not own.endswith(("?", "？", "؟")):
            return False
    rows = own.splitlines()
    if not rows or (len(rows) > 4 and own.count(" ") < 2 * len(rows) and own.isascii()):  # a listing of names
        return False
    letters = sum(unicodedata.category(each)[0] in "LM" or each in " \n,.'-:?!，。、？！।’" for each in own)
    return letters > (_PROSE_SHARE if len(rows) > 4 else 0.7) * len(own)


def ends_with_person(messages: list[PositionedMessage], setting: str, declares_tools: bool) -> bool:
    """Whether the last message is a person's turn. It reads only the last few, since it is asked at every call."""
    last = messages[-1]
    if last.message.role != "user" or last.change:
        return False
    return last.position not in observations(messages[-12:], setting, declares_tools)
