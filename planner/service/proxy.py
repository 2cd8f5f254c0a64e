"""The drop-in proxy: fit a model call, send it on, and learn from the reply. Every other request just passes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial

import anyio
import httpx
from starlette import types
from starlette.requests import Request

from eviction_planner.core.formats.routes import Route, holds_a_history, route_at
from eviction_planner.core.planner import Planner
from eviction_planner.core.task.conversations import Conversations
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.errors import CannotFit, PlannerError, StoreUnavailable
from eviction_planner.service import shadow
from eviction_planner.service.access import access_of
from eviction_planner.service.errors import Refusal
from eviction_planner.service.guard import UNLIMITED_RECEIVE, too_large
from eviction_planner.service.metrics import Metrics
from eviction_planner.service.model_call import Body, Fitted, ModelCall, Passing
from eviction_planner.service.naming import names_in
from eviction_planner.service.reading import ReplyReader, with_readable_encodings
from eviction_planner.service.relay import Relay
from eviction_planner.service.scope import Scope
from eviction_planner.service.unfitted import Notices, Unfitted, encoding_of, obstacle_in
from eviction_planner.service.upstream import TASK_HEADER, RawHeaders, Upstream, forwarded_headers

Ask = Callable[[Body], Awaitable[httpx.Response]]
"""Sends the caller's request upstream, with the given body."""

logger = logging.getLogger(__name__)


