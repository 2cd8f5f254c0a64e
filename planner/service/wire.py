"""JSON as it crosses the wire. A lone surrogate is text in both directions."""

import json

from pydantic_core import from_json
from starlette.responses import JSONResponse

from eviction_planner.core.formats.plain import serialise
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidSettings

MAX_DEPTH = 200
"""The limit that `from_json` has built in."""
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def parse(data: bytes) -> object:
    """Raises ValueError."""
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError:
        pass  # The quick parser refuses half a surrogate pair, which JavaScript leaves wherever it clips a string.
    try:
        document = json.loads(data, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = (value.values() if isinstance(value, dict) else value for value in level)
        level = [child for value in containers if not isinstance(value, str | int | float | None) for child in value]
        if not level:
            return document
    raise ValueError(_TOO_DEEP)


def parse_request(data: bytes) -> Json:
    try:
        document = parse(data)
    except ValueError as error:
        raise InvalidSettings(f"The body cannot be read as JSON: {error}.") from None
    if not isinstance(document, dict):
        raise InvalidSettings("The body must be a JSON object.")
    return document


class JsonReply(JSONResponse):
    def render(self, content: object) -> bytes:
        return serialise(content)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
