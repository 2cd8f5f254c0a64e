"""Why a request that carries a history goes on as it came. The caller is told in a header, and the log once."""

import logging
from enum import Enum

from starlette.requests import Request

from eviction_planner.service import encodings
from eviction_planner.service.upstream import RawHeaders

_SIGNATURE_HEADERS = ("x-amz-content-sha256", "content-digest", "content-md5", "digest")

logger = logging.getLogger(__name__)


class Unfitted(Enum):
    SIGNED_BODY = "its body is signed, and a cut would break the signature. Use an API key, or the library"
    UNKNOWN_ENCODING = "its Content-Encoding is neither gzip nor zstd"
    UNKNOWN_ROUTE = "the proxy does not know the format of this route"
    HELD_BY_PROVIDER = "the provider holds the history"
    WOULD_BE_REFUSED = "it only counts tokens, and the planner would refuse it as a model call"


def encoding_of(request: Request) -> str:
    return request.headers.get("content-encoding", "").strip().lower() or "identity"


def obstacle_in(request: Request) -> Unfitted | None:
    """What the headers alone tell."""
    is_signed = request.headers.get("authorization", "").startswith("AWS4-")
    if is_signed or any(name in request.headers for name in _SIGNATURE_HEADERS):
        return Unfitted.SIGNED_BODY
    return None if encoding_of(request) in encodings.READABLE else Unfitted.UNKNOWN_ENCODING


class Notices:
    def __init__(self) -> None:
        self._logged: set[Unfitted] = set()

    def headers(self, why: Unfitted | None, path: str) -> RawHeaders:
        if why is None:
            return []
        if why not in self._logged:
            self._logged.add(why)
            logger.warning("A request to %.200r passed unfitted: %s. Others like it are not logged.", path, why.value)
        return [(b"x-evict-unfitted", why.name.lower().encode())]
