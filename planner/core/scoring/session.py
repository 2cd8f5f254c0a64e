"""All of a cut that waits on a scorer or on the store. It works from a snapshot, with no live task and no lock."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from eviction_planner.core.digest.candidates import merged
from eviction_planner.core.digest.evidence import Evidence
from eviction_planner.core.digest.rendering import attributed
from eviction_planner.core.digest.spine import SpineDraft
from eviction_planner.core.gate import pass_gate
from eviction_planner.core.inventory.conversation import current_task
from eviction_planner.core.inventory.cut_input import CutInput
from eviction_planner.core.inventory.item import Item, labelled_text
from eviction_planner.core.models.client import load_litellm
from eviction_planner.core.models.credentials import quote_masker
from eviction_planner.core.scoring.checkpoint import write_checkpoint
from eviction_planner.core.scoring.local import LocalScorer
from eviction_planner.core.scoring.model import ModelScorer
from eviction_planner.core.scoring.oldest import OldestFirstScorer, fallback
from eviction_planner.core.scoring.scorer import Plan, PlanScorer, ScoringRequest
from eviction_planner.schemas.base import Frozen
from eviction_planner.schemas.cuts import Cut
from eviction_planner.schemas.digest import Checkpoint, Passage
from eviction_planner.schemas.plan import IMMUTABLE, Attempt, InventoryItem, Scoring
from eviction_planner.schemas.settings import Settings

Search = Callable[[str, int], list[Passage]]
"""From some words and a limit, to the best chunks of the archive."""

_RETRIES = 2
_FRAME_TOKENS = 60
"""For the headings of a digest."""
_LATEST_PEOPLE = 4
"""How many of a person's turns the prompts show beside the newest round. They often amend the task."""
_LEAST_CHUNKS, _MOST_CHUNKS, _DIGEST_TOKENS_A_CHUNK = 6, 40, 2_000
"""How much of the archive a cut ranks again. Ranking all of it would make a long run quadratic."""


class ScorerResults(Frozen):
    """All that took a scorer or the store to find out. Given these, the rest of a cut is pure."""

    task_id: str
    scoring: Scoring
    checkpoint: Checkpoint | None = None
    checkpoint_position: int | None = None
    """Of the last item that its writer read."""
    checkpoint_attempts: tuple[Attempt, ...] = ()
    recalled: tuple[Passage, ...] = ()
    latency_seconds: float = 0.0
    preparation_id: str | None = None

    def cut(self, **fields: Any) -> Cut:
        return Cut(
            task_id=self.task_id,
            timestamp=datetime.now(UTC),
            strategy=self.scoring.strategy,
            attempts=self.scoring.attempts,
            checkpoint_attempts=self.checkpoint_attempts,
            prompt_version=self.scoring.prompt_version,
            fallback_reason=self.scoring.fallback_reason,
            latency_seconds=self.latency_seconds,
            **fields,
        )


def start_deadline(settings: Settings, called_at: float | None = None) -> float:
    """When scoring and the checkpoint must be done, by `time.monotonic()`. Importing LiteLLM is not charged to it."""
    waited_seconds = time.monotonic() - called_at if called_at else 0.0
    if settings.scorer_model:
        load_litellm()
    return time.monotonic() - waited_seconds + settings.scorer_deadline_seconds


def no_archive(words: str, limit: int) -> list[Passage]:
    return []


def choose_scorer(
    own: PlanScorer | None, settings: Settings, items: Sequence[InventoryItem], evidence: Evidence | None = None
) -> PlanScorer:
    """The user's own, or else the model. The local one if there is neither, or if nothing can leave."""
    if any(IMMUTABLE not in item.tags for item in items):
        if own:
            return own
        if settings.scorer_model:
            return ModelScorer(settings.scorer_model, settings)
    return LocalScorer(evidence)


class ScorerSession:
    """One request to one scorer, through its retries."""

    def __init__(self, task_id: str, scorer: PlanScorer, request: ScoringRequest, settings: Settings) -> None:
        self._task_id, self._scorer, self.request, self._settings = task_id, scorer, request, settings
        self._started = time.monotonic()
        self._retries = 0

    def plan(self) -> Plan:
        return self._scorer.score(self.request)

    def retry(self, rejection: str) -> Plan:
        """Twice, and then oldest-first."""
        self._retries += 1
        if self._retries > _RETRIES:
            return fallback(self.request, "The scorer", rejection)
        return self._scorer.score(replace(self.request, rejection=rejection))

    def gated(self) -> Scoring:
        return pass_gate(self.plan(), self.request.items, self._settings, self.retry)

    def results(self, scoring: Scoring, **found: Any) -> ScorerResults:
        mask = quote_masker([self.request.goal, *self._texts()])
        scores = {
            key: each
            if (reason := mask(each.reasoning)) == each.reasoning
            else each.model_copy(update={"reasoning": reason})
            for key, each in scoring.scores.items()
        }
        scoring = scoring.model_copy(update={"scores": scores})
        latency_seconds = time.monotonic() - self._started
        return ScorerResults(task_id=self._task_id, scoring=scoring, latency_seconds=latency_seconds, **found)

    def _texts(self) -> Iterable[str]:
        """All that a reason could quote."""
        return self.request.texts.values()


