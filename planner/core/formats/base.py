"""What a wire format must tell the loop."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from eviction_planner.core.formats.message import Media, MediaKind, Message, Path, Role, Text, ToolCall
from eviction_planner.core.formats.tool_credentials import without_credentials
from eviction_planner.schemas.audit import OriginalRequest
from eviction_planner.schemas.base import FormatName, Json

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_DATA_URL = re.compile(r"data:(\w+)/[\w.+;=-]{1,100};base64,[\w+/=-]+")
_MEDIA_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}


class Malformed(Exception):
    """What is wrong with one message. The history adds which message it is."""


class Format(ABC):
    name: FormatName
    messages_field = "messages"
    model_field = "model"
    system_field = "system"
    text_type = "text"
    content_field = "content"
    agent_role = "assistant"
    cache_styles: tuple[str, ...] = ("anthropic", "openai")
    """The styles of cache marker that it has a place for."""

    messages_are_optional = False
    """Whether the provider may hold all of the history."""
    results_share_a_message = False
    """Whether all the results of a turn must come in the very next message."""
    pairs_by_name = False
    """Whether a call's id is its tool's name, so that the calls of one turn may share it."""
    results_may_wait = False
    """Whether other messages may stand between a call and its result."""
    system_precedes_a_turn = False
    """Whether a system message inside the history must be followed by a model turn, another like it, or nothing."""
    chains_server_calls = False
    """Whether one turn can hold both the result of a provider's own tool and the next call, so that none ends."""

    @abstractmethod
    def owns_message(self, message: Json) -> bool:
        """Whether only this format has such a message."""

    @abstractmethod
    def owns_request(self, request: Json) -> bool:
        """Whether only this format has such request fields."""

    @abstractmethod
    def read(self, message: Json) -> Message: ...

    @abstractmethod
    def read_media(self, block: Json, path: Path) -> Media | None: ...

    @abstractmethod
    def tool(self, name: str, description: str, parameters: Json) -> Json: ...

    def without_thinking(self, message: Json) -> Json | None:
        """The message without thinking that is signed against what precedes it. None if nothing else is in it."""
        return message

    def without_calls(self, message: Json, call_ids: Collection[str]) -> Json | None:
        """The message without these calls and their results, where `chains_server_calls`. None if nothing is left."""
        return message

    def opens_turn(self, previous: Message | None, message: Message) -> bool:
        """Whether `message` begins the reply to a new model call."""
        return message.role == "assistant"

    def text_at(self, message: Json, path: Path, text: str) -> object:
        """`text` in the shape that this place in the message must have."""
        return text

    def with_bytes(self, message: Json) -> Json:
        """The message with bytes in place of base64, where the format's SDK takes only those."""
        return message

    def user_message(self, text: str) -> Json:
        return {"role": "user", self.content_field: self.text_at({}, (self.content_field,), text)}

    def prompt_fields(self, request: Json) -> Json:
        """The request's other fields, under the names that the OpenAI and Anthropic formats give them."""
        return request

    def definitions(self, tools: list[Json]) -> list[Json]:
        """One entry for each tool, with its `name` and its schema at the top or under `function`."""
        return tools

    def tools_added_by(self, message: Json) -> list[Json]:
        """The definitions that a message holds, where tools may be declared inside the history."""
        return []

    def system_blocks(self, system: Any) -> Any:
        """The separate system prompt, as a string or a list of blocks."""
        return system

    def agent_message(self, text: str) -> Json:
        return self.user_message(text) | {"role": self.agent_role}

    def styled_like(self, message: Json, model_turn: Json) -> Json:
        """A message that we wrote, with any field that the server of `model_turn` demands of the model's messages."""
        return message

    @abstractmethod
    def tool_round(self, call: ToolCall, result: str) -> list[Json]:
        """A call of a function, whose arguments are a JSON object, and its result."""

    def request(self, parts: OriginalRequest) -> Json:
        _, model, system, tools, messages = parts
        tools = without_credentials(tools)  # the first release stored them
        fields = {self.model_field: model, self.system_field: system, "tools": tools, self.messages_field: messages}
        return {name: value for name, value in fields.items() if value}

    def error_body(self, error: Json) -> Json:
        """An HTTP error with a `type` and a `message`, where this format's SDK looks for it."""
        return {"error": error}

    def text_block(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def read_content(self, holder: Json, field: str, into: Message, at: Path = ()) -> None:
        """Add a string, or a list of blocks, to `into`."""
        content, path = holder.get(field), (*at, field)
        if isinstance(content, str):
            into.texts.append(Text(content, path))
        elif content is not None:
            for index, block in blocks(holder, field):
                self.read_block(block, (*path, index), into)

    def read_block(self, block: Json, path: Path, into: Message) -> None:
        if block.get("type") in ("text", "input_text", "output_text"):
            # Citations point into the text by offset, so cited text is not edited.
            cited = block.get("citations") or block.get("annotations")
            into.texts.append(Text(need(block, "text", str), None if cited else (*path, "text")))
        elif media := self.read_media(block, path):
            into.media.append(media)
        else:
            into.unknown.append(without_data(json_text(block), into))


def without_data(text: str, into: Message) -> str:
    """For a block that we do not know. Its data URLs are counted as the media that they are, and not as text."""

    def move(url: re.Match[str]) -> str:
        into.media.append(Media(media_kind(url[1]), url[0]))
        return ""

    return _DATA_URL.sub(move, text)


def media_kind(media_type: str) -> MediaKind:
    return _MEDIA_KINDS.get(media_type.partition("/")[0].partition("-")[0], "document")


def role_of(message: Json, *others: str) -> Role:
    role = need(message, "role", str)
    if role not in _ROLES:
        raise Malformed(f"has the role {role[:40]!r}. Use one of: {', '.join([*_ROLES, *others])}")
    if role != "assistant" and "content" not in message and "output_config" not in message:
        raise Malformed("has no `content`. Pass it as the provider's API has it")
    return _ROLES[role]


def program_of(call: Json) -> str:
    """The id of the program that made a call, from its `caller`. Empty if the model made it."""
    caller = call.get("caller")
    return json_text(caller.get("tool_id") or caller.get("caller_id")) if isinstance(caller, dict) else ""


def add_call(call: ToolCall, into: Message) -> None:
    into.calls.append(call)
    if call.program:
        into.unseen |= {call.id}


def with_results(read: Message, block_name: str) -> Message:
    """For the formats that put the results of the harness's calls in a user message."""
    if any(not result.by_server for result in read.results):
        if read.role != "user":
            raise Malformed(f"holds a {block_name}, which belongs in a user message")
        read.role = "tool"
    return read


def tool_names(value: object) -> Iterator[str]:
    """In a list of tools or of references to them, and in the namespaces among them."""
    for tool in objects(value):
        if isinstance(name := tool.get("tool_name") or tool.get("name"), str):
            yield name
        yield from tool_names(tool.get("tools"))


def need[T](holder: Json, field: str, kind: type[T]) -> T:
    value = holder.get(field)
    if not isinstance(value, kind):
        found = "nothing" if value is None else type(value).__name__
        raise Malformed(f"needs {_TYPE_NAMES[kind]} in `{field}`, and has {found}")
    return value


def blocks(holder: Json, field: str) -> Iterator[tuple[int, Json]]:
    found = holder.get(field)
    if not isinstance(found, list):
        allowed = "a string or a list of objects" if field in ("content", "output") else "a list of objects"
        raise Malformed(f"needs {allowed} in `{field}`, and has {type(found).__name__}")
    for index, block in enumerate(found):
        if not isinstance(block, dict):
            raise Malformed(f"needs an object in `{field}[{index}]`, and has {type(block).__name__}")
        yield index, block


def objects(value: object) -> list[Json]:
    """The objects of a list. For telling formats apart, where nothing has been checked yet."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list | tuple) else []


def has_block(message: Json, types: Sequence[str]) -> bool:
    return any(block.get("type") in types for block in objects(message.get("content")))


def json_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
