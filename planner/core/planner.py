"""The public door."""

import asyncio
import contextvars
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Engine

from eviction_planner.core import recall, watch
from eviction_planner.core.ahead.jobs import Jobs
from eviction_planner.core.ahead.schedule import Schedule, ScorerIsBusy, Visit
from eviction_planner.core.continuation import LEAST_OUTPUT_TOKENS, draft_continuation
from eviction_planner.core.cut.record import ArchiveDelta
from eviction_planner.core.fit import Fit, Preview
from eviction_planner.core.formats.cache_markers import place_markers
from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.core.formats.registry import format_named, model_named_in
from eviction_planner.core.formats.request_fields import is_chained, output_limit
from eviction_planner.core.log import AuditLog
from eviction_planner.core.loop import MOST_PASSES, Loop, kept_changing
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.models.tokens import counter_for
from eviction_planner.core.plan import PlanDraft, read_inventory
from eviction_planner.core.review.approval import Approval
from eviction_planner.core.review.proposal import Draft
from eviction_planner.core.review.reviews import Reviews
from eviction_planner.core.scoring.custom import CustomScorer
from eviction_planner.core.scoring.scorer import Scorer
from eviction_planner.core.scoring.session import HistorySession
from eviction_planner.core.task.billing import Billing, receipt_for
from eviction_planner.core.task.tasks import Task, Tasks, check_task_id
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.prompts.scoring import check_template
from eviction_planner.schemas.base import MAX_COUNT, FormatName, Json
from eviction_planner.schemas.calls import Call, Receipt
from eviction_planner.schemas.continuation import Continuation
from eviction_planner.schemas.cuts import Cut, Prefix
from eviction_planner.schemas.errors import InvalidSettings, NotFound
from eviction_planner.schemas.plan import InventoryItem
from eviction_planner.schemas.reviews import Review
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store
from eviction_planner.store.forks import after_fork

OWN_ARGUMENTS = frozenset({"self", "messages", "task_id", "goal", "pinned", "format", "cache_markers"})
"""Names that `fit` takes for itself, so they cannot pass through it as fields of a request."""
_THREADS = 10_000
"""A call that waits on a scorer keeps its thread, so there must be more than there can be agents."""


