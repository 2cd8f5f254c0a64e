"""Passing one reply on, chunk by chunk."""

import asyncio
import logging
from collections.abc import AsyncIterator

import anyio
import httpx
from starlette.types import Send

from eviction_planner.service.reading import ReplyReader
from eviction_planner.service.upstream import RawHeaders, end_to_end

HOLD_SECONDS = 0.5
"""The longest that the start of a reply waits for us to learn whether it is an overflow."""
_MAX_HELD_BYTES = 2**20

logger = logging.getLogger(__name__)


class Relay:
    """Closing it hangs up on the upstream."""

    def __init__(self, response: httpx.Response, reading: ReplyReader | None = None) -> None:
        self._response = response
        self._reading = reading
        self._chunks = self._read()
        self._held = bytearray()
        self._next: asyncio.Future[bytes | None] | None = None
        self._broken = False

    @property
    def is_answer(self) -> bool:
        """As far as the reply has been read."""
        return self._response.status_code < 400 and not (self._reading and self._reading.error)

    async def hold(self) -> None:
        """Reads ahead, sending nothing, until the reply shows itself to be an answer or an error."""
        reading = self._reading
        if reading is None or (self._response.status_code < 400 and not reading.streamed):
            return
        deadline = anyio.current_time() + HOLD_SECONDS
        while not (reading.answering or reading.error) and len(self._held) < _MAX_HELD_BYTES:
            # A read that is still under way at the deadline must not be cancelled: `pass_on` takes it over.
            self._next = asyncio.ensure_future(anext(self._chunks, None))
            await asyncio.wait([self._next], timeout=deadline - anyio.current_time() if reading.streamed else None)
            if not self._next.done() or (chunk := self._next.result()) is None:
                return
            self._held += chunk
            self._next = None

    async def pass_on(self, send: Send, our_headers: RawHeaders) -> None:
        headers = [*end_to_end(self._response.headers.raw), *our_headers]
        await send({"type": "http.response.start", "status": self._response.status_code, "headers": headers})
        if self._held:
            await send({"type": "http.response.body", "body": bytes(self._held), "more_body": True})
        chunk = await (self._next or anext(self._chunks, None))
        while chunk is not None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            chunk = await anext(self._chunks, None)
        if not self._broken:  # else the connection drops, so that half a reply never looks whole
            await send({"type": "http.response.body"})

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._next is not None and self._next.cancel():
                await asyncio.wait([self._next])
            await self._response.aclose()

    async def _read(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.aiter_raw():
                if self._reading:
                    self._reading.add(chunk)
                yield chunk
        except httpx.HTTPError as error:
            logger.warning("The upstream broke off its reply (%s).", type(error).__name__)
            self._broken = True
        if self._reading:
            self._reading.finish()
