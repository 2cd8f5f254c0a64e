"""What `fit` does in shadow mode: it copies the call, hands the copy to the backlog, and returns what came."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from eviction_planner.core.ahead.schedule import Visit
from eviction_planner.core.fit import Fit
from eviction_planner.core.fitter import Fitter
from eviction_planner.core.formats.registry import FORMATS, format_of, model_named_in
from eviction_planner.core.models.overflow import read_overflow
from eviction_planner.core.models.usage import read_usage
from eviction_planner.core.record.recorder import as_sent
from eviction_planner.core.shadow.backlog import Backlog
from eviction_planner.core.shadow.uncut import Sighting, UncutTask
from eviction_planner.core.task import sharing
from eviction_planner.core.task.billing import Billing, call_of
from eviction_planner.core.task.owners import Owner
from eviction_planner.core.task.tasks import Task, Tasks
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.calls import Call, Receipt
from eviction_planner.schemas.errors import CannotFit, PlannerError, StoreUnavailable
from eviction_planner.store.database import Store


class ShadowTask(Task):
    sees_shadow_cuts = True


class Shadow:
    def __init__(self, store: Store, unsaved: Unsaved, budget_bytes: int) -> None:
        self.backlog = Backlog(budget_bytes)
        self._uncut = Tasks(partial(UncutTask, store=store, unsaved=unsaved), budget_bytes)
        self._tasks = Tasks(partial(ShadowTask, store=store, unsaved=unsaved), budget_bytes)

    def fit(
        self,
        fitter: Fitter,
        model: str,
        name: str,
        messages: Sequence[Any],
        task_id: str,
        format: FormatName | None,
        request: Json,
        owner: Owner,
        goal: str | None,
        pinned: Iterable[int],
        sent_as: Json | None,
    ) -> Fit:
        """`name` is what the request calls the model."""
        sharing.check_may_store_text()
        with self._uncut.locked(task_id) as task:
            task.observe(messages, model, request, format, pinned)
            seen, format = task.sighting(messages, request, sent_as, name, fitter.settings), task.history.form.name
            self.backlog.add(task_id, partial(self._follow, fitter.aside, seen, format, owner, goal), task.size_bytes)
        return _as_it_came(messages, request, name, format, seen.receipt, ShadowBilling(self.backlog, fitter.billing))

    def unseen(self, messages: Any, task_id: object, format: object, request: Json, model: str | None) -> Fit:
        """For a call that could not be read. It has no size, and its usage is not recorded."""
        name = model_named_in(request) or model
        if not (isinstance(format, str) and format in FORMATS):
            format = format_of(messages if isinstance(messages, list | tuple) else (), request).name
        receipt = Receipt(
            **dict.fromkeys(("step", "raw_tokens", "tokens", "stable_tokens"), 0),
            task_id=str(task_id),
            model=name if isinstance(name, str) else "",
            request_hash="",
            cut_id=None,
            caller_changed=None,
            shadow=True,
        )
        return _as_it_came(messages, request, name, format, receipt, ShadowBilling(self.backlog, None))

    def forget(self, task_id: str) -> bool:
        """Whether it was in memory."""
        return self._uncut.forget(task_id) | self._tasks.forget(task_id)

    def _follow(self, fitter: Fitter, seen: Sighting, format: FormatName, owner: Owner, goal: str | None) -> None:
        receipt = seen.receipt

        def finish(fitter: Fitter, task: Task, visit: Visit) -> None:
            task.add_pins({*seen.pins - task.state.pins})
            facts: Json = {"shadow": True, "timestamp": seen.sent_at}
            try:
                fitter.run_loop(task, seen.request, visit)
            except CannotFit as error:
                facts["shadow_refusal"] = str(error)
            except StoreUnavailable as error:  # the record waits for the store, and a later call makes the cut
                self.backlog.warn_once(task.id, f"A shadow cut of task {task.id!r} could not be logged. {error}")
            task.follow()
            fitter.billing.charge(task, receipt)
            request = _whole(seen.request, receipt.name or receipt.model, seen.messages, format)
            request = as_sent(request, seen.messages, FORMATS[format].messages_field, seen.sent_as)
            fitter.recorder.record(task, receipt, request, facts | {"shadow_cut_id": task.branch.cut_id})

        fitter.visit(
            self._tasks, finish, receipt.model, seen.messages, receipt.task_id, format, seen.request, owner, goal
        )


class ShadowBilling:
    """`Billing` that never fails and never waits. Without one, nothing is recorded."""

    def __init__(self, backlog: Backlog, billing: Billing | None) -> None:
        self._backlog, self._billing = backlog, billing

    def record_usage(self, receipt: Receipt, source: object, model: str | None = None) -> Call:
        try:
            usage = read_usage(source)
        except PlannerError as error:
            self._backlog.warn_once(str(error), f"The usage of task {receipt.task_id!r} was not recorded. {error}")
            usage = None
        if self._billing and receipt.request_hash:
            self._backlog.add(receipt.task_id, partial(self._billing.record_usage, receipt, usage, model))
        return call_of(receipt, usage, model)

    def overflowed(self, receipt: Receipt, error: object) -> bool:
        """Shadow cuts learn from the refusal. But the request would go out the same again, so it is not retried."""
        if self._billing and receipt.request_hash and (overflow := read_overflow(error)):
            self._backlog.add(receipt.task_id, partial(self._billing.lower_ceiling, receipt, overflow))
        return False


def _as_it_came(messages: Any, request: Json, name: object, format: str, receipt: Receipt, bills: ShadowBilling) -> Fit:
    sent, count = ([*messages], len(messages)) if isinstance(messages, list | tuple) else (messages, 0)
    return Fit(sent, _whole(request, name, sent, format), FORMATS[format].name, None, [*range(count)], receipt, bills)


def _whole(request: Json, name: object, messages: object, format: str) -> Json:
    form, fields = FORMATS[format], {field: value for field, value in request.items() if field != "model"}
    return fields | ({form.model_field: name} if name else {}) | {form.messages_field: messages}
