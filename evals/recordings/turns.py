"""A logged call, reduced to what tells whether another call continues it."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby
from typing import NamedTuple

from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.message import Role
from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.evals.recordings.calls import Call, decoded
from eviction_planner.evals.recordings.recording import read_message
from eviction_planner.schemas.base import Json

_LONGEST_COUNTER_CHARACTERS = 8
"""Some servers number their calls, as in `call_0`, so that every conversation has the same ids."""


class Known(NamedTuple):
    """A message, which is held once however many requests repeat it."""

    raw: Json
    role: Role
    key: int
    """What it says, since clients add and drop ids and cache markers. 0 for reasoning, which they may drop whole."""
    has_unique_id: bool


class Turn(NamedTuple):
    """One reply of the model, which in Responses is several messages."""

    start: int
    end: int
    key: int


class Messages:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Known] = {}
        self._by_identity: dict[tuple[str, int], Known] = {}
        """The calls of a stored run share their messages, which then need no hashing."""

    def know(self, messages: list[Json], form: Format) -> list[Known]:
        held, name = self._by_identity, form.name
        return [held.get((name, id(raw))) or self._by_content(raw, index, form) for index, raw in enumerate(messages)]

    def _by_content(self, raw: Json, index: int, form: Format) -> Known:
        if (name := (form.name, hash_of(canonical(raw)))) not in self._known:
            self._known[name] = self._by_identity[form.name, id(raw)] = _known(raw, index, form)
        return self._known[name]


def _known(raw: Json, index: int, form: Format) -> Known:
    message = read_message(raw, index, form)
    said = (
        *filter(None, (text.value.strip() for text in message.texts)),
        *(media.source for media in message.all_media),
        *((call.id, call.name, canonical(decoded(call.arguments))) for call in message.calls),
        *((result.call_id, result.text) for result in message.results),
    )
    ids = (*message.labels, *(call.id for call in message.calls if call.id != call.name))
    is_unique = any(len(each) > _LONGEST_COUNTER_CHARACTERS for each in ids)
    return Known(raw, message.role, hash((message.role, said)) if said or message.role != "assistant" else 0, is_unique)


def turn_key(messages: list[Known]) -> int:
    return hash(tuple(each.key for each in messages if each.key))


@dataclass(eq=False)
class Logged:
    name: str
    call: Call
    """Without its messages, which are in the three lists below."""
    system: list[Known]
    """The system prompt often holds the time, so it is no part of what is compared."""
    history: list[Known]
    reply: list[Known]
    parent: Logged | None = None
    """The call that it continues."""
    new_from: int = 0
    """Where its history goes past its parent's."""
    withdrawn: int = 0
    """How many messages at the end of its parent's history it no longer has, such as a status block."""
    follows_reply: bool = False
    """Whether its history is only what came after its parent's reply, which the provider holds."""
    children: list[Logged] = field(default_factory=list)

    def prefixes(self) -> list[int]:
        """The nth stands for the first n messages of the history and the reply."""
        keys = (each.key for each in (*self.history, *self.reply))
        seed = hash((self.call.fields["format"], str(self.continues or "")))
        return [*accumulate(keys, lambda before, key: hash((before, key)) if key else before, initial=seed)]

    @cached_property
    def turns(self) -> list[Turn]:
        turns, start = [], 0
        for by_model, group in groupby(self.history, lambda each: each.role == "assistant"):
            messages = [*group]
            if by_model:
                turns.append(Turn(start, start + len(messages), turn_key(messages)))
            start += len(messages)
        return turns

    @property
    def opening(self) -> list[int]:
        return [each.key for each in self.history[: self.turns[0].start if self.turns else None]]

    @property
    def continues(self) -> object:
        return self.call.fields.get("previous_response_id")

    @property
    def is_scenario(self) -> bool:
        return bool(self.call.fields.get("questions"))

    @property
    def is_request(self) -> bool:
        """Otherwise it ends with the model's own words, as a whole run does."""
        return bool(self.history) and self.history[-1].role != "assistant"
