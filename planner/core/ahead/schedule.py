"""When a slow scorer starts on a task's next cut, and whether a call has to wait for it."""

import secrets
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from eviction_planner.core.ahead.jobs import Jobs
from eviction_planner.core.ahead.work import PreparedSession, prepare, unread
from eviction_planner.core.cut.room import Room
from eviction_planner.core.inventory.cut_input import CutInput
from eviction_planner.core.scoring.scorer import PlanScorer
from eviction_planner.core.scoring.session import HistorySession, ScorerResults, start_deadline
from eviction_planner.core.scoring.threads import computing
from eviction_planner.core.task import sharing
from eviction_planner.core.task.edits import is_mask
from eviction_planner.core.task.tasks import Task
from eviction_planner.core.watch import TokenLimits
from eviction_planner.schemas.cuts import Cut
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.schemas.preparations import Preparation
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store
from eviction_planner.store.patience import waiting
from eviction_planner.store.preparations import LEASE_SECONDS

_MARGIN = 1.25
_EARLIEST_SHARE = 0.3
"""Of the way from the last cut to the high mark. Sooner than that, there is too little to score."""
_REVIEW_SHARE = 0.9
"""Of the high mark: where a review opens. What comes after it stays whole, so much sooner would make cuts shallow."""
_HOPELESS = 2
"""An agent that grows this many times faster than the scorer can keep up with would wait anyway."""
_MOST_TRIES_AHEAD = 2
"""For one cut, so that a history that is edited at every call is not scored at every call."""
_INSTANT_SECONDS = 0.01
"""A scorer that is this quick is simply waited for."""


@dataclass
class Visit:
    """What one call of `fit` carries across its waits for the scorer."""

    called_at: float = field(default_factory=time.monotonic)
    job: Future[None] | None = None
    """The work that it started and waited for."""
    cut: Cut | None = None
    """The last that it made."""


class ScorerIsBusy(Exception):
    """The call lets go of its task, waits for this work, and then starts over. None if another process was quicker."""

    def __init__(self, preparation: Preparation | None) -> None:
        self.preparation = preparation


