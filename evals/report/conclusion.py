"""What a report comes to, in plain sentences, for the top of the page and of the terminal's output."""

from eviction_planner.evals.policies import NEVER, PLANNER
from eviction_planner.evals.report.tables import percent, ratio
from eviction_planner.evals.results import Report, Row, Tally

ENOUGH_CALLS = 200


def scored_by(report: Report) -> str:
    """Who really scored the cuts, which need not be who was asked to."""
    tally = Tally.total(run.tally for run in report.runs if run.policy == PLANNER)
    if not tally.cuts:
        return "Nothing was cut, so nothing was scored."
    if not report.scorer_model:
        return "Scored locally, with no model."
    if tally.fallback_cuts == tally.cuts:
        return f"{report.scorer_model} failed at every cut, so these are the figures of the oldest-first fallback."
    fallbacks = f", but for {tally.fallback_cuts:,} of {tally.cuts:,} cuts, which fell back to oldest-first"
    return f"Scored by {report.scorer_model}{fallbacks if tally.fallback_cuts else ''}."


def conclusion(report: Report) -> list[str]:
    """One for each budget."""
    rows = report.summary
    budgets = dict.fromkeys(row.budget for row in rows)
    return [f"{budget}: {_at_budget([row for row in rows if row.budget == budget])}" for budget in budgets]


def _at_budget(rows: list[Row]) -> str:
    ours = next(row.tally for row in rows if row.policy == PLANNER)
    if not ours.pressed_calls:
        return "no run reached the high mark, so this says nothing about eviction. Try a smaller window."
    rival = min((row for row in rows if row.policy not in (PLANNER, NEVER)), key=lambda row: row.tally.broken_calls)
    theirs = rival.tally.broken_calls
    comparison = (
        "fewer than" if ours.broken_calls < theirs else "more than" if ours.broken_calls > theirs else "as many as"
    )
    sentences = [
        f"the planner broke {ours.broken_calls:,} of {ours.pressed_calls:,} calls ({percent(ours.broken_share)}), "
        f"{comparison} the best alternative ({rival.policy}: {theirs:,})."
    ]
    if ours.cost_ratio is not None:
        sentences.append(
            f"It cost {ratio(ours.cost_ratio)} as much as never evicting, against {ratio(rival.tally.cost_ratio)}."
        )
    if ours.pressed_calls < ENOUGH_CALLS:
        sentences.append("With so few calls, a small difference may be chance.")
    return " ".join(sentences)
