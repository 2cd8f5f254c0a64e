"""Runs a user's own scorer so that nothing it does can stop the agent."""

from concurrent.futures import wait
from dataclasses import dataclass
from inspect import iscoroutinefunction

from eviction_planner.core.models.scrub import scrub
from eviction_planner.core.scoring.oldest import fallback
from eviction_planner.core.scoring.scorer import JUDGED, Plan, Scorer, ScoringRequest
from eviction_planner.core.scoring.threads import NO_TURN, seconds_until, start_request
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.plan import ItemScore
from eviction_planner.schemas.settings import Settings


def check_scorer(scorer: object) -> None:
    method = getattr(scorer, "score", None)
    if scorer is not None and (isinstance(scorer, type) or not callable(method) or iscoroutinefunction(method)):
        raise InvalidSettings("`scorer` must be an object with a plain (not async) method `score(request)`.")


@dataclass(frozen=True)
class CustomScorer:
    scorer: Scorer
    settings: Settings

    def score(self, request: ScoringRequest) -> Plan:
        name = f"The scorer {type(self.scorer).__name__}"
        answer = start_request(lambda: self._scores(request), self.settings, request.deadline)
        if answer is None:
            return fallback(request, name, NO_TURN)
        if not wait([answer], seconds_until(request.deadline)).done:
            return fallback(request, name, "The deadline passed. Raise scorer_deadline_seconds.")
        if error := answer.exception():
            return fallback(request, name, scrub(f"{type(error).__name__}: {error}", self.settings))
        return Plan(answer.result(), "custom", JUDGED)

    def _scores(self, request: ScoringRequest) -> list[ItemScore]:
        scores = [*self.scorer.score(request)]
        for score in scores:
            if not isinstance(score, ItemScore):
                raise TypeError(f"`score` gave a {type(score).__name__} and not an ItemScore. Use `request.marks`.")
        return scores
