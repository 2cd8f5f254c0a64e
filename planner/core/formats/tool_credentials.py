"""A hosted tool's definition tells the provider how to sign in to a server. None of that is stored or printed."""

import re
from typing import Any

from eviction_planner.core.models.credentials import masked
from eviction_planner.schemas.base import Json

_SHOWN_TO_THE_MODEL = re.compile(r"name|description|parameters|format|response|\w*[sS]chema")
"""Part of the prompt, and kept like the messages. A parameter may well be called `password`."""
_CREDENTIAL_FIELD = re.compile(r"auth|header|secret|passw|credential|cookie|connection_?string|(key|token|^env)$", re.I)
_URL = re.compile(r"(\w+://)(?:[^/?#]*@)?([^/?#]*)")


def without_credentials(tools: list[Json]) -> list[Json]:
    return [_cleaned(tool) for tool in tools]


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: inner if _SHOWN_TO_THE_MODEL.fullmatch(name) else _cleaned(inner)
            for name, inner in value.items()
            if not _CREDENTIAL_FIELD.search(name)
        }
    if isinstance(value, list):
        return [_cleaned(inner) for inner in value]
    if isinstance(value, str):
        # Only the host stays, since MCP servers also take their key in the path or the query.
        return url[1] + url[2] if (url := _URL.match(value)) else masked(value)
    return value
