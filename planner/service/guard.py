"""What every request passes first, and the headers that every reply carries."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eviction_planner.service.errors import Refusal, error_reply

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
UNLIMITED_RECEIVE = "evict.receive"
"""In the ASGI scope, for shadow mode, which passes on a body of any size without holding it."""
_DEFAULT_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "same-origin", "cache-control": "no-store"}


class Guard:
    """Refuses foreign Host headers, cross-site requests and bodies past the limit."""

    def __init__(self, app: ASGIApp, *, hosts: Iterable[str], max_body_megabytes: int, has_shadow: bool) -> None:
        self._app, self._has_shadow = app, has_shadow
        self._hosts = {"localhost", "127.0.0.1", "::1", *(host.lower() for host in hosts)}
        self._max_body_megabytes = max_body_megabytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            self._check_size(stated_bytes)
            message = await receive()
            received_bytes += len(message.get("body", b""))
            self._check_size(received_bytes)
            return message

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in ({"content-security-policy": CONTENT_SECURITY_POLICY} | _DEFAULT_HEADERS).items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        stated_bytes = int(request.headers.get("content-length", 0))
        try:
            self._check_host(request)
            _check_site(request)
            if not self._has_shadow:  # else it is refused only once a route reads it
                self._check_size(stated_bytes)
        except Refusal as refusal:
            return await (await error_reply(request, refusal))(scope, receive, send_with_policy)
        scope[UNLIMITED_RECEIVE] = receive
        return await self._app(scope, receive_within_limit, send_with_policy)

    def _check_host(self, request: Request) -> None:
        """A page whose name was pointed at this machine still sends that name. A probe sends our own address."""
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname
        except ValueError:
            host = None
        own_address, _ = request.scope.get("server") or ("", 0)
        if host not in self._hosts and host != own_address:
            raise Refusal(400, "foreign_host", "The Host header does not name this service. See allowed_hosts.")

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > self._max_body_megabytes * 2**20:
            raise too_large(self._max_body_megabytes)


def too_large(max_body_megabytes: int) -> Refusal:
    return Refusal(413, "body_too_large", f"The body is over max_body_megabytes ({max_body_megabytes}).")


def _check_site(request: Request) -> None:
    """Another site may link to a page, and nothing more. Clients that are not browsers send neither header."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        followed_link = request.method == "GET" and headers.get("sec-fetch-mode") == "navigate"
        foreign = headers["sec-fetch-site"] not in ("same-origin", "none") and not followed_link
    else:
        foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]
    if foreign:
        raise Refusal(403, "cross_site", "Requests from another site's pages are refused.")
