"""The geometry of a task's chart. Places run from 0 to 1, and the template scales them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import NamedTuple

from eviction_planner.schemas.calls import Call
from eviction_planner.schemas.cuts import Cut
from eviction_planner.service.pages.record import CallRow

_MOST_COLUMNS = 300
_LEAST_COLUMNS = 12
"""A few calls leave the rest of the width empty, and do not stretch across it."""
_LABEL_GAP = 0.06
_MOST_HEADROOM = 2
"""A window more than this many times the tallest column is not drawn, since it would flatten them all."""


@dataclass(frozen=True)
class Column:
    label: str
    tokens: int
    cache_read_share: float | None = None
    enforced_tokens: int | None = None
    """In shadow mode, what enforcing would have sent."""


class _Point(NamedTuple):
    tokens: int
    bill: Call | None
    cut_id: int | None
    enforced_tokens: int | None = None


@dataclass(frozen=True)
class Mark:
    cut_id: int
    x: float
    labelled: bool


@dataclass(frozen=True)
class Chart:
    columns: Sequence[Column]
    column_width: float
    calls_a_column: int
    """0 where the columns are cuts."""
    marks: Sequence[Mark]
    token_ticks: Sequence[int]
    """From 0 to the top of the chart."""
    call_ticks: dict[int, float]
    window_tokens: int | None


def cache_read_share(calls: Sequence[Call]) -> float | None:
    """Of all the input that the provider reported."""
    reported = [call.usage for call in calls if call.reported]
    input_tokens = sum(usage.input_tokens for usage in reported)
    return sum(usage.cache_read_tokens for usage in reported) / input_tokens if input_tokens else None


def of_calls(calls: Sequence[Call], window_tokens: int | None) -> Chart:
    return _of_points([_Point(_tokens(call), call, call.cut_id) for call in calls], window_tokens)


def of_rows(rows: Sequence[CallRow], enforced_tokens: Mapping[int, int], window_tokens: int | None) -> Chart:
    """For a task with shadow cuts. `enforced_tokens` is by the number of each call."""
    points = [
        _Point(
            _tokens(row.bill) if row.bill else call.tokens,
            row.bill,
            call.cut_id or call.shadow_cut_id,
            enforced_tokens.get(call.number),
        )
        for row in rows
        if (call := row.recorded)
    ]
    return _of_points(points, window_tokens)


def _of_points(calls: Sequence[_Point], window_tokens: int | None) -> Chart:
    """Where there are too many calls, neighbours share a column, which is as tall as the largest of them."""
    size = ceil(len(calls) / _MOST_COLUMNS)
    columns = [_column(calls[start : start + size], start + 1) for start in range(0, len(calls), size)]
    call_width = _width(columns) / size
    first_calls: dict[int, float] = {}
    for index, call in enumerate(calls):
        if call.cut_id is not None:
            first_calls.setdefault(call.cut_id, index * call_width)
    step = _round_step(len(calls) / 8)
    call_ticks = {number: (number - 0.5) * call_width for number in range(step, len(calls) + 1, step)}
    return _chart(columns, size, first_calls, call_ticks, window_tokens)


def of_cuts(cuts: Sequence[Cut], window_tokens: int | None) -> Chart | None:
    """For a task whose harness records no usage: the size on either side of each cut."""
    columns = [
        Column(f"{side} {cut.kind} {cut.id}", tokens)
        for cut in cuts
        for side, tokens in (("Before", cut.tokens_before), ("After", cut.tokens_after))
    ]
    places = {cut.id: (2 * index + 1) * _width(columns) for index, cut in enumerate(cuts)}
    return _chart(columns, 0, places, {}, window_tokens) if cuts else None


def _tokens(call: Call) -> int:
    return call.usage.context_tokens or call.usage.input_tokens


def _column(calls: Sequence[_Point], first: int) -> Column:
    label = f"Call {first:,}" if len(calls) == 1 else f"Calls {first:,} to {first + len(calls) - 1:,}"
    share = cache_read_share([call.bill for call in calls if call.bill])
    enforced_tokens = max(filter(None, (call.enforced_tokens for call in calls)), default=None)
    return Column(label, max(call.tokens for call in calls), share, enforced_tokens)


def _width(columns: Sequence[Column]) -> float:
    return 1 / max(len(columns), _LEAST_COLUMNS)


def _chart(
    columns: Sequence[Column],
    calls_a_column: int,
    cut_places: dict[int, float],
    call_ticks: dict[int, float],
    window_tokens: int | None,
) -> Chart:
    tallest = max(1, *(column.tokens for column in columns))
    window = window_tokens if window_tokens and window_tokens <= _MOST_HEADROOM * tallest else None
    top = max(tallest, window or 0)
    step = _round_step(top / 5)
    ticks = range(0, top + step, step)
    return Chart(columns, _width(columns), calls_a_column, _marks(cut_places), ticks, call_ticks, window)


def _marks(cut_places: dict[int, float]) -> list[Mark]:
    """A cut is labelled only where there is room since the last label."""
    marks, free_from = [], 0.0
    for cut_id, x in cut_places.items():
        marks.append(Mark(cut_id, x, labelled=x >= free_from))
        free_from = x + _LABEL_GAP if x >= free_from else free_from
    return marks


def _round_step(least: float) -> int:
    """The smallest of 1, 2, 5, 10, 20 and so on that is at least `least`."""
    power: int = 10 ** floor(log10(max(least, 1)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
