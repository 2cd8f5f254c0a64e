"""The parts of a planner that go by one set of settings. There is one for each model's and harness's tables."""

from collections.abc import Callable, Sequence
from typing import Any

from eviction_planner.core import watch
from eviction_planner.core.ahead.jobs import Jobs
from eviction_planner.core.ahead.schedule import Schedule, Visit
from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.cache_markers import place_markers
from eviction_planner.core.formats.request_fields import is_chained, output_limit
from eviction_planner.core.log import AuditLog
from eviction_planner.core.loop import Loop
from eviction_planner.core.record.recorder import Recorder
from eviction_planner.core.review.approval import Approval
from eviction_planner.core.scoring.custom import CustomScorer
from eviction_planner.core.scoring.scorer import Scorer
from eviction_planner.core.task.billing import Billing, receipt_for
from eviction_planner.core.task.tasks import Task
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.schemas.base import Json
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
        self.settings, self._recorder = settings, recorder
        self.scorer = None if scorer is None else CustomScorer(scorer, settings)
        approval = Approval(store, settings, on_review)
        self.log = AuditLog(store, settings, approval)
        self.billing = Billing(store, settings, unsaved)
        self._loop = Loop(store, settings, Schedule(store, settings, self.scorer, jobs), approval, self.log)

    def run_loop(self, task: Task, request: Json, visit: Visit) -> watch.TokenLimits:
        if is_chained(request):
            return watch.limits_for(task.facts, self.settings, None, watch.UNCALIBRATED)
        return self._loop.run(task, output_limit(request, task.history.form), visit)

    def fit(self, task: Task, visit: Visit, name: str, messages: Sequence[Any], request: Json, markers: bool) -> Fit:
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
        call = self._recorder.record(task, receipt, request) if self.settings.record else None
        return Fit(sent, request, form.name, visit.cut, task.branch.origins.copy(), receipt, self.billing, call)
