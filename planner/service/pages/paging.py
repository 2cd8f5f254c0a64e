"""One page of a long list."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Annotated

from fastapi import Query

PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]


@dataclass(frozen=True)
class Page[Row]:
    rows: Sequence[Row]
    number: int
    has_next: bool
    last: int | None = None
    """None where the list was not read to its end."""


def page_of[Row](rows: Sequence[Row], number: int, size: int) -> Page[Row]:
    """A number past the end gives the last page, since lists shrink while people look at them."""
    last = max(1, ceil(len(rows) / size))
    number = min(number, last)
    return Page(rows[(number - 1) * size : number * size], number, number < last, last)


def page_from[Row](rows: Sequence[Row], number: int, size: int) -> Page[Row]:
    """For rows that begin at the page, and hold at least one more if there is another page."""
    return Page(rows[:size], number, len(rows) > size)
