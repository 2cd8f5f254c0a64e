"""What each recorded action reused from the history, and whether a request still holds it.

A need is something that the model wrote at a call, that stood earlier in the run, and that the system prompt, the task
and the tools did not give it. It is one of:

- a value: an id, path, number or symbol, or a short argument of a tool call in any script;
- a passage: a whole line or sentence.

A passage is held wherever it stands. A value is held only beside words that it stood beside on an earlier line, because
a number that has lost its label is of no use.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from eviction_planner.core.formats.message import Message
from eviction_planner.evals.recordings.recording import Question, Recording, texts_of
from eviction_planner.evals.words import UNSPACED, Words, unescape, words_of
from eviction_planner.schemas.errors import InvalidHistory

MIN_VALUE_LENGTH = 4
MIN_PASSAGE_WORDS = 6
NEIGHBOUR_WORDS = 2

_RUN = re.compile(rf"(?:[^\W{UNSPACED}]|[./:@-])+")
_CODE_LIKE = re.compile(r"[\d_]|[a-z][A-Z]|\w\w[./]\w\w")
_KEY = re.compile(r'"(\w+)"\s*:')
_SHORT_ARGUMENT = re.compile(r'[:\[,]\s*"([^"\n]{2,60})"(?=\s*[,\]}])')
_SENTENCE_END = re.compile(r'\n|[。！？]|(?<=[.!?])\s|"\s*[:,]\s*"|"\s*[\]}]+$', re.MULTILINE)

Context = tuple[Words, Words]
"""The words before and after a phrase on its line. One side is enough, so the other is left empty."""
_ALONE: Context = ((), ())


@dataclass(frozen=True, slots=True)
class Need:
    text: str
    words: Words
    position: int
    """How many messages the call was sent. Only those can meet it."""


class Needs:
    """The needs of one recording. Each distinct text is scanned once, for all of them together."""

    def __init__(self, recording: Recording) -> None:
        written = {position: _phrases(recording.action_at(position)) for position in recording.call_positions}
        self._asked = {words_of(text) for each in recording.questions for text in (each.answer, each.stale)}
        self._phrases = self._asked.union(*written.values()) - {()}
        self._lengths: dict[Words, set[int]] = defaultdict(set)
        for words in self._phrases:
            self._lengths[words[:2]].add(len(words))
        self._first_words = {words[0] for words in self._phrases}
        self._scanned: dict[str, dict[Words, set[Context]]] = {}

        self._end = len(recording.messages)
        self._holders: dict[Words, list[int]] = defaultdict(list)
        self._first_seen: dict[Words, dict[Context, int]] = defaultdict(dict)
        for position, message in enumerate(recording.read):
            # An agent that acts through tools and repeats a sentence of its own talk has copied nothing.
            talk = message.texts if message.role == "assistant" and recording.uses_tools else []
            for index, text in enumerate(texts_of(message)):
                self._note(text, position, is_talk=index < len(talk))

        for question in recording.questions:
            if not self.sources(self.evidence_for(question)[0]):
                raise InvalidHistory(
                    f"the answer {question.answer!r} stands on no line of the history. Copy it exactly."
                )

        given = {words for text in recording.given_texts for words in self.scan(text)}
        self.by_call: dict[int, list[Need]] = {
            position: [
                need
                for words, text in phrases.items()
                if words not in given and self.sources(need := Need(text, words, position))
            ]
            for position, phrases in written.items()
        }
        """By how many messages the call was sent."""

    def evidence_for(self, question: Question) -> tuple[Need, Need]:
        """A question's answer and its stale answer, as needs of the last call."""
        answer, stale = (Need(text, words_of(text), self._end) for text in (question.answer, question.stale))
        return answer, stale

    def sources(self, need: Need) -> list[int]:
        """The positions of the earlier messages that held it, oldest first."""
        holders = self._holders.get(need.words, [])
        return holders[: bisect_left(holders, need.position)]

    def contexts(self, need: Need) -> set[Context]:
        """Those that it had stood in before it was needed."""
        return {context for context, first in self._first_seen[need.words].items() if first < need.position}

    def is_met(self, need: Need, texts: Iterable[str]) -> bool:
        """Whether a request with these texts holds the need. Newest first is quickest."""
        first_seen = self._first_seen[need.words]
        return any(
            first_seen.get(context, need.position) < need.position
            for text in texts
            for context in self.scan(text).get(need.words, ())
        )

    def _note(self, text: str, position: int, *, is_talk: bool) -> None:
        for words, contexts in self.scan(text).items():
            if words in self._asked or not (is_talk and _is_passage(words)):
                self._holders[words].append(position)
                for context in contexts:
                    self._first_seen[words].setdefault(context, position)

    def scan(self, text: str) -> dict[Words, set[Context]]:
        """Every phrase in the text that some call may need, with the contexts that it stands in."""
        found = self._scanned.get(text)
        if found is None:
            found = self._scanned[text] = {}
            for line in map(words_of, unescape(text).splitlines()):
                for start, end in self._spans(line):
                    found.setdefault(line[start:end], set()).update(_contexts(line, start, end))
        return found

    def _spans(self, line: Words) -> Iterator[tuple[int, int]]:
        for start, word in enumerate(line):
            if word in self._first_words:
                for length in (1, *self._lengths.get(line[start : start + 2], ())):
                    if start + length <= len(line) and line[start : start + length] in self._phrases:
                        yield start, start + length


def _contexts(line: Words, start: int, end: int) -> set[Context]:
    if _is_passage(line[start:end]):
        return {_ALONE}
    before, after = line[max(0, start - NEIGHBOUR_WORDS) : start], line[end : end + NEIGHBOUR_WORDS]
    return {(before, ()), ((), after)} - {_ALONE} or {_ALONE}


def _is_passage(words: Words) -> bool:
    # Single characters are mostly parts of words: in Chinese or Japanese, or in a version number.
    return sum(1 if len(word) > 1 else 0.5 for word in words) >= MIN_PASSAGE_WORDS


def _phrases(action: list[Message]) -> dict[Words, str]:
    """What an action may have copied, as words and as it was written."""
    calls = [call for message in action for call in message.calls]
    arguments = unescape("\n".join(call.arguments for call in calls))
    written = "\n".join([*(unescape(message.text) for message in action), arguments])
    # The names of tools and of their arguments come from the schemas, which recordings often lack.
    names = {*(call.name for call in calls), *_KEY.findall(arguments)}

    runs = (run.strip("./:@-") for run in _RUN.findall(written))
    values = [run for run in runs if len(run) >= MIN_VALUE_LENGTH and _CODE_LIKE.search(run) and run not in names]
    # A lone English word is as likely a choice from a schema as something that the model read.
    values += [value for value in _SHORT_ARGUMENT.findall(arguments) if " " in value.strip() or not value.isascii()]
    phrases = {words_of(value): value for value in values}
    for sentence in _SENTENCE_END.split(written):
        if _is_passage(words := words_of(sentence)):
            phrases[words] = sentence.strip()
    phrases.pop((), None)
    return phrases
