"""LangChain's messages, to the planner's format and back."""

import json
from collections.abc import Sequence

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.integrations import chat
from eviction_planner.integrations.langchain_blocks import to_block, to_calls
from eviction_planner.schemas.base import Json


def fields(message: AnyMessage) -> object:
    """All that `to_dict` reads. Artifacts and metadata are never sent, and may be large."""
    own = message.__dict__  # several times as quick as `isinstance` and attributes are with Pydantic's classes
    if "tool_call_id" in own:
        return own["content"], own["tool_call_id"], own["status"]
    if "invalid_tool_calls" in own:
        reasoning = own["additional_kwargs"].get("reasoning_content")
        return own["content"], own["tool_calls"], own["invalid_tool_calls"], reasoning
    return own["content"], own["type"], own.get("role")


def blocks_of(message: BaseMessage) -> Sequence[str | Json]:
    return [message.content] if isinstance(message.content, str) else message.content


def to_dict(message: AnyMessage) -> Json:
    blocks = [to_block(block) for block in blocks_of(message)]
    if isinstance(message, ToolMessage):
        return chat.message("tool", blocks, tool_call_id=message.tool_call_id, is_error=message.status == "error")
    if isinstance(message, AIMessage):
        reasoning = message.additional_kwargs.get("reasoning_content")
        return chat.message("assistant", blocks, tool_calls=_calls(message), reasoning_content=reasoning)
    if isinstance(message, ChatMessage):
        return chat.message(message.role, blocks)
    return chat.message("system" if isinstance(message, SystemMessage) else "user", blocks)


def _calls(message: AIMessage) -> list[Json]:
    return to_calls(blocks_of(message), message.tool_calls, message.invalid_tool_calls)


def from_fit(fit: Fit, messages: Sequence[AnyMessage], dicts: Sequence[Json]) -> list[AnyMessage]:
    """The caller's own objects, but for copies of those that a cut changed."""
    if fit.receipt.cut_id is None:
        return list(messages)
    fitted: list[AnyMessage] = []
    for sent, origin in zip(fit.messages, fit.origins, strict=True):
        if origin is None:
            fitted.append(_added(sent))
        else:
            fitted.append(messages[origin] if sent is dicts[origin] else _edited(messages[origin], sent))
    return fitted


def _added(sent: Json) -> AnyMessage:
    """A message of the planner's own: the digest, or what was brought back."""
    if sent["role"] == "tool":
        return ToolMessage(sent["content"], tool_call_id=sent["tool_call_id"])
    if sent["role"] == "user":
        return HumanMessage(sent["content"])
    calls = [
        {"id": call.id, "name": call.name, "args": json.loads(call.arguments)}
        for call in FORMATS["chat"].read(sent).calls
    ]
    extras = {name: sent[name] for name in sent.keys() & {"reasoning_content"}}
    return AIMessage(sent["content"] or "", tool_calls=calls, additional_kwargs=extras)


def _edited(message: AnyMessage, sent: Json) -> AnyMessage:
    if isinstance(message, AIMessage) and (gone := {call["id"] for call in _calls(message)} - chat.call_ids(sent)):
        calls = [call for call in message.tool_calls if call["id"] not in gone]
        blocks = [each for each in blocks_of(message) if isinstance(each, str) or each.get("id") not in gone]
        message = message.model_copy(update={"tool_calls": calls, "content": blocks})
    match list(chat.carry_edits(blocks_of(message), to_block, sent)):
        case [str(text)]:
            return message.model_copy(update={"content": text})
        case pieces:
            content = [chat.text(piece) if isinstance(piece, str) else piece for piece in pieces]
            return message.model_copy(update={"content": content})
