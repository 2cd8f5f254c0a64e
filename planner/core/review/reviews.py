"""Review of cuts by a person. No clock and no default ever decides one."""

import asyncio
import builtins
import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from eviction_planner.core.continuation import ContinuationDraft
from eviction_planner.core.cut.edits import Edits
from eviction_planner.core.cut.record import CutDraft
from eviction_planner.core.inventory.item import by_item, labelled_text
from eviction_planner.core.plan import PlanDraft
from eviction_planner.core.review.proposal import Draft, Proposal
from eviction_planner.prompts.checkpoint import checkpoint_text
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import CutRecord, Kind, Layout
from eviction_planner.schemas.errors import InvalidDecision
from eviction_planner.schemas.reviews import Decision, ItemPreview, Preview, Review, Status
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store

_DRAFTS: dict[Kind, type[Draft]] = {"cut": CutDraft, "plan": PlanDraft, "continuation": ContinuationDraft}
_POLL_SECONDS = 0.2


class Reviews:
    """`planner.reviews`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, review_id: str) -> Review:
        return self._store.review(review_id)

    def list(self, status: Status | None = None, task_id: str | None = None) -> builtins.list[Review]:
        return self._store.reviews(status=status, task_id=task_id)

    def preview(self, review_id: str, *, keep: Collection[str] = (), evict: Collection[str] = ()) -> Preview:
        """The cut as it would apply with these edits. For a decided review, with the edits that were made."""
        review = self.get(review_id)
        if review.after_the_fact and review.cut_id is not None:
            _refuse_edits(keep, evict)
            return _preview(review, _applied(self._store, review.cut_id))
        if review.decision or not (keep or evict):  # as it was first shown, whatever a later release would propose
            return Preview.model_validate(self._store.review_proposal(review.id)["preview"] | {"review": review})
        return _preview(review, self._propose(review, Edits(keep, evict)))

    def approve(
        self, review_id: str, *, reviewer: str, note: str = "", keep: Collection[str] = (), evict: Collection[str] = ()
    ) -> Review:
        """The cut applies at the task's next call, exactly as `preview` shows it with the same edits."""
        review, decision = self.get(review_id), _decision(True, reviewer, note, Edits(keep, evict))
        if review.after_the_fact:
            _refuse_edits(keep, evict)
        if review.decision or not (decision.keep or decision.evict):
            return self._store.decide(review_id, decision)
        proposal = self._propose(review, Edits(decision.keep, decision.evict))
        if proposal.problem:
            raise InvalidDecision(f"With these edits {proposal.problem}. Keep less.")
        return self._store.decide(review_id, decision, stored_proposal(review, proposal))

    def reject(self, review_id: str, *, reviewer: str, note: str = "") -> Review:
        return self._store.decide(review_id, _decision(False, reviewer, note, Edits()))

    def wait(self, review_id: str, timeout_seconds: float | None = None) -> Review:
        """The review once it is decided or stale, or still pending when the time is up."""
        for pause_seconds in _pauses(timeout_seconds):
            if self.get(review_id).status != "pending":
                break
            time.sleep(pause_seconds)
        return self.get(review_id)

    async def await_decision(self, review_id: str, timeout_seconds: float | None = None) -> Review:
        """Like `wait`, and holds no thread meanwhile."""
        for pause_seconds in _pauses(timeout_seconds):
            if (await asyncio.to_thread(self.get, review_id)).status != "pending":
                break
            await asyncio.sleep(pause_seconds)
        return await asyncio.to_thread(self.get, review_id)

    def _propose(self, review: Review, edits: Edits) -> Proposal:
        stored = self._store.review_draft(review.id)
        settings = Settings.load(**stored["policy"])
        return _DRAFTS[review.kind].model_validate(stored["draft"]).propose(settings, edits)


def stored_proposal(review: Review, proposal: Proposal) -> Json:
    """All that showing it and applying it need. Making a proposal again costs as much as a cut."""
    return {
        "record": proposal.record.model_dump(mode="json"),
        "payload": proposal.payload,
        "preview": _preview(review, proposal).model_dump(mode="json"),
    }


def _decision(approved: bool, reviewer: str, note: str, edits: Edits) -> Decision:
    if not isinstance(reviewer, str) or not reviewer.strip():
        raise InvalidDecision("A decision needs the reviewer's name.")
    if isinstance(edits.keep, str) or isinstance(edits.evict, str):
        raise InvalidDecision("`keep` and `evict` take lists of item ids.")
    keep, evict = tuple(sorted({*edits.keep})), tuple(sorted({*edits.evict}))
    return Decision(
        approved=approved, reviewer=reviewer, timestamp=datetime.now(UTC), note=note, keep=keep, evict=evict
    )


def _pauses(timeout_seconds: float | None) -> Iterator[float]:
    end = time.monotonic() + (float("inf") if timeout_seconds is None else timeout_seconds)
    while (left_seconds := end - time.monotonic()) > 0:
        yield min(left_seconds, _POLL_SECONDS)


def _refuse_edits(keep: Collection[str], evict: Collection[str]) -> None:
    if keep or evict:
        raise InvalidDecision("This cut has already applied, so it cannot be edited.")


def _preview(review: Review, proposal: Proposal) -> Preview:
    cut, digest = proposal.record.cut, proposal.digest
    texts, remnants, quoted = proposal.texts(), proposal.remnants(), by_item(digest.excerpts)
    items = []
    for event in cut.events:
        text = texts.get(event.item_id) or event.content_summary
        lines = "\n[...]\n".join(excerpt.text for excerpt in quoted.pop(event.item_id, ()))
        rest = "\n".join(filter(None, (remnants.get(event.item_id), lines)))
        items.append(ItemPreview(event=event, text=text, stays=text if event.action == "kept" else rest))
    return Preview(
        review=review,
        cut=cut,
        items=tuple(items),
        checkpoint=checkpoint_text(digest.checkpoint) if digest.checkpoint else "",
        earlier_lines="\n".join(
            f"{item_id} {labelled_text([each])}" for item_id, older in quoted.items() for each in older
        ),
        limit_tokens=proposal.limit_tokens,
    )


def _applied(store: Store, cut_id: int) -> Proposal:
    """A fallback has no draft, but what it removed is in the archive, and what it sent in its layout."""
    cut = store.cut(cut_id)
    layout = store.layout(cut_id) if cut.kind != "plan" else Layout()
    texts = {
        item_id: labelled_text(blocks)
        for item_id, blocks in by_item(store.blocks(store.branch(cut.task_id, cut_id))).items()
    }
    shortened = (event.item_id for event in cut.events if event.action == "shortened")
    remnants = dict.fromkeys(shortened, "It stayed in place, with a marker where text or images left.")
    return Proposal(CutRecord(cut=cut), cut.window_tokens, None, texts.copy, remnants.copy, layout.digest)
