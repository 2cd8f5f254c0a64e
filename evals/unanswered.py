"""The turns of a person that a run answered, and how many of them look open in a request.

The answer to a turn is the reply with which the agent handed back to the person. A turn looks open if it stands as a
message, and not even the opening of its answer follows before the person's next turn.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eviction_planner.core.formats.parsed import ParsedMessage, PositionedMessage
from eviction_planner.core.inventory.speakers import is_harness_text, observations
from eviction_planner.evals.recordings.recording import Recording
from eviction_planner.evals.words import Words, opening_words, phrases_in, unescape, words_of
from eviction_planner.schemas.settings import Settings

_TURN_WORDS = 12
_ANSWER_WORDS = 5
_SENTENCE_END = re.compile(r"(?<=\w)(?:[.!?:]\s|[。！？\n])")


class _Reading(NamedTuple):
    """What one message holds. A turn is known by its opening words, since it may have been shortened."""

    answers: set[str | Words]
    """Whole answers, and the openings of answers."""
    turn: Words


class PersonTurns:
    """Those of one recording. Each distinct message is read once."""

    def __init__(self, recording: Recording, history: Sequence[ParsedMessage], settings: Settings) -> None:
        self._recording = recording
        self._readings: dict[str, _Reading] = {}
        self._answers: dict[Words, set[str | Words]] = {}
        self._asked_at: dict[Words, list[int]] = defaultdict(list)
        self._closed_at: dict[Words, list[int]] = defaultdict(list)
        """Where the person spoke again after the answer. Only from there on is a turn judged."""
        turn: Words = ()
        reply = ""
        for position, spoken in enumerate(_spoken(recording, history, settings)):
            message = history[position].message
            if spoken:
                if turn and (opening := _opening(reply)):
                    self._answers[turn] |= {reply, opening}
                    self._closed_at[turn].append(position)
                turn, reply = spoken, ""
                self._answers.setdefault(turn, set())
                self._asked_at[turn].append(position)
            elif message.role == "assistant" and (message.texts or message.calls):
                reply = "" if any(not call.by_server for call in message.calls) else message.text
        self._all_answers = set().union(*self._answers.values())
        self._closings = sorted(position for positions in self._closed_at.values() for position in positions)

    def count(self, length: int) -> int:
        """How many turns the first `length` messages answered and moved on from."""
        return bisect_left(self._closings, length)

    def count_unanswered(self, request: Sequence[ParsedMessage], length: int) -> int:
        """How many of those look open in the request."""
        if not self.count(length):
            return 0
        bare: Counter[Words] = Counter()
        waiting: Words = ()
        for answers, turn in map(self._read, request):
            if waiting and not answers.isdisjoint(self._answers[waiting]):
                bare[waiting] -= 1
                waiting = ()
            if turn:
                bare[turn] += 1
                waiting = turn
        return sum(max(0, count - self._really_open(turn, length)) for turn, count in bare.items() if count)

    def _really_open(self, turn: Words, length: int) -> int:
        """The newest turn, and those that the agent never answered. People repeat turns such as "go on"."""
        return bisect_left(self._asked_at[turn], length) - bisect_left(self._closed_at[turn], length)

    def _read(self, entry: ParsedMessage) -> _Reading:
        if entry.hash not in self._readings:
            message = entry.message
            held: set[str | Words] = {message.text} if message.role == "assistant" else set()
            for text in self._recording.texts_added_to(message):
                held.update(phrases_in(words_of(unescape(text)), _ANSWER_WORDS))
            turn = _turn_in(entry)
            self._readings[entry.hash] = _Reading(held & self._all_answers, turn if turn in self._answers else ())
        return self._readings[entry.hash]


def _spoken(recording: Recording, history: Sequence[ParsedMessage], settings: Settings) -> Iterator[Words]:
    """For each message, the opening of what a person said in it."""
    positioned = [PositionedMessage(entry, position, turn=0) for position, entry in enumerate(history)]
    observed = observations(positioned, settings.user_messages, bool(recording.fields.get("tools")))
    return (() if position in observed else _turn_in(entry) for position, entry in enumerate(history))


def _turn_in(entry: ParsedMessage) -> Words:
    if entry.message.role in ("system", "assistant"):
        return ()
    said = (text.value for text in entry.message.texts if not is_harness_text(text.value))
    return opening_words(next(said, ""), _TURN_WORDS)


def _opening(reply: str) -> Words:
    return opening_words(_SENTENCE_END.split(reply, maxsplit=1)[0], _ANSWER_WORDS)
