"""Results as rows of text, which the terminal and the page both show."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from eviction_planner.evals.results import Miss, Row, Run, Tally, rows_of

_TEXT_LENGTH = 120


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    groups: Mapping[str, Sequence[Sequence[str]]]
    """Rows under headings. A row is a label and then figures."""


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def dollars(usd: float) -> str:
    if not usd:
        return "-"
    return f"${usd:,.2f}" if usd >= 10 else f"${usd:.3f}" if usd >= 0.01 else f"${usd:.4f}"


COLUMNS: dict[str, Callable[[Tally], str]] = {
    "broken calls": lambda tally: percent(tally.broken_share),
    "lost changes": lambda tally: percent(tally.lost_change_share),
    "unanswered requests": lambda tally: percent(tally.unanswered_share),
    "needs missed": lambda tally: percent(tally.missed_share),
    "right answers": lambda tally: f"{tally.right_answers}/{tally.questions}",
    "cost": lambda tally: dollars(tally.cost_usd),
    "scorer": lambda tally: dollars(tally.scorer_cost_usd),
    "vs never": lambda tally: ratio(tally.cost_ratio),
    "with no cache": lambda tally: dollars(tally.uncached_cost_usd),
    "cache reads": lambda tally: percent(tally.cache_read_share),
    "cuts": lambda tally: f"{tally.cuts:,}",
    "too large": lambda tally: f"{tally.oversized_calls:,}",
}


COUNTS: dict[str, Callable[[Tally], tuple[int, int]]] = {
    "broken calls": lambda tally: (tally.broken_calls, tally.pressed_calls),
    "lost changes": lambda tally: (tally.lost_changes, tally.changes),
    "unanswered requests": lambda tally: (tally.unanswered_requests, tally.person_requests),
    "needs missed": lambda tally: (tally.missed_needs, tally.needs),
}


def counts(column: str, tally: Tally) -> str:
    """What stands behind a percentage, or empty."""
    part, whole = COUNTS[column](tally) if column in COUNTS else (0, 0)
    return f"{part:,} of {whole:,}" if whole else ""


def summary_table(rows: Sequence[Row], *, narrow: bool = False) -> Table:
    """A column with nothing to measure is left out. `narrow` is for a terminal of 80 columns."""
    total = Tally.total(row.tally for row in rows)
    shown = {
        "lost changes": total.changes,
        "unanswered requests": total.person_requests,
        "needs missed": not narrow,
        "right answers": total.questions,
        "scorer": total.scorer_cost_usd,
        "with no cache": 0,
    }
    return _by_budget(rows, [name for name in COLUMNS if shown.get(name, True)], with_counts=not narrow)


def screenshot_table(rows: Sequence[Row]) -> Table:
    return _by_budget(rows, ["cost", "vs never", "with no cache", "cache reads", "cuts"])


def _by_budget(rows: Sequence[Row], columns: Sequence[str], *, with_counts: bool = False) -> Table:
    def cell(name: str, tally: Tally) -> str:
        return f"{COLUMNS[name](tally)}\n{counts(name, tally) if with_counts else ''}".strip()

    groups: dict[str, list[list[str]]] = {}
    for row in rows:
        groups.setdefault(row.budget, []).append([row.policy, *(cell(name, row.tally) for name in columns)])
    return Table(["policy", *columns], groups)


def source_table(runs: Sequence[Run]) -> Table:
    """Broken calls by source, since a pooled figure can hide one agent that does badly."""
    cells: dict[str, dict[str, list[str]]] = {}
    for source in dict.fromkeys(run.source for run in runs):
        for row in rows_of(run for run in runs if run.source == source):
            cells.setdefault(row.budget, {}).setdefault(source, [source]).append(
                f"{percent(row.tally.broken_share)}\n{counts('broken calls', row.tally)}".strip()
            )
    policies = dict.fromkeys(run.policy for run in runs)
    return Table(["source", *policies], {budget: list(rows.values()) for budget, rows in cells.items()})


def kind_table(runs: Sequence[Run]) -> Table:
    """Questions answered, by kind of question."""
    kinds = list(dict.fromkeys(answer.kind for run in runs for answer in run.answers))
    groups: dict[str, list[list[str]]] = {}
    for row in rows_of(runs):
        answers = [each for run in runs if (run.budget, run.policy) == (row.budget, row.policy) for each in run.answers]
        marks = ([each.outcome == "right" for each in answers if each.kind == kind] for kind in kinds)
        cells = [row.policy, *(f"{sum(right)}/{len(right)}" for right in marks), str(row.tally.stale_answers)]
        groups.setdefault(row.budget, []).append(cells)
    return Table(["policy", *kinds, "stale"], groups)


def sample_of_misses(runs: Iterable[Run]) -> list[tuple[Run, Miss]]:
    """All of them, in an order whose start is a fair sample: lost answers, then each run's first miss, and so on."""
    ranked = [(0 if miss.question else n, run, miss) for run in runs for n, miss in enumerate(run.misses, start=1)]
    return [(run, miss) for _, run, miss in sorted(ranked, key=lambda entry: entry[0])]


def short_name(run: Run) -> str:
    return f"{run.source}/{PurePath(run.recording).name}"


def clipped(text: str) -> str:
    return text if len(text) <= _TEXT_LENGTH else f"{text[:_TEXT_LENGTH]}…"


def how_it_left(miss: Miss) -> str:
    cause, event = miss.cause, miss.cause.event
    action = (
        f"dropped from the digest its line of {event.item_id}"
        if cause.from_digest
        else f"{event.action} {event.item_id}"
    )
    return f"cut {cause.cut} at call {cause.call} {action}, score {event.score:.2f}"
