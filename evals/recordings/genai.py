"""A model call in the attributes of OpenTelemetry's GenAI conventions."""

from eviction_planner.core.formats.base import json_text, objects
from eviction_planner.core.formats.message import ToolCall
from eviction_planner.evals.recordings.calls import Call, decoded
from eviction_planner.evals.recordings.parts import Said, as_call
from eviction_planner.integrations import chat
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.errors import InvalidHistory

_OPERATIONS = ("chat", "generate_content")
"""An agent's span may hold messages too, but it is not a call."""


def is_genai_call(attributes: Json) -> bool:
    return attributes.get("gen_ai.operation.name") in _OPERATIONS


def read_genai(attributes: Json) -> Call:
    if not (sent := [*map(_said, _list(attributes, "gen_ai.input.messages"))]):
        raise InvalidHistory(
            "it has no `gen_ai.input.messages`. "
            "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY where the agent runs."
        )
    if (system := _list(attributes, "gen_ai.system_instructions")) and sent[0].role != "system":
        sent.insert(0, _said({"role": "system", "parts": system}))
    reply = [*map(_said, _list(attributes, "gen_ai.output.messages"))]
    name = _format(attributes)
    choice = reply if name == "responses" else reply[:1]
    return as_call(sent, choice, _list(attributes, "gen_ai.tool.definitions"), name)


def _format(attributes: Json) -> FormatName:
    if attributes.get("openai.api.type") == "responses":
        return "responses"
    provider = attributes.get("gen_ai.provider.name") or attributes.get("gen_ai.system")
    return "anthropic" if provider == "anthropic" else "chat"


def _list(attributes: Json, name: str) -> list[Json]:
    value = decoded(attributes.get(name))
    if isinstance(value, str) and value.lstrip().startswith("["):
        raise InvalidHistory(f"its `{name}` is cut short. Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT.")
    if isinstance(value, str):
        return [{"type": "text", "content": value}]
    return objects([*map(decoded, value)] if isinstance(value, list) else None)


def _said(message: Json) -> Said:
    said = Said("assistant" if message["role"] == "model" else message["role"])
    for part in objects(message["parts"]):
        match part["type"]:
            case "text":
                said.blocks += [chat.text(part["content"])] if part["content"] else []
            case "tool_call":
                said.calls.append(
                    ToolCall(part.get("id") or part["name"], part["name"], json_text(part.get("arguments")))
                )
            case "tool_call_response":
                result = part.get("response", part.get("result"))
                said.results.append((part.get("id") or part.get("name") or "", _text(result)))
            case "blob" | "uri" | "file":
                kind = part.get("modality") or part.get("mime_type") or ""
                said.blocks.append(chat.media(kind, part.get("content") or part.get("uri") or ""))
            case "reasoning":
                pass  # without the signature, which no span holds, a provider does not show it to the model
            case _:
                said.blocks.append(chat.text(json_text(part)))
    return said


def _text(result: object) -> str:
    """A result may be a provider's list of text blocks."""
    blocks = objects(result)
    if blocks and all(block.get("type") in ("text", "input_text") for block in blocks):
        return "\n".join(json_text(block.get("text", block.get("content"))) for block in blocks)
    return json_text(result)
