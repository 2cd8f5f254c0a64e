"""A report as one HTML page that needs no script and no network."""

from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from eviction_planner.evals.policies import BASELINES, NEVER, PLANNER
from eviction_planner.evals.report import tables
from eviction_planner.evals.report.charts import Chart, round_ticks
from eviction_planner.evals.report.conclusion import conclusion, scored_by
from eviction_planner.evals.results import Miss, Report, Row, Run, Tally, rows_of

MOST_MISSES = 300
_POLICIES = (PLANNER, *BASELINES)
_BATCHED_BASELINE = next(iter(BASELINES))
_MOST_RUNS = 200
_MISSES_A_RUN = 10


class _RunView(NamedTuple):
    ours: Run
    """The planner's, at the middle budget."""
    table: tables.Table
    trace: Chart
    misses: list[tuple[Run, Miss]]


def render_page(report: Report, failures: Sequence[str] = ()) -> str:
    folder = files("eviction_planner.evals.report")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    rows, runs = report.summary, report.runs
    budgets = list(dict.fromkeys(row.budget for row in rows))
    middle = budgets[len(budgets) // 2]
    misses = tables.sample_of_misses(runs)
    return environment.from_string((folder / "page.html").read_text(encoding="utf-8")).render(
        report=report,
        failures=failures,
        style=(folder / "page.css").read_text(encoding="utf-8"),
        conclusion=conclusion(report),
        scored_by=scored_by(report),
        views=_views(runs, middle),
        tables=tables,
        policies=_POLICIES,
        recording_count=len({run.recording for run in runs}),
        middle=middle,
        ours=_tally(rows, middle, PLANNER),
        theirs=_tally(rows, middle, _BATCHED_BASELINE),
        their_name=_BATCHED_BASELINE,
        curves=_curves(rows, budgets),
        summary=tables.summary_table(rows),
        by_source=tables.source_table([run for run in runs if run.policy != NEVER]),
        by_kind=tables.kind_table(runs),
        misses=misses[:MOST_MISSES],
        miss_count=len(misses),
    )


def _views(runs: Sequence[Run], budget: str) -> list[_RunView]:
    """Those with the most broken calls first."""
    by_recording: dict[str, list[Run]] = {}
    for run in runs:
        by_recording.setdefault(run.recording, []).append(run)
    planned = (run for run in runs if (run.budget, run.policy) == (budget, PLANNER))
    views = []
    for ours in sorted(planned, key=lambda run: (-run.tally.broken_calls, -run.tally.pressed_calls))[:_MOST_RUNS]:
        own = by_recording[ours.recording]
        trace = _trace(ours, [run for run in own if run.budget == budget])
        misses = tables.sample_of_misses(own)[:_MISSES_A_RUN]
        views.append(_RunView(ours, tables.summary_table(rows_of(own)), trace, misses))
    return views


def _tally(rows: Sequence[Row], budget: str, policy: str) -> Tally:
    return next(row.tally for row in rows if (row.budget, row.policy) == (budget, policy))


def _curves(rows: Sequence[Row], budgets: Sequence[str]) -> list[Chart]:
    measures: list[tuple[str, Callable[[Tally], float | None], Callable[[float], str]]] = [
        ("Broken calls (lower is better)", lambda tally: tally.broken_share, _percent),
        ("Lost changes (lower is better)", lambda tally: tally.lost_change_share, _percent),
        ("Unanswered requests (lower is better)", lambda tally: tally.unanswered_share, _percent),
        (
            "Cost against never evicting (lower is better)",
            lambda tally: tally.cost_ratio,
            lambda y: f"{round(y, 2):g}x",
        ),
        ("Questions answered (higher is better)", lambda tally: tally.answered_share, _percent),
        ("Input read from the cache (higher is better)", lambda tally: tally.cache_read_share, _percent),
    ]
    charts = []
    for title, measure, label in measures:
        series: dict[str, list[tuple[float, float]]] = {}
        for row in rows:
            if (value := measure(row.tally)) is not None:
                series.setdefault(row.policy, []).append((budgets.index(row.budget), value))
        if series:
            charts.append(Chart(title, series, dict(enumerate(budgets)), label))
    return charts


def _percent(share: float) -> str:
    return f"{round(100 * share, 1):g}%"


def _trace(ours: Run, runs: Sequence[Run]) -> Chart:
    """The size of each request of one recording, under each policy."""
    series = {run.policy: list(enumerate(run.request_tokens, start=1)) for run in runs}
    return Chart(
        title=f"Tokens in each request: {ours.budget}",
        series=series,
        x_ticks={x: f"{x:g}" for x in round_ticks(max(ours.tally.calls, 5))},
        y_label=lambda y: f"{y / 1000:g}k",
        x_title="model call",
        rules=[(ours.window_tokens, "window"), (ours.high_tokens, "high mark")],
        dots=False,
        width=920,
    )
