"""One proxied model call, from the client's bytes to the provider's. It blocks, so it runs off the event loop."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from eviction_planner.core.fit import Fit, Preview
from eviction_planner.core.formats.documents import split_request
from eviction_planner.core.formats.plain import serialise
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.formats.request_fields import is_chained
from eviction_planner.core.formats.routes import Route, holds_a_history
from eviction_planner.core.planner import OWN_ARGUMENTS, Planner
from eviction_planner.core.task.conversations import Conversation, Conversations
from eviction_planner.core.task.openings import is_main_conversation
from eviction_planner.core.task.sharing import TaskIsShared, shared
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.cuts import Cut
from eviction_planner.schemas.errors import PlannerError
from eviction_planner.service.encodings import decoded
from eviction_planner.service.naming import Names
from eviction_planner.service.scope import Scope
from eviction_planner.service.unfitted import Unfitted
from eviction_planner.service.wire import parse_request


class Body(NamedTuple):
    data: bytes
    encoding: str = "identity"


class Fitted(NamedTuple):
    body: Body
    receipt: Receipt
    cut: Cut | None


class Passing(NamedTuple):
    """A request whose reply has nothing to teach us."""

    body: Body
    unfitted: Unfitted | None = None
    cut: Cut | None = None


class ModelCall:
    def __init__(
        self, planner: Planner, conversations: Conversations, route: Route, body: Body, scope: Scope, names: Names
    ) -> None:
        self.planner = planner
        self._conversations = conversations
        self._route, self._format = route, FORMATS[route.format]
        self._body = body
        self._scope = scope
        self._names = names
        self._task_name = names.task or names.session
        self._kin = f"{scope.owner} {names.session}" if names.session else scope.owner
        """Among whose requests an unnamed one is recognised."""
        self.is_answered = False
        self._unnamed: Conversation | None = None

    def fit(self) -> Fitted | Passing:
        data = decoded(*self._body, self.planner.settings.max_body_megabytes)
        body, field = parse_request(data), self._format.messages_field
        if is_chained(body) and not (self._task_name and body.get(field)):  # a named run is still billed
            return Passing(self._body, Unfitted.HELD_BY_PROVIDER)
        if not body.get(field) and (self._format.messages_are_optional or self._route.only_counts):
            return Passing(self._body, Unfitted.UNKNOWN_ROUTE if holds_a_history(data) else None)
        messages, _ = split_request({field: body.get(field)})

        # A field that is named like an argument of ours is the provider's business, and goes round the planner.
        aside = {name: body[name] for name in OWN_ARGUMENTS - {field} if name in body}
        fields = {name: value for name, value in body.items() if name != field and name not in aside}
        arguments = fields | {"messages": messages, "format": self._format.name}
        if self._is_aside(messages, fields):
            self._task_name, self._names = "", self._names._replace(parent_task=self._names.session)
        if self._names.parent_task:
            arguments["parent_task_id"] = self._scope.task_id(self._names.parent_task)
        if self._names.user:
            arguments["user_id"] = self._names.user
        if self._route.model:
            arguments["model"] = self._route.model
        if self._route.only_counts:
            try:
                preview = self._preview(arguments)
            except PlannerError:  # the count may be what tells the caller so
                return Passing(self._body, Unfitted.WOULD_BE_REFUSED)
            return Passing(self._rewritten(body, messages, body | {field: preview.messages}), cut=preview.cut)

        fit = self._in_its_task(self.planner.fit, arguments | {"sent_as": body})
        if fit.receipt.shadow:
            return Fitted(self._body, fit.receipt, None)
        changes = {name: value for name, value in fit.request.items() if name != self._format.model_field}
        return Fitted(self._rewritten(body, messages, body | changes), fit.receipt, fit.cut)

    def note_failure(self) -> None:
        if self._unnamed:
            self._conversations.note_failure(self._unnamed)

    def _is_aside(self, messages: list[Json], request: Json) -> bool:
        """Whether it only shares a session with the main conversation. It is then a sub-agent with no name."""
        if not (self._names.session and self._task_name) or is_chained(request):
            return False
        store, task_id = self.planner.store, self._scope.task_id(self._task_name)
        is_known, is_sent = partial(self._known_task, messages), not self._route.only_counts
        return not is_main_conversation(store, task_id, self._format, messages, request, is_known, is_sent=is_sent)

    def _known_task(self, messages: list[Json]) -> str | None:
        return self._conversations.task_of(self._kin, self._format.name, messages)

    def _stored_id(self, name: str) -> str:
        """Of a task that we have named."""
        return self._scope.task_id(f"{self._names.session}/{name}" if self._names.session else name)

    def _rewritten(self, body: Json, messages: list[Json], sent: Json) -> Body:
        return self._body if sent == body | {self._format.messages_field: messages} else Body(serialise(sent))

    def _preview(self, arguments: Json) -> Preview:
        """What is counted may never be sent, so it moves its conversation on only if it needs a cut."""
        if not self._task_name:
            task_id = self._known_task(arguments["messages"])
            with suppress(TaskIsShared), shared(True):
                return self.planner.preview(task_id=task_id or self._stored_id("auto-count"), **arguments)
        return self._in_its_task(self.planner.preview, arguments)

    def _in_its_task[T: Fit | Preview](self, fit: Callable[..., T], arguments: Json) -> T:
        scope, conversations = self._scope, self._conversations
        if self._task_name:
            return fit_named(self.planner, conversations, scope, arguments | {"task_id": self._task_name}, fit)
        if self._unnamed is None:
            self._unnamed = conversations.recognise(
                self._kin, self._format.name, arguments["messages"], self._stored_id
            )
        return conversations.fit(self._unnamed, lambda task_id: fit(task_id=task_id, **arguments))


def fit_named[T](
    planner: Planner, conversations: Conversations, scope: Scope, arguments: Json, fit: Callable[..., T]
) -> T:
    """`fit` for a task that the caller has named. Its run goes on when the provider credential changes."""
    task_id = scope.task_id(arguments["task_id"])
    if (run := scope.run_of(task_id)) and planner.settings_for(arguments).has_cap:
        conversations.carry_over(task_id, run, arguments["format"], arguments["messages"])
    return fit(**arguments | {"task_id": task_id})
