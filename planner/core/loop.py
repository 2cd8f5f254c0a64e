"""The loop, from a call's messages to the request that is sent: watch, inventory, score, gate, cut, log."""

import logging
from enum import Enum, auto

from eviction_planner.core import telemetry, watch
from eviction_planner.core.ahead.schedule import Schedule, Visit
from eviction_planner.core.cut.allocation import allocate
from eviction_planner.core.cut.result import CutResult, decide_cut
from eviction_planner.core.cut.room import Room
from eviction_planner.core.gate import pass_gate
from eviction_planner.core.log import AuditLog
from eviction_planner.core.recall.bring_back import Recaller
from eviction_planner.core.review.approval import Approval
from eviction_planner.core.scoring.scorer import Plan
from eviction_planner.core.scoring.session import HistorySession, ScorerResults
from eviction_planner.core.scoring.threads import computing
from eviction_planner.core.task import sharing
from eviction_planner.core.task.tasks import Task
from eviction_planner.core.watch import TokenLimits
from eviction_planner.schemas.cuts import Cut, Trigger
from eviction_planner.schemas.errors import CannotFit, NotFound, StoreUnavailable
from eviction_planner.schemas.plan import Scoring
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store
from eviction_planner.store.patience import waiting

logger = logging.getLogger("eviction_planner")

MOST_PASSES = 10


class _Uncut(Enum):
    SEND = auto()
    LOOK_AGAIN = auto()
    """The task has changed in the store: another process has cut it, or a review has opened or gone stale."""


