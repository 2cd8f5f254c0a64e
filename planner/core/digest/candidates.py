"""The lines that a digest can be made of: those now leaving, the last digest's, and some from the archive."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

import numpy as np

from eviction_planner.core.digest.evidence import Evidence
from eviction_planner.core.digest.term_matrix import best_of_each, flagged
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.words import joined

_MIXERS = np.array([0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 0x165667B19E3779F9])
"""Odd numbers with no pattern, to make one number of several."""


class CandidateLines:
    """Each line once, in the order of the history."""

    def __init__(
        self, evidence: Evidence, leaving: Collection[int], recalled: Sequence[Passage], emptied: Collection[int] = ()
    ) -> None:
        """Of the items at `emptied`, only the results leave."""
        self.evidence, self.vocabulary, live = evidence, evidence.vocabulary, evidence.table
        known = {passage.block_id for passage in live.passages}
        gone = _without_overlaps(
            each for each in (*evidence.previous.excerpts, *recalled) if each.block_id not in known
        )
        every = live.followed_by(evidence.split([*block] for _, block in groupby(gone, key=lambda each: each.block_id)))
        call_stays = np.isin(live["position"], [*emptied]) & ~live.spoken_by("result")
        leaves = np.isin(live["position"], [*leaving]) & ~call_stays
        offered = np.append(leaves, np.ones(len(every) - len(live), bool))
        order = np.lexsort([every["block"], every["position"]])
        order = order[offered[order]]
        self.table = every.take(order)
        self.covered = every.matrix.held(~offered, len(self.vocabulary))
        """The terms that the messages that stay show."""

        # The same member of another record does not say the same.
        headings = np.where(every["headings"] != 0, every["wording"][every.headings] + 1, 0)
        identities = every["wording"] + (headings * _MIXERS).sum(axis=1)
        is_newest = flagged(best_of_each(identities[order], np.arange(len(order))), len(order))
        self.is_repeat = ~is_newest | np.isin(identities[order], identities[~offered])
        """Whether a later line, or a message that stays, says the same as each line."""


def _without_overlaps(passages: Iterable[Passage]) -> list[Passage]:
    pieces: list[Passage] = []
    for passage in sorted(passages):
        last = pieces[-1] if pieces else None
        seen = max(0, last.start + len(last.text) - passage.start) if last and last.block_id == passage.block_id else 0
        if seen < len(passage.text):
            pieces.append(passage._replace(start=passage.start + seen, text=passage.text[seen:]))
    return joined(pieces)
