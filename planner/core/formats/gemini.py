"""Gemini's `contents`. The API and its SDK take each field in camel case and in snake case."""

import inspect
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from eviction_planner.core.formats.base import (
    Format,
    Malformed,
    blocks,
    json_text,
    media_kind,
    need,
    objects,
    with_results,
)
from eviction_planner.core.formats.message import Media, Message, Path, Reasoning, Result, Role, Text, ToolCall
from eviction_planner.core.formats.plain import at
from eviction_planner.schemas.audit import OriginalRequest
from eviction_planner.schemas.base import Json

_ROLES: dict[str, Role] = {"": "user", "user": "user", "model": "assistant", "function": "user", "tool": "user"}
_REQUIRED_BY_COMPUTER_USE = ("url", "safety_acknowledgement")
_LONGEST_URL_CHARACTERS = 500
_snake = cache(to_snake)


class Gemini(Format):
    name = "gemini"
    messages_field = "contents"
    system_field = "systemInstruction"
    content_field = "parts"
    agent_role = "model"
    cache_styles = ()
    pairs_by_name = True

    def owns_message(self, message: Json) -> bool:
        return "parts" in message and "content" not in message and "type" not in message

    def owns_request(self, request: Json) -> bool:
        return any(field in request for field in ("config", "generationConfig", "systemInstruction"))

    def read(self, message: Json) -> Message:
        role = json_text(message.get("role"))
        if role not in _ROLES:
            raise Malformed(f"has the role {role[:40]!r}. Use user or model")
        read = Message(_ROLES[role])
        if "parts" in message or role != "model":  # a reply that was cut off has none
            for index, part in blocks(message, "parts"):
                self.read_block(part, ("parts", index), read)
        return with_results(read, "functionResponse")

    def read_block(self, block: Json, path: Path, into: Message) -> None:
        signature_length = len(json_text(_get(block, "thoughtSignature")))
        thought = json_text(block.get("text")) if block.get("thought") else ""
        if signature_length or thought:
            into.reasoning.append(Reasoning(thought, signature_length))
        if block.get(field := _spelled(block, "functionCall")) is not None:
            call = need(block, field, dict)
            name = need(call, "name", str)
            into.calls.append(ToolCall(name, name, json_text(call.get("args") or {})))
            into.labels += (json_text(call.get("id")),)
        elif block.get(field := _spelled(block, "functionResponse")) is not None:
            into.results.append(self._read_result(need(block, field, dict), (*path, field), into))
            into.labels += (json_text(block[field].get("id")),)
        elif block.get("text") is not None:
            # A text's signature is optional, and goes when the text is edited.
            text = Text(need(block, "text", str), path if signature_length else (*path, "text"))
            into.texts += [text] if text.value and not thought else []
        elif media := self.read_media(block, path):
            into.media.append(media._replace(path=None) if signature_length else media)
        else:
            into.unknown.append(json_text({name: each for name, each in block.items() if "thought" not in name}))

    def _read_result(self, result: Json, path: Path, into: Message) -> Result:
        response = result.get("response")
        if isinstance(response, dict) and response.keys() - _required(response) in ({"output"}, {"error"}):
            into.unknown += map(json_text, _required(response).values())
            response = {field: response[field] for field in ("output", "error") if field in response}
        match [*response.items()] if isinstance(response, dict) else None:
            case [(field, str(value))]:
                text = Text(value, (*path, "response", field))
            case _:
                text = Text(json_text(response), (*path, "response"))
        media = (self.read_media(part, ()) for part in objects(result.get("parts")))
        sealed = tuple(each._replace(path=None) for each in media if each)  # a response's parts cannot be text
        is_error = isinstance(response, dict) and bool(response.get("error"))
        return Result(need(result, "name", str), (text,), sealed, path, is_error)

    def read_media(self, block: Json, path: Path) -> Media | None:
        data = _get(block, "inlineData") or _get(block, "fileData")
        if not isinstance(data, dict):
            return None
        return Media(media_kind(json_text(_get(data, "mimeType"))), json_text(data.get("data")), path=path)

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def text_at(self, message: Json, path: Path, text: str) -> object:
        match path:
            case ("parts",):
                return [self.text_block(text)]
            case ("parts", _):
                return self.text_block(text)
            case ("parts", _, field, "response"):
                return _response(at(message, path[:-1]).get("response"), text)
            case ("parts", _, field) if field != "text":
                result = {name: value for name, value in at(message, path).items() if name != "parts"}
                return result | {"response": _response(result.get("response"), text)}
        return text

    def prompt_fields(self, request: Json) -> Json:
        """The SDK has them all in `config`, and the API has some at the top and some in `generationConfig`."""
        fields = {**request, **_fields(_get(request, "generationConfig")), **_fields(request.get("config"))}
        tools = fields.get("tools")
        schema = _get(fields, "responseSchema") or _get(fields, "responseJsonSchema")
        return {
            "system": _get(fields, "systemInstruction"),
            "tools": [*map(_tool, tools)] if isinstance(tools, list | tuple) else tools and [_tool(tools)],
            "tool_choice": _get(fields, "toolConfig"),
            "max_output_tokens": _get(fields, "maxOutputTokens"),
            "reasoning": _get(fields, "thinkingConfig"),
            "response_format": schema,
        }

    def system_blocks(self, system: Any) -> Any:
        """The SDK takes a text, a part, a content, or a list of those."""
        if isinstance(system, list):
            return [part for each in system for part in self.system_blocks(each)]
        if isinstance(system, dict):
            return self.system_blocks(system["parts"]) if "parts" in system else [system]
        return [self.text_block(json_text(system))]

    def definitions(self, tools: list[Json]) -> list[Json]:
        return [each for tool in tools for each in objects(_get(tool, "functionDeclarations")) or [tool]]

    def tool_round(self, call: ToolCall, result: str) -> list[Json]:
        """Not every route takes an id. It stands in a text, so that the turn is like none of the model's own."""
        made = {"functionCall": {"name": call.name, "args": json.loads(call.arguments)}}
        back = {"functionResponse": {"name": call.name, "response": {"output": result}}}
        return [{"role": "model", "parts": [self.text_block(f"[{call.id}]"), made]}, {"role": "user", "parts": [back]}]

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {
            "functionDeclarations": [{"name": name, "description": description, "parametersJsonSchema": parameters}]
        }

    def request(self, parts: OriginalRequest) -> Json:
        request = super().request(parts)
        if self.system_field in request:
            request[self.system_field] = {"parts": request[self.system_field]}
        return request


