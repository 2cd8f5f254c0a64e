"""The least of a call, a result or a reply that still says what it was. Every piece is verbatim."""

import re
from collections.abc import Iterable
from itertools import chain, groupby, islice, takewhile

from eviction_planner.core.digest.terms import LINE_NUMBER
from eviction_planner.core.inventory.changes import Effect, command_in, simple_commands
from eviction_planner.core.inventory.item import FAILING_EXIT
from eviction_planner.schemas.digest import Passage

Span = tuple[int, int]

_WHOLE_CALL_CHARACTERS = 160
_SHORT_VALUE_CHARACTERS = 60
_NAME_CHARACTERS = 240
"""A value without spaces, such as a path or a URL, is shown whole up to here."""
_VALUE_OPENING_CHARACTERS = 50
_COMMAND_CHARACTERS = 90
_MOST_COMMANDS = 4
_IDENTITY_CHARACTERS = 420
_WHOLE_RESULT_CHARACTERS = 130
_RESULT_END_CHARACTERS = 90
_LEAST_OPENING_SHARE = 0.6
_LEAST_GAP_CHARACTERS = 12
_QUESTION_CHARACTERS = 160
_LEAST_SAVING_CHARACTERS = 40

_MEMBER = re.compile(
    r"""(["'])([\w.-]{1,60})\1: ?("(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[\w.-]+|\[[^\[\]{}]{0,120}\])"""
)
_VERB_KEYS = ("command", "action", "operation", "method", "tool_name", "server_name")
_REMARK_KEYS = ("description", "explanation", "activeForm", "thought", "timeout")
_STATUS = re.compile(r"""["'](?:status|success|ok|error|is_?[eE]rror)["']: ?(?:["'][^"']{0,80}["']|\w+)""")
_FAILURE_FLAG = re.compile(
    rf"\b(?:is_?error\W{{1,9}}true|(?:success|ok)\W{{1,9}}false|(?:status|result)\W{{1,9}}(?:error|fail\w*)"
    rf"|{FAILING_EXIT})\b",
    re.IGNORECASE,
)
"""At any depth, since a tool's own reply often comes wrapped in its server's."""
_FLAGGED_CHARACTERS = 2_000
_RECORD = re.compile(r"""\[?\s*\{\s*["']""")
_MOST_STATUSES = 20
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\s\d\.)(?<!\s\d\d\.)\s|(?<=[。！？।])|(?<=[^:\s])\n")


def identity(call: Passage) -> tuple[list[Passage], str]:
    """The arguments that identify a call, and the one that names its target. A short call is shown whole."""
    text, command = call.text, command_in(call.tool, call.text)
    members = [each for each in _MEMBER.finditer(text) if each[2] not in _REMARK_KEYS]
    if " " in command.strip():
        return parts(call, _command_spans(text, command, members)), ""
    values = (each[3].strip("\"'") for each in members if each[2] not in _VERB_KEYS)
    target = next(values, "")[:_NAME_CHARACTERS]
    if len(text) <= _WHOLE_CALL_CHARACTERS:
        return [call], target
    spans: list[Span] = []
    spare_characters = _IDENTITY_CHARACTERS
    for member in members:
        value = member[3]
        is_name = len(value) <= _NAME_CHARACTERS and " " not in value and "\\n" not in value
        if is_name or (len(value) <= _SHORT_VALUE_CHARACTERS and "\\n" not in value):
            spans.append(member.span())
        elif not spans:
            spans.append((member.start(), _word_end(text, member.start(3), 2 * _VALUE_OPENING_CHARACTERS)))
        else:
            continue
        if (spare_characters := spare_characters - (spans[-1][1] - spans[-1][0])) < 0:
            break
    return parts(call, spans or [(0, _word_end(text, 0, _WHOLE_CALL_CHARACTERS))]), target


def _command_spans(text: str, command: str, members: list[re.Match[str]]) -> list[Span]:
    """A short shell line whole. Of a longer one, the start of each command that changes something, or else its own."""
    holder = max(members, key=lambda each: len(each[3]) * (each[2] not in _REMARK_KEYS), default=None)
    start, end = holder.span() if holder and text.startswith("{") else (0, len(text.removesuffix("```")))
    if len(command) <= _WHOLE_CALL_CHARACTERS:
        return [(start, end)]
    spans, after = [], start
    for _, ((part, effect), *_) in groupby(simple_commands(command), key=lambda each: each[0].split()[:2]):
        found = text.find(re.split(r"[\"'\\]", part)[0][:30], after, end) if effect == Effect.WRITES else -1
        if found >= 0:
            spans.append((found, min(_word_end(text, found, _COMMAND_CHARACTERS), end)))
            after = found + 1
    return spans[:1] + spans[1:][1 - _MOST_COMMANDS :] or [(start, _word_end(text, start, _WHOLE_CALL_CHARACTERS))]