class Planner:
    """Call `fit` before each model call. One planner serves any number of tasks and threads.

    The keyword arguments are the fields of `Settings`. `config` names a TOML file of them,
    `scorer` is a scorer of your own, and `on_review` is called with each review that opens.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        store: str | Engine | None = None,
        config: str | Path | None = None,
        scorer: Scorer | None = None,
        on_review: Callable[[Review], object] | None = None,
        **settings: Any,
    ) -> None:
        given = {"model": model, "store": None if isinstance(store, Engine) else store}
        self.settings = Settings.load(
            config, **settings, **{name: each for name, each in given.items() if each is not None}
        )
        if self.settings.model:
            watch.window_of(facts_for(self.settings.model), self.settings)
        check_template(self.settings)
        self._scorer = None if scorer is None else CustomScorer(scorer, self.settings)
        self.store = Store(store if isinstance(store, Engine) else self.settings.store)
        self.reviews = Reviews(self.store, self.settings.watch_words)
        approval = Approval(self.store, self.settings, on_review)
        self._log = AuditLog(self.store, self.settings, approval)
        self._unsaved = Unsaved(self.store)
        self._billing = Billing(self.store, self.settings, self._unsaved)
        self._jobs = Jobs(self.store)
        schedule = Schedule(self.store, self.settings, self._scorer, self._jobs)
        self._loop = Loop(self.store, self.settings, schedule, approval, self._log)
        self._tasks = Tasks(self.store, self._unsaved, self.settings.memory_megabytes * 2**20)
        self._renew_threads()
        after_fork(self._renew_threads)

    def fit(
        self,
        messages: Sequence[Any],
        *,
        task_id: str,
        goal: str | None = None,
        pinned: Iterable[int] = (),
        format: FormatName | None = None,
        cache_markers: bool = True,
        **request: Any,
    ) -> Fit:
        """The request to send: nearly always the one that came, and after a logged cut a smaller one.

        `request` is the rest of the provider's request. `goal` is what items are scored against, if no
        longer the first user turn. `pinned` holds indexes into `messages`, each needed only once.
        `cache_markers=False` is for a caller that places its own afterwards.
        """
        request = {name: value for name, value in request.items() if name != "tools" or value is not None}
        finish = partial(self._fitted, messages, request, cache_markers)
        return self._visit(finish, messages, task_id, format, request, goal, pinned)

    def preview(
        self, messages: Sequence[Any], *, task_id: str, format: FormatName | None = None, **request: Any
    ) -> Preview:
        """The messages that `fit` would send, for a provider to count. A cut that is due is made."""

        def finish(task: Task, visit: Visit) -> Preview:
            self._run_loop(task, request, visit)
            return Preview(task.branch.outgoing(messages), visit.cut)

        return self._visit(finish, messages, task_id, format, request)

    def _visit[T](
        self,
        finish: Callable[[Task, Visit], T],
        messages: Sequence[Any],
        task_id: str,
        format: FormatName | None,
        request: Json,
        goal: str | None = None,
        pinned: Iterable[int] = (),
    ) -> T:
        """The task is not locked while the call waits for a scorer."""
        model, visit = self._model(request), Visit()
        for _ in range(MOST_PASSES):
            try:
                with self._tasks.locked(task_id) as task:
                    task.goal = _checked_goal(goal)
                    task.observe(messages, model, request, format, pinned, self._window_tokens(model))
                    return finish(task, visit)
            except ScorerIsBusy as busy:
                pinned = ()  # they are stored, and an iterator is spent
                if busy.preparation:
                    self._jobs.wait_for(busy.preparation)
        raise kept_changing(task_id)

    def _run_loop(self, task: Task, request: Json, visit: Visit) -> watch.TokenLimits:
        if is_chained(request):
            return watch.limits_for(task.facts, self.settings, None, watch.UNCALIBRATED)
        return self._loop.run(task, output_limit(request, task.history.form), visit)

    def _fitted(self, messages: Sequence[Any], request: Json, cache_markers: bool, task: Task, visit: Visit) -> Fit:
        self._billing.check_steps(task)
        limits = self._run_loop(task, request, visit)
        task.follow()
        receipt = receipt_for(task, limits)
        self._billing.charge(task, receipt)
        sent, form = task.branch.outgoing(messages), task.history.form
        if cache_markers and self.settings.cache_markers:
            place_markers(task.prompt, task.facts.cache, sent, request)
        request.pop("model", None)
        request |= {form.model_field: task.model, form.messages_field: sent}
        return Fit(sent, request, form.name, visit.cut, task.branch.origins.copy(), receipt, self._billing)

    async def afit(self, messages: Sequence[Any], *, task_id: str, **arguments: Any) -> Fit:
        """`fit`, off the event loop."""
        return await self.offload(self.fit, messages, task_id=task_id, **arguments)

    async def offload[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Await any blocking call of the planner's, as in `await planner.offload(fit.record_usage, usage)`."""
        work = partial(contextvars.copy_context().run, partial(function, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def plan(
        self, items: Iterable[InventoryItem | Mapping[str, Any]], *, task_id: str, goal: str, keep_tokens: int
    ) -> Cut:
        """A gated, logged plan for the caller's own items. The caller removes those in its `evicted`."""
        check_task_id(task_id)
        goal = _checked_goal(goal) or ""
        _check_count("keep_tokens", keep_tokens, least=0)
        inventory = read_inventory(items, self.settings.model or "")
        seen = Prefix(length=len(inventory.items), hash=hash_of(canonical([goal, keep_tokens, inventory.model_dump()])))
        draft = partial(PlanDraft.scored, task_id, inventory, goal, keep_tokens, self._scorer, self.settings)
        return self._log.write_requested(task_id, "plan", seen, draft)[0]

    def continuation(
        self,
        messages: Sequence[Any],
        *,
        task_id: str,
        max_output_tokens: int,
        goal: str | None = None,
        pinned: Iterable[int] = (),
        format: FormatName | None = None,
        **request: Any,
    ) -> Continuation:
        """A payload of at most `max_output_tokens`, as JSON, from which the task can go on in a fresh window."""
        _check_count("max_output_tokens", max_output_tokens, least=LEAST_OUTPUT_TOKENS)
        with self._tasks.locked(task_id) as task:
            task.goal = _checked_goal(goal)
            model = self._model(request)
            task.observe(messages, model, request, format, pinned, self._window_tokens(model))
            limits = watch.limits_for(task.facts, self.settings, None, task.calibration)
            cut_input = task.cut_input(self.settings, limits, ["requested"])
            search, delta, original = task.archive_search(), ArchiveDelta.of(task), task.branch.original
            arguments = [original.hash(len(original)), goal, max_output_tokens, sorted(task.state.pins)]
            seen = Prefix(length=len(original), hash=hash_of(canonical(arguments)))

        def draft() -> Draft:
            session = HistorySession(task_id, self._scorer, cut_input, max_output_tokens, search)
            return draft_continuation(cut_input, session, delta, max_output_tokens)

        return Continuation.model_validate(self._log.write_requested(task_id, "continuation", seen, draft)[1])

    def recall(self, task_id: str | Receipt, query: str, *, max_tokens: int = 500) -> str:
        """Evicted text, by item id or by words. A receipt in place of the id names one call's own branch."""
        if isinstance(task_id, Receipt):
            count = counter_for(task_id.model).text
            cut_id = task_id.cut_id or task_id.follows
            return recall.recall_on_branch(self.store, task_id.task_id, cut_id, query, max_tokens, count)
        check_task_id(task_id)
        return recall.recall(self.store, task_id, query, max_tokens, counter_for(self.settings.model or "").text)

    def recall_tool(self, format: FormatName = "chat") -> Json:
        """The definition that lets the agent call `recall`. Declare it from the first call, to keep the cache."""
        return format_named(format).tool(
            recall.RECALL_TOOL, recall.RECALL_DESCRIPTION, deepcopy(recall.RECALL_PARAMETERS)
        )

    def restore(self, task_id: str, cut_id: int | None = None) -> list[Json]:
        """The original messages through that cut, or else through the task's last. Empty if there has been none."""
        check_task_id(task_id)
        cut_id = self.store.stored_cut(task_id, cut_id)
        return [] if cut_id is None else [*self.store.messages(cut_id).values()]

    def purge(self, task_id: str) -> None:
        """Erase all text stored under this name or id, or raise `NotFound`. The purge is itself logged."""
        check_task_id(task_id)
        self._unsaved.save()  # or they would bring the task back
        was_in_memory = self._tasks.forget(task_id)
        try:
            task_ids = self.store.tasks_to_purge(task_id)
        except NotFound:
            if was_in_memory:  # and never cut
                return
            raise
        for purge in self.store.purge(task_ids):
            self._tasks.forget(purge.task_id)

    def record_usage(self, receipt: Receipt, usage: object, *, model: str | None = None) -> Call:
        """`Fit.record_usage`, from any process. `model` is the one that answered, if it was a fallback."""
        return self._billing.record_usage(receipt, usage, model)

    def overflowed(self, receipt: Receipt, error: object) -> bool:
        """`Fit.overflowed`, from any process."""
        return self._billing.overflowed(receipt, error)

    def close(self) -> None:
        threads = self._threads
        self._renew_threads()  # like the store, a closed planner opens again if it is used
        threads.shutdown(wait=False)
        self._jobs.close()
        self._unsaved.save()
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _renew_threads(self) -> None:
        """A pool starts no thread until it has work."""
        self._threads = ThreadPoolExecutor(_THREADS, "evict")

    def _window_tokens(self, model: str) -> int:
        return watch.known_window(facts_for(model), self.settings) or 0

    def _model(self, request: Json) -> str:
        model = model_named_in(request) or self.settings.model
        if not isinstance(model, str):
            raise InvalidSettings("Name the agent's model, such as gpt-4o, in the settings or in the request.")
        return model


def _checked_goal(goal: object) -> str | None:
    if goal is not None and not isinstance(goal, str):
        raise InvalidSettings(f"`goal` must be a string, and is a {type(goal).__name__}.")
    return goal


def _check_count(name: str, tokens: object, *, least: int) -> None:
    if not isinstance(tokens, int) or not least <= tokens <= MAX_COUNT:
        raise InvalidSettings(f"{name} must be a whole number of tokens, at least {least} and at most {MAX_COUNT:,}.")
