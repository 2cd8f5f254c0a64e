"""The providers that the proxy talks to, and which headers cross in each direction."""

import re
from collections.abc import AsyncIterable, Iterable

import httpx
from starlette.requests import Request

from eviction_planner.core.formats.routes import format_of_caller, route_at
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.settings import Settings
from eviction_planner.service.access import COOKIE, TOKEN_HEADER, access_of
from eviction_planner.service.errors import Refusal

TASK_HEADER = "x-task-id"
NAMING_HEADERS = (TASK_HEADER, "x-parent-task-id", "x-evict-user")
RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
    *(b"te", b"trailer", b"transfer-encoding", b"upgrade"),
}
_NOT_FORWARDED = {b"host", b"content-length", b"expect", TOKEN_HEADER.encode(), *map(str.encode, NAMING_HEADERS)}
# Servers differ in what they take for a separator, and some decode twice.
_PARENT_SEGMENT = re.compile(r"(/|\\|%2f|%5c)(\.|%2e){2}($|[/\\;%\s\x00?#])", re.IGNORECASE)
_CONNECT_SECONDS = 10


class Upstream:
    def __init__(self, root_urls: Iterable[str]) -> None:
        self._roots = {each: _checked(each) for each in root_urls}
        # No read timeout: a model may think for many minutes, and the caller's own timeout hangs up for us.
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
        )

    def url_for(self, request: Request, settings: Settings) -> httpx.URL:
        """The request's own path and query, under the root for its format."""
        return url_under(self._roots[_root_url(request, settings)], request.scope["raw_path"], request)

    async def send(
        self, method: str, url: httpx.URL, headers: RawHeaders, body: bytes | AsyncIterable[bytes]
    ) -> httpx.Response:
        """Returns once the head of the reply is in. The caller closes it."""
        # Built apart from the client, which would add its own headers and other callers' cookies.
        request = httpx.Request(method, url, headers=headers, content=body)
        try:
            response = await self._client.send(request, stream=True)
        except httpx.HTTPError as error:
            # Only the kind: the text may quote a header.
            raise Refusal(502, "upstream_failed", f"The upstream did not answer ({type(error).__name__}).") from None
        self._client.cookies.clear()
        return response

    async def close(self) -> None:
        await self._client.aclose()


def url_under(root: httpx.URL, path: bytes, request: Request) -> httpx.URL:
    """`path` is the request's, or its end."""
    query = request.scope["query_string"]
    if not path.startswith(b"/") or _PARENT_SEGMENT.search(request.scope["path"]):
        raise Refusal(400, "invalid_path", "The path must start with a slash and may not hold `..`.")
    try:
        return root.copy_with(raw_path=root.raw_path.rstrip(b"/") + path + (query and b"?" + query))
    except httpx.InvalidURL, UnicodeError:
        raise Refusal(400, "invalid_path", "The path or the query is not a valid URL.") from None


def root_urls_in(settings: Settings) -> list[str]:
    return [*filter(None, [settings.upstream]), *settings.upstreams.values()]


def _root_url(request: Request, settings: Settings) -> str:
    """A request is never sent to another format's upstream, which would then have its key."""
    format = format_of_caller(request.scope["path"], request.headers)
    if root_url := settings.upstreams.get(format) or settings.upstream:
        return root_url
    if format == "chat" and route_at(request.scope["path"]) is None and "responses" in settings.upstreams:
        return settings.upstreams["responses"]  # the rest of the same API, such as /v1/models
    raise Refusal(404, "no_upstream", f"There is no upstream for {format} requests. Set upstreams.{format}.")


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """Without the headers that describe one connection."""
    lowered = [(name.lower(), value) for name, value in headers]
    listed = {part.strip() for name, value in lowered if name == b"connection" for part in value.lower().split(b",")}
    return [(name, value) for name, value in lowered if name not in _HOP_BY_HOP and name not in listed]


def forwarded_headers(request: Request) -> RawHeaders:
    """All of the caller's, but for our own tokens and cookie, wherever they stand."""
    access = access_of(request)
    forwarded = []
    for name, value in end_to_end(request.scope["headers"]):
        if name in _NOT_FORWARDED or access.is_ours(value.decode("latin-1")):
            continue
        if name == b"cookie":
            value = b";".join(pair for pair in value.split(b";") if not pair.strip().startswith(f"{COOKIE}=".encode()))
            if not (value := value.strip()):
                continue
        forwarded.append((name, value))
    return forwarded


def plain_url(text: str) -> httpx.URL | None:
    """None unless it is HTTP, with a host and at most a path."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL, UnicodeError:
        return None
    return (
        url
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query or url.fragment)
        else None
    )


def _checked(root_url: str) -> httpx.URL:
    if (url := plain_url(root_url)) is None:
        raise InvalidSettings(
            "The upstream must be a root URL such as https://api.openai.com, with no credentials and no query."
        )
    return url
