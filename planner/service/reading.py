"""What a model's reply says of usage and errors, read from its bytes as they pass."""

import re
import zlib
from collections.abc import Callable, Mapping
from compression import zstd
from contextlib import suppress
from functools import partial

import brotli

from eviction_planner.core.models.usage import StreamUsage
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Usage
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.service.upstream import RawHeaders
from eviction_planner.service.wire import parse

_MAX_BYTES = 64 * 2**20
"""Of a whole reply, or of one event. A larger one passes unread."""
_READABLE_ENCODINGS = (b"gzip", b"deflate", b"identity")
_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32
_PREAMBLE = ("response.created", "response.queued", "response.in_progress", "ping", "keepalive")
_OF_INTEREST = re.compile(rb'"usage\w*"\s*:\s*\{|"error"|"response\.failed"')


class ReplyReader:
    """Never raises: a reply that makes no sense to us is still the caller's."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        self.streamed = status < 400 and headers.get("content-type", "").startswith("text/event-stream")
        self.error: Json | None = None
        self.answering = False
        """Whether a stream is past its preamble, and so was accepted."""
        self._status = status
        self._usage = StreamUsage()
        self._unread = bytearray()
        self._lost = False
        self._inflate = _inflater(headers.get("content-encoding", "identity").strip().lower())

    @property
    def usage(self) -> Usage | None:
        return self._usage.usage

    def add(self, chunk: bytes) -> None:
        if self._lost:
            return
        try:
            data = self._inflate(chunk)
        except zlib.error, zstd.ZstdError, brotli.error, EOFError:
            self._give_up()
            return
        self._unread += data
        if len(self._unread) >= _MAX_BYTES:
            self._give_up()
        elif self.streamed and b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._read_line(line)

    def finish(self) -> None:
        """Reads what is left. It may be called again."""
        rest, self._unread = self._unread, bytearray()
        if self.streamed:
            self._read_line(rest)
        elif self._status < 400:
            whole = _parsed(rest)
            for event in whole if isinstance(whole, list) else [whole]:  # Gemini's stream, without `alt=sse`
                self._read_event(event)
        elif self.error is None:
            self.error = {"status": self._status, "body": _parsed(rest) or bytes(rest)}

    def _give_up(self) -> None:
        self._lost = self.answering = True
        self._unread.clear()

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:") and (not self.answering or _OF_INTEREST.search(line)):
            self._read_event(_parsed(line[5:]))

    def _read_event(self, event: object) -> None:
        if not isinstance(event, dict):
            return
        if event.get("error") or event.get("type") in ("error", "response.failed"):
            self.error = self.error or event
        elif event.get("type") not in _PREAMBLE and self.error is None:
            self.answering = True
        with suppress(InvalidSettings):
            self._usage.add(event)


def _inflater(encoding: str) -> Callable[[bytes], bytes]:
    """Shadow mode leaves Accept-Encoding as it came, so a reply may be in any that clients offer."""
    if encoding == "identity":
        return bytes
    if encoding == "br":
        return partial(brotli.Decompressor().process, output_buffer_limit=_MAX_BYTES)
    inflater = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(_GZIP_OR_DEFLATE)
    return partial(inflater.decompress, max_length=_MAX_BYTES)


def with_readable_encodings(headers: RawHeaders) -> RawHeaders:
    """Narrows Accept-Encoding to what can always be read, chunk by chunk."""
    return [(name, _readable(value) if name == b"accept-encoding" else value) for name, value in headers]


def _readable(accepted: bytes) -> bytes:
    offers = [offer for offer in accepted.split(b",") if offer.strip().lower().startswith(_READABLE_ENCODINGS)]
    return b",".join(offers).strip() or b"identity"


def _parsed(data: bytearray) -> object:
    with suppress(ValueError):
        return parse(bytes(data))
    return None
