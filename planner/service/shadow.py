"""The proxy in shadow mode: the caller's bytes go on at once, and the planner reads them on the side."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import NamedTuple

import httpx
from pydantic_core import from_json
from starlette.requests import Request
from starlette.types import Send

from eviction_planner.core.formats.registry import model_named_in
from eviction_planner.core.formats.routes import Route
from eviction_planner.core.planner import Planner
from eviction_planner.core.shadow.deferred import DeferredCall
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.service.encodings import decoded
from eviction_planner.service.errors import Refusal
from eviction_planner.service.guard import UNLIMITED_RECEIVE
from eviction_planner.service.model_call import Body, Fitted, ModelCall
from eviction_planner.service.reading import ReplyReader
from eviction_planner.service.relay import Relay
from eviction_planner.service.unfitted import Unfitted, encoding_of
from eviction_planner.service.wire import parse_request

MODE_HEADERS = [(b"x-evict-mode", b"shadow")]


class Upload(NamedTuple):
    body: Body
    whole: AsyncIterator[bytes] | None = None
    """For one past the limit, of which `body` is only the start."""


async def read_upload(request: Request, max_megabytes: int) -> Upload:
    chunks, held = Request(request.scope, request.scope[UNLIMITED_RECEIVE]).stream(), bytearray()
    async for chunk in chunks:
        held += chunk
        if len(held) > max_megabytes * 2**20:
            return Upload(body := Body(bytes(held), encoding_of(request)), _joined(body.data, chunks))
    return Upload(Body(bytes(held), encoding_of(request)))


async def _joined(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield start
    async for chunk in rest:
        yield chunk


async def is_shadow(planner: Planner, route: Route | None, body: Body) -> bool:
    """The body is read first only where the models' tables differ in their mode."""
    if len(planner.profiles.modes(planner.harness)) == 1 or route is None or route.model:
        return planner.is_shadow(route and route.model)
    return planner.is_shadow(await planner.offload(_model_in, body, planner.settings.max_body_megabytes))


def _model_in(body: Body, max_megabytes: int) -> object:
    """A body that breaks off may still have named its model."""
    with suppress(Refusal, ValueError):
        data = decoded(*body, max_megabytes)
        with suppress(InvalidSettings):
            return model_named_in(parse_request(data))
        start = from_json(data, allow_partial=True)
        return isinstance(start, dict) and model_named_in(start)
    return None


async def follow(
    call: ModelCall,
    caller: str,
    size_bytes: int,
    ask: Callable[[], Awaitable[httpx.Response]],
    send: Send,
    note_unfitted: Callable[[Unfitted | None], object],
) -> None:
    """Passes a model call and its reply on. What the reply tells is recorded however it ends."""

    def fit() -> Receipt | None:
        try:
            fitted = call.fit()
        except Refusal as refusal:
            raise InvalidSettings(refusal.detail) from None
        if isinstance(fitted, Fitted):
            return fitted.receipt
        note_unfitted(fitted.unfitted)
        return None

    def learn(receipt: Receipt) -> None:
        if not call.is_answered:
            call.note_failure()
        if reading:
            reading.finish()
            if reading.usage or not reading.error:
                call.planner.record_usage(receipt, reading.usage)
            if reading.error:
                call.planner.overflowed(receipt, reading.error)

    deferred, reading = DeferredCall(call.planner, caller, fit, size_bytes), None
    try:
        response = await ask()
        reading = ReplyReader(response.status_code, response.headers)
        async with aclosing(Relay(response, reading)) as relay:
            call.is_answered = relay.is_answer
            await relay.pass_on(send, MODE_HEADERS)
            call.is_answered = relay.is_answer
    finally:
        deferred.then(learn)
