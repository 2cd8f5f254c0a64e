"""A run as it is replayed, whatever file it came from."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

from pydantic import Field

from eviction_planner.core.formats.base import Format, Malformed
from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.task.history import History, blaming
from eviction_planner.schemas.base import FormatName, Frozen, Json
from eviction_planner.schemas.errors import InvalidHistory

_TOOL_FIELDS = ("tools", "functions", "toolConfig")
_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
REQUEST_FIELDS = (*_TOOL_FIELDS, *_SYSTEM_FIELDS)
"""What a replay sends beside the messages. The recorded model and output limit belong to another window."""
IS_OPEN = "is_open"
"""The field by which an export says that its whole history was sent in one more call."""
LACKS_PROMPT = (
    "It lacks the tools or system prompt, so real requests were larger. `evict eval --prompt-from` adds them."
)


def prompt_fields(request: Json) -> Json:
    """Those of REQUEST_FIELDS that a request has. Gemini's SDK holds them in `config`."""
    fields = request | config if isinstance(config := request.get("config"), dict) else request
    return {name: fields[name] for name in REQUEST_FIELDS if fields.get(name)}


def read_message(message: object, index: int, form: Format) -> Message:
    with blaming(index):
        if not isinstance(message, dict):
            raise Malformed("is not an object")
        return form.read(message)


class Question(Frozen):
    """Something that the agent should still be able to answer when the run ends."""

    question: str = Field(min_length=1)
    answer: str = Field(pattern=r"\w")
    """As it stands in the history."""
    stale: str = ""
    """An earlier answer that the history went on to correct."""
    kind: str = "fact"


@dataclass(frozen=True)
class Recording:
    name: str
    messages: list[Json]
    format: FormatName = "chat"
    fields: Json = field(default_factory=dict)
    """Those of REQUEST_FIELDS that the run had."""
    source: str = ""
    """What it is grouped under in a report: its folder, or a scenario's domain."""
    questions: tuple[Question, ...] = ()
    notes: tuple[str, ...] = ()
    """What the reader left out or made up for."""
    is_open: bool = False
    """Whether the whole history was sent in one more call, whose reply is not known."""

    @cached_property
    def read(self) -> list[Message]:
        return [read_message(message, index, FORMATS[self.format]) for index, message in enumerate(self.messages)]

    def with_prompt_of(self, other: Recording) -> Recording:
        """With the tools and the system prompt of `other`, where it has none of its own."""
        has_tools = not self.fields.keys().isdisjoint(_TOOL_FIELDS)
        has_system = self.read[0].role == "system" or not self.fields.keys().isdisjoint(_SYSTEM_FIELDS)
        # A LangChain dump is read as Chat Completions whatever was sent, and that counts these formats' fields too.
        fits = other.format == self.format or (self.format == "chat" and other.format in ("anthropic", "responses"))
        if not (fits or (has_tools and has_system)):
            raise InvalidHistory(f"{self.name} is in the {self.format} format, and {other.name} in {other.format}.")
        wanted = (*(() if has_tools else _TOOL_FIELDS), *(() if has_system else _SYSTEM_FIELDS))
        fields = self.fields | {name: other.fields[name] for name in wanted if name in other.fields}
        length = 0 if has_system else len([*takewhile(lambda message: message.role == "system", other.read)])
        notes = tuple(note for note in self.notes if note != LACKS_PROMPT)
        return replace(self, messages=[*other.messages[:length], *self.messages], fields=fields, notes=notes)

    def check(self) -> None:
        """Refuses now a history that the planner would refuse in the middle of a replay."""
        History().update(self.messages[: self.call_positions[-1]], self.fields, self.format, partial=False)

    @cached_property
    def call_positions(self) -> list[int]:
        """For each model call, how many messages it was sent. Questions are asked in one more call at the end."""
        roles = [message.role for message in self.read]
        task = roles.index("user") if "user" in roles else 0
        starts = [i for i in range(task + 1, len(roles)) if roles[i] == "assistant" and roles[i - 1] != "assistant"]
        return [*starts, len(roles)] if self.questions or self.is_open else starts

    @cached_property
    def uses_tools(self) -> bool:
        """If not, the user messages after the task are taken for a harness's observations."""
        return any(message.calls for message in self.read)

    @property
    def opening_length(self) -> int:
        """How many messages the first call was sent: the system prompt and the task."""
        return self.call_positions[0]

    @cached_property
    def given_texts(self) -> list[str]:
        """What every request holds under every policy."""
        opening = [text for message in self.read[: self.opening_length] for text in texts_of(message)]
        return [*opening, json.dumps(self.fields, ensure_ascii=False)]

    def texts_added_to(self, message: Message) -> list[str]:
        """The texts of a request's message that the run never held: what a policy wrote or shortened."""
        blocks = (*message.texts, *(text for result in message.results for text in result.texts))
        return [text.value for text in blocks if text.value not in self._texts]

    @cached_property
    def _texts(self) -> set[str]:
        return {text for message in self.read for text in texts_of(message)}

    def action_at(self, position: int) -> list[Message]:
        """What the model wrote in the call that was sent `position` messages."""
        end = position
        while end < len(self.read) and self.read[end].role == "assistant":
            end += 1
        return self.read[position:end]


def texts_of(message: Message) -> list[str]:
    """The blocks that an agent can copy from. Reasoning is left out, since providers drop it as they please."""
    return [
        *(text.value for text in message.texts),
        *(call.arguments for call in message.calls),
        *(text.value for result in message.results for text in result.texts),
    ]
