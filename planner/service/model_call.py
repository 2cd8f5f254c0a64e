"""One proxied model call, from the client's bytes to the provider's. It blocks, so it runs off the event loop."""

from typing import NamedTuple

from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.documents import split_request
from eviction_planner.core.formats.plain import serialise
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.formats.request_fields import is_chained
from eviction_planner.core.planner import OWN_ARGUMENTS, Planner
from eviction_planner.core.task.conversations import Conversation, Conversations
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.cuts import Cut
from eviction_planner.service.scope import Scope
from eviction_planner.service.wire import parse_request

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
        self._task_name = task_name
        self.is_answered = False
        self._unnamed: Conversation | None = None

    def fit(self) -> Fitted | None:
        """None where the request holds no history of its own to fit."""
        body = parse_request(self._raw)
        field = self._format.messages_field
        if self._format.messages_are_optional and (not body.get(field) or is_chained(body)):
            return None
        messages, _ = split_request({field: body.get(field)})

        # A field that is named like an argument of ours is the provider's business, and goes round the planner.
        aside = {name: body[name] for name in OWN_ARGUMENTS - {field} if name in body}
        fields = {name: value for name, value in body.items() if name != field and name not in aside}
        fit = self._fit_task(messages, fields)

        sent = {name: value for name, value in body.items() if value is None} | fit.request | aside
        if "model" not in body:
            sent.pop("model", None)  # ours, from the settings
        untouched = sent == body | {field: messages}
        return Fitted(self._raw if untouched else serialise(sent), fit.receipt, fit.cut)

    def note_failure(self) -> None:
        if self._unnamed:
            self._conversations.note_failure(self._unnamed)

    def _fit_task(self, messages: list[Json], fields: Json) -> Fit:
        scope, arguments = self._scope, {"messages": messages, "format": self._format.name, **fields}
        if self._task_name:
            return fit_named(self._planner, self._conversations, scope, arguments | {"task_id": self._task_name})
        if self._unnamed is None:
            self._unnamed = self._conversations.recognise(scope.owner, self._format.name, messages, scope.task_id)
        return self._conversations.fit(self._unnamed, lambda task_id: self._planner.fit(task_id=task_id, **arguments))


def fit_named(planner: Planner, conversations: Conversations, scope: Scope, arguments: Json) -> Fit:
    """`planner.fit` for a task that the caller has named. Its run goes on when the provider credential changes."""
    task_id, settings = scope.task_id(arguments["task_id"]), planner.settings
    has_cap = settings.max_run_tokens is not None or settings.max_run_cost is not None
    if has_cap and (run := scope.run_of(task_id)):
        conversations.carry_over(task_id, run, arguments["format"], arguments["messages"])
    stored: Json = arguments | {"task_id": task_id}
    return planner.fit(**stored)
