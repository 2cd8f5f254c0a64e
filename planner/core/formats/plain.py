"""Plain JSON values: private copies, edits that leave the original alone, and hashes."""

import copy
import hashlib
import json
from base64 import b64encode
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from eviction_planner.core.formats.base import Malformed
from eviction_planner.core.formats.message import Path

MAX_DEPTH = 100
_SCALARS = frozenset({str, float, bool, type(None)})
_BLOBS = ("bytes", "redactedContent", "data", "thought_signature", "thoughtSignature")
"""Where boto3 and google-genai hold bytes."""
_MAX_INTEGER_BITS = 4_096
_CHAT_HELPER_FIELDS: Any = {
    "parsed": True,
    "tool_calls": {"__all__": {"index": True, "function": {"parsed_arguments"}}},
}
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class Sealed(dict[str, Any]):
    """A message in plain JSON that nobody will edit. While it is the same object, it need not be compared."""


def plain_copy(value: Any, depth: int = 0) -> Any:
    """A copy made of dicts and lists, with SDK objects and bytes as an SDK would send them. Strings are shared."""
    if type(value) in _SCALARS:
        return value
    if depth > MAX_DEPTH:
        raise Malformed(f"is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict | Mapping):
        if not all(isinstance(key, str) for key in value):
            raise Malformed("has a key that is not a string")
        return {
            key: b64encode(inner).decode() if type(inner) is bytes and key in _BLOBS else plain_copy(inner, depth + 1)
            for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain_copy(inner, depth + 1) for inner in value]
    if isinstance(value, BaseModel):
        return plain_copy(_dump(value), depth)
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        raise Malformed("holds a number too long for JSON")
    if isinstance(value, str | int | float):
        return value
    raise Malformed(f"holds a {type(value).__name__}, which is not JSON. Pass dicts or the SDK's message objects")


def _dump(model: BaseModel) -> Any:
    # The SDKs' parsed and streamed replies have fields of their own, which the API refuses.
    local = getattr(model, "__api_exclude__", None) or _CHAT_HELPER_FIELDS
    fields = model.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude_none=True, exclude=local, warnings=False
    )
    if fields.keys() >= {"role", "content", "usage"}:  # Anthropic's reply is the message and its bill in one
        return {"role": fields["role"], "content": fields["content"]}
    return fields


def snapshot(value: Any, plain: Any) -> Any:
    """What stays equal to `value` until somebody edits it: its plain copy, unless it holds SDK objects."""
    return plain if plain == value else copy.deepcopy(value)


def replaced(value: Any, path: Path, new: Any) -> Any:
    """A copy with `new` at `path`. Only the containers along the path are copied."""
    if not path:
        return new
    edited = value.copy()
    edited[path[0]] = replaced(value[path[0]], path[1:], new) if path[1:] else new
    return edited


def removed(value: Any, path: Path) -> Any:
    holder = at(value, path[:-1]).copy()
    del holder[path[-1]]
    return replaced(value, path[:-1], holder)


def at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value


def canonical(value: Any) -> str:
    """ASCII JSON with sorted keys."""
    return _canonical(value)


def serialise(value: object) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # the quick writer, too, refuses a lone surrogate
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain)
        return text.encode(errors="backslashreplace")  # which writes it as its JSON escape


def _plain(value: BaseModel | datetime) -> object:
    return to_jsonable_python(value) if isinstance(value, datetime) else dict(value)


def hash_of(ascii_text: str) -> str:
    return hashlib.blake2b(ascii_text.encode(), digest_size=16).hexdigest()
