"""Telling "the request is too long" from a provider's other errors."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_MAX_DEPTH = 5
_MAX_CHARACTERS = 4_000
"""Of one text. A provider names the cause first, and what follows may be an echo of the request."""

# Where an exception, a body or a stream's event holds its cause.
_STATUS_FIELDS = ("status_code", "status", "code")
_FIELDS = (
    *_STATUS_FIELDS,
    *("type", "message", "detail", "stop_reason", "body", "error", "response", "delta"),
    *("Error", "Code", "Message", "stopReason"),  # Bedrock
    *("n_prompt_tokens", "n_ctx"),  # llama.cpp
)

_THROTTLED = re.compile(
    r"throttl|rate.?limit|too many (requests|tokens, please wait)|tokens per (min|day)|resource.?exhausted|quota"
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|context_?window_?exceeded|exceed_context_size"
    r"|maximum (context|prompt) length|(prompt|input) is too long"
    r"|exceeds? (the |this )?(model's |available |maximum )*context (window|size|limit|length)"
    r"|context length is only|reduce the length of the messages|exceeded max context length|context_?overflow"
    r"|max allowed size for many-image requests|too much media"
    r"|input token count.{0,40}exceeds the maximum|longer than the (maximum model|model's context) length"
    r"|input tokens exceed the configured limit"
)
_TOO_LARGE = re.compile(r"status=413|request_too_large|(entity|payload|content) too large|request payload size exceeds")

_NUMBER = r"(\d{1,3}(?:,\d{3}){1,3}|\d{1,10})"
_SIZE = (
    rf"{_NUMBER} (?:in the messages|input tokens|in your prompt)",
    rf"(?:resulted in|requested(?: about)?|too long:|contains|context limit:) {_NUMBER}",
    rf"(?:token count|request|input|prompt) \((?:length )?{_NUMBER}",
    rf"n_prompt_tokens\W+{_NUMBER}",
)
_LIMIT = (
    rf"(?:(?:context|prompt|model) length (?:is|of)(?: only)?|configured limit of) {_NUMBER}",
    rf"{_NUMBER} maximum",
    rf"context limit: [\d +]+> {_NUMBER}",
    rf"(?:allowed|context size|context length) \(?{_NUMBER}",
    rf"n_ctx\W+{_NUMBER}",
)
_REPLY = (rf"tokens'? is too large: {_NUMBER}", rf"{_NUMBER} (?:in the completion|in the output|output tokens)")


class Overflow(NamedTuple):
    tokens: int | None
    """The provider's count of the prompt, if it gave one."""
    limit_tokens: int | None
    in_bytes: bool = False
    """Whether the body's size was refused, which says nothing of the window."""


def read_overflow(error: object) -> Overflow | None:
    """What an exception, an error body, a stream's event or a text says of an overflow. None for any other error."""
    text = "\n".join(_causes(error)).lower()
    if "status=429" in text or _THROTTLED.search(text):
        return None
    if not _TOO_LONG.search(text):
        return Overflow(None, None, in_bytes=True) if _TOO_LARGE.search(text) else None
    overflow = Overflow(_first_number(_SIZE, text), _first_number(_LIMIT, text))
    reply_tokens = _first_number(_REPLY, text)
    if reply_tokens and overflow.limit_tokens and reply_tokens >= overflow.limit_tokens:
        return None  # the output limit alone fills the window, and no cut would help
    return overflow


def _causes(error: object, depth: int = 0) -> Iterator[str]:
    if error is None or depth > _MAX_DEPTH:
        return
    if isinstance(error, bytes):
        error = error[:_MAX_CHARACTERS].decode(errors="replace")
    if isinstance(error, str):
        yield error[:_MAX_CHARACTERS]
        return
    if isinstance(error, BaseException):
        yield f"{type(error).__name__}: {str(error)[:_MAX_CHARACTERS]}"
        yield from _causes(error.__cause__, depth + 1)
    if isinstance(error, list):  # Gemini's compatible route wraps its error in one
        yield from _causes(error[0] if error else None, depth + 1)
    for name in _FIELDS:
        value = error.get(name) if isinstance(error, Mapping) else getattr(error, name, None)
        if isinstance(value, int) and value.bit_length() < 64:
            yield f"{'status' if name in _STATUS_FIELDS else name}={value}"
        else:
            yield from _causes(value, depth + 1)


def _first_number(patterns: tuple[str, ...], text: str) -> int | None:
    for pattern in patterns:
        if match := re.search(pattern, text):
            return int(match[1].replace(",", "")) or None
    return None
