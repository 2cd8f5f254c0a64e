"""The one door to the store. Each method is one transaction, and every failure is `StoreUnavailable`."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Self, Unpack

from sqlalchemy import Engine

from eviction_planner.schemas.audit import OriginalRequest, Purge, ScorerUse, TaskState, TaskSummary, Verification
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Calibration, Call, Spending, TaskRow
from eviction_planner.schemas.cuts import Cut, CutFingerprint, CutRecord, Layout
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.schemas.preparations import Preparation, Progress
from eviction_planner.schemas.record import CallContent, RecordedCall
from eviction_planner.schemas.reviews import Decision, Review, Status
from eviction_planner.store import (
    archive,
    conversations,
    cuts,
    handles,
    preparations,
    purges,
    recorded,
    recording,
    reviews,
    schema,
    sign_outs,
    tasks,
    trees,
    verification,
)
from eviction_planner.store.archive import Lookup, Matches
from eviction_planner.store.conversations import Match, Position
from eviction_planner.store.cuts import CutFilter, ItemEvent
from eviction_planner.store.transactions import Database
from eviction_planner.store.words import joined

logger = logging.getLogger("eviction_planner")


class Store:
    """Safe to share between threads. A caller's own engine is neither reconfigured nor disposed of."""

    def __init__(
        self, target: str | Engine | None = None, *, must_exist: bool = False, may_be_down: bool = False
    ) -> None:
        self._unprepared = Database(target)
        try:
            if must_exist:
                schema.check_exists(self._unprepared)
            self._database = self._prepared()
        except StoreUnavailable as error:
            self.close()
            if not may_be_down:
                raise
            logger.warning("Nothing is logged until the store can be opened. %s", error)

    def _prepared(self) -> Database:
        schema.prepare(self._unprepared)
        return self._unprepared

    _database = cached_property(_prepared)  # until it has once been opened, each use tries again

    def close(self) -> None:
        self._unprepared.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check_writable(self) -> None:
        with self._database.write(durable=False) as connection:
            tasks.try_write(connection)

    def task(self, task_id: str) -> TaskRow | None:
        """The one read of an ordinary model call."""
        return tasks.read(self._database, task_id)

    def state(self, task_id: str, *, shadow: bool = False) -> TaskState:
        """Only shadow mode sees shadow cuts, and it sees no reviews."""
        with self._database.read() as connection:
            task = tasks.get(connection, task_id)
            if task is None:
                return TaskState(None, {}, frozenset(), ())
            waiting = () if shadow else tuple(reviews.unapplied(connection, task_id))
            fingerprints, recalls = cuts.fingerprints(connection, task_id), cuts.recalls(connection, task_id)
            pins, windows = tasks.pinned(connection, task_id), cuts.windows(connection, task_id)
            hidden = frozenset() if shadow else cuts.shadow_ids(connection, task_id)
            for cut_id in hidden:
                fingerprints.pop(cut_id, None)
                recalls.pop(cut_id, None)
            return TaskState(task.version, fingerprints, pins, waiting, recalls, windows, hidden)

    def tasks(
        self,
        *,
        task_id: str | None = None,
        parent_task_id: str | None = None,
        holding: str = "",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[TaskSummary]:
        """The most lately active first. `holding` is a part of the id."""
        with self._database.read() as connection:
            return tasks.summaries(connection, holding, limit, offset, task_id=task_id, parent_task_id=parent_task_id)

    def scorer_use(self, task_id: str) -> ScorerUse:
        with self._database.read() as connection:
            return cuts.scorer_use(connection, task_id)

    def link(self, task_id: str, parent_task_id: str | None, user_ids: Collection[str]) -> None:
        """Notes whose the task is. Raises `InvalidSettings` for a second parent, and for a cycle."""
        with self._database.write(durable=False) as connection:
            trees.link(connection, task_id, parent_task_id, user_ids)

    def handle(self, task_id: str) -> str:
        """It is made when it is first asked for, and lasts until the task is purged."""
        return handles.of_task(self._database, task_id)

    def task_with_handle(self, handle: str) -> str | None:
        return handles.holder(self._database, handle)

    def opening(self, task_id: str) -> str | None:
        """How the latest request of a task that is named after a session began, as hashes."""
        return tasks.opening(self._database, task_id)

    def set_opening(self, task_id: str, opening: str) -> None:
        with self._database.write(durable=False) as connection:
            tasks.lock(connection, task_id)
            tasks.update(connection, task_id, opening=opening)

    def spent_by_others(self, task_id: str) -> Spending:
        """By the rest of the tree of sub-agents that the task is in."""
        return trees.spent_by_others(self._database, task_id)

    def pending_reviews(self) -> tuple[int, datetime | None]:
        """How many hold up a cut, and when the oldest was opened."""
        with self._database.read() as connection:
            return reviews.pending(connection)

    def idle_tasks(self, before: datetime) -> list[str]:
        with self._database.read() as connection:
            return tasks.idle(connection, before)

    def follow(self, task_id: str, cut_id: int | None) -> None:
        """Notes that the task is active, on the branch of this cut."""
        with self._database.write(durable=False) as connection:
            tasks.lock(connection, task_id)
            tasks.update(connection, task_id, head_cut_id=cut_id)

    def conversations(self, hashes: Sequence[str]) -> list[Match]:
        """Those whose latest request has one of `hashes`: this request's, then that of the one before, and so on."""
        return conversations.find(self._database, hashes)

    def move_conversation(self, task_id: str, old_request_hash: str, position: Position) -> bool | None:
        """Whether its task is shared. None if the conversation is no longer at `old_request_hash`."""
        with self._database.write_directly() as connection:
            return conversations.move(connection, task_id, old_request_hash, position)

    def put_conversation(
        self, task_id: str, position: Position, exchanges: Sequence[str], *, is_shared: bool = False
    ) -> bool:
        """Like `move_conversation`, wherever it stood. A new one joins the family that holds one of `exchanges`."""
        with self._database.write(durable=False) as connection:
            return conversations.put(connection, task_id, position, exchanges, is_shared)

    def hand_over_conversation(self, former_id: str, heir_id: str, request_hash: str) -> bool:
        """Whether the conversation at `request_hash` is now the heir's, with its totals and none of its text."""
        with self._database.write(durable=False) as connection:
            return conversations.hand_over(connection, former_id, heir_id, request_hash)

    def mark_conversation(self, task_id: str, first_exchange: str, last_exchange: str) -> None:
        """Notes the exchanges by which another version of the conversation finds its family."""
        with self._database.write(durable=False) as connection:
            conversations.mark(connection, task_id, first_exchange, last_exchange)

    def count_sender(self, task_id: str, request_hash: str, change: int) -> bool:
        """False if the conversation is no longer at `request_hash`."""
        with self._database.write(durable=False) as connection:
            return conversations.count_sender(connection, task_id, request_hash, change)

    def carry_over(self, former_id: str, task_id: str) -> None:
        """A task takes on the totals and the calibrations of the one that it continues."""
        with self._database.write(durable=False) as connection:
            tasks.carry_over(connection, former_id, task_id)

    def add_pins(self, task_id: str, hashes: Iterable[str]) -> None:
        with self._database.write() as connection:
            tasks.add_pins(connection, task_id, hashes)

    def set_calibration(self, task_id: str, model: str, calibration: Calibration) -> None:
        with self._database.write(durable=False) as connection:
            task, _ = tasks.lock(connection, task_id)
            tasks.update(connection, task_id, calibrations=tasks.calibrated(task, model, calibration))

    def add_call(self, call: Call, calibration: Calibration | None = None) -> None:
        """It takes the place of an unreported call with the same hash, in the task's totals too."""
        with self._database.write_directly() as connection:
            tasks.add_call(connection, call, calibration)

    def calls(
        self,
        task_id: str | None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> list[Call]:
        """The newest `limit` of one task, or of all, oldest first."""
        with self._database.read() as connection:
            return tasks.latest_calls(connection, task_id, since, until, limit)

    def record_call(
        self, call: RecordedCall, packed: recording.Packed | None, base_id: int | None
    ) -> recording.Written | None:
        """None if a purge has erased the call `base_id`, which it is a delta of."""
        with self._database.write() as connection:
            written = recording.add(connection, call, packed, base_id)
            if written is None:
                connection.rollback()
            return written

    def recorded_tasks(self) -> list[str]:
        with self._database.read() as connection:
            return recorded.task_ids(connection)

    def recorded_calls(self, task_id: str) -> list[RecordedCall]:
        with self._database.read() as connection:
            return recorded.calls(connection, task_id)

    def recorded_request(self, task_id: str, number: int) -> Json:
        """As it went out. Raises `NotFound`, with the reason."""
        with self._database.read() as connection:
            return recorded.request(connection, task_id, number)

    def recorded_run(self, task_id: str) -> Iterator[CallContent]:
        """Each call in turn, with its request and the caller's history."""
        with self._database.read() as connection:
            return recorded.run(connection, task_id)

    def preparations(self, task_id: str, cut_id: int | None) -> list[Preparation]:
        """Those that were begun for the next cut of a history on which this one is in force, oldest first."""
        with self._database.read() as connection:
            return preparations.since_last_cut(connection, task_id, cut_id)

    def unused_preparations(
        self,
        task_id: str | None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> list[Preparation]:
        """The newest `limit` whose cost no cut shows, of one task or of all, oldest first."""
        with self._database.read() as connection:
            return preparations.unused(connection, task_id, since, until, limit)

    def claim_preparation(
        self, new: Preparation, known: Collection[str], outdated: Collection[str], version: str | None
    ) -> bool:
        """Whether this process is to do the work. If so, the `outdated` ones are dropped."""
        with self._database.write(durable=False) as connection:
            return preparations.claim(connection, new, known, outdated, version)

    def renew_preparations(self, ids: Collection[str]) -> None:
        with self._database.write(durable=False) as connection:
            preparations.renew(connection, ids)

    def finish_preparation(self, done: Preparation, results: Json | None) -> None:
        with self._database.write(durable=False) as connection:
            preparations.finish(connection, done, results)

    def preparation_status(self, preparation_id: str) -> Progress:
        with self._database.read() as connection:
            return preparations.status(connection, preparation_id)

    def preparation_results(self, preparation_id: str) -> Json | None:
        """None unless it is ready."""
        with self._database.read() as connection:
            return preparations.results(connection, preparation_id)

    def add_cut(self, record: CutRecord, *, version: str | None, flag: Review | None = None) -> Cut | None:
        """The cut with its id, or None if the task is past `version` or the cut's review has already applied.

        Plans and continuations ignore `version`. `flag` is a review to open for the cut, after the fact.
        """
        with self._database.write() as connection:
            cut = cuts.add(connection, record, version, flag)
            if cut is None:
                connection.rollback()
            return cut

    def cut(self, cut_id: int) -> Cut:
        with self._database.read() as connection:
            return cuts.get(connection, cut_id)

    def cuts(self, *, limit: int | None = None, **wanted: Unpack[CutFilter]) -> list[Cut]:
        """The newest `limit` that pass the filters, oldest first."""
        with self._database.read() as connection:
            return cuts.find(connection, limit, **wanted)

    def summarised(self, task_id: str, matches: Callable[[str], object]) -> set[str]:
        """The ids of the items that lost something in a plan or a continuation, and whose summary matches."""
        with self._database.read() as connection:
            return cuts.summarised(connection, task_id, matches)

    def removals(self, task_id: str, item_ids: Collection[str]) -> list[ItemEvent]:
        """Each time that one of these items lost something in a cut, a plan or a continuation."""
        with self._database.read() as connection:
            return cuts.removals(connection, task_id, item_ids)

    def branch(self, task_id: str, cut_id: int | None) -> list[int]:
        """The ids of a cut and its ancestors, oldest first."""
        with self._database.read() as connection:
            return archive.branch(connection, task_id, cut_id)

    def lines(self, task_id: str, cut_id: int | None) -> list[list[int]]:
        """The cut's branch, and then those from before each compaction by the harness, newest first."""
        with self._database.read() as connection:
            return cuts.lines(connection, task_id, cut_id)

    def cuts_with_history(self, task_id: str) -> list[int]:
        """The ids of the task's cuts and continuations on every branch, oldest first."""
        with self._database.read() as connection:
            return cuts.with_history(connection, task_id)

    def stored_cut(self, task_id: str, cut_id: int | None = None) -> int | None:
        """That cut, which must be the task's. Or else its current one, or failing that its newest."""
        with self._database.read() as connection:
            return cuts.stored(connection, task_id, cut_id)

    def messages_added(self, cut_id: int) -> dict[int, Json]:
        """The messages that this cut archived itself. One that the harness had deleted is empty."""
        with self._database.read() as connection:
            return archive.messages(connection, [cut_id], None)

    def fingerprint(self, cut_id: int) -> CutFingerprint:
        with self._database.read() as connection:
            return cuts.fingerprint(connection, cut_id)

    def layout(self, cut_id: int) -> Layout:
        with self._database.read() as connection:
            return cuts.layout(connection, cut_id)

    def messages(self, cut_id: int, positions: Collection[int] | None = None) -> dict[int, Json]:
        """The original messages that the cut saw, by position and in order."""
        with self._database.read() as connection:
            return cuts.messages(connection, cut_id, positions)

    def request(self, cut_id: int, positions: Collection[int] | None = None) -> OriginalRequest:
        """The request that would have been sent at that cut, had nothing ever been evicted."""
        with self._database.read() as connection:
            return cuts.request(connection, cut_id, positions)

    def blocks(self, cut_ids: list[int], position: int | None = None) -> list[Passage]:
        """The whole texts that these cuts archived, of one item or of all."""
        with self._database.read() as connection:
            return archive.blocks(connection, cut_ids, position)

    def blocks_at(self, task_id: str, cut_id: int, positions: Collection[int]) -> list[Passage]:
        """The whole texts of the items at those positions, as far as they have left the cut's branch."""
        with self._database.read() as connection:
            cut_ids = archive.branch(connection, task_id, cut_id)
            return sorted(joined(archive.chunks(connection, cut_ids, positions)))

    def search(self, task_id: str, cut_id: int | None, query: str, limit: int) -> list[Passage]:
        """The best chunks on the cut's branch. Any word may match, and no character is search syntax."""
        with self._database.read() as connection:
            return archive.search(connection, task_id, cut_id, query, limit)

    def matches(self, task_id: str, cut_ids: list[int], lookups: Mapping[str, Lookup], limit: int) -> Matches:
        """The `limit` chunks of those cuts that hold the rarest terms, with what stands around them."""
        with self._database.read() as connection:
            return archive.matches(connection, task_id, cut_ids, lookups, limit)

    def said(self, cut_ids: list[int], positions: Collection[int]) -> list[Passage]:
        """The first chunk of what a person or the agent said at those positions, in order."""
        with self._database.read() as connection:
            return archive.said(connection, cut_ids, positions)

    def open_review(self, review: Review, draft: Json, proposal: Json, *, version: str | None) -> bool:
        """False if the task is past `version`."""
        with self._database.write() as connection:
            if tasks.lock_at(connection, review.task_id, version) is None:
                connection.rollback()
                return False
            reviews.insert(connection, review, draft, proposal)
            tasks.update(connection, review.task_id, version=tasks.new_version())
            return True

    def mark_stale(self, task_id: str, stale: Mapping[str, bool], *, version: str | None) -> bool:
        """Sets or clears the mark, by review id. False if the task is past `version`."""
        with self._database.write() as connection:
            if tasks.lock_at(connection, task_id, version) is None:
                connection.rollback()
                return False
            for review_id, is_stale in stale.items():
                reviews.mark_stale(connection, review_id, is_stale)
            tasks.update(connection, task_id, version=tasks.new_version())
            return True

    def mark_blocking(self, review_id: str) -> None:
        """Notes that a call has stopped to wait for this review."""
        with self._database.write(durable=False) as connection:
            reviews.mark_blocking(connection, review_id)

    def review_form(self, review_id: str, reviewer: str) -> str:
        """What the reviewer last entered on its page, or empty."""
        with self._database.read() as connection:
            return reviews.forms(connection, review_id).get(reviewer, "")

    def save_review_form(self, review_id: str, reviewer: str, form: str) -> None:
        with self._database.write(durable=False) as connection:
            reviews.save_form(connection, review_id, reviewer, form)

    def decided_reviews(self, limit: int, offset: int) -> list[Review]:
        """The latest decision first."""
        with self._database.read() as connection:
            return reviews.decided(connection, limit, offset)

    def sign_out(self, session_id: str, expires_at: float) -> None:
        with self._database.write() as connection:
            sign_outs.add(connection, session_id, expires_at)

    def is_signed_out(self, session_id: str) -> bool:
        with self._database.read() as connection:
            return sign_outs.has(connection, session_id)

    def review(self, review_id: str) -> Review:
        with self._database.read() as connection:
            return reviews.get(connection, review_id)

    def reviews(
        self, *, status: Status | None = None, task_id: str | None = None, limit: int | None = None
    ) -> list[Review]:
        """The newest `limit` that pass the filters, oldest first."""
        with self._database.read() as connection:
            return reviews.find(connection, status, task_id, limit)

    def review_draft(self, review_id: str) -> Json:
        """Empty for a review after the fact, like its proposal."""
        with self._database.read() as connection:
            return reviews.draft(connection, review_id)

    def review_proposal(self, review_id: str) -> Json:
        """The one that came with the decision, or else the one that the review opened with."""
        with self._database.read() as connection:
            return reviews.proposal(connection, review_id)

    def decide(self, review_id: str, decision: Decision, proposal: Json | None = None) -> Review:
        with self._database.write() as connection:
            return reviews.decide(connection, review_id, decision, proposal)

    def tasks_to_purge(self, name: str) -> list[str]:
        """The stored ids of all that a name stands for. Raises `NotFound` if it never stood for any."""
        with self._database.read() as connection:
            return purges.tasks_named(connection, name)

    def tasks_of_user(self, user_id: str, harness: str | None = None) -> list[str]:
        """The stored ids of all that an end user's requests went to. Raises `NotFound` if there is none."""
        with self._database.read() as connection:
            return purges.tasks_of_user(connection, user_id, harness)

    def purge(self, task_ids: Iterable[str], *, idle_since: datetime | None = None) -> list[Purge]:
        """Erases each task in a transaction of its own, passing over those unknown or active after `idle_since`."""
        return purges.purge(self._database, task_ids, idle_since)

    def purges(
        self, task_id: str | None = None, *, since: datetime | None = None, until: datetime | None = None
    ) -> list[Purge]:
        with self._database.read() as connection:
            return purges.logged(connection, task_id, since, until)

    def verify(self, earlier_head: str | None = None) -> Verification:
        """With the head hash of an earlier check, it also finds a chain that was rebuilt or cut short since."""
        with self._database.read() as connection:
            return verification.verify(connection, earlier_head)
