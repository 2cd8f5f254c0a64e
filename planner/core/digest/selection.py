"""Fills a digest with the best lines on offer, up to its budget."""

import numpy as np

from eviction_planner.core.digest.candidates import CandidateLines
from eviction_planner.core.digest.picker import Count, Picker
from eviction_planner.core.digest.rendering import render
from eviction_planner.core.digest.term_matrix import Ints
from eviction_planner.schemas.digest import Checkpoint, Digest, item_id_at
from eviction_planner.schemas.plan import Scoring
from eviction_planner.store.words import joined

_NEUTRAL_SCORE = 0.5
_SLACK_SHARE = 0.04
"""Picks go by estimates, and an exact count of a large digest is slow. So this much of a budget may stay unused,
beyond its first `_EXACT_TOKENS`."""
_EXACT_TOKENS = 2_000
_MOST_FILLS = 2


class Selection:
    def __init__(
        self, candidates: CandidateLines, scoring: Scoring, count: Count, *, recall_tool: str | None, fenced: bool
    ) -> None:
        self._candidates, self._count, self._recall_tool, self._fenced = candidates, count, recall_tool, fenced
        # A score stands for its moment, so it fades with each cut.
        remembered = candidates.evidence.previous.memory.get("scores", {})
        self._scores = {name: (old + _NEUTRAL_SCORE) / 2 for name, old in remembered.items()}
        self._scores |= {name: score.score for name, score in scoring.scores.items()}
        positions, of_lines = np.unique_inverse(candidates.table["position"])
        scores = np.array([self._scores.get(item_id_at(position), _NEUTRAL_SCORE) for position in positions.tolist()])
        leverage = scoring.guidance.line_leverage
        self._picker = Picker(candidates, (leverage**scores)[of_lines], count)

    def within(self, budget_tokens: int, checkpoint: Checkpoint | None = None) -> Digest:
        """Rendered, it fits the budget if it has any excerpt."""

        def weigh(picks: Ints) -> tuple[Ints, Digest, int]:
            digest = self._digest(picks, checkpoint)
            text = render(digest, recall_tool=self._recall_tool, fenced=self._fenced)
            return picks, digest, budget_tokens - self._count(text)

        slack_tokens = _SLACK_SHARE * max(0, budget_tokens - _EXACT_TOKENS)
        picks, digest, spare_tokens = weigh(np.zeros(0, np.int64))
        for _ in range(_MOST_FILLS):
            if spare_tokens > slack_tokens:
                picks, digest, spare_tokens = weigh(self._picker.more(picks, spare_tokens - slack_tokens / 2))
        while spare_tokens < 0 and len(picks):
            picks, digest, spare_tokens = weigh(self._picker.fewer(picks, slack_tokens / 4 - spare_tokens))
        return digest

    def _digest(self, picks: Ints, checkpoint: Checkpoint | None) -> Digest:
        excerpts = joined(self._candidates.table.excerpts(self._picker.lines(picks)))
        scores = {name: self._scores[name] for name in (each.item_id for each in excerpts) if name in self._scores}
        return Digest(
            checkpoint=checkpoint,
            excerpts=tuple(excerpts),
            memory=self._candidates.evidence.memory | {"scores": scores},
        )
