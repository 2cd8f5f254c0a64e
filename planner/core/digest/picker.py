"""Picks lines greedily, by what each adds to all that is already shown, for each token."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import chain

import numpy as np

from eviction_planner.core.digest import ranking
from eviction_planner.core.digest.candidates import CandidateLines
from eviction_planner.core.digest.readability import is_noise, sources
from eviction_planner.core.digest.rendering import label
from eviction_planner.core.digest.revisions import Revisions
from eviction_planner.core.digest.term_matrix import Flags, Floats, Ints, TermMatrix, flagged, opens_run, sums

Count = Callable[[str], int]

_GAP_TOKENS = 2
_SCRAP_TOKENS = 16
"""What a gap counts for when lines are compared: several times what its mark takes, since scraps are hard to read."""
_SAMPLE_BYTES = 30_000
_ROUNDS = 12
"""Lines are weighed again each time that this part of the room has been filled."""
_GOOD_ENOUGH = 0.85
"""A line that loses to the better lines of its round is still taken if it stays this near to the round's worst."""
_MOST_CAREFUL_ROUNDS = 100
"""Where each line shares a term with the next, a round keeps few. After so many, its lines are all taken."""
_WEIGHTS_OF_BYTES = bytes(
    1 if chr(c) == " " else 3 if "a" <= chr(c) <= "z" else 7 if "A" <= chr(c) <= "Z" else 10 for c in range(256)
)
"""How the kinds of byte compare in tokens, roughly."""


