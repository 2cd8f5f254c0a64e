"""The providers of one command. Each has a path on the proxy, so that a key reaches only the host it was meant for."""

from collections.abc import Mapping
from typing import NamedTuple

import httpx
from starlette.requests import Request

from eviction_planner.schemas.base import FormatName
from eviction_planner.schemas.settings import Settings
from eviction_planner.service.errors import Refusal
from eviction_planner.service.upstream import Upstream, plain_url, url_under

_PREFIX = "/to/"


class Api(NamedTuple):
    """How a provider's SDKs are told where it is."""

    variables: tuple[str, ...]
    formats: tuple[FormatName, ...]
    root_url: str
    path: str = ""
    """What the variables hold beyond the root."""

    def base_url(self, settings: Settings, given: str | None) -> str:
        """`upstream` outranks the address that the command was given, and that the provider's own."""
        root_url = next(filter(None, map(settings.upstreams.get, self.formats)), settings.upstream)
        return f"{root_url.rstrip('/')}{self.path}" if root_url else given or self.root_url + self.path

    def given_in(self, environment: Mapping[str, str]) -> str | None:
        return next(filter(None, map(environment.get, self.variables)), None)


OPENAI = Api(("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("chat", "responses"), "https://api.openai.com", "/v1")
ANTHROPIC = Api(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), ("anthropic",), "https://api.anthropic.com")
GEMINI = Api(("GOOGLE_GEMINI_BASE_URL",), ("gemini",), "https://generativelanguage.googleapis.com")
APIS = OPENAI, ANTHROPIC, GEMINI


class Addresses(Upstream):
    def __init__(self, proxy_url: str, root_urls: list[str]) -> None:
        """`root_urls` are only checked. A provider is reached once `via_proxy` has been asked for it."""
        super().__init__(root_urls)
        self.proxy_url = proxy_url
        self._origins: dict[bytes, httpx.URL] = {}

    def via_proxy(self, base_url: str) -> str:
        """The address to use in its place. One that the proxy cannot stand in for comes back as it is."""
        address, mark, query = base_url.partition("?")
        if "{" in address or (url := plain_url(address)) is None:  # a brace opens a client's own placeholder
            return base_url
        # The host stays in it, since clients tell some providers by that.
        name = f"{url.scheme}.{url.netloc.decode()}".replace("[", "").replace("]", "")
        self._origins[name.encode()] = url.copy_with(path="/")
        return f"{self.proxy_url}{_PREFIX}{name}{url.raw_path.decode().rstrip('/')}{mark}{query}"

    def url_for(self, request: Request, settings: Settings) -> httpx.URL:
        name, _, path = request.scope["raw_path"].removeprefix(_PREFIX.encode()).partition(b"/")
        if name not in self._origins:
            raise Refusal(404, "no_upstream", "This proxy serves only the addresses that `evict run` gave its command.")
        return _as_if_unset(url_under(self._origins[name], b"/" + path, request), request)


def _as_if_unset(url: httpx.URL, request: Request) -> httpx.URL:
    """Where the request would have gone had we named no address, for clients whose default is not the SDKs'."""
    if url.host == "api.openai.com" and "chatgpt-account-id" in request.headers:  # signed in with a subscription
        return url.copy_with(host="chatgpt.com", path=f"/backend-api/codex{url.path.removeprefix('/v1')}")
    if url.host == "api.anthropic.com" and url.path.startswith("/messages"):  # the AI SDK's address ends in /v1
        return url.copy_with(path=f"/v1{url.path}")
    return url
