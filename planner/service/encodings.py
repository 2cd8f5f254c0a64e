"""Compressed request bodies."""

import gzip
import zlib
from compression import zstd
from io import BytesIO

from eviction_planner.core.formats.documents import read_capped
from eviction_planner.service.errors import Refusal

READABLE = ("identity", "gzip", "zstd")


def decoded(body: bytes, encoding: str, max_megabytes: int) -> bytes:
    """The limit holds for the body as it unpacks, and no more than that is ever unpacked."""
    if encoding == "identity":
        return body
    try:
        with (gzip if encoding == "gzip" else zstd).open(BytesIO(body)) as file:
            data = read_capped(file, max_megabytes * 2**20)
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise Refusal(400, "invalid_request", f"The body cannot be read as {encoding}: {error}.") from None
    if len(data) > max_megabytes * 2**20:
        raise Refusal(413, "body_too_large", f"Unpacked, the body is over max_body_megabytes ({max_megabytes}).")
    return data
