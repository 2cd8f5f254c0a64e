"""A request may tell an SDK how to sign in, and a hosted tool's definition the provider. None of that is stored."""

import re
from typing import Any

from eviction_planner.core.models.credentials import MASK, masked
from eviction_planner.schemas.base import Json

_SHOWN_TO_THE_MODEL = re.compile(r"name|description|parameters|format|response|\w*[sS]chema")
"""Part of the prompt, and kept like the messages. A parameter may well be called `password`."""
_CREDENTIAL_FIELD = re.compile(
    r"auth(?!ors?$)|header|secret|passw|credential|cookie|connection_?string|((?<!cache_)key|token|^env)$", re.I
)
_PROMPT_FIELD = re.compile(r"system(_?instruction)?|instructions|input|prompt|prediction|input_examples", re.I)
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


def with_credentials_masked(value: Any, is_credential: bool = False) -> Any:
    """For the fields of a recorded request. Every name keeps its place, so a reader sees where a credential stood."""
    if isinstance(value, dict):
        return {
            name: inner
            if not is_credential and (_SHOWN_TO_THE_MODEL.fullmatch(name) or _PROMPT_FIELD.fullmatch(name))
            else with_credentials_masked(inner, is_credential or bool(_CREDENTIAL_FIELD.search(name)))
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [with_credentials_masked(inner, is_credential) for inner in value]
    if not isinstance(value, str):
        return value
    if is_credential:
        return MASK
    if url := _URL.match(value):
        host = url[1] + url[2]
        return value if value.rstrip("/") == host else f"{host}/{MASK}"
    return masked(value)
