"""Plays a synthetic run through planners call by call, as an agent's loop would."""

import copy
from dataclasses import dataclass
from uuid import uuid4

from support import validity, wire
from support.native import Translator


@dataclass
class Exchange:
    """One call of `fit`."""

    given: list
    """The messages that were passed."""
    original: list
    """The history as it would be if nothing had been cut."""
    fit: object
    request: dict
    """A copy of `fit.request`, taken at once. Like the other fields, it has Gemini's or Bedrock's as Anthropic's."""
    awaited: list
    """The results still to come, when the history ends in calls."""
    newest: list
    """The messages of the newest round."""
    immutable: list
    person: list

    @property
    def sent(self):
        return wire.messages_of(self.request)


class Harness:
    """`replaces` makes it keep the planner's messages as its history. `planners` is asked for one at each call."""

    def __init__(self, run, planners, *, replaces=False, task_id=None):
        self.run = run
        self.planners = planners
        self.replaces = replaces
        self.task_id = task_id or uuid4().hex
        self.translator = Translator(run.dialect.native, takes_bytes=True)
        self.history = run.opening
        self.original = run.opening
        self.immutable = [message for message in run.opening if message["role"] != "assistant"]
        self.person = []
        self.newest = []
        self.exchanges = []
        self._unpinned = []

    def play(self, turns=None):
        """Each turn answers the request before it, so that its thinking is signed as the provider would sign it."""
        if not self.exchanges:
            self.call()
        for turn in self.run.turns() if turns is None else turns:
            said = turn.said
            if self.run.dialect.format == "anthropic":
                said = [wire.signed(said[0], self.exchanges[-1].request)]
            self.newest = []
            self._append(said, turn.pinned)
            if turn.pending:
                self.call(awaited=turn.heard)
            self._append(turn.heard, [index - len(said) for index in turn.pinned])
            self.immutable += turn.immutable
            self.person += turn.person
            self.call()
        return self.exchanges

    def call(self, awaited=()):
        given, dialect = self._with_moving_marker(), self.run.dialect
        passed, fields = self.translator.messages(given), self.translator.fields(self.run.fields)
        before = copy.deepcopy([passed, fields])
        pinned, self._unpinned = self._unpinned, []
        fit = next(self.planners).fit(
            passed, task_id=self.task_id, pinned=pinned, format=dialect.native or dialect.format, **fields
        )
        assert [passed, fields] == before, "the caller's objects were changed"
        state = (list(awaited), list(self.newest), list(self.immutable), list(self.person))
        request = self.translator.read_request(copy.deepcopy(fit.request))
        self.exchanges.append(Exchange(given, list(self.original), fit, request, *state))
        if self.replaces:
            self.history = list(self.translator.read_messages(fit.messages))
        return self.exchanges[-1]

    def _append(self, messages, pinned):
        for index, message in enumerate(messages):
            if index in pinned:
                self._unpinned.append(len(self.history))
                self.immutable.append(message)
            self.history.append(message)
        self.original += messages
        self.newest += messages

    def _with_moving_marker(self):
        if (
            self.run.markers != "moving"
            or self.run.dialect.format != "anthropic"
            or "claude" not in self.run.dialect.model
        ):
            return list(self.history)
        *earlier, last = (_without_markers(message) for message in self.history)
        *blocks, final = wire.blocks_of(last)
        return [*earlier, {**last, "content": [*blocks, {**final, "cache_control": {"type": "ephemeral"}}]}]


def _without_markers(message):
    if isinstance(message["content"], str):
        return message
    blocks = [{key: value for key, value in block.items() if key != "cache_control"} for block in message["content"]]
    return {**message, "content": blocks}


def fit_each_call(planner, history, *, task_id="task", **request):
    """Fits a finished history as it stood before each of its model turns, and at its end."""
    ends = [end for end in range(1, len(history)) if _by_model(history[end]) and not _by_model(history[end - 1])]
    return [planner.fit(history[:end], task_id=task_id, **request) for end in [*ends, len(history)]]


def _by_model(message):
    return message.get("role") == "assistant" or message.get("type") in ("reasoning", "function_call", "computer_call")


def assert_accepted(fits):
    for fit in fits:
        assert validity.problems(fit.format, fit.request, fit.request["model"]) == []


def cuts_of(fits):
    return [fit.cut for fit in fits if fit.cut]


def text_of(value):
    return "\n".join(wire.strings(value))
