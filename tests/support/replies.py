"""What a scripted model says, and how each protocol puts it on the wire, whole or as a stream."""

import json
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from support import wire
from support.native import Translator


class Call(NamedTuple):
    name: str
    arguments: dict | str
    """A string is sent as it is, JSON or not."""
    id: str | None = None

    @property
    def arguments_text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Reply:
    """A model's turn, in no particular format."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    """Becomes a signed thinking block, a reasoning item or `reasoning_content`."""
    pause_seconds: float = 0
    """Between the events of a stream."""
    hold: threading.Event | None = None
    """A stream sends its first event, then only comments until this is set."""


@dataclass
class Raw:
    """Any other answer, such as an error."""

    status: int
    body: dict | bytes
    headers: dict = field(default_factory=dict)


class Bill(NamedTuple):
    input_tokens: int
    """The whole prompt."""
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int


def turn(format, reply, key):
    """The messages that a reply adds to a history. `key` makes its ids unique. Thinking is not yet signed."""
    calls = [call._replace(id=call.id or f"call_{key}_{index}") for index, call in enumerate(reply.calls)]
    return {"chat": _chat_turn, "responses": _responses_turn}.get(format, _anthropic_turn)(reply, calls, key)


def _chat_turn(reply, calls, key):
    message = {"role": "assistant", "content": reply.text or (None if calls else "")}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_text}}
            for call in calls
        ]
    return [message]


def _anthropic_turn(reply, calls, key):
    blocks = [{"type": "thinking", "thinking": reply.thinking, "signature": ""}] if reply.thinking else []
    blocks += [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
    return [{"role": "assistant", "content": blocks}]


def _responses_turn(reply, calls, key):
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    items = [{"type": "message", "role": "assistant", "content": content}] if reply.text else []
    items += [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments_text}
        for call in calls
    ]
    stem = f"rs_{key}" if reply.thinking else key
    for index, item in enumerate(items):
        item |= {"id": f"{'fc' if 'call_id' in item else 'msg'}_{stem}_{index}", "status": "completed"}
    if not reply.thinking:
        return items
    summary = [{"type": "summary_text", "text": reply.thinking}]
    return [{"type": "reasoning", "id": stem, "summary": summary, "encrypted_content": wire.fingerprint(stem)}, *items]


def response(format, request, messages, bill, key):
    """The body of an answer that is not streamed."""
    if format in ("gemini", "bedrock"):
        return (_gemini_response if format == "gemini" else _bedrock_response)(request, messages, bill)
    build = {"chat": _chat_response, "anthropic": _anthropic_response, "responses": _responses_response}[format]
    return {"id": f"reply_{key}", "model": request["model"], **build(request, messages, bill)}


def _gemini_response(request, messages, bill):
    (content,) = Translator("gemini").messages(messages)
    usage = {
        "promptTokenCount": bill.input_tokens,
        "cachedContentTokenCount": bill.cache_read_tokens,
        "candidatesTokenCount": bill.output_tokens,
        "totalTokenCount": bill.input_tokens + bill.output_tokens,
    }
    return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}


def _bedrock_response(request, messages, bill):
    answer = _anthropic_response(request, messages, bill)
    (message,) = Translator("bedrock").messages([{"role": "assistant", "content": answer["content"]}])
    usage = {
        "inputTokens": answer["usage"]["input_tokens"],
        "cacheReadInputTokens": bill.cache_read_tokens,
        "cacheWriteInputTokens": bill.cache_write_tokens,
        "outputTokens": bill.output_tokens,
        "totalTokens": bill.input_tokens + bill.output_tokens,
    }
    return {"output": {"message": message}, "stopReason": answer["stop_reason"], "usage": usage}


def _chat_response(request, messages, bill):
    finish_reason = "tool_calls" if "tool_calls" in messages[0] else "stop"
    return {
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": messages[0], "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": bill.input_tokens,
            "completion_tokens": bill.output_tokens,
            "total_tokens": bill.input_tokens + bill.output_tokens,
            "prompt_tokens_details": {"cached_tokens": bill.cache_read_tokens},
        },
    }


def _anthropic_response(request, messages, bill):
    message = wire.signed(messages[0], request)
    return {
        "type": "message",
        **message,
        "stop_reason": "tool_use" if any(block["type"] == "tool_use" for block in message["content"]) else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": bill.input_tokens - bill.cache_read_tokens - bill.cache_write_tokens,
            "cache_read_input_tokens": bill.cache_read_tokens,
            "cache_creation_input_tokens": bill.cache_write_tokens,
            "output_tokens": bill.output_tokens,
        },
    }


def _responses_response(request, messages, bill):
    return {
        "object": "response",
        "created_at": 0,
        "status": "completed",
        "output": messages,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": bill.input_tokens,
            "input_tokens_details": {"cached_tokens": bill.cache_read_tokens, "cache_write_tokens": 0},
            "output_tokens": bill.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": bill.input_tokens + bill.output_tokens,
        },
    }


def stream(format, request, body):
    """The same answer as server-sent events, in bytes."""
    if format == "chat":
        with_usage = (request.get("stream_options") or {}).get("include_usage")
        chunks = [*map(json.dumps, _chat_chunks(body, with_usage)), "[DONE]"]
        return [f"data: {chunk}\n\n".encode() for chunk in chunks]
    if format == "gemini":
        parts = body["candidates"][0]["content"]["parts"]
        chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
        chunks[-1] = {**body, "candidates": [chunks[-1]["candidates"][0] | {"finishReason": "STOP"}]}
        return [f"data: {json.dumps(chunk)}\r\n\r\n".encode() for chunk in chunks]
    if format == "anthropic":
        return [*map(event_bytes, _anthropic_events(body))]
    return [event_bytes({**event, "sequence_number": number}) for number, event in enumerate(_responses_events(body))]


def event_bytes(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _pieces(text):
    size = max(8, len(text) // 8)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _chat_chunks(body, with_usage):
    head = {"id": body["id"], "object": "chat.completion.chunk", "created": 0, "model": body["model"]}
    choice = body["choices"][0]
    message = choice["message"]
    deltas = [{"role": "assistant"}]
    deltas += [{name: piece} for name in ("reasoning_content", "content") for piece in _pieces(message.get(name) or "")]
    for index, call in enumerate(message.get("tool_calls", ())):
        parts = [{**call, "function": {**call["function"], "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    for delta in deltas:
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield {**head, "choices": [], "usage": body["usage"]}


def _anthropic_events(body):
    usage = {**body["usage"], "output_tokens": 1}
    yield {"type": "message_start", "message": {**body, "content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(body["content"]):
        kind = block["type"]
        if kind == "tool_use":
            start = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in _pieces(json.dumps(block["input"]))]
        else:
            start = dict.fromkeys(block, "") | {"type": kind}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(block[kind])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": body["usage"]}
    yield {"type": "message_stop"}


def _responses_events(body):
    yield {"type": "response.created", "response": {**body, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        at = {"item_id": item["id"], "output_index": index}
        start = {**item, **{name: type(item[name])() for name in ("content", "arguments") if name in item}}
        yield {"type": "response.output_item.added", "output_index": index, "item": start}
        if item["type"] == "function_call":
            for piece in _pieces(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **at, "delta": piece}
            yield {"type": "response.function_call_arguments.done", **at, "arguments": item["arguments"]}
        elif item["type"] == "message":
            at, part = {**at, "content_index": 0}, item["content"][0]
            yield {"type": "response.content_part.added", **at, "part": {**part, "text": ""}}
            for piece in _pieces(part["text"]):
                yield {"type": "response.output_text.delta", **at, "delta": piece, "logprobs": []}
            yield {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **at, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": body}


def error(format, status, message, *, kind="invalid_request_error", code=None):
    """An error in the protocol's own shape."""
    if format == "gemini":
        return Raw(status, {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}})
    if format == "bedrock":
        return Raw(status, {"message": message}, {"x-amzn-errortype": "ValidationException"})
    if format == "anthropic":
        return Raw(status, {"type": "error", "error": {"type": kind, "message": message}})
    return Raw(status, {"error": {"message": message, "type": kind, "param": None, "code": code}})


def overflow(format, tokens, limit_tokens):
    message = {
        "chat": f"This model's maximum context length is {limit_tokens} tokens. "
        f"However, your messages resulted in {tokens} tokens.",
        "anthropic": f"prompt is too long: {tokens} tokens > {limit_tokens} maximum",
        "gemini": f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit_tokens}).",
        "bedrock": "The model returned the following errors: Input is too long for requested model.",
        "responses": "Your input exceeds the context window of this model.",
    }[format]
    return error(format, 400, message, code="context_length_exceeded")
