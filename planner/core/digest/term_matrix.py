"""Which rows hold which terms. A cut weighs hundreds of thousands of such pairs, so they are kept in arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_TERM_BITS = 32


@dataclass(frozen=True)
class TermMatrix:
    """Pairs of a row (a line or an item) and a term's number, each once, in the order of the rows."""

    rows: Ints
    terms: Ints
    row_count: int

    @classmethod
    def of(cls, rows: Ints, terms: Ints, row_count: int) -> Self:
        """From pairs in any order, with repeats."""
        keys = np.sort(rows << _TERM_BITS | terms)
        keys = keys[opens_run(keys)]
        return cls(keys >> _TERM_BITS, keys & (1 << _TERM_BITS) - 1, row_count)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """Each row holds all that it holds in any of the parts."""
        rows, terms = np.concatenate([each.rows for each in parts]), np.concatenate([each.terms for each in parts])
        return cls.of(rows, terms, parts[0].row_count)

    def followed_by(self, other: Self) -> Self:
        rows = np.concatenate([self.rows, other.rows + self.row_count])
        return type(self)(rows, np.concatenate([self.terms, other.terms]), self.row_count + other.row_count)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.rows, minlength=self.row_count)

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def take(self, rows: Ints) -> Self:
        """Those rows, numbered afresh in that order."""
        sizes = self.sizes[rows]
        taken = np.repeat(np.arange(len(rows)), sizes)
        shifts = self._starts[rows] - (np.cumsum(sizes) - sizes)
        return type(self)(taken, self.terms[np.arange(len(taken)) + shifts[taken]], len(rows))

    def where(self, pairs: Flags) -> Self:
        return type(self)(self.rows[pairs], self.terms[pairs], self.row_count)

    def in_rows(self, rows: Flags) -> Self:
        return self.where(rows[self.rows])

    def only(self, terms: Flags) -> Self:
        return self.where(terms[self.terms])

    def has(self, rows: Ints, terms: Ints) -> Flags:
        keys, wanted = self.rows << _TERM_BITS | self.terms, rows << _TERM_BITS | terms
        found: Flags = np.append(keys, -1)[np.searchsorted(keys, wanted)] == wanted
        return found

    def total(self, of_terms: NDArray[Any]) -> Floats:
        """For each row, the sum over its terms."""
        return sums(self.rows, of_terms[self.terms], self.row_count)

    def holds_any(self, terms: Flags) -> Flags:
        return flagged(self.rows[terms[self.terms]], self.row_count)

    def holders(self, term_count: int) -> Ints:
        return np.bincount(self.terms, minlength=term_count)

    def held(self, rows: Flags, term_count: int) -> Flags:
        """For each term, whether any of those rows holds it."""
        return flagged(self.terms[rows[self.rows]], term_count)

    def most(self, of_rows: NDArray[Any], term_count: int, otherwise: float) -> NDArray[Any]:
        """For each term, the greatest over the rows that hold it."""
        most = np.full(term_count, otherwise, of_rows.dtype)
        np.maximum.at(most, self.terms, of_rows[self.rows])
        return most


def flagged(indexes: Ints, count: int) -> Flags:
    flags = np.zeros(count, bool)
    flags[indexes] = True
    return flags


def sums(groups: Ints, values: NDArray[Any], group_count: int = 0) -> Floats:
    return np.bincount(groups, values, group_count).astype(np.float64, copy=False)


def opens_run(keys: NDArray[Any]) -> Flags:
    """Whether each differs from the one before it."""
    opens = np.ones(len(keys), bool)
    opens[1:] = keys[1:] != keys[:-1]
    return opens


def best_of_each(groups: Ints, *merits: NDArray[Any]) -> Ints:
    """For each group that occurs, the index of its best member. The first merit counts most."""
    order = np.lexsort([*reversed(merits), groups])[::-1]
    return order[opens_run(groups[order])][::-1]