class Picker:
    def __init__(self, candidates: CandidateLines, weights: Floats, count: Count) -> None:
        """`weights` multiply the worth of each line."""
        self._table = table = candidates.table
        self._term_count = len(candidates.vocabulary)
        worth = ranking.worth(candidates)
        self._news, self._worths = worth.news, worth.of_news * weights[worth.news.rows]
        self._own = worth.of_lines * weights
        revisions = Revisions(candidates)
        shown = candidates.is_shown
        context, is_orphan = sources(candidates)
        self._eligible = candidates.distinct(~(shown | is_orphan | is_noise(candidates))) & ~revisions.is_superseded
        self._companions = _companions(revisions.updates, np.hstack([table.headings, context]), shown)
        self.corrections = revisions.of_shown[~shown[revisions.of_shown]]
        """The lines that correct what the request shows anyway, surest first."""

        self._tokens = np.zeros(len(table))
        self._tokens[~shown] = _estimate_tokens([each.text for each in table.excerpts(np.flatnonzero(~shown))], count)
        self._edges = 1.0 * (table["start"] == 0) + (table["end"] == table["block_length"])
        """How many ends of its block each line reaches."""
        self._continues = ~opens_run(table["passage"])
        firsts = [table.passages[source] for source in table["passage"][opens_run(table.blocks)].tolist()]
        labels = {(each.voice, each.tool): each for each in firsts}
        # A tool's result follows its call, behind an arrow.
        label_tokens = {
            key: (1 if each.voice == "result" and each.tool else count(label(each)) + 1) + _GAP_TOKENS
            for key, each in labels.items()
        }
        self._label_tokens = np.array(
            [label_tokens[each.voice, each.tool] * (each.block_id not in candidates.shown_blocks) for each in firsts]
        )

    def lines(self, picks: Ints) -> Ints:
        """The picks with all their companions, in order."""
        return np.flatnonzero(self._chosen(picks))

    def _chosen(self, picks: Ints) -> Flags:
        chosen = np.zeros(len(self._table), bool)
        chosen[picks] = chosen[self._companions.take(picks).terms] = True
        return chosen

    def _cost_tokens(self, chosen: Flags) -> float:
        closed = (chosen[1:] & chosen[:-1] & self._continues[1:]).sum() + self._edges[chosen].sum()
        gaps = chosen.sum() - closed
        return float(self._tokens[chosen].sum() + _GAP_TOKENS * gaps + self._label_tokens[self._opened(chosen)].sum())

    def _opened(self, chosen: Flags) -> Flags:
        return flagged(self._table.blocks[chosen], len(self._label_tokens))

    def _prices_tokens(self, chosen: Flags, gap_tokens: float) -> Floats:
        """What each line would add, with its label and its companions."""
        # A line in the middle of a gap makes two of it, and one that fills a gap ends it.
        closed = self._edges.copy()
        closed[1:] += chosen[:-1] & self._continues[1:]
        closed[:-1] += chosen[1:] & self._continues[1:]
        alone = np.maximum(self._tokens + gap_tokens * (1 - closed), 1) * ~chosen
        labels = (self._label_tokens * ~self._opened(chosen))[self._table.blocks]
        prices: Floats = np.maximum(alone + labels + self._companions.total(alone), 1)
        return prices

    def more(self, picks: Ints, room_tokens: float) -> Ints:
        """`picks`, and after them the best lines that fill this much more room. Best first."""
        chosen = self._chosen(picks)
        spent_tokens = self._cost_tokens(chosen)
        limit_tokens = spent_tokens + room_tokens
        news, worths = self._news, self._worths
        rounds = 0
        while True:
            unshown = ~news.held(chosen, self._term_count)[news.terms]
            news, worths = news.where(unshown), worths[unshown]
            prices, costs = self._prices_tokens(chosen, _GAP_TOKENS), self._prices_tokens(chosen, _SCRAP_TOKENS)
            fits = self._eligible & ~chosen & (prices <= limit_tokens - spent_tokens)
            fitting = np.flatnonzero(fits)[::-1]  # of equals, the newest is first
            if not len(fitting):
                return picks
            gains = self._own + sums(news.rows, worths, len(chosen))
            rates = (gains + self._companions.total(gains * ~chosen)) / costs
            ranked = fitting[np.argsort(-rates[fitting], kind="stable")]
            step_tokens = min(limit_tokens / _ROUNDS, limit_tokens - spent_tokens)
            batch = ranked[: max(1, int(np.searchsorted(np.cumsum(prices[ranked]), step_tokens)))]
            if (rounds := rounds + 1) <= _MOST_CAREFUL_ROUNDS:
                losses = self._losses(batch, news, worths)
                batch = batch[rates[batch] - losses / costs[batch] >= _GOOD_ENOUGH * rates[batch[-1]]]
            picks = np.append(picks, batch)
            chosen = self._chosen(picks)
            spent_tokens = self._cost_tokens(chosen)
            if spent_tokens > limit_tokens:  # a price leaves out the labels of companions
                return self.fewer(picks, spent_tokens - limit_tokens)

    def _losses(self, batch: Ints, news: TermMatrix, worths: Floats) -> Floats:
        """For each line of the batch, the worth of its terms that a better line of it shows too."""
        places = np.zeros(news.row_count, np.int64)
        places[batch] = np.arange(len(batch), 0, -1)
        inside = places[news.rows] > 0
        rivals = news.where(inside)
        beaten = rivals.most(places, self._term_count, 0)[rivals.terms] > places[rivals.rows]
        return sums(rivals.rows, worths[inside] * beaten, news.row_count)[batch]

    def leading(self, picks: Ints, room_tokens: float) -> Ints:
        """As many of the first picks as fit."""
        over_tokens = self._cost_tokens(self._chosen(picks)) - room_tokens
        return self.fewer(picks, over_tokens) if over_tokens > 0 else picks

    def fewer(self, picks: Ints, over_tokens: float) -> Ints:
        """`picks` without the worst of them, which take up this much."""

        def cost_tokens(count: int) -> float:
            return self._cost_tokens(self._chosen(picks[:count]))

        limit_tokens = cost_tokens(len(picks)) - over_tokens
        return picks[: bisect_right(range(1, len(picks)), limit_tokens, key=cost_tokens)]


def _companions(updates: Ints, context: Ints, is_shown: Flags) -> TermMatrix:
    """The other lines that each needs: a stale value its correction, and any value its record's id and its call."""
    lines = np.arange(len(updates))
    parts = []
    for needed in chain([updates], (context[column] for column in (lines, *updates.T))):
        is_other = (needed != lines[:, None]) & ~is_shown[needed]
        parts.append((np.nonzero(is_other)[0], needed[is_other]))
    rows, others = map(np.concatenate, zip(*parts, strict=True))
    return TermMatrix.of(rows, others, len(lines))


def _estimate_tokens(texts: list[str], count: Count) -> Floats:
    """Exact for a sample, which is all of a small offer. The rest is judged by its bytes, at the sample's rate."""
    if not texts:
        return np.zeros(0)
    encoded = [text.encode(errors="replace") for text in texts]
    sizes = np.fromiter(map(len, encoded), np.int64, len(texts))
    weights = np.frombuffer(b"".join(encoded).translate(_WEIGHTS_OF_BYTES), np.uint8)
    tokens: Floats = np.add.reduceat(weights, np.cumsum(sizes) - sizes, dtype=np.float64)
    sample = slice(None, None, 1 + int(sizes.sum()) // _SAMPLE_BYTES)
    counted = [*map(count, texts[sample])]
    tokens *= sum(counted) / tokens[sample].sum()
    tokens[sample] = counted
    return tokens