class Loop:
    def __init__(self, store: Store, settings: Settings, schedule: Schedule, approval: Approval, log: AuditLog) -> None:
        self._store, self._settings, self._schedule = store, settings, schedule
        self._approval, self._audit_log = approval, log
        self._recaller = Recaller(store, settings)

    def run(self, task: Task, output_tokens: int | None, visit: Visit) -> TokenLimits:
        """Nearly every call ends at step 1. Afterwards `task.branch` is the request to send.

        Raises `ScorerIsBusy` where the call has to wait.
        """
        for _ in range(MOST_PASSES):
            limits, triggers = self._watch(task, output_tokens)
            result: Cut | _Uncut = _Uncut.SEND
            if triggers or task.state.reviews or self._schedule.may_open_review(task, limits):
                with waiting(briefly=not watch.refusal(task.load, limits, task.facts)):
                    result = self._attempt(task, limits, triggers, visit)
            if result is _Uncut.SEND and self._recaller.is_due(task):
                with waiting(briefly=True):
                    result = self._bring_back(task, limits, visit)
            if result is _Uncut.SEND:
                self._schedule.look_ahead(task, limits)
                return limits
            visit.cut = result if isinstance(result, Cut) else visit.cut
            task.refresh()
        raise kept_changing(task.id)

    def _steps_after_watch(
        self, task: Task, limits: TokenLimits, triggers: list[Trigger], visit: Visit, must: bool, wanted_tokens: int = 0
    ) -> Cut | _Uncut:
        """`wanted_tokens` is what is to be added to the request."""
        if self._is_being_scored(task, limits, triggers, must):
            triggers = triggers[1:]  # a batch of images or results needs no scorer
        room = self._take_inventory(task, limits, triggers, must, wanted_tokens) if triggers else None
        if room is None:
            return _Uncut.SEND
        session = self._session(task, room, visit, must)
        if session is None:
            return _Uncut.LOOK_AGAIN
        with telemetry.span("evict cut", {"gen_ai.request.model": task.model, "evict.cut.trigger": triggers[0]}):
            with computing():
                scoring = self._gate(session, self._score(session))
                result = self._cut(room, session, scoring)
            return self._log(task, result)

    def _watch(self, task: Task, output_tokens: int | None) -> tuple[TokenLimits, list[Trigger]]:
        """Step 1: every reason to cut now."""
        limits = watch.limits_for(task.facts, self._settings, output_tokens, task.calibration)
        limits = watch.before_clearing(limits, task.fields.clearing_tokens)
        return limits, watch.triggers(task.load, limits, task.facts, self._settings)

    def _take_inventory(
        self, task: Task, limits: TokenLimits, triggers: list[Trigger], must: bool, wanted_tokens: int
    ) -> Room | None:
        """Step 2: the tagged items, and the room for them. None if a cut would lose the cache and free little."""
        cut_input = task.cut_input(self._settings, limits, triggers)
        with computing():
            room = Room(cut_input)
        room.check_floor()
        if room.cut_input.is_token_cut and room.is_cramped and not task.warned_cramped:
            task.warned_cramped = True
            logger.warning("IMMUTABLE content fills task %r to the high mark, so cuts wait for the limit.", task.id)
        if room.cut_input.is_token_cut and not must and room.can_wait(task.load.tokens + wanted_tokens):
            return self._take_inventory(task, limits, triggers[1:], must, wanted_tokens) if triggers[1:] else None
        return room if must or room.changes_something else None

    def _score(self, session: HistorySession) -> Plan:
        """Step 3: three marks for each item. A slow scorer has by now given them in the background."""
        return session.plan()

    def _gate(self, session: HistorySession, plan: Plan) -> Scoring:
        """Step 4: a plan that does not pass is retried twice, and then the oldest items go first."""
        return pass_gate(plan, session.request.items, self._settings, session.retry)

    def _cut(self, room: Room, session: HistorySession, scoring: Scoring) -> CutResult:
        """Step 5: what leaves gets its checkpoint, and then the cut is decided."""
        result = decide_cut(room, conclude(room, session, scoring))
        result.check_fits()
        return result

    def _log(self, task: Task, result: CutResult) -> Cut | _Uncut:
        """Step 6: into the audit log, by way of a person if review is on."""
        if result.messages == result.cut_input.messages and not task.branch.recalled:
            return _Uncut.SEND
        return self._audit_log.write_cut(task, result) or _Uncut.LOOK_AGAIN

    def _is_being_scored(self, task: Task, limits: TokenLimits, triggers: list[Trigger], must: bool) -> bool:
        if not (self._schedule.has_scorer and triggers[0] in ("watermark", "overflow")):
            return False
        preparation = self._schedule.current(task, limits)
        if preparation is None or preparation.status != "running":
            return False
        self._schedule.wait_if_due(preparation, must=must)
        return True

    def _session(self, task: Task, room: Room, visit: Visit, must: bool) -> HistorySession | None:
        """None if a slow scorer has only now been set to work."""
        sharing.check_may_store_text()
        task.owners.save()
        if self._schedule.has_scorer and room.cut_input.is_token_cut:
            return self._schedule.session(task, room, visit, must=must)
        self._store.check_writable()  # a broken store fails now, before the work is done
        with computing():
            return HistorySession(task.id, None, room.cut_input, room.keep_tokens, task.archive_search())

    def _open_review_early(self, task: Task, limits: TokenLimits, visit: Visit) -> Cut | _Uncut:
        """Under the high mark, as soon as the scorer is done. Once approved, the cut waits for the mark."""
        preparation = self._schedule.may_open_review(task, limits) and self._schedule.current(task, limits)
        if not preparation or preparation.status != "ready":
            return _Uncut.SEND
        return self._steps_after_watch(task, limits, ["watermark"], visit, False, limits.high_tokens)

    def _attempt(self, task: Task, limits: TokenLimits, triggers: list[Trigger], visit: Visit) -> Cut | _Uncut:
        """A review of this history comes before a new cut, and a request that fits comes before a broken store."""
        refusal = watch.refusal(task.load, limits, task.facts)
        try:
            review = self._approval.of_cut(task)
            if self._approval.mark_stale_reviews(task.state.reviews, "cut", review, task.state.version):
                return _Uncut.LOOK_AGAIN
            if task.branch.had_its_cut and not refusal:
                return _Uncut.SEND
            if not triggers:
                return _Uncut.SEND if review else self._open_review_early(task, limits, visit)
            if review is None:
                return self._steps_after_watch(task, limits, triggers, visit, must=refusal is not None)
            if review.status == "approved":
                call = task.branch.turns + 1
                return self._audit_log.write_approved(review, task.state.version, call) or _Uncut.LOOK_AGAIN
            if refusal:
                raise self._approval.blocking_error(review, f"The request cannot fit: {refusal}.")
            return _Uncut.SEND
        except StoreUnavailable as error:
            if refusal:
                raise
            logger.warning("Task %r goes on uncut while it fits, since no cut can be logged. %s", task.id, error)
            return _Uncut.SEND
        except CannotFit:
            if limits.after_overflow:  # the refusal may have had another cause, and must not bar the task for ever
                lifted = task.calibration.lifted()
                self._store.set_calibration(task.id, task.model, lifted)
            raise

    def _bring_back(self, task: Task, limits: TokenLimits, visit: Visit) -> Cut | _Uncut:
        """What a person's new turn asks about, after a cut if it has no room. The request fits without it."""
        try:
            addition = None if self._approval.of_cut(task) else self._recaller.addition(task, limits)
            if addition is None:
                return _Uncut.SEND
            free_tokens = limits.high_tokens - task.load.tokens
            needs_a_person = self._settings.review or task.state.reviews
            if addition.wanted_tokens > free_tokens and not (task.branch.had_its_cut or needs_a_person):
                result = self._steps_after_watch(task, limits, ["watermark"], visit, False, addition.wanted_tokens)
                if result is not _Uncut.SEND:
                    return result
                if self._is_being_scored(task, limits, ["watermark"], must=False):
                    free_tokens = limits.limit_tokens - task.load.tokens
            if record := addition.record(free_tokens):
                sharing.check_may_store_text()
                self._audit_log.write_recall(task, record)
                return _Uncut.LOOK_AGAIN
        except (StoreUnavailable, CannotFit, NotFound) as error:
            logger.warning("Nothing was brought back for the newest turn of task %r. %s", task.id, error)
        return _Uncut.SEND


def kept_changing(task_id: str) -> StoreUnavailable:
    return StoreUnavailable(f"Other writers kept changing task {task_id!r}. Give each conversation its own task_id.")


def conclude(room: Room, session: HistorySession, scoring: Scoring) -> ScorerResults:
    allocation = allocate(room, scoring)
    return session.conclude(scoring, allocation.leaving, allocation.spine, allocation.checkpoint_room_tokens)