class Proxy:
    """An ASGI application for every path that is not the service's own."""

    def __init__(self, planner: Planner, conversations: Conversations, upstream: Upstream, metrics: Metrics) -> None:
        self._planner = planner
        self._conversations = conversations
        self._upstream = upstream
        self._metrics = metrics
        self._notices = Notices()

    async def __call__(self, connection: types.Scope, receive: types.Receive, send: types.Send) -> None:
        request = Request(connection, receive)
        may_be_read = request.method == "POST"
        try:
            scope = access_of(request).harness(request)
        except StoreUnavailable as error:  # the key that keeps callers apart cannot be read
            if "enforce" in self._planner.profiles.modes(None):
                raise
            self._planner.shadow.backlog.pass_over(str(error))
            scope, may_be_read = Scope(""), False
        planner = self._planner.for_harness(scope.harness)
        url, headers = self._upstream.url_for(request, planner.settings), forwarded_headers(request)
        route = route_at(url.path) if may_be_read else None
        if "websocket" in request.headers.get("upgrade", "").lower():
            raise Refusal(426, "no_websockets", "The proxy cannot fit a WebSocket's calls. Send them over HTTP.")
        if planner.profiles.has_shadow and "shadow" in planner.profiles.modes(planner.harness):
            body, whole = upload = await shadow.read_upload(request, planner.settings.max_body_megabytes)
            if await shadow.is_shadow(planner, route, body):
                with self._metrics.observing(planner.harness):
                    await self._shadow(request, planner, scope, route, upload, url, headers, send)
                return
            if whole:
                raise too_large(planner.settings.max_body_megabytes)
        else:
            body = Body(await request.body(), encoding_of(request))
        with _cancelled_on_hang_up(receive):
            if route is None:
                is_history = request.method == "POST" and holds_a_history(body.data)
                passing = Passing(body, Unfitted.UNKNOWN_ROUTE if is_history else None)
            elif obstacle := obstacle_in(request):
                passing = Passing(body, obstacle)
            else:
                call = self._model_call(request, planner, scope, route, body)
                async with self._noting_failure(call):
                    if isinstance(fitted := await self._fit(call), Fitted):
                        ask = partial(self._ask, request.method, url, with_readable_encodings(headers))
                        await self._forward(call, fitted, ask, send)
                        return
                passing = fitted
            async with aclosing(Relay(await self._ask(request.method, url, headers, passing.body))) as relay:
                await relay.pass_on(send, self._notices.headers(passing.unfitted, connection["path"]))

    def _model_call(self, request: Request, planner: Planner, scope: Scope, route: Route, body: Body) -> ModelCall:
        return ModelCall(planner, self._conversations, route, body, scope, names_in(request.scope["headers"]))

    async def _shadow(
        self,
        request: Request,
        planner: Planner,
        scope: Scope,
        route: Route | None,
        upload: shadow.Upload,
        url: httpx.URL,
        headers: RawHeaders,
        send: types.Send,
    ) -> None:
        body, whole = upload
        receive, backlog = request.scope[UNLIMITED_RECEIVE], planner.shadow.backlog
        if whole:
            if route:
                backlog.pass_over(too_large(planner.settings.max_body_megabytes).detail)
            length = [each for each in request.scope["headers"] if each[0] == b"content-length"]
            async with aclosing(Relay(await self._send(request.method, url, [*headers, *length], whole))) as relay:
                with _cancelled_on_hang_up(receive):
                    await relay.pass_on(send, shadow.MODE_HEADERS)
            return
        ask = partial(self._send, request.method, url, headers, body.data)
        notice = partial(self._notices.headers, path=request.scope["path"])
        is_history = route is None and request.method == "POST" and holds_a_history(body.data)
        unfitted = obstacle_in(request) if route else Unfitted.UNKNOWN_ROUTE if is_history else None
        with _cancelled_on_hang_up(receive):
            if route and not (unfitted or route.only_counts):
                call = self._model_call(request, planner, scope, route, body)
                await shadow.follow(call, scope.owner, len(body.data), ask, send, notice)
            else:
                async with aclosing(Relay(await ask())) as relay:
                    await relay.pass_on(send, [*shadow.MODE_HEADERS, *notice(unfitted)])

    @asynccontextmanager
    async def _noting_failure(self, call: ModelCall) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if not call.is_answered:
                with anyio.CancelScope(shield=True):
                    await self._planner.offload(call.note_failure)

    async def _forward(self, call: ModelCall, fitted: Fitted, ask: Ask, send: types.Send) -> None:
        async with self._exchange(call.planner, fitted, ask) as (relay, overflowed):
            deeper = await self._cut_deeper(call, fitted) if overflowed else None
            if deeper is None:
                await relay.pass_on(send, _our_headers(call, fitted.receipt, relay))
                return
        self._metrics.overflow_retries.inc()
        async with self._exchange(call.planner, deeper, ask) as (relay, _):
            await relay.pass_on(send, _our_headers(call, deeper.receipt, relay))

    async def _fit(self, call: ModelCall) -> Fitted | Passing:
        with self._metrics.fitting(call.planner.harness):
            return await self._planner.offload(call.fit)

    async def _cut_deeper(self, call: ModelCall, refused: Fitted) -> Fitted | None:
        """None if nothing more can go. The provider's own error then says best what happened."""
        try:
            deeper = await self._fit(call)
        except CannotFit:
            return None
        return deeper if isinstance(deeper, Fitted) and deeper.body != refused.body else None

    async def _ask(self, method: str, url: httpx.URL, headers: RawHeaders, body: Body) -> httpx.Response:
        if body.encoding == "identity":  # as any body is that we rewrote
            headers = [(name, value) for name, value in headers if name != b"content-encoding"]
        return await self._send(method, url, headers, body.data)

    async def _send(
        self, method: str, url: httpx.URL, headers: RawHeaders, data: bytes | AsyncIterator[bytes]
    ) -> httpx.Response:
        response = await self._upstream.send(method, url, headers, data)
        self._metrics.upstream_replies.labels(response.status_code).inc()
        return response

    @asynccontextmanager
    async def _exchange(self, planner: Planner, fitted: Fitted, ask: Ask) -> AsyncIterator[tuple[Relay, bool]]:
        """The start of the reply, and whether it is an overflow. What the rest tells is recorded however it ends."""
        response = await ask(fitted.body)
        reading = ReplyReader(response.status_code, response.headers)
        refused = False
        try:
            async with aclosing(Relay(response, reading)) as relay:
                await relay.hold()
                refused = reading.error is not None and not reading.answering
                yield relay, refused and await self._learn(planner, fitted.receipt, reading)
        finally:
            if not refused:
                with anyio.CancelScope(shield=True):
                    await self._learn(planner, fitted.receipt, reading)

    async def _learn(self, planner: Planner, receipt: Receipt, reading: ReplyReader) -> bool:
        """Records the usage or the overflow, and says whether it was an overflow."""
        reading.finish()
        try:
            if reading.usage or not reading.error:
                with self._metrics.observing(planner.harness):
                    await planner.offload(planner.record_usage, receipt, reading.usage)
            return reading.error is not None and await planner.offload(planner.overflowed, receipt, reading.error)
        except PlannerError as error:  # the caller has paid for the reply, and gets it
            logger.warning("A reply was passed on but not recorded: %s", error)
            return False


def _our_headers(call: ModelCall, receipt: Receipt, relay: Relay) -> RawHeaders:
    """An answer names its task once a cut is in force. Until then nothing can be recalled, and twins may swap ids."""
    call.is_answered = relay.is_answer
    headers = {"x-evict-tokens": str(receipt.tokens)}
    if receipt.cut_id is not None and call.is_answered:
        headers |= {"x-evict-cut": str(receipt.cut_id), TASK_HEADER: receipt.task_id}
    return [(name.encode(), value.encode()) for name, value in headers.items()]


@contextmanager
def _cancelled_on_hang_up(receive: types.Receive) -> Iterator[None]:
    """The body has been read, so all that the client can still send is its leaving."""
    with anyio.CancelScope() as work:
        listener = asyncio.ensure_future(receive())
        listener.add_done_callback(lambda _: work.cancel())
        try:
            yield
        finally:
            listener.cancel()
