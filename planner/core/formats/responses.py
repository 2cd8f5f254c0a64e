"""OpenAI Responses, whose history is a flat list of items."""

from eviction_planner.core.formats.base import (
    Format,
    add_call,
    blocks,
    has_block,
    json_text,
    need,
    objects,
    program_of,
    role_of,
    tool_names,
    without_data,
)
from eviction_planner.core.formats.message import Media, Message, Path, Reasoning, Result, Text, ToolCall
from eviction_planner.schemas.base import Json

_TEXT_CALLS = ("function_call", "custom_tool_call")
_HARNESS_CALLS = (*_TEXT_CALLS, "computer_call", "shell_call", "local_shell_call", "apply_patch_call")
_STANDING = ("configuration_update", "additional_tools", "compaction", "compaction_trigger")
_BOOKKEEPING = ("type", "id", "call_id", "status", "name", "fingerprint")
_STANDING_IDS = ("cmp_", "mcpl_")
"""How the ids of a compaction and of a list of MCP tools begin."""


class Responses(Format):
    name = "responses"
    messages_field = "input"
    system_field = "instructions"
    text_type = "input_text"
    cache_styles = ("openai",)
    messages_are_optional = True
    results_may_wait = True

    def owns_message(self, message: Json) -> bool:
        return "type" in message or has_block(message, ("input_text", "output_text", "input_image", "input_file"))

    def owns_request(self, request: Json) -> bool:
        fields = ("instructions", "max_output_tokens", "previous_response_id", "conversation", "include", "truncation")
        flat_tool = any(tool.get("type") == "function" and "name" in tool for tool in objects(request.get("tools")))
        return flat_tool or any(field in request for field in fields)

    def read(self, message: Json) -> Message:
        kind = json_text(message.get("type")) or ("item_reference" if message.keys() == {"id"} else "message")
        if kind in ("message", "agent_message"):  # another agent's message is where a sub-agent gets its task
            read = Message(role_of(message) if kind == "message" else "user")
            self.read_content(message, "content", read)
            return read
        if kind == "reasoning":
            parts = [*objects(message.get("summary")), *objects(message.get("content"))]
            visible = "\n".join(json_text(part.get("text")) for part in parts)
            return Message(
                "assistant", reasoning=[Reasoning(visible, len(json_text(message.get("encrypted_content"))))]
            )
        if kind == "item_reference":
            stands = json_text(message.get("id")).startswith(_STANDING_IDS)
            return Message("assistant", unknown=[json_text(message)], fixed=stands, is_reference=True)
        if kind in _STANDING:
            return _read_standing(message)
        if kind.endswith("_output") or kind == "mcp_approval_response":
            return self._read_output(message, kind)
        return _read_action(message, kind)

    def read_block(self, block: Json, path: Path, into: Message) -> None:
        if block.get("type") == "encrypted_content":
            into.reasoning.append(Reasoning("", len(json_text(block.get("encrypted_content")))))
        else:
            super().read_block(block, path, into)

    def _read_output(self, item: Json, kind: str) -> Message:
        call_kind = kind.removesuffix("_output")
        content = Message("tool")
        match item.get("output"):
            case {"type": "computer_screenshot", **screenshot}:
                source, detail = json_text(screenshot.get("image_url")), json_text(screenshot.get("detail"))
                content.media.append(Media("image", source, detail or None))
            case list() if call_kind == "shell_call":
                for index, run in blocks(item, "output"):
                    streams = [stream for stream in ("stdout", "stderr") if run.get(stream)]
                    content.texts += [Text(need(run, stream, str), ("output", index, stream)) for stream in streams]
            case output if isinstance(output, str) or call_kind in _TEXT_CALLS:
                self.read_content(item, "output", content)
            case _:
                content.texts.append(Text(without_data(_body(item), content)))
        call_id = json_text(item.get("call_id") or item.get("approval_request_id") or item.get("id"))
        by_server = call_kind not in _HARNESS_CALLS
        path = None if by_server or call_kind == "computer_call" else ("output",)
        if call_kind == "function_call" and not item.get("call_id"):  # it answers no call, and needs none
            by_server = True
        result = Result(call_id, tuple(content.texts), tuple(content.media), path, by_server=by_server)
        loads = tuple(tool_names(item.get("tools")))
        return Message("tool", results=[result], reasoning=content.reasoning, unknown=content.unknown, loads=loads)

    def read_media(self, block: Json, path: Path) -> Media | None:
        match block:
            case {"type": "input_image"}:
                return Media("image", json_text(block.get("image_url")), json_text(block.get("detail")) or None, path)
            case {"type": "input_file"}:
                return Media("document", json_text(block.get("file_data") or block.get("file_url")), path=path)
            case {"type": "input_audio", "input_audio": dict(audio)}:
                return Media("audio", json_text(audio.get("data")), path=path)
            case {"type": "input_audio"}:
                return Media("audio", json_text(block.get("audio_url")), path=path)
        return None

    def tools_added_by(self, message: Json) -> list[Json]:
        return objects(message.get("tools"))

    def text_at(self, message: Json, path: Path, text: str) -> object:
        if message.get("type") != "shell_call_output" or len(path) > 1:
            return text
        return [
            run | {"stdout": "" if index else text, "stderr": ""}
            for index, run in enumerate(objects(message.get("output")))
        ]

    def without_thinking(self, message: Json) -> Json | None:
        return None if message.get("type") == "reasoning" else message

    def opens_turn(self, previous: Message | None, message: Message) -> bool:
        return message.role == "assistant" and (previous is None or previous.role != "assistant")

    def tool_round(self, call: ToolCall, result: str) -> list[Json]:
        return [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments},
            {"type": "function_call_output", "call_id": call.id, "output": result},
        ]

    def tool(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": parameters, "strict": False}


def _read_standing(item: Json) -> Message:
    if sealed := json_text(item.get("encrypted_content")):
        return Message("system", reasoning=[Reasoning("", len(sealed))], fixed=True)
    return Message("system", unknown=[json_text(item)], fixed=True)


def _read_action(item: Json, kind: str) -> Message:
    """A call of the harness's tools or of the provider's own, or an item that we do not know."""
    name = json_text(item.get("name")) or kind.removesuffix("_call")
    read = Message("assistant")
    if kind in _HARNESS_CALLS:
        arguments = json_text(item.get("arguments", item.get("input"))) if kind in _TEXT_CALLS else _body(item)
        is_async = item.get("async") is True
        add_call(ToolCall(need(item, "call_id", str), name, arguments, False, program_of(item), is_async), read)
        return read
    if kind == "image_generation_call":
        return Message("assistant", media=[Media("image", json_text(item.get("result")))])
    if kind == "mcp_approval_request" or item.get("call_id"):
        call = ToolCall(json_text(item.get("call_id") or item.get("id")), name, _body(item), by_server=True)
        return Message("assistant", calls=[call])
    if kind.endswith("_call"):  # the provider ran it, and the one item holds both the call and its outcome
        call = ToolCall(json_text(item.get("id")), name, "", by_server=True)
        read.calls.append(call)
        read.results.append(Result(call.id, (Text(without_data(_body(item), read)),), by_server=True))
        if approval := item.get("approval_request_id"):  # an approval that stayed without its call would run again
            read.results.append(Result(json_text(approval), (), by_server=True))
        return read
    read.unknown.append(without_data(json_text(item), read))
    read.fixed = kind == "mcp_list_tools"
    return read


def _body(item: Json) -> str:
    return json_text({field: value for field, value in item.items() if field not in _BOOKKEEPING and value})
