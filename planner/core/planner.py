"""The public door."""

import asyncio
import contextvars
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Engine

from eviction_planner.core import recall, telemetry, watch
from eviction_planner.core.ahead.jobs import Jobs
from eviction_planner.core.ahead.schedule import Visit
from eviction_planner.core.continuation import LEAST_OUTPUT_TOKENS, draft_continuation
from eviction_planner.core.cut.record import ArchiveDelta
from eviction_planner.core.fit import Bills, Fit, Preview
from eviction_planner.core.fitter import Fitter
from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.core.formats.registry import format_named, model_named_in
from eviction_planner.core.models.tokens import counter_for
from eviction_planner.core.plan import PlanDraft, read_inventory
from eviction_planner.core.profiles import Profiles
from eviction_planner.core.record.recorder import Recorder
from eviction_planner.core.review.proposal import Draft
from eviction_planner.core.review.reviews import Reviews
from eviction_planner.core.scoring.custom import check_scorer
from eviction_planner.core.scoring.scorer import Scorer
from eviction_planner.core.scoring.session import HistorySession
from eviction_planner.core.shadow.shadow import Shadow, ShadowBilling
from eviction_planner.core.task.owners import Owner, users_named_in
from eviction_planner.core.task.tasks import Task, Tasks, check_task_id
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.schemas.base import MAX_COUNT, FormatName, Json
from eviction_planner.schemas.calls import Call, Receipt
from eviction_planner.schemas.continuation import Continuation
from eviction_planner.schemas.cuts import Cut, Prefix
from eviction_planner.schemas.errors import InvalidSettings, NotFound
from eviction_planner.schemas.plan import InventoryItem
from eviction_planner.schemas.record import RecordedCall
from eviction_planner.schemas.reviews import Review
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store
from eviction_planner.store.forks import after_fork