def ending(result: Passage, target: str) -> list[Passage]:
    """How a call ended: a short result whole, and of a longer one its start and its last line or its status."""
    text = result.text.rstrip()
    start = len(text) - len(text.lstrip())
    named = (
        text.find(target, 0, _WHOLE_RESULT_CHARACTERS + len(target)) if len(target) > 2 * _LEAST_GAP_CHARACTERS else -1
    )
    spans = [flag] if (flag := failure_flag(text)) else []
    if named >= 0:  # the call has just said it
        after = named + len(target)
        return parts(result, [*spans, (start, named), (after, min(opening_end(text, 40, after), len(text)))])
    if len(text) - start <= _WHOLE_RESULT_CHARACTERS:
        return parts(result, [(start, len(text))])
    if _RECORD.match(text, start):
        return parts(result, [*spans, *_record_spans(text, start)])
    spans.append((start, opening_end(text, _RESULT_END_CHARACTERS, start)))
    if 0 < len(text) - (last := text.rfind("\n") + 1) <= _WHOLE_RESULT_CHARACTERS and text[last:].strip("<>/}] \t"):
        spans.append((last, len(text)))
    return parts(result, spans)


def failure_flag(result: str) -> Span | None:
    """Near the start or at the very end, and not in the numbered lines of a file that the result shows."""
    tail = max(len(result) - _WHOLE_RESULT_CHARACTERS, 0)
    for flag in chain(_FAILURE_FLAG.finditer(result, 0, _FLAGGED_CHARACTERS), _FAILURE_FLAG.finditer(result, tail)):
        if not LINE_NUMBER.match(result, max(result.rfind("\n", 0, flag.start()), 0)):
            return flag.span()
    return None


def _record_spans(text: str, start: int) -> list[Span]:
    """A record's first members, up to one that is a record itself, and its own status."""
    members = _MEMBER.finditer(text, start, start + _WHOLE_CALL_CHARACTERS)
    own = takewhile(lambda member: text.count("{", start, member.start()) == 1, members)
    ends = [member.end() for member in own if member.end() < start + _WHOLE_CALL_CHARACTERS]
    end = max((end for end in ends if end <= start + _RESULT_END_CHARACTERS), default=min(ends, default=0))
    spans = [(start, end or _word_end(text, start, _RESULT_END_CHARACTERS))]
    for status in islice(_STATUS.finditer(text), _MOST_STATUSES):
        if text.count("{", 0, status.start()) - text.count("}", 0, status.start()) == 1:
            return [*spans, status.span()]
    return spans


def opening_end(text: str, characters: int, start: int = 0) -> int:
    """Where an opening of about that length ends: with a sentence or a line if one ends near, or else with a word."""
    if len(text) - start <= characters * 3 // 2:
        return len(text)
    sentence = _SENTENCE_END.search(text, start + int(_LEAST_OPENING_SHARE * characters), start + characters * 3 // 2)
    return sentence.start() if sentence else _word_end(text, start, characters)


def gist(reply: Passage, characters: int) -> list[Passage]:
    """A reply's opening, and its closing question if it has one, since that is what the next turn answers."""
    spans, text = [(0, opening_end(reply.text, characters))], reply.text.rstrip("*_ \n")
    if text.endswith(("?", "？", "؟")):
        earliest = max(0, len(text) - _QUESTION_CHARACTERS)
        ends = [*_SENTENCE_END.finditer(text, earliest, len(text) - 1)]
        spans.append((ends[-1].end() if ends else max(0, text.find(" ", earliest)), len(reply.text)))
    shown = parts(reply, spans)
    return shown if sum(len(each.text) for each in shown) + _LEAST_SAVING_CHARACTERS < len(reply.text) else [reply]


def _word_end(text: str, start: int, characters: int) -> int:
    """No id or number is cut in two, unless it is very long."""
    end = start + characters
    rest = re.compile(r"[\w./:@-]{0,80}").match(text, min(end, len(text)))
    return rest.end() if rest else end


def parts(passage: Passage, spans: Iterable[Span]) -> list[Passage]:
    """In order. A gap that is hardly longer than its mark is closed."""
    merged: list[list[int]] = [[0, 0]]
    for start, end in [*sorted(spans), (len(passage.text), len(passage.text))]:
        between = passage.text[merged[-1][1] : start]
        if len(between) < _LEAST_GAP_CHARACTERS:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return [passage.part(start, end) for start, end in merged if end > start]
