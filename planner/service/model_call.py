"""One proxied model call, from the client's bytes to the provider's. It blocks, so it runs off the event loop."""

from typing import NamedTuple

from eviction_planner.core.formats.base import Malformed
from eviction_planner.core.formats.documents import split_request
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.formats.request_fields import is_chained
from eviction_planner.core.planner import OWN_ARGUMENTS, Planner
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.cuts import Cut
from eviction_planner.service.conversations import Conversations
from eviction_planner.service.scope import Scope
from eviction_planner.service.wire import parse_request, serialise

_FORMATS_BY_ENDING: dict[str, FormatName] = {
    "/chat/completions": "chat",
    "/v1/messages": "anthropic",
    "/responses": "responses",
}


class Fitted(NamedTuple):
    body: bytes
    receipt: Receipt
    cut: Cut | None


def format_at(path: str) -> FormatName | None:
    """By the ending, since gateways and Azure put prefixes of their own in front."""
    return next((name for ending, name in _FORMATS_BY_ENDING.items() if path.rstrip("/").endswith(ending)), None)


class ModelCall:
    def __init__(
        self,
        planner: Planner,
        conversations: Conversations,
        format: FormatName,
        raw: bytes,
        scope: Scope,
        task_name: str,
    ) -> None:
        self._planner = planner
        self._conversations = conversations
        self._format = FORMATS[format]
        self._raw = raw
        self._scope = scope
        self._task_id = scope.task_id(task_name) if task_name else None

    def fit(self) -> Fitted | None:
        """None where the request holds no history of its own to fit."""
        body = parse_request(self._raw)
        field = self._format.messages_field
        if self._format.messages_are_optional and (not body.get(field) or is_chained(body)):
            return None
        messages, _ = split_request({field: body.get(field)})
        self._task_id = self._task_id or self._recognise(messages)

        # A field that is named like an argument of ours is the provider's business, and goes round the planner.
        aside = {name: body[name] for name in OWN_ARGUMENTS - {field} if name in body}
        fields = {name: value for name, value in body.items() if name != field and name not in aside}
        fit = self._planner.fit(messages, task_id=self._task_id, format=self._format.name, **fields)

        sent = {name: value for name, value in body.items() if value is None} | fit.request | aside
        if "model" not in body:
            sent.pop("model", None)  # ours, from the settings
        untouched = sent == body | {field: messages}
        return Fitted(self._raw if untouched else serialise(sent), fit.receipt, fit.cut)

    def _recognise(self, messages: list[Json]) -> str:
        try:
            return self._conversations.recognise(self._scope, self._format, messages)
        except Malformed:
            return self._scope.task_id("malformed")  # `fit` refuses it, and names the place
