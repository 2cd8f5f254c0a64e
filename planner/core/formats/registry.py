"""Which format a request is in."""

from collections.abc import Iterable

from eviction_planner.core.formats.anthropic import Anthropic
from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.bedrock import Bedrock
from eviction_planner.core.formats.chat import Chat
from eviction_planner.core.formats.gemini import Gemini
from eviction_planner.core.formats.responses import Responses
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidSettings

FORMATS: dict[str, Format] = {each.name: each for each in (Chat(), Bedrock(), Anthropic(), Responses(), Gemini())}


def format_named(name: object) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise InvalidSettings(f"`format` must be one of: {', '.join(FORMATS)}.")
    return FORMATS[name]


def model_named_in(request: Json) -> object:
    return next(filter(None, (request.get(each.model_field) for each in FORMATS.values())), None)


def shown_by(messages: Iterable[object]) -> Format | None:
    """None while every message is plain text, which the OpenAI and Anthropic formats read alike."""
    for message in messages:
        for candidate in FORMATS.values():
            if isinstance(message, dict) and candidate.owns_message(message):
                return candidate
    return None


def format_of(messages: Iterable[object], request: Json, name: str | None = None) -> Format:
    if name is not None:
        return format_named(name)
    return shown_by(messages) or next(
        (each for each in FORMATS.values() if each.owns_request(request)), FORMATS["chat"]
    )