OWN_ARGUMENTS = frozenset(
    {"self", "messages", "task_id", "goal", "pinned", "format", "cache_markers", "parent_task_id", "user_id", "sent_as"}
)
"""Names that `fit` takes for itself, so they cannot pass through it as fields of a request."""
_MOST_FITTERS = 1_024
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
        self.profiles = profiles = Profiles(self.settings)
        check_scorer(scorer)
        self.harness: str | None = None
        only_watches = all(each.mode == "shadow" for each in profiles.all())
        self.store = Store(store if isinstance(store, Engine) else self.settings.store, may_be_down=only_watches)
        self.reviews = Reviews(self.store, self.settings.watch_words)
        self._unsaved, self._jobs, self._threads = Unsaved(self.store), Jobs(self.store), _Threads()
        budget_bytes = self.settings.memory_megabytes * 2**20
        self._tasks = Tasks(partial(Task, store=self.store, unsaved=self._unsaved), budget_bytes)
        self.shadow = Shadow(self.store, self._unsaved, budget_bytes)
        self._recorder = Recorder(self.store)
        new_fitter = partial(
            Fitter,
            store=self.store,
            unsaved=self._unsaved,
            jobs=self._jobs,
            recorder=self._recorder,
            scorer=scorer,
            on_review=on_review,
        )
        self._fitter_of = lru_cache(_MOST_FITTERS)(lambda key: new_fitter(profiles.settings_of(*key)))

    def for_harness(self, name: str | None) -> Self:
        """The same planner, with the settings of `[harnesses."NAME"]` if there is such a table."""
        planner = copy(self)
        planner.harness, planner.settings = name, self.profiles.settings_of((), name, None)
        return planner

    def settings_for(self, request: Json) -> Settings:
        """Those that a call with this request's `model` goes by."""
        return self.profiles.of(self._model(request), self.harness).settings

    def is_shadow(self, model: object = None) -> bool:
        """Whether a call of that model, or else of the planner's own, is in shadow mode."""
        if not self.profiles.has_shadow:
            return False
        name = model if model and isinstance(model, str) else self.settings.model
        return (self.profiles.of(name, self.harness).settings if name else self.settings).mode == "shadow"

    def fit(
        self,
        messages: Sequence[Any],
        *,
        task_id: str,
        goal: str | None = None,
        pinned: Iterable[int] = (),
        format: FormatName | None = None,
        cache_markers: bool = True,
        parent_task_id: str | None = None,
        user_id: str | None = None,
        sent_as: Json | None = None,
        **request: Any,
    ) -> Fit:
        """The request to send: nearly always the one that came, and after a logged cut a smaller one.

        `request` is the rest of the provider's request. `goal` is what items are scored against, if no
        longer the first user turn. `pinned` holds indexes into `messages`, each needed only once.
        `cache_markers=False` is for a caller that places its own afterwards. `parent_task_id` is the task that
        started this one, and `user_id` names the end user if the request does not. `sent_as` is for the record: the
        whole request that the fitted messages will go out in, if that is not `request`.
        """
        request = {name: value for name, value in request.items() if name != "tools" or value is not None}
        if self.profiles.has_shadow and self.is_shadow(model_named_in(request)):
            with self.shadow.backlog.excusing():
                model, fitter = self._fitter(name := self._model(request))
                owner, goal = _owner(parent_task_id, user_id, request), _checked_goal(goal)
                call = messages, task_id, format, request, owner, goal, pinned, _checked_request(sent_as)
                return self.shadow.fit(fitter, model, name, *call)
            return self.shadow.unseen(messages, task_id, format, request, self.settings.model)
        name, sent_as = self._model(request), _checked_request(sent_as)

        def finish(fitter: Fitter, task: Task, visit: Visit) -> Fit:
            return fitter.fit(task, visit, name, messages, request, cache_markers, sent_as)

        owner = _owner(parent_task_id, user_id, request)
        return self._visit(finish, messages, task_id, format, request, owner, goal, pinned)

    def preview(
        self,
        messages: Sequence[Any],
        *,
        task_id: str,
        format: FormatName | None = None,
        parent_task_id: str | None = None,
        user_id: str | None = None,
        **request: Any,
    ) -> Preview:
        """The messages that `fit` would send, for a provider to count. A cut that is due is made."""
        if self.is_shadow(model_named_in(request)):
            return Preview([*messages], None)

        def finish(fitter: Fitter, task: Task, visit: Visit) -> Preview:
            fitter.run_loop(task, request, visit)
            return Preview(task.branch.outgoing(messages), visit.cut)

        return self._visit(finish, messages, task_id, format, request, _owner(parent_task_id, user_id, request))

    def _visit[T](
        self,
        finish: Callable[[Fitter, Task, Visit], T],
        messages: Sequence[Any],
        task_id: str,
        format: FormatName | None,
        request: Json,
        owner: Owner,
        goal: str | None = None,
        pinned: Iterable[int] = (),
    ) -> T:
        model, fitter = self._fitter(self._model(request))
        goal = _checked_goal(goal)
        return fitter.visit(self._tasks, finish, model, messages, task_id, format, request, owner, goal, pinned)

    async def afit(self, messages: Sequence[Any], *, task_id: str, **arguments: Any) -> Fit:
        """`fit`, off the event loop."""
        return await self.offload(self.fit, messages, task_id=task_id, **arguments)

    async def offload[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Await any blocking call of the planner's, as in `await planner.offload(fit.record_usage, usage)`."""
        work = partial(contextvars.copy_context().run, partial(function, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._threads.pool, work)

    def plan(
        self,
        items: Iterable[InventoryItem | Mapping[str, Any]],
        *,
        task_id: str,
        goal: str,
        keep_tokens: int,
        parent_task_id: str | None = None,
        user_id: str | None = None,
    ) -> Cut:
        """A gated, logged plan for the caller's own items. The caller removes those in its `evicted`."""
        check_task_id(task_id)
        goal = _checked_goal(goal) or ""
        _check_count("keep_tokens", keep_tokens, least=0)
        model, fitter = self._fitter(self.settings.model or "")
        inventory = read_inventory(items, model)
        if any(owner := _owner(parent_task_id, user_id, {})):
            self.store.link(task_id, *owner)
        seen = Prefix(length=len(inventory.items), hash=hash_of(canonical([goal, keep_tokens, inventory.model_dump()])))
        draft = partial(PlanDraft.scored, task_id, inventory, goal, keep_tokens, fitter.scorer, fitter.settings)
        with telemetry.span("evict plan", {}):
            return fitter.log.write_requested(task_id, "plan", seen, draft)[0]

    def continuation(
        self,
        messages: Sequence[Any],
        *,
        task_id: str,
        max_output_tokens: int,
        goal: str | None = None,
        pinned: Iterable[int] = (),
        format: FormatName | None = None,
        parent_task_id: str | None = None,
        user_id: str | None = None,
        **request: Any,
    ) -> Continuation:
        """A payload of at most `max_output_tokens`, as JSON, from which the task can go on in a fresh window."""
        _check_count("max_output_tokens", max_output_tokens, least=LEAST_OUTPUT_TOKENS)

        def snapshot(fitter: Fitter, task: Task, _: Visit) -> Callable[[], tuple[Cut, Json | None]]:
            task.owners.save()
            limits = watch.limits_for(task.facts, fitter.settings, None, task.calibration)
            cut_input = task.cut_input(fitter.settings, limits, ["requested"])
            search, delta, original = task.archive_search(), ArchiveDelta.of(task), task.branch.original
            arguments = [original.hash(len(original)), goal, max_output_tokens, sorted(task.state.pins)]
            seen = Prefix(length=len(original), hash=hash_of(canonical(arguments)))

            def draft() -> Draft:
                session = HistorySession(task_id, fitter.scorer, cut_input, max_output_tokens, search)
                return draft_continuation(cut_input, session, delta, max_output_tokens)

            return partial(fitter.log.write_requested, task_id, "continuation", seen, draft)

        owner = _owner(parent_task_id, user_id, request)
        write = self._visit(snapshot, messages, task_id, format, request, owner, goal, pinned)
        with telemetry.span("evict continuation", {}):
            return Continuation.model_validate(write()[1])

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

    def calls(self, task_id: str) -> list[RecordedCall]:
        """Those that `record=True` has stored, oldest first."""
        check_task_id(task_id)
        self.catch_up()
        return self.store.recorded_calls(task_id)

    def show(self, task_id: str, call: int) -> Json:
        """The request of a recorded call, exactly as it went out. The first call is 1."""
        check_task_id(task_id)
        if type(call) is not int:
            raise InvalidSettings(f"`call` must be a call's number, and is a {type(call).__name__}.")
        self.catch_up()
        return self.store.recorded_request(task_id, call)

    def purge(self, task_id: str) -> list[str]:
        """Erase all text stored under this name or id and its sub-agents, or raise `NotFound`. Returns the ids."""
        check_task_id(task_id)
        self.catch_up()  # or what waits would bring the task back
        was_in_memory = self._forget(task_id)
        try:
            task_ids = self.store.tasks_to_purge(task_id)
        except NotFound:
            if was_in_memory:  # and never cut
                return []
            raise
        return self.erase(task_ids)

    def purge_user(self, user_id: str, *, harness: str | None = None) -> list[str]:
        """`purge`, for every task whose requests named this end user, or only for those of one harness."""
        _check_user_id(user_id)
        self.catch_up()
        return self.erase(self.store.tasks_of_user(user_id, harness))

    def erase(self, task_ids: Iterable[str], *, idle_since: datetime | None = None) -> list[str]:
        """Exactly these stored ids, but for those that were active after `idle_since`. Each purge is logged."""
        erased = [purge.task_id for purge in self.store.purge(task_ids, idle_since=idle_since)]
        for task_id in erased:
            self._forget(task_id)
        return erased

    def _forget(self, task_id: str) -> bool:
        return self._tasks.forget(task_id) | self.shadow.forget(task_id)

    def record_usage(self, receipt: Receipt, usage: object, *, model: str | None = None) -> Call:
        """`Fit.record_usage`, from any process. `model` is the one that answered, if it was a fallback."""
        model = model and self.profiles.of(model, self.harness).model
        return self._bills(receipt).record_usage(receipt, usage, model)

    def overflowed(self, receipt: Receipt, error: object) -> bool:
        """`Fit.overflowed`, from any process."""
        return self._bills(receipt).overflowed(receipt, error)

    def _bills(self, receipt: Receipt) -> Bills:
        billing = self._fitter(receipt.name or receipt.model)[1].billing
        return ShadowBilling(self.shadow.backlog, billing) if receipt.shadow else billing

    def catch_up(self) -> None:
        """Wait until the calls so far are in the store, with their shadow cuts. `close` and the exit do so too."""
        self.shadow.backlog.catch_up()
        self._unsaved.save()
        self._recorder.save()

    def close(self) -> None:
        self.catch_up()
        self.shadow.backlog.close()
        self._threads.close()
        self._jobs.close()
        self._recorder.close()
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fitter(self, name: str) -> tuple[str, Fitter]:
        """With the model that the name stands for."""
        profile = self.profiles.of(name, self.harness)
        telemetry.observer.get().fitting(profile.label)
        return profile.model, self._fitter_of(profile.key)

    def _model(self, request: Json) -> str:
        model = model_named_in(request) or self.settings.model
        if not isinstance(model, str):
            raise InvalidSettings("Name the agent's model, such as gpt-4o, in the settings or in the request.")
        return model


class _Threads:
    def __init__(self) -> None:
        self._renew()
        after_fork(self._renew)

    def _renew(self) -> None:
        """A pool starts no thread until it has work."""
        self.pool = ThreadPoolExecutor(_THREADS, "evict")

    def close(self) -> None:
        pool = self.pool
        self._renew()  # like the store, a closed planner opens again if it is used
        pool.shutdown(wait=False)


def _owner(parent_task_id: str | None, user_id: str | None, request: Json) -> Owner:
    if parent_task_id is not None:
        check_task_id(parent_task_id, "parent_task_id")
    if user_id is not None:
        _check_user_id(user_id)
    return Owner(parent_task_id, frozenset(filter(None, (user_id, *users_named_in(request)))))


def _check_user_id(user_id: object) -> None:
    if not isinstance(user_id, str) or not user_id:
        raise InvalidSettings("user_id must be a string, and not an empty one.")


def _checked_goal(goal: object) -> str | None:
    if goal is not None and not isinstance(goal, str):
        raise InvalidSettings(f"`goal` must be a string, and is a {type(goal).__name__}.")
    return goal


def _checked_request(sent_as: object) -> Json | None:
    if sent_as is not None and not isinstance(sent_as, dict):
        raise InvalidSettings(f"`sent_as` must be a request, as a dict, and is a {type(sent_as).__name__}.")
    return sent_as


def _check_count(name: str, tokens: object, *, least: int) -> None:
    if not isinstance(tokens, int) or not least <= tokens <= MAX_COUNT:
        raise InvalidSettings(f"{name} must be a whole number of tokens, at least {least} and at most {MAX_COUNT:,}.")
