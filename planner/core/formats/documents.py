"""Reading a history from a file."""

import gzip
import json
import sys
import zlib
from compression import zstd
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import Any

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory

MAX_FILE_BYTES = 512 * 2**20
_MESSAGES_FIELDS = ("messages", "input", "contents")
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def name_of(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_json(path: str | Path) -> object:
    """One JSON value, or a list of them for JSON Lines. It may be in gzip or zstd, and "-" is standard input."""
    name = name_of(path)
    try:
        data = _read_bytes(path)
        if len(data) > MAX_FILE_BYTES:
            raise InvalidHistory(f"{name} is over the limit of {MAX_FILE_BYTES // 2**20} MB.")
        values = _parse(data.decode(json.detect_encoding(data), "surrogatepass"))
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise InvalidHistory(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeDecodeError as error:
        raise InvalidHistory(f"{name} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except RecursionError:
        raise InvalidHistory(f"{name} is nested too deeply.") from None
    except ValueError as error:
        raise InvalidHistory(f"{name} is not JSON or JSON Lines: {error}.") from None
    if not values:
        raise InvalidHistory(f"{name} is empty.")
    return values[0] if len(values) == 1 else values


def _read_bytes(path: str | Path) -> bytes:
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as file:
        data = read_capped(file, MAX_FILE_BYTES)
    if data.startswith(_ZSTD_MAGIC):
        return read_capped(zstd.ZstdFile(BytesIO(data)), MAX_FILE_BYTES)
    return read_capped(gzip.GzipFile(fileobj=BytesIO(data)), MAX_FILE_BYTES) if data.startswith(_GZIP_MAGIC) else data


def read_capped(file: Any, max_bytes: int) -> bytes:
    """Stops soon after `max_bytes`. In pieces, since one `read` with the limit as its size would reserve all of it."""
    data = BytesIO()
    while data.tell() <= max_bytes and (piece := file.read(2**20)):
        data.write(piece)
    return data.getvalue()


def _parse(text: str) -> list[object]:
    decoder, end = json.JSONDecoder(), 0
    values: list[object] = []
    while True:
        while end < len(text) and text[end].isspace():
            end += 1
        if end == len(text):
            return values
        value, end = decoder.raw_decode(text, end)
        values.append(value)


def split_request(document: Any) -> tuple[list[Any], Json]:
    """The messages of a bare list or of a request, and the request's other fields."""
    if isinstance(document, list):
        return document, {}
    fields = dict(document) if isinstance(document, dict) else {}
    messages = fields.pop(next((name for name in _MESSAGES_FIELDS if name in fields), ""), None)
    if isinstance(messages, list):
        return messages, fields
    if "role" in fields:  # JSON Lines with one line
        return [document], {}
    if isinstance(messages, str) and "input" in document:
        return [{"type": "message", "role": "user", "content": messages}], fields
    raise InvalidHistory(
        "Expected a list of messages, or an object with such a list in `messages`, `input` or `contents`."
    )