def _spelled(holder: Mapping[str, Any], name: str) -> str:
    return name if name in holder else _snake(name)


def _get(holder: Mapping[str, Any], name: str) -> Any:
    return holder.get(_spelled(holder, name))


def _fields(config: object) -> Mapping[str, Any]:
    if isinstance(config, BaseModel):
        return {name: getattr(config, name) for name in config.model_fields_set}
    return config if isinstance(config, Mapping) else {}


def _tool(tool: object) -> object:
    """The SDK also takes a function, which it declares itself, and an MCP session, whose tools only it can list."""
    if isinstance(tool, Mapping | BaseModel | str | int | float | list) or tool is None:
        return tool
    if inspect.isroutine(tool):
        described = f"{inspect.signature(tool)}\n{inspect.getdoc(tool) or ''}"
        return {"functionDeclarations": [{"name": tool.__name__, "description": described}]}
    return {}


def _required(response: Json) -> Json:
    """Computer use refuses a response without its page's address."""
    has_page = isinstance(url := response.get("url"), str) and len(url) < _LONGEST_URL_CHARACTERS
    return {field: response[field] for field in _REQUIRED_BY_COMPUTER_USE if field in response} if has_page else {}


def _response(old: object, text: str) -> Json:
    """A response is an object, in which `error` marks a failure and `output` holds anything else."""
    fields = old if isinstance(old, dict) else {}
    return _required(fields) | {"error" if fields.get("error") else "output": text}
