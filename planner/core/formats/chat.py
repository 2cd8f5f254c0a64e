"""OpenAI Chat Completions, with the fields that LiteLLM, Gemini and DeepSeek add to it."""

from collections.abc import Collection

from eviction_planner.core.formats.anthropic import read_server_block, read_thinking, without_blocks_of
from eviction_planner.core.formats.base import (
    Format,
    add_call,
    blocks,
    has_block,
    json_text,
    media_kind,
    need,
    objects,
    program_of,
    role_of,
    tool_names,
)
from eviction_planner.core.formats.message import Media, Message, Path, Reasoning, Result, Text, ToolCall
from eviction_planner.schemas.base import Json


class Chat(Format):
    name = "chat"
    chains_server_calls = True

    def owns_message(self, message: Json) -> bool:
        return (
            bool(message.get("tool_calls") or message.get("function_call"))
            or message.get("role") in ("tool", "function")
            or has_block(message, ("image_url", "file"))
        )

    def owns_request(self, request: Json) -> bool:
        return "max_completion_tokens" in request or any("function" in tool for tool in objects(request.get("tools")))

    def read(self, message: Json) -> Message:
        if message.get("role") in ("tool", "function"):
            return self._read_result(message)
        read = Message(role_of(message, "tool"))
        self.read_content(message, "content", read)
        if read.role == "assistant":
            _read_assistant_fields(message, read)
        return read

    def read_block(self, block: Json, path: Path, into: Message) -> None:
        """The framework adapters keep Anthropic's server blocks among the content."""
        if into.role != "assistant" or not read_server_block(block, into):
            into.loads += tuple(tool_names([block] if block.get("type") == "tool_reference" else ()))
            super().read_block(block, path, into)

    def _read_result(self, message: Json) -> Message:
        call_id = need(message, "tool_call_id" if message["role"] == "tool" else "name", str)
        content = Message("tool")
        self.read_content(message, "content", content)
        editable = None if content.loads else ("content",)
        result = Result(call_id, tuple(content.texts), tuple(content.media), editable, bool(message.get("is_error")))
        return Message("tool", results=[result], unknown=content.unknown, loads=content.loads)

    def read_media(self, block: Json, path: Path) -> Media | None:
        match block:
            case {"type": "image_url" | "audio_url" | "video_url" as field} if isinstance(block.get(field), str | dict):
                link = block[field] if isinstance(block[field], dict) else {"url": block[field]}
                kind = media_kind(field.removesuffix("_url"))
                return Media(kind, json_text(link.get("url")), json_text(link.get("detail")) or None, path)
            case {"type": "file", "file": dict(file)}:
                data = json_text(file.get("file_data"))
                return Media(media_kind(data[:20].removeprefix("data:")), data, path=path)
            case {"type": "input_audio", "input_audio": dict(audio)}:
                return Media("audio", json_text(audio.get("data")), path=path)
        return None

    def without_thinking(self, message: Json) -> Json | None:
        if not message.get("thinking_blocks"):
            return message
        rest = {field: value for field, value in message.items() if field != "thinking_blocks"}
        return rest if rest.get("content") or rest.get("tool_calls") else None

    def styled_like(self, message: Json, model_turn: Json) -> Json:
        """In thinking mode, DeepSeek and Kimi refuse a model's message that lacks `reasoning_content`."""
        is_needed = message["role"] == "assistant" and model_turn.get("reasoning_content")
        return message | {"reasoning_content": " "} if is_needed else message

    def tool_round(self, call: ToolCall, result: str) -> list[Json]:
        function = {"name": call.name, "arguments": call.arguments}
        return [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": call.id, "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]

    def without_calls(self, message: Json, call_ids: Collection[str]) -> Json | None:
        if message["role"] != "assistant":
            return None
        content = message.get("content")
        left = {
            "content": without_blocks_of(message, call_ids) if isinstance(content, list) else content,
            "tool_calls": [call for call in message.get("tool_calls") or () if call["id"] not in call_ids],
        }
        rest = {field: value for field, value in (message | left).items() if value or field not in left}
        return rest if any(left.values()) else None

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def _read_assistant_fields(message: Json, read: Message) -> None:
    if message.get("tool_calls") is not None:
        for _, call in blocks(message, "tool_calls"):
            body = need(call, "custom" if "custom" in call else "function", dict)
            arguments = json_text(body.get("arguments", body.get("input")))
            add_call(ToolCall(need(call, "id", str), need(body, "name", str), arguments, False, program_of(call)), read)
            if signature_length := _signature_length(call):
                read.reasoning.append(Reasoning("", signature_length))
    if message.get("function_call") is not None:
        body = need(message, "function_call", dict)
        read.calls.append(ToolCall(need(body, "name", str), body["name"], json_text(body.get("arguments"))))
    if message.get("refusal"):
        read.texts.append(Text(json_text(message["refusal"])))
    if message.get("thinking_blocks"):  # LiteLLM repeats their text in reasoning_content
        read.reasoning += [read_thinking(block) for _, block in blocks(message, "thinking_blocks")]
    elif visible := message.get("reasoning_content") or message.get("reasoning"):
        read.reasoning.append(Reasoning(json_text(visible), 0))


def _signature_length(call: Json) -> int:
    """Gemini's thought signature stands in one of three places, by route."""
    match call:
        case {"extra_content": {"google": {"thought_signature": str(signature)}}}:
            return len(signature)
        case {"provider_specific_fields": {"thought_signature": str(signature)}}:
            return len(signature)
    return len(call["id"].partition("__thought__")[2])