class Schedule:
    def __init__(self, store: Store, settings: Settings, scorer: PlanScorer | None, jobs: Jobs) -> None:
        self._store, self._settings, self._scorer, self._jobs = store, settings, scorer, jobs
        self.has_scorer = bool(scorer or settings.scorer_model)
        self._expected_seconds: float | None = None

    @property
    def _goes_ahead(self) -> bool:
        is_instant = self._expected_seconds is not None and self._expected_seconds < _INSTANT_SECONDS
        return self.has_scorer and self._settings.score_ahead and not is_instant

    def look_ahead(self, task: Task, limits: TokenLimits) -> None:
        """For a request that goes out. It reads the store once for each cut, and never fails."""
        if not self.has_scorer:
            return
        branch, tokens = task.branch, task.load.tokens
        task.pace.note(branch.turns, tokens, branch.cut_id)
        if not self._goes_ahead or not self._start_tokens(task, limits) <= tokens <= limits.high_tokens:
            return
        if task.looked_ahead and task.looked_ahead[0] == branch.cut_id and branch.original.shares(task.looked_ahead[1]):
            return
        task.looked_ahead = branch.cut_id, branch.settled
        with suppress(StoreUnavailable, sharing.TaskIsShared), waiting(briefly=True):
            known = self._store.preparations(task.id, branch.cut_id)
            has_failed = any(each.status == "failed" for each in known)
            if not (self._current(task, known, limits) or has_failed or _tries_ahead(known) >= _MOST_TRIES_AHEAD):
                sharing.check_may_store_text()
                task.owners.save()
                if not self._start(task, limits, known, Visit(), is_awaited=False):
                    task.looked_ahead = None

    def _start_tokens(self, task: Task, limits: TokenLimits) -> float:
        """Early enough to be done at the mark. Until the scorer has been timed, it may need its whole deadline."""
        goal_tokens = limits.high_tokens * (_REVIEW_SHARE if self._settings.review else 1)
        low_tokens = max(task.pace.first_tokens, self._settings.low_watermark * limits.high_tokens)
        earliest_tokens = low_tokens + _EARLIEST_SHARE * (goal_tokens - low_tokens)
        if task.load.tokens < earliest_tokens:
            return earliest_tokens
        lead_tokens = task.pace.tokens_within(self._expected_seconds or self._settings.scorer_deadline_seconds)
        if not lead_tokens or (
            self._expected_seconds and lead_tokens > _HOPELESS * (limits.limit_tokens - earliest_tokens)
        ):
            return float("inf")
        return goal_tokens - _MARGIN * lead_tokens

    def may_open_review(self, task: Task, limits: TokenLimits) -> bool:
        """Whether the reviewer could be given the work before the mark."""
        return self._settings.review and self._goes_ahead and task.load.tokens >= _REVIEW_SHARE * limits.high_tokens

    def current(self, task: Task, limits: TokenLimits) -> Preparation | None:
        """The work that is running or ready for this history, in any process."""
        return self._current(task, self._store.preparations(task.id, task.branch.cut_id), limits)

    def _current(self, task: Task, known: list[Preparation], limits: TokenLimits) -> Preparation | None:
        fitting = (each for each in reversed(known) if each.status in ("running", "ready") and each.model == task.model)
        recent = (
            each for each in fitting if task.load.tokens - each.tokens <= limits.limit_tokens or _is_same(task, each)
        )
        return next(
            (each for each in recent if task.branch.original.shares(each.seen) or _is_only_masked(task, each)), None
        )

    def session(self, task: Task, room: Room, visit: Visit, *, must: bool) -> HistorySession | None:
        """With the scorer's work done. None if the request is to go out uncut meanwhile."""
        if visit.job and (error := visit.job.exception()):
            raise error
        known = self._store.preparations(task.id, task.branch.cut_id)
        preparation = self._current(task, known, room.limits)
        if preparation is None:
            goes_on = self._goes_ahead and task.pace.has_grown(task.branch.turns)
            is_awaited = must or not goes_on or _tries_ahead(known) > _MOST_TRIES_AHEAD
            preparation = self._start(task, room.limits, known, visit, is_awaited=is_awaited, room=room)
        if preparation and preparation.status == "running":
            self.wait_if_due(preparation, must=must)
            return None
        if not (preparation and (stored := self._store.preparation_results(preparation.id))):
            raise ScorerIsBusy(None)
        late_from = (preparation.whole if _is_same(task, preparation) else preparation.seen).length
        results = ScorerResults.model_validate(stored | {"preparation_id": preparation.id})
        with computing():
            return PreparedSession(room, results, late_from, task.archive_search())

    def wait_if_due(self, running: Preparation, *, must: bool) -> None:
        if must or running.is_awaited or not self._settings.score_ahead:
            raise ScorerIsBusy(running)

    def _start(
        self,
        task: Task,
        limits: TokenLimits,
        known: list[Preparation],
        visit: Visit,
        *,
        is_awaited: bool,
        room: Room | None = None,
    ) -> Preparation | None:
        """None if another process was quicker."""
        branch, original = task.branch, task.branch.original
        cut_input = room.cut_input if room else task.cut_input(self._settings, limits, ["watermark"])
        whole, now = original.prefix(len(original)), datetime.now(UTC)
        preparation = Preparation(
            id=secrets.token_hex(8),
            task_id=task.id,
            started_at=now,
            model=task.model,
            parent_id=branch.cut_id,
            seen=whole if is_awaited else branch.settled,
            whole=whole,
            tokens=task.load.tokens,
            is_awaited=is_awaited,
        )
        # Parallel agents that share a task may each be waiting for work of their own.
        left_before = now.timestamp() - 2 * self._settings.scorer_deadline_seconds - LEASE_SECONDS
        outdated = [each.id for each in known if not each.is_awaited or each.started_at.timestamp() < left_before]
        if not self._store.claim_preparation(preparation, [each.id for each in known], outdated, task.state.version):
            return None

        work = partial(self._work, preparation, cut_input, room, visit.called_at)
        job = self._jobs.start(preparation, work, may_fall_back=room is not None)
        task.scored_ahead = None if is_awaited else (preparation.id, cut_input.messages)
        visit.job = job if is_awaited else None
        return preparation

    def _work(
        self, preparation: Preparation, cut_input: CutInput, room: Room | None, called_at: float
    ) -> ScorerResults:
        """In the background, from a snapshot."""
        deadline = start_deadline(self._settings, called_at)
        with computing():
            room = room or Room(cut_input)
            session = HistorySession(preparation.task_id, self._scorer, cut_input, room.keep_tokens, deadline=deadline)
        results = prepare(room, session, unread(self._store, preparation, cut_input), is_awaited=preparation.is_awaited)
        self._note_duration(results)
        return results

    def _note_duration(self, results: ScorerResults) -> None:
        """The estimate rises at once and falls slowly, since starting late costs more than starting early."""
        if not results.scoring.fallback_reason:
            seconds = results.latency_seconds
            self._expected_seconds = max(seconds, ((self._expected_seconds or seconds) + seconds) / 2)


def _is_same(task: Task, preparation: Preparation) -> bool:
    return task.branch.original.opens_with(preparation.whole)


def _is_only_masked(task: Task, preparation: Preparation) -> bool:
    """Whether the harness has since only saved room in old messages. Only the process that saw them can tell."""
    branch, seen = task.branch, preparation.seen.length
    if not task.scored_ahead or task.scored_ahead[0] != preparation.id or branch.cut_id != preparation.parent_id:
        return False
    now = {each.position: each for each in branch.own_messages}
    return all(
        (new := now.get(old.position))
        and (new.parsed.hash == old.parsed.hash or is_mask(old.message, new.message, branch.own.entries))
        for old in task.scored_ahead[1]
        if old.position < seen and not old.change and old.message.role != "system"
    )


def _tries_ahead(known: list[Preparation]) -> int:
    return sum(not each.is_awaited for each in known)
