"""The model scorer, and the stronger model's second opinion on close calls."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from eviction_planner.core.scoring.asking import Answers, ask
from eviction_planner.core.scoring.oldest import fallback
from eviction_planner.core.scoring.order import best_first
from eviction_planner.core.scoring.parts import ITEMS_PER_PART, Parts
from eviction_planner.core.scoring.scorer import JUDGED, Plan, ScoringRequest
from eviction_planner.core.scoring.threads import computing
from eviction_planner.core.scoring.window import Window
from eviction_planner.prompts.scoring import ScoringPrompt
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.plan import IMMUTABLE, PROTECTED, InventoryItem, ItemScore
from eviction_planner.schemas.settings import Settings

_CLOSE_SCORE = 0.09
"""One mark, with even weights."""

_Scores = Answers[dict[str, ItemScore]]

logger = logging.getLogger("eviction_planner")


@dataclass(frozen=True, slots=True)
class ModelScorer:
    model: str
    settings: Settings

    def score(self, request: ScoringRequest) -> Plan:
        """Each part of the inventory passes the gate, and is retried, by itself. If one fails, the plan is by age."""
        name = f"scorer_model {self.model}"
        try:
            prompt = ScoringPrompt.load(self.settings)
        except InvalidSettings as error:
            return fallback(request, name, str(error))
        evictable = [index for index, item in enumerate(request.items) if IMMUTABLE not in item.tags]
        first = self._ask(self.model, prompt, request, evictable)
        if first.failure:
            return fallback(request, name, first.failure, first.attempts, prompt.version)
        scores = _joined(first)
        second = self._escalate(prompt, request, _close_calls(request.items, scores, request.keep_tokens))
        scores |= _joined(second)
        return Plan([*scores.values()], "model", JUDGED, first.attempts + second.attempts, prompt.version)

    def _ask(self, model: str, prompt: ScoringPrompt, request: ScoringRequest, wanted: Sequence[int]) -> _Scores:
        window = Window.of(model, self.settings)
        try:
            with computing():
                questions = Parts(request, prompt, window).questions(wanted)
        except InvalidSettings as error:
            return Answers(failure=str(error))
        return ask(questions, window, self.settings, request.deadline)

    def _escalate(self, prompt: ScoringPrompt, request: ScoringRequest, close: Sequence[int]) -> _Scores:
        model = self.settings.escalation_model
        if not (model and close):
            return Answers()
        # Half of the time that is left stays for the checkpoint.
        answers = self._ask(model, prompt, replace(request, deadline=(time.monotonic() + request.deadline) / 2), close)
        if answers.failure:
            logger.warning("escalation_model %s gave no plan, so the first scores stand. %s", model, answers.failure)
        return answers


def _joined(answers: _Scores) -> dict[str, ItemScore]:
    return {item_id: entry for part in answers.values for item_id, entry in part.items()}


def _close_calls(inventory: Sequence[InventoryItem], scores: Mapping[str, ItemScore], keep_tokens: int) -> list[int]:
    """The indexes of the items within one mark of the first that does not fit: at most one request's worth."""
    evictable = [item for item in inventory if IMMUTABLE not in item.tags]
    room_tokens = keep_tokens - sum(item.tokens for item in evictable if PROTECTED in item.tags)
    ranked = best_first([item for item in evictable if PROTECTED not in item.tags], scores)
    line = sum(total <= room_tokens for total in accumulate(item.tokens for item in ranked))
    if room_tokens <= 0 or line == len(ranked):
        return []  # No score can change what stays.
    nearest = ranked[max(0, line - ITEMS_PER_PART // 2) : line + ITEMS_PER_PART // 2]
    at_line = scores[ranked[line].item_id].score
    close = {item.item_id for item in nearest if abs(scores[item.item_id].score - at_line) <= _CLOSE_SCORE}
    return [index for index, item in enumerate(inventory) if item.item_id in close] if len(close) > 1 else []
