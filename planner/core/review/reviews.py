"""Review of cuts by a person. No clock and no default ever decides one."""

import asyncio
import builtins
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from eviction_planner.core.continuation import ContinuationDraft
from eviction_planner.core.cut.edits import Edits
from eviction_planner.core.cut.record import CutDraft
from eviction_planner.core.fates.account import Account
from eviction_planner.core.fates.shown import loses_text, pieces_in
from eviction_planner.core.plan import PlanDraft
from eviction_planner.core.review.previews import applied, preview_of, stored_proposal, with_fates
from eviction_planner.core.review.proposal import Draft, Proposal
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import CutRecord, Kind
from eviction_planner.schemas.digest import Passage, position_of
from eviction_planner.schemas.errors import InvalidDecision
from eviction_planner.schemas.fates import LINE_ID
from eviction_planner.schemas.reviews import Decision, Preview, Review, Status
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store

_DRAFTS: dict[Kind, type[Draft]] = {"cut": CutDraft, "plan": PlanDraft, "continuation": ContinuationDraft}
_POLL_SECONDS = 0.2


class Reviews:
    """`planner.reviews`."""

    def __init__(self, store: Store, watch_words: Collection[str] = ()) -> None:
        self._store, self._watch_words = store, watch_words

    def get(self, review_id: str) -> Review:
        return self._store.review(review_id)

    def list(self, status: Status | None = None, task_id: str | None = None) -> builtins.list[Review]:
        return self._store.reviews(status=status, task_id=task_id)

    def preview(
        self, review_id: str, *, keep: Collection[str] = (), evict: Collection[str] = (), lift: Collection[str] = ()
    ) -> Preview:
        """The cut as it would apply with these edits. For a decided review, with the edits that were made."""
        review, edits = self.get(review_id), _edits(keep, evict, lift)
        if review.after_the_fact and review.cut_id is not None:
            _refuse_edits(edits)
            preview = preview_of(review, applied(self._store, review.cut_id))
            account = None if review.kind == "plan" else Account.of_logged(self._store, preview.cut)
        elif review.decision or not edits:  # as it was first shown, whatever a later release would propose
            stored = self._store.review_proposal(review.id)
            preview = Preview.model_validate(stored["preview"] | {"review": review})
            account = self._account(CutRecord.model_validate(stored["record"]))
        else:
            _, preview, account = self._propose(review, edits)
        return with_fates(preview, account, self._watch_words)

    def approve(
        self,
        review_id: str,
        *,
        reviewer: str,
        note: str = "",
        keep: Collection[str] = (),
        evict: Collection[str] = (),
        lift: Collection[str] = (),
    ) -> Review:
        """The cut applies at the task's next call, exactly as `preview` shows it with the same edits.

        `keep` takes the ids of items and of lines. It and `evict` hold in later cuts, until a reviewer lifts them.
        """
        review, edits = self.get(review_id), _edits(keep, evict, lift)
        decision = _decision(True, reviewer, note, edits)
        if review.after_the_fact:
            _refuse_edits(edits)
        if review.decision or not edits:
            return self._store.decide(review_id, decision)
        proposal, preview, _ = self._propose(review, edits)
        if proposal.problem:
            raise InvalidDecision(f"With these edits {proposal.problem}. Keep less.")
        return self._store.decide(review_id, decision, stored_proposal(proposal, preview))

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

    def _account(self, record: CutRecord) -> Account | None:
        return Account(self._store, record) if record.fingerprint else None

    def _propose(self, review: Review, edits: Edits) -> tuple[Proposal, Preview, Account | None]:
        stored = self._store.review_draft(review.id)
        settings = Settings.load(**stored["policy"])
        first = self._store.review_proposal(review.id)
        proposed = self._account(CutRecord.model_validate(first["record"]))
        if proposed:
            edits = self._informed(review, edits, proposed, first["preview"].get("carried_before", {}))
        proposal = _DRAFTS[review.kind].model_validate(stored["draft"]).propose(settings, edits)
        preview, account = preview_of(review, proposal, settings.watch_words), self._account(proposal.record)
        if account and proposed:
            effects = account.side_effects(proposed, {*edits.keep, *edits.evict}, _kept_lines(edits, account))
            preview = preview.model_copy(update={"side_effects": effects, "lifted": tuple(edits.lift)})
        return proposal, preview, account

    def _informed(self, review: Review, edits: Edits, proposed: Account, carried: Json) -> Edits:
        """With what it takes the store to know, so that deciding again stays pure."""
        named = {name.partition(":")[0] for name in (*edits.keep, *edits.evict)}
        named |= {item_id for name in named for item_id in carried.get(name, ())}
        cut_ids = self._store.branch(review.task_id, proposed.stage.fingerprint.parent_id)
        positions = (position_of(item_id) for item_id in sorted(named.intersection(proposed.pieces)) if cut_ids)
        archived = [block for position in positions for block in self._store.blocks(cut_ids, position)]
        stage = proposed.stage
        return replace(edits, archived=archived, quoted=stage.quoted_before, proposed=stage.layout.digest.excerpts)


def _edits(*lists: Collection[str]) -> Edits:
    if any(isinstance(each, str) or not all(isinstance(name, str) for name in each) for each in lists):
        raise InvalidDecision("`keep`, `evict` and `lift` take lists of item ids.")
    keep, evict, lift = (sorted({*each}) for each in lists)
    return Edits(keep, evict, lift)


def _decision(approved: bool, reviewer: str, note: str, edits: Edits) -> Decision:
    if not isinstance(reviewer, str) or not reviewer.strip():
        raise InvalidDecision("A decision needs the reviewer's name.")
    keep, evict = tuple(edits.keep), tuple(edits.evict)
    return Decision(
        approved=approved, reviewer=reviewer, timestamp=datetime.now(UTC), note=note, keep=keep, evict=evict
    )


def _pauses(timeout_seconds: float | None) -> Iterator[float]:
    end = time.monotonic() + (float("inf") if timeout_seconds is None else timeout_seconds)
    while (left_seconds := end - time.monotonic()) > 0:
        yield min(left_seconds, _POLL_SECONDS)


def _refuse_edits(edits: Edits) -> None:
    if edits:
        raise InvalidDecision("This cut has already applied, so it cannot be edited.")


def _kept_lines(edits: Edits, account: Account) -> list[Passage]:
    """Raises if the request has no place for one."""
    lines: list[Passage] = []
    for name in filter(LINE_ID.fullmatch, edits.keep):
        item_id = name.partition(":")[0]
        pieces = pieces_in(name, account.pieces.get(item_id, ()))
        if loses_text(pieces):
            raise InvalidDecision(f"No call is left that could carry line {name}. Keep {item_id} whole.")
        lines += (each.passage for each in pieces)
    return lines
