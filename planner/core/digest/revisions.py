"""Keeps a stale line from outliving the line that corrects it."""

import numpy as np

from eviction_planner.core.digest.candidates import CandidateLines
from eviction_planner.core.digest.cues import CORRECTING
from eviction_planner.core.digest.evidence import AGENT_VOICES
from eviction_planner.core.digest.term_matrix import Flags, Floats, Ints, best_of_each, flagged
from eviction_planner.core.digest.terms import Kind

_MOST_HOLDERS = 5
"""A term that more lines hold does not name one subject."""
_SAME_SUBJECT_SHARE = 0.2
"""How many of a line's rare terms a later line with another number must repeat, to count as its update."""
_CORRECTED_SUBJECT_SHARE = 0.1
"""The same, for a later line that calls itself a correction."""
_SAME_LINE_SHARE = 0.6


class Revisions:
    def __init__(self, candidates: CandidateLines) -> None:
        self._table = table = candidates.table
        self._vocabulary = vocabulary = candidates.vocabulary
        self._corrects = table.matrix.holds_any(vocabulary.among(CORRECTING))
        positions, results = table["position"].tolist(), table.spoken_by("result")
        reruns = np.where(results, [candidates.evidence.reruns.get(position, -1) for position in positions], -1)

        lines, laters, votes, shares = self._mentions()
        is_rerun = table["position"][laters] == reruns[lines]
        worthy = is_rerun | (shares >= np.where(self._corrects[laters], _CORRECTED_SUBJECT_SHARE, _SAME_SUBJECT_SHARE))
        lines, laters, votes = (each[worthy] for each in (lines, laters, votes))
        shares, is_rerun = shares[worthy], is_rerun[worthy]
        nearly_the_same, renumbered = self._compare(lines, laters)
        self.is_superseded = flagged(lines[is_rerun & nearly_the_same], len(table))
        """Whether the agent made the same call again, and this line of its result had changed."""

        restated = (table["voice"][laters] == table["voice"][lines]) & (shares >= _SAME_LINE_SHARE)
        corrected = self._corrects[laters] & (shares >= _CORRECTED_SUBJECT_SHARE)
        revises = np.where(nearly_the_same, restated, corrected | (renumbered & (shares >= _SAME_SUBJECT_SHARE)))
        found = np.flatnonzero(revises & (table["wording"][laters] != table["wording"][lines]))
        best = found[best_of_each(lines[found], votes[found], laters[found])]
        updates = np.arange(len(table))
        updates[lines[best]] = laters[best]
        ends = {positions[line]: line for line in np.flatnonzero(results).tolist()}
        outcomes = np.array([ends.get(rerun, line) for line, rerun in enumerate(reruns.tolist())], np.int64)
        finals = updates
        for _ in range(len(table).bit_length()):  # each pass goes twice as far along a chain
            finals = finals[finals]
        stale = best[candidates.is_shown[lines[best]] & table.spoken_by("result", "user")[lines[best]]]
        stale = stale[
            (self._corrects[laters[stale]] | renumbered[stale]) & ~table.spoken_by(*AGENT_VOICES)[laters[stale]]
        ]
        self.of_shown: Ints = laters[stale[np.lexsort([-shares[stale], ~self._corrects[laters[stale]]])]]
        """The corrections of lines that the request shows anyway. Those that call themselves one come first."""
        self.updates: Ints = np.column_stack([updates, finals, outcomes, outcomes[finals]])
        """For each line, the later lines that must be shown if it is: its correction, the last of a chain of them,
        and how their reruns ended. It stands in itself for those that it lacks."""

    def _mentions(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Each line with each later one that has the last word on its rare terms: on how many, and on what share."""
        table, kinds = self._table, self._vocabulary.kinds
        holders = table.matrix.holders(len(kinds))
        # A term that one line holds alone cannot link two.
        subjects = table.matrix.only(
            (holders > 1) & (holders <= _MOST_HOLDERS) & np.isin(kinds, (Kind.WORD, Kind.LITERAL))
        )
        # An agent mostly repeats what it has read, so it brings news only when it says so.
        brings_news = ~table.spoken_by(*AGENT_VOICES) | self._corrects
        latest = subjects.most(np.where(brings_news, np.arange(len(table)), 0), len(kinds), 0)[subjects.terms]
        is_later = table["position"][latest] > table["position"][subjects.rows]
        pairs, votes = np.unique_counts((subjects.rows * len(table) + latest)[is_later])
        lines, laters = np.divmod(pairs, max(len(table), 1))
        return lines, laters, votes, votes / subjects.sizes[lines]

    def _compare(self, lines: Ints, laters: Ints) -> tuple[Flags, Flags]:
        """Whether each later line is nearly the same, and whether each of the two has a number that the other lacks."""
        matrix, is_number = self._table.matrix, self._vocabulary.has_digit
        own = matrix.take(lines)
        shared = own.where(matrix.has(laters[own.rows], own.terms))
        numbers = matrix.total(is_number)
        renumbered = np.minimum(numbers[lines], numbers[laters]) > shared.total(is_number)
        return shared.sizes >= _SAME_LINE_SHARE * own.sizes, renumbered
