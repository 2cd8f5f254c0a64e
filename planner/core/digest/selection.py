"""Fills a digest up to its budget: the spine, the corrections of what stays, the checkpoint, then the best lines."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from eviction_planner.core.digest.candidates import CandidateLines, merged
from eviction_planner.core.digest.evidence import Evidence
from eviction_planner.core.digest.picker import Count, Picker
from eviction_planner.core.digest.rendering import counted_but_shown
from eviction_planner.core.digest.spine import SpineDraft
from eviction_planner.core.digest.term_matrix import Ints
from eviction_planner.schemas.digest import Checkpoint, Digest, Passage, item_id_at
from eviction_planner.schemas.plan import Scoring

_NEUTRAL_SCORE = 0.5
_SLACK_SHARE = 0.04
"""Picks go by estimates, and an exact count of a large digest is slow. So this much of a budget may stay unused,
beyond its first `_EXACT_TOKENS`."""
_EXACT_TOKENS = 2_000
_MOST_FILLS = 2
_CORRECTIONS_SHARE = 0.15
_LEAST_CORRECTIONS_TOKENS = 150


@dataclass(frozen=True)
class Selection:
    evidence: Evidence
    scoring: Scoring
    spine: SpineDraft
    leaving: Collection[int]
    """The positions of the items that lose something."""
    in_place: Sequence[Passage]
    """What stays of those items in their own messages."""
    recalled: Sequence[Passage]
    count: Count
    measure: Callable[[Digest], int]
    """What a digest adds to the request, in tokens."""
    read_through: int | None = None
    """The position of the last item that a new checkpoint's writer read, if that is not the last that leaves."""
    kept: Sequence[Passage] = ()
    """The lines that reviewers kept. They come on top of any budget."""
    proposed: Sequence[Passage] = ()
    """Under a reviewer's edits, the lines of the proposal. They stay, since the reviewer has counted on them."""

    def within(self, budget_tokens: int, checkpoint: Checkpoint | None = None) -> Digest:
        """It fits the budget, or is empty, but for what reviewers have asked for."""
        base = self.spine_within(budget_tokens)
        previous = self.evidence.previous
        read_through = max(self.leaving, default=-1) if self.read_through is None else self.read_through
        position = previous.checkpoint_position if checkpoint is previous.checkpoint else read_through
        noted = base.model_copy(update={"checkpoint": checkpoint, "checkpoint_position": position})
        if noted.checkpoint and self.measure(noted) <= budget_tokens:
            base = noted
        if self.kept:
            bare, base = base, self._also_quoting(base, self.kept)
            budget_tokens += self.measure(base) - self.measure(bare)
        base = self._also_quoting(base, self.proposed) if self.proposed else base
        return self._with_lines(base, budget_tokens) if budget_tokens > 0 else base

    def spine_within(self, budget_tokens: int) -> Digest:
        less_tokens = 0
        while True:
            spine = self.spine.within(budget_tokens, less_tokens)
            digest = self._quoting(Digest(spine=spine), (each for entry in spine.entries for each in entry.passages))
            if (over_tokens := self.measure(digest) - budget_tokens) <= 0:
                return digest
            if not spine.entries:
                return Digest()
            less_tokens += max(over_tokens, less_tokens // 2)

    def _quoting(self, digest: Digest, passages: Iterable[Passage]) -> Digest:
        excerpts, calls = tuple(merged(passages)), self.evidence.call_blocks
        pairs = sorted((*block_id, calls[block_id]) for block_id in calls.keys() & {each.block_id for each in excerpts})
        return digest.model_copy(update={"excerpts": excerpts, "pairs": tuple(pairs)})

    def _also_quoting(self, digest: Digest, passages: Iterable[Passage]) -> Digest:
        whole = {each.block_id for each in self.evidence.table.passages if each.position not in self.leaving}
        whole |= {each.block_id for each in self.in_place if len(each.text) == each.block_length}
        return self._quoting(digest, [*digest.excerpts, *(each for each in passages if each.block_id not in whole)])

    def candidates(self, base: Digest) -> CandidateLines:
        targets = {entry.target for entry in base.spine.entries if entry.kind == "change"}
        return CandidateLines(self.evidence, self.leaving, self.recalled, [*self.in_place, *base.excerpts], targets)

    def _with_lines(self, base: Digest, budget_tokens: int) -> Digest:
        candidates = self.candidates(base)
        # A score stands for its moment, so it fades with each cut.
        remembered = self.evidence.previous.memory.get("scores", {})
        scores = {name: (old + _NEUTRAL_SCORE) / 2 for name, old in remembered.items()}
        scores |= {name: score.score for name, score in self.scoring.scores.items()}
        positions, of_lines = np.unique_inverse(candidates.table["position"])
        of_items = np.array([scores.get(item_id_at(position), _NEUTRAL_SCORE) for position in positions.tolist()])
        picker = Picker(candidates, (self.scoring.guidance.line_leverage**of_items)[of_lines], self.count)

        def weigh(picks: Ints) -> tuple[Ints, Digest, int]:
            excerpts = [*base.excerpts, *candidates.table.excerpts(picker.lines(picks))]
            digest = self._quoting(base, excerpts)
            return picks, digest, budget_tokens - self.measure(digest)

        slack_tokens = _SLACK_SHARE * max(0, budget_tokens - _EXACT_TOKENS)
        corrections_tokens = max(_CORRECTIONS_SHARE * budget_tokens, _LEAST_CORRECTIONS_TOKENS)
        picks, digest, spare_tokens = weigh(picker.leading(picker.corrections, corrections_tokens))
        least_picks = len(picks) if self.proposed else 0  # what a reviewer keeps brings its corrections along
        for _ in range(_MOST_FILLS):
            if spare_tokens > slack_tokens:
                picks, digest, spare_tokens = weigh(picker.more(picks, spare_tokens - slack_tokens / 2))
        while spare_tokens < 0 and len(picks) > least_picks:
            picks, digest, spare_tokens = weigh(picker.fewer(picks, slack_tokens / 4 - spare_tokens))
        kept = {name: scores[name] for name in (each.item_id for each in digest.excerpts) if name in scores}
        spine = digest.spine.model_copy(update={"counted": counted_but_shown(digest)})
        return digest.model_copy(update={"spine": spine, "memory": self.evidence.memory | {"scores": kept}})
