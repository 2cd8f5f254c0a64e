"""Step 6: the one way into the audit log. Promise 8 is held here: nothing is sent that is not first written."""

from collections.abc import Callable
from datetime import UTC, datetime

from eviction_planner.core import telemetry
from eviction_planner.core.cut.edits import NO_EDITS
from eviction_planner.core.cut.record import ArchiveDelta, CutDraft, proposal_of
from eviction_planner.core.cut.result import CutResult
from eviction_planner.core.review.approval import Approval, new_review
from eviction_planner.core.review.proposal import Draft
from eviction_planner.core.scoring.session import ScorerResults
from eviction_planner.core.task.tasks import Task
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Cut, CutRecord, Kind, Prefix
from eviction_planner.schemas.reviews import Review
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store


class AuditLog:
    """A cut is written only if the task's version still holds. Where it does not, these methods return None."""

    def __init__(self, store: Store, settings: Settings, approval: Approval) -> None:
        self._store, self._settings, self._approval = store, settings, approval

    def write_cut(self, task: Task, result: CutResult) -> Cut | None:
        """Also None if it went to a review instead."""
        delta = ArchiveDelta.of(task)
        proposal = proposal_of(result, delta)
        fingerprint = proposal.record.fingerprint
        assert fingerprint, "only a plan has none"
        if task.sees_shadow_cuts:  # it never applies, so there is nothing for a person to review
            return self._add(_as_shadow(proposal.record), task.state.version)
        if not self._approval.is_needed(task, delta, fingerprint.anchor):
            return self._write(proposal.record, result.results, task.state.version)
        seen = task.branch.original.through_results(fingerprint.anchor)
        draft = CutDraft(results=result.results, cut_input=result.cut_input.stored(), delta=delta)
        self._approval.open(draft, proposal, delta.parent_id, seen, task.state.version)
        return None

    def write_recall(self, task: Task, record: CutRecord) -> Cut | None:
        return self._store.add_cut(_as_shadow(record) if task.sees_shadow_cuts else record, version=task.state.version)

    def write_approved(self, review: Review, version: str | None, call: int | None = None) -> Cut | None:
        """The proposal exactly as it was approved. `call` is the number of the first one that gets it."""
        record = CutRecord.model_validate(self._store.review_proposal(review.id)["record"])
        cut = record.cut.model_copy(update={"review_id": review.id, "timestamp": datetime.now(UTC)})
        layout = record.layout and record.layout.model_copy(update={"first_call": call})
        return self._add(record.model_copy(update={"cut": cut, "layout": layout}), version)

    def write_requested(
        self, task_id: str, kind: Kind, seen: Prefix, draft: Callable[[], Draft]
    ) -> tuple[Cut, Json | None]:
        """A plan or a continuation. Under review it is known by its arguments, so asking again finds the decision."""
        drafted = None
        while True:
            version = row.version if (row := self._store.task(task_id)) else None
            reviews = self._store.reviews(task_id=task_id)
            review = next((each for each in reviews if (each.kind, each.seen) == (kind, seen)), None)
            if self._approval.mark_stale_reviews(reviews, kind, review, version):
                continue
            if review is None and not self._settings.review:
                drafted = drafted or draft()
                proposal = drafted.propose(self._settings, NO_EDITS)
                cut = self._write(proposal.record, drafted.results, None)
                assert cut, "only a cut of the history can lose a race"
                return cut, proposal.payload
            if review is None:
                drafted = drafted or draft()
                self._approval.open(drafted, drafted.propose(self._settings, NO_EDITS), None, seen, version)
            elif review.status != "approved":
                raise self._approval.blocking_error(review, f"There is no {kind}.")
            elif review.cut_id is None:
                self.write_approved(review, version)
            else:
                return self._store.cut(review.cut_id), self._store.review_proposal(review.id)["payload"]

    def _write(self, record: CutRecord, results: ScorerResults, version: str | None) -> Cut | None:
        cut, fingerprint, flag = record.cut, record.fingerprint, None
        if results.scoring.guidance.wants_review:
            parent_id, seen = (
                (fingerprint.parent_id, fingerprint.seen) if fingerprint else (None, Prefix(length=0, hash=""))
            )
            flag = new_review(cut.task_id, cut.kind, parent_id, seen, after_the_fact=True)
            record = record.model_copy(update={"cut": cut.model_copy(update={"review_id": flag.id})})
        logged = self._add(record, version, flag)
        if logged and flag:
            self._approval.announce(flag.model_copy(update={"cut_id": logged.id}))
        return logged

    def _add(self, record: CutRecord, version: str | None, flag: Review | None = None) -> Cut | None:
        used = {"evict.preparation.id": record.preparation_id} if record.preparation_id else {}
        with telemetry.span("evict write", {**used}) as span:
            if cut := self._store.add_cut(record, version=version, flag=flag):
                span.set_attributes(telemetry.attributes_of(cut))
                telemetry.observer.get().logged(cut)
            return cut


def _as_shadow(record: CutRecord) -> CutRecord:
    return record.model_copy(update={"cut": record.cut.model_copy(update={"shadow": True})})
