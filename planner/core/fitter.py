"""The parts of a planner that go by one set of settings. There is one for each model's and harness's tables."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from eviction_planner.core import watch
from eviction_planner.core.ahead.jobs import Jobs
from eviction_planner.core.ahead.schedule import Schedule, ScorerIsBusy, Visit
from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.cache_markers import place_markers
from eviction_planner.core.formats.request_fields import is_chained, output_limit
from eviction_planner.core.log import AuditLog
from eviction_planner.core.loop import MOST_PASSES, Loop, kept_changing
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.record.recorder import Recorder, as_sent
from eviction_planner.core.review.approval import Approval
from eviction_planner.core.scoring.custom import CustomScorer
from eviction_planner.core.scoring.scorer import Scorer
from eviction_planner.core.task.billing import Billing, receipt_for
from eviction_planner.core.task.owners import Owner
from eviction_planner.core.task.tasks import Task, Tasks
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.reviews import Review
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store


class Fitter:
    def __init__(
        self,
        settings: Settings,
        *,
        store: Store,
        unsaved: Unsaved,
        jobs: Jobs,
        recorder: Recorder,
        scorer: Scorer | None,
        on_review: Callable[[Review], object] | None,
    ) -> None:
        self.settings, self._jobs, self.recorder = settings, jobs, recorder
        self._with_settings = partial(
            Fitter, store=store, unsaved=unsaved, jobs=jobs, recorder=recorder, scorer=scorer, on_review=None
        )
        self.scorer = None if scorer is None else CustomScorer(scorer, settings)
        approval = Approval(store, settings, on_review)
        self.log = AuditLog(store, settings, approval)
        self.billing = Billing(store, settings, unsaved)
        self._loop = Loop(store, settings, Schedule(store, settings, self.scorer, jobs), approval, self.log)

    @cached_property
    def aside(self) -> Fitter:
        """For shadow cuts. Nobody waits for one, so no scorer need start early."""
        return self._with_settings(self.settings.model_copy(update={"review": False, "score_ahead": False}))

    def visit[T](
        self,
        tasks: Tasks[Any],
        finish: Callable[[Fitter, Task, Visit], T],
        model: str,
        messages: Sequence[Any],
        task_id: str,
        format: FormatName | None,
        request: Json,
        owner: Owner,
        goal: str | None = None,
        pinned: Iterable[int] = (),
    ) -> T:
        """Calls `finish` once the task has taken in the call. It is not locked while the call waits for a scorer."""
        visit, window_tokens = Visit(), watch.known_window(facts_for(model), self.settings) or 0
        for _ in range(MOST_PASSES):
            try:
                with tasks.locked(task_id) as task:
                    task.goal = goal
                    task.observe(messages, model, request, format, pinned, window_tokens)
                    task.belong_to(owner)
                    return finish(self, task, visit)
            except ScorerIsBusy as busy:
                pinned = ()  # they are stored, and an iterator is spent
                if busy.preparation:
                    self._jobs.wait_for(busy.preparation)
        raise kept_changing(task_id)

    def run_loop(self, task: Task, request: Json, visit: Visit) -> watch.TokenLimits:
        if is_chained(request):
            return watch.limits_for(task.facts, self.settings, None, watch.UNCALIBRATED)
        return self._loop.run(task, output_limit(request, task.history.form), visit)

    def fit(
        self,
        task: Task,
        visit: Visit,
        name: str,
        messages: Sequence[Any],
        request: Json,
        markers: bool,
        sent_as: Json | None,
    ) -> Fit:
        """For a task that has taken in this call. `name` is the model's, as the provider is to be told it."""
        self.billing.check_steps(task)
        limits = self.run_loop(task, request, visit)
        task.follow()
        receipt = receipt_for(task, limits, name)
        self.billing.charge(task, receipt)
        sent, form = task.branch.outgoing(messages), task.history.form
        if markers and self.settings.cache_markers:
            place_markers(task.prompt, task.facts.cache, sent, request)
        request.pop("model", None)
        request |= {form.model_field: name, form.messages_field: sent}
        call = None
        if self.settings.record:
            call = self.recorder.record(task, receipt, as_sent(request, messages, form.messages_field, sent_as))
        return Fit(sent, request, form.name, visit.cut, task.branch.origins.copy(), receipt, self.billing, call)