def score_inventory(
    task_id: str, own: PlanScorer | None, settings: Settings, items: Sequence[InventoryItem], **asked: Any
) -> ScorerResults:
    """Steps 3 and 4 for items that have no history behind them. `asked` is the rest of the request."""
    request = ScoringRequest(items, weights=settings.weights, deadline=start_deadline(settings), **asked)
    session = ScorerSession(task_id, choose_scorer(own, settings, items), request, settings)
    return session.results(session.gated())


class HistorySession(ScorerSession):
    """For a history, which also has a checkpoint and an archive. Scoring and the checkpoint share one deadline."""

    def __init__(
        self,
        task_id: str,
        own: PlanScorer | None,
        cut_input: CutInput,
        keep_tokens: int,
        search: Search = no_archive,
        *,
        deadline: float | None = None,
    ) -> None:
        self._cut_input, self._search = cut_input, search
        settings, items = cut_input.settings, cut_input.items
        people = [item for item in items if "person" in item.tags and "newest" not in item.tags]
        self._said = [
            passage for item in people[-_LATEST_PEOPLE:] for passage in item.passages if passage.voice == "user"
        ]
        request = ScoringRequest(
            items=cut_input.inventory,
            goal=cut_input.conditions.goal or current_task(items),
            latest=labelled_text(self._said + cut_input.passages_of_newest),
            keep_tokens=keep_tokens,
            weights=settings.weights,
            deadline=deadline or (time.monotonic() if cut_input.is_batch else start_deadline(settings)),
            texts=cut_input.texts() if own else {},
        )
        # A batch of images or results goes by its count, and needs no judgement.
        scorer = (
            OldestFirstScorer()
            if cut_input.is_batch
            else choose_scorer(own, settings, request.items, cut_input.evidence)
        )
        super().__init__(task_id, scorer, request, settings)

    def conclude(
        self, scoring: Scoring, leaving: Sequence[Item], spine: SpineDraft, digest_tokens: int
    ) -> ScorerResults:
        """Once it is known what leaves: the checkpoint of it, and what the archive holds that is wanted again."""
        if self._cut_input.is_batch:
            return self.results(scoring)
        recalled = tuple(self._look_up(digest_tokens))
        return self.with_checkpoint(scoring, leaving, spine, digest_tokens).model_copy(update={"recalled": recalled})

    def with_checkpoint(
        self,
        scoring: Scoring,
        leaving: Sequence[Item],
        spine: SpineDraft,
        digest_tokens: int,
        unread: Sequence[Passage] = (),
    ) -> ScorerResults:
        """`unread` left at an earlier cut, after the last checkpoint was begun."""
        cut_input, settings = self._cut_input, self._settings
        if scoring.fallback_reason or not settings.scorer_model:
            return self.results(scoring)
        blocks = {each.block_id: each for each in (*unread, *(each for item in leaving for each in item.passages))}
        entries = spine.within(digest_tokens).entries
        spare_tokens = digest_tokens - sum(entry.tokens for entry in entries) - _FRAME_TOKENS
        # A cut outlives an edit of what follows the model's last turn, so the checkpoint may not quote that.
        newest = [each for each in cut_input.passages_of_newest if each.voice in ("agent", "call")]
        checkpoint, attempts = write_checkpoint(
            sorted(blocks.values()),
            cut_input.conditions.digest.carried.checkpoint,
            goal=self.request.goal,
            latest=labelled_text(self._said + newest),
            spine="\n".join(attributed(merged(passage for entry in entries for passage in entry.passages))),
            budget_tokens=min(int(settings.checkpoint_share * digest_tokens), spare_tokens),
            count=cut_input.counter.text,
            settings=settings,
            deadline=self.request.deadline,
        )
        position = max([-1, *(each.position for each in unread), *(item.position for item in leaving)])
        return self.results(scoring, checkpoint=checkpoint, checkpoint_position=position, checkpoint_attempts=attempts)

    def _texts(self) -> Iterable[str]:
        return self._cut_input.texts().values()

    def _look_up(self, digest_tokens: int) -> list[Passage]:
        terms = self._cut_input.evidence.lookup_terms()
        chunks = min(max(digest_tokens // _DIGEST_TOKENS_A_CHUNK, _LEAST_CHUNKS), _MOST_CHUNKS)
        return self._search(" ".join(terms), chunks) if terms else []
