"""Which of the providers' HTTP routes carry a history, and in what format."""

import re
from collections.abc import Container
from typing import NamedTuple

from eviction_planner.schemas.base import FormatName


class Route(NamedTuple):
    format: FormatName
    only_counts: bool = False
    """Whether it asks for the request's size, and calls no model."""
    model: str | None = None
    """Where the path names it."""


# By the ending, since gateways and Azure put prefixes of their own in front. Then the format, whether the route only
# counts, and the model's name from the path.
_ROUTES: tuple[tuple[str, FormatName, bool, str], ...] = (
    (r"/chat/completions", "chat", False, ""),
    (r"/v1/messages", "anthropic", False, ""),
    (r"/v1/messages/count_tokens|/anthropic/models/count-tokens:rawPredict", "anthropic", True, ""),
    (r"/anthropic/models/([^/:]{1,200}):(?:raw|streamRaw)Predict", "anthropic", False, r"vertex_ai/\1"),
    (r"/model/(.{0,200}claude[^/]{0,100})/invoke(?:-with-response-stream)?", "anthropic", False, r"bedrock/\1"),
    (r"/responses(?:/compact)?", "responses", False, ""),
    (r"/responses/input_tokens", "responses", True, ""),
    (r"/models/([^/:]{1,200}):(?:generate|streamGenerate)Content", "gemini", False, r"\1"),
    (r"/models/([^/:]{1,200}):countTokens", "gemini", True, r"\1"),
    (r"/model/(.{1,300})/converse(?:-stream)?", "bedrock", False, r"bedrock/\1"),
)
_HISTORY = re.compile(rb'"(?:messages|contents|input)"\s*:\s*\[\s*\{')


def route_at(path: str) -> Route | None:
    for ending, format, only_counts, model in _ROUTES:
        if match := re.search(rf"(?:{ending})/?$", path):
            return Route(format, only_counts, match.expand(model) or None)
    return None


def format_of_caller(path: str, headers: Container[str]) -> FormatName:
    """For any path, also one that carries no history."""
    if route := route_at(path):
        return route.format
    if "x-goog-api-key" in headers or re.search(r"/v1(?:beta|alpha)\d?/", path):
        return "gemini"
    if "x-amz-date" in headers or path.startswith("/model/"):
        return "bedrock"
    return "anthropic" if "anthropic-version" in headers or "/v1/messages" in path else "chat"


def holds_a_history(body: bytes) -> bool:
    """At a glance, for a route that we do not know."""
    return bool(_HISTORY.search(body))
