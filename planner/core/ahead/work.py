"""What a slow scorer does for one cut, and how that is used for a history that has grown since."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from eviction_planner.core.cut.allocation import allocate
from eviction_planner.core.cut.room import Room
from eviction_planner.core.digest.spine import SpineDraft
from eviction_planner.core.inventory.cut_input import CutInput
from eviction_planner.core.inventory.item import Item
from eviction_planner.core.scoring.local import LocalScorer
from eviction_planner.core.scoring.oldest import OldestFirstScorer
from eviction_planner.core.scoring.scorer import Plan
from eviction_planner.core.scoring.session import HistorySession, ScorerResults, Search
from eviction_planner.core.scoring.threads import computing, in_background
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.plan import IMMUTABLE, ItemScore, Scoring
from eviction_planner.schemas.preparations import Preparation
from eviction_planner.store.database import Store

_LATE = "came after the scorer began, so scored locally"
_MOST_UNREAD_MESSAGES = 2_000
_CHARACTERS_A_TOKEN = 4
_CHECKPOINT_FIELDS = ("checkpoint", "checkpoint_position", "checkpoint_attempts")


def unread(store: Store, preparation: Preparation, cut_input: CutInput) -> list[Passage]:
    """What has left since the last checkpoint's writer began: the newest of it, up to about a window's worth."""
    digest, cut_id = cut_input.conditions.digest.carried, preparation.parent_id
    if cut_id is None or digest.checkpoint is None:
        return []
    end = preparation.seen.length
    positions = range(max(digest.checkpoint_position + 1, end - _MOST_UNREAD_MESSAGES), end)
    barred = cut_input.conditions.standing.evict
    blocks = [each for each in store.blocks_at(preparation.task_id, cut_id, positions) if each.item_id not in barred]
    most_characters = _CHARACTERS_A_TOKEN * cut_input.conditions.limits.high_tokens
    fitting = sum(total <= most_characters for total in accumulate(len(each.text) for each in reversed(blocks)))
    return blocks[len(blocks) - fitting :]


def prepare(room: Room, session: HistorySession, missed: Sequence[Passage], *, is_awaited: bool) -> ScorerResults:
    """For a call that waits, the checkpoint is of what the scores send out.

    Ahead of time that is not known, since more is to come. So it is of all that a score could send out, and is
    written while the items are scored.
    """

    def with_checkpoint(scoring: Scoring) -> ScorerResults:
        with computing():
            allocation = allocate(room, scoring)
        return session.with_checkpoint(
            scoring, allocation.leaving, allocation.spine, allocation.checkpoint_room_tokens, missed
        )

    if is_awaited:
        return with_checkpoint(session.gated())
    lowest = {
        item.item_id: session.request.marks(item.item_id, recency=1, relevance=1, dependency=1, reasoning="")
        for item in session.request.items
    }
    notes = in_background(lambda: with_checkpoint(Scoring(strategy="local", scores=lowest)))
    scoring = session.gated()
    written = notes.result()
    return session.results(scoring, **{name: getattr(written, name) for name in _CHECKPOINT_FIELDS})


class PreparedSession(HistorySession):
    """Waits for nothing. The items from position `late_from` on came after the scorer had begun."""

    def __init__(self, room: Room, prepared: ScorerResults, late_from: int, search: Search) -> None:
        super().__init__(prepared.task_id, None, room.cut_input, room.keep_tokens, search, deadline=time.monotonic())
        self._prepared, self._late_from = prepared, late_from
        self._scorer = LocalScorer(room.cut_input.evidence)

    def plan(self) -> Plan:
        scoring, items = self._prepared.scoring, self._cut_input.items
        plan = replace(Plan(**vars(scoring)), scores=())
        if scoring.fallback_reason:
            return replace(plan, scores=OldestFirstScorer().score(self.request).scores)
        scores = {item.item_id: self._prepared_score(item) for item in items if not item.immutable}
        if None in scores.values():
            for local in self._scorer.score(self.request):
                if scores.get(local.item_id, local) is None:
                    scores[local.item_id] = local.model_copy(update={"reasoning": f"{_LATE}: {local.reasoning}"})
            plan = replace(plan, guidance=plan.guidance.model_copy(update={"late_from": self._late_from}))
        return replace(plan, scores=[*filter(None, scores.values())])

    def _prepared_score(self, item: Item) -> ItemScore | None:
        """None also for a call that still awaited its result, which had top marks for that alone."""
        score = self._prepared.scoring.scores.get(item.item_id)
        return score if score and item.position < self._late_from and score.reasoning != IMMUTABLE else None

    def conclude(
        self, scoring: Scoring, leaving: Sequence[Item], spine: SpineDraft, digest_tokens: int
    ) -> ScorerResults:
        found = {"scoring": self.results(scoring).scoring, "recalled": tuple(self._look_up(digest_tokens))}
        return self._prepared.model_copy(update=found)
