"""The lines that a digest can be made of: those now leaving, the last digest's, and some from the archive."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

import numpy as np

from eviction_planner.core.digest.evidence import Evidence
from eviction_planner.core.digest.line_table import LineTable
from eviction_planner.core.digest.lines import from_a_record
from eviction_planner.core.digest.term_matrix import Flags, best_of_each, flagged
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.words import joined

_MIXERS = np.array([0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x27D4EB2F165667C5])
"""Odd numbers with no pattern, to make one number of several."""


class CandidateLines:
    """Every line that is known, once, in the order of the history."""

    def __init__(
        self,
        evidence: Evidence,
        leaving: Collection[int],
        recalled: Sequence[Passage],
        shown: Sequence[Passage],
        targets: Collection[str],
    ) -> None:
        """`shown` is what the request holds anyway of the items at `leaving` or gone: in place, or in the spine.

        `targets` are what the spine's changes were made to.
        """
        self.targets = targets
        self.evidence, self.vocabulary, live = evidence, evidence.vocabulary, evidence.table
        known = {passage.block_id for passage in live.passages}
        recalled = [whole for each in merged(recalled) if (whole := from_a_record(each)).text]
        gone = merged(each for each in (*evidence.previous.excerpts, *recalled) if each.block_id not in known)
        every = live.followed_by(evidence.split([*block] for _, block in groupby(gone, lambda each: each.block_id)))
        stays = np.append(~np.isin(live["position"], [*leaving]), np.zeros(len(every) - len(live), bool))
        order = np.lexsort([every["block"], every["position"]])
        self.table = table = every.take(order)
        self.is_shown: Flags = stays[order] | _inside(table, shown)
        """Whether the request holds each line, whatever is picked."""
        named = self.vocabulary.read([each.text for each in shown]).matrix
        self.covered = table.matrix.held(self.is_shown, len(self.vocabulary)) | (
            named.holders(len(self.vocabulary)) > 0
        )
        """The terms that it holds."""
        self.matrix = table.matrix.in_rows(~self.is_shown)
        """Of the other lines."""
        unseen = (0, len(self.vocabulary) - len(evidence.writes))
        self.writes = np.pad(evidence.writes, unseen)
        self.last_write = np.pad(evidence.last_write, unseen, constant_values=-1)
        """As the evidence has them, and for the terms that only these lines brought."""
        self.shown = shown
        self.shown_blocks = {each.block_id for each in shown}

    def distinct(self, among: Flags) -> Flags:
        """Those of the lines that no later one of them repeats, and no line that is shown."""
        table = self.table
        # The same member of another record does not say the same.
        headings = np.where(table["headings"] != 0, table["wording"][table.headings] + 1, 0)
        identities = table["wording"] + (headings * _MIXERS).sum(axis=1)
        is_newest = flagged(best_of_each(identities, among, np.arange(len(table))), len(table))
        distinct: Flags = among & is_newest & ~np.isin(identities, identities[self.is_shown])
        return distinct


def _inside(table: LineTable, passages: Sequence[Passage]) -> Flags:
    """Whether each line lies within one of the passages."""
    if not passages:
        return np.zeros(len(table), bool)
    spans = np.array([(*each.block_id, each.start, each.end) for each in merged(passages)] or [(-1, 0, 0, 0)])
    places = [
        np.rec.fromarrays(columns) for columns in (spans.T[:3], [table["position"], table["block"], table["start"]])
    ]
    nearest = spans[np.maximum(np.searchsorted(places[0], places[1], "right") - 1, 0)].T
    same_block = (nearest[0] == table["position"]) & (nearest[1] == table["block"])
    inside: Flags = same_block & (nearest[2] <= table["start"]) & (table["end"] <= nearest[3] + 2)
    return inside


def merged(passages: Iterable[Passage]) -> list[Passage]:
    """The same text, in order, with no character twice."""
    pieces: list[Passage] = []
    for passage in sorted(passages):
        last = pieces[-1] if pieces else None
        if not last or last.block_id != passage.block_id:
            pieces.append(passage)
        elif (seen := max(0, last.end - passage.start)) < len(passage.text):
            pieces.append(passage.part(seen, len(passage.text)))
    return joined(pieces)
