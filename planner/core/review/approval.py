"""Opens reviews, and says which one a task is waiting for."""

import logging
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from eviction_planner.core.cut.record import ArchiveDelta
from eviction_planner.core.review.previews import preview_of, stored_proposal
from eviction_planner.core.review.proposal import Draft, Proposal
from eviction_planner.core.task.tasks import Task
from eviction_planner.schemas.cuts import Kind, Prefix
from eviction_planner.schemas.errors import CannotFit, PlannerError, ReviewPending, StoreUnavailable
from eviction_planner.schemas.reviews import Review
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store

logger = logging.getLogger("eviction_planner")

_POLICY = {
    *("low_watermark", "weights", "preservation_threshold", "eviction_threshold", "pin_tools", "user_messages"),
    "watch_words",
    *("strict_alternation", "max_images", "keep_images", "max_results", "keep_results", "write_tools", "read_tools"),
}
"""The settings that shape a proposal. They are stored with it, since the reviewer's process may have others."""


class Approval:
    def __init__(self, store: Store, settings: Settings, on_review: Callable[[Review], object] | None) -> None:
        self._store, self._settings, self._on_review = store, settings, on_review

    def open(self, draft: Draft, proposal: Proposal, parent_id: int | None, seen: Prefix, version: str | None) -> bool:
        review = new_review(draft.results.task_id, proposal.record.cut.kind, parent_id, seen)
        stored = {"policy": self._settings.model_dump(include=_POLICY), "draft": draft.model_dump()}
        preview = preview_of(review, proposal, self._settings.watch_words)
        opened = self._store.open_review(review, stored, stored_proposal(proposal, preview), version=version)
        if opened:
            self.announce(review)
        return opened

    def of_cut(self, task: Task) -> Review | None:
        """A review holds for the history that it saw and any that has only grown from it, whatever our settings."""
        original = task.branch.original
        for review in reversed(task.state.reviews):
            if review.kind != "cut" or review.parent_id != task.branch.cut_id or not original.shares(review.seen):
                continue
            if review.status != "approved":
                return review
            # A reviewer's edits can reach the passing note, and then hold for that note alone.
            if original.opens_with(Prefix(**self._store.review_proposal(review.id)["record"]["fingerprint"]["anchor"])):
                return review
        return None

    def is_needed(self, task: Task, delta: ArchiveDelta, anchor: Prefix) -> bool:
        """A process with review off cannot get round a pending or rejected review.

        If its cut would also apply to the history that is under review, it opens a review too.
        """
        return self._settings.review or any(
            self._may_share(review, delta, min(anchor.length, review.seen.length - 1))
            for review in task.state.reviews
            if review.kind == "cut" and review.status != "approved"
            if (review.parent_id or 0) >= (delta.parent_id or 0)  # or else a later cut has superseded it
        )

    def _may_share(self, review: Review, delta: ArchiveDelta, length: int) -> bool:
        reviewed = ArchiveDelta.model_validate(self._store.review_draft(review.id)["draft"]["delta"])
        ours, theirs = delta.hashes.get(length), reviewed.hashes.get(length)
        return ours is None or theirs is None or ours == theirs

    def mark_stale_reviews(
        self, reviews: Iterable[Review], kind: Kind, current: Review | None, version: str | None
    ) -> bool:
        """Of a task's undecided reviews of one kind, all but the current one are stale. True if that is news."""
        undecided = (each for each in reviews if each.kind == kind and not (each.decision or each.after_the_fact))
        wrong = [each for each in undecided if each.stale == (each is current)]
        if not wrong:
            return False
        stale = {each.id: not each.stale for each in wrong}
        if self._store.mark_stale(wrong[0].task_id, stale, version=version) and current and current.id in stale:
            self.announce(current.model_copy(update={"stale": False}))
        return True

    def blocking_error(self, review: Review, cause: str) -> PlannerError:
        """The error for a caller who cannot go on without a review that is pending or was rejected."""
        if review.decision is None:
            if review.blocked_at is None:
                with suppress(StoreUnavailable):  # the caller must learn of the review all the same
                    self._store.mark_blocking(review.id)
            return ReviewPending(review.id, f"{self._settings.review_url.rstrip('/')}/reviews/{review.id}")
        note = f" ({review.decision.note})" if review.decision.note else ""
        return CannotFit(f"{cause} {review.decision.reviewer} rejected the {review.kind} in review {review.id}{note}.")

    def announce(self, review: Review) -> None:
        try:
            if self._on_review:
                self._on_review(review)
        except Exception:  # the review is stored, and a broken notifier must not stop the agent
            logger.exception("on_review failed for review %s.", review.id)


def new_review(
    task_id: str, kind: Kind, parent_id: int | None, seen: Prefix, *, after_the_fact: bool = False
) -> Review:
    return Review(
        id=secrets.token_hex(8),
        task_id=task_id,
        kind=kind,
        opened_at=datetime.now(UTC),
        parent_id=parent_id,
        seen=seen,
        after_the_fact=after_the_fact,
    )
