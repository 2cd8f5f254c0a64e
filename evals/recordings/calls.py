"""One logged model call, found in whatever a logger has wrapped round it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from eviction_planner.core.formats.base import objects
from eviction_planner.core.formats.documents import split_request
from eviction_planner.core.formats.registry import FORMATS, format_of
from eviction_planner.evals.recordings.langchain import is_langchain, read_langchain
from eviction_planner.evals.recordings.recording import LACKS_PROMPT, prompt_fields
from eviction_planner.schemas.base import FormatName, Json

_MAX_WRAPPERS = 3


@dataclass
class Call:
    """A request with the model's reply, if that was logged. A whole run is a call whose history is all of it."""

    messages: list[Json]
    fields: Json
    """The rest of the request, and a reader's `notes`."""
    reply: list[Json] = field(default_factory=list)
    reply_id: object = None
    """What a later request may name as its `previous_response_id`."""
    is_open: bool = False
    """Whether it is a run whose last call was made, though the log lacks the reply."""
    is_lone: bool = False
    """Whether it is the first call of a conversation that never went on, such as one for a title."""

    @property
    def format(self) -> FormatName:
        """Some servers have a `format` field of their own, for the reply."""
        named = next((name for name in FORMATS if name == self.fields.get("format")), None)
        return format_of([*self.messages, *self.reply], self.fields, named).name

    @property
    def is_whole(self) -> bool:
        """Whether it ends with the model's own words, as a request does not."""
        return any(each.get("role") in ("assistant", "model") for each in objects(self.messages[-1:]))

    def answer(self, response: Json) -> None:
        if found := _reply_in(response):
            name, self.reply = found
            self.reply_id = response.get("id")
            self.fields = {"format": name} | self.fields if name else self.fields

    def note(self, sentence: str) -> None:
        self.fields = self.fields | {"notes": [*notes_of(self.fields), sentence]}


def notes_of(request: Json) -> tuple[str, ...]:
    notes = request.get("notes")
    return tuple(dict.fromkeys(map(str, notes))) if isinstance(notes, list) else ()


def call_of(request: Json) -> Call:
    messages, fields = split_request(request)
    if not is_langchain(messages):
        return Call(messages, fields)
    # The rest of a graph's state is not sent to the model.
    kept = prompt_fields(fields) | {name: fields[name] for name in fields.keys() & {"model", "questions"}}
    return Call(read_langchain(messages), kept | {"format": "chat", "notes": [] if "tools" in kept else [LACKS_PROMPT]})


def call_in(entry: Json) -> Call | None:
    """A request, at the top of a log's entry or inside it, with a response from the same entry."""
    found = [entry] if _is_conversation(entry) else [*filter(_is_conversation, _objects_in(entry))]
    if not (calls := [*map(call_of, found or filter(_is_request, [entry]))]):
        return None
    call = max(calls, key=lambda each: len(each.messages))
    if any(each.messages != call.messages[: len(each.messages)] for each in calls):
        call.note("An entry holds several histories, and only the longest is read.")
    if response := response_in(entry):
        call.answer(response)
    return call


def response_in(entry: Json) -> Json | None:
    return next(filter(_reply_in, _objects_in(entry)), None)


def decoded(value: object) -> object:
    """Loggers often hold JSON as a string. Any other value comes back as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _objects_in(entry: Json, depth: int = 0) -> Iterator[Json]:
    yield entry
    if depth < _MAX_WRAPPERS:
        for inner in map(decoded, entry.values()):
            if isinstance(inner, dict):
                yield from _objects_in(inner, depth + 1)


def _is_request(entry: Json) -> bool:
    return "messages" in entry or isinstance(entry.get("input"), list | str) or isinstance(entry.get("contents"), list)


def _is_conversation(request: Json) -> bool:
    """In a wrapper, `input` and `messages` are common names for other things."""
    history = request.get("messages") or request.get("input") or request.get("contents")
    if isinstance(history, str):
        return "model" in request and "messages" not in request
    return isinstance(history, list) and bool(history) and all(isinstance(each, dict) for each in history)


def _reply_in(response: Json) -> tuple[FormatName | None, list[Json]] | None:
    """Gateways answer in the shape of Chat Completions whatever they were sent, so that one tells no format."""
    match response:
        case {"choices": [{"message": dict(message)}, *_]}:
            return None, [message]
        case {"type": "message", "role": "assistant", "content": list(content), "usage": _}:
            return "anthropic", [{"role": "assistant", "content": content}]
        case {"object": "response", "output": list(items)}:
            return "responses", items
        case {"candidates": [{"content": dict(content)}, *_]}:
            return "gemini", [content | {"role": "model"}]
        case {"output": {"message": dict(message)}, "stopReason": _}:
            return "bedrock", [message]
    return None
