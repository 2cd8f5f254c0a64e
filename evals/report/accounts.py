"""What the commands print: sentences and tables, in order."""

from collections.abc import Iterator, Sequence
from statistics import median_low

from eviction_planner.evals.advice import Advice, Option
from eviction_planner.evals.policies import NEVER
from eviction_planner.evals.report import tables
from eviction_planner.evals.report.conclusion import ENOUGH_CALLS, conclusion, scored_by
from eviction_planner.evals.report.tables import COLUMNS, Table, percent, ratio
from eviction_planner.evals.results import Report, Row
from eviction_planner.evals.screenshots import BATCHED, EVERY_STEP

MOST_MISSES = 5
MOST_NOTES = 10

Account = Iterator[str | Table]


def evaluation_account(report: Report) -> Account:
    count = len({run.recording for run in report.runs})
    yield f"{_runs(count)}, counted and priced as {report.model}. {scored_by(report)}"
    yield from conclusion(report)
    yield tables.summary_table(report.summary, narrow=True)
    yield "A call is broken if it lacked something that the recorded action reused, or was too large to send."
    if any(run.tally.changes for run in report.runs):
        yield "A change is lost if the request no longer shows that it was made, or that it failed."
    if any(run.tally.person_requests for run in report.runs):
        yield "A person's request is unanswered if it still stands, and the agent's reply to it is gone."
    if report.answer_model:
        yield f"Questions were put to {report.answer_model}, at a cost of ${report.answer_cost_usd:.4f}."
    elif any(run.answers for run in report.runs):
        yield "A question counts as answered if its evidence survived. Give --answer-model to have it asked."
    if misses := tables.sample_of_misses(report.runs):
        more = " See --html or --json for more than these." if len(misses) > MOST_MISSES else ""
        yield f"\nThe planner's misses: {len(misses):,}.{more}"
    for run, miss in misses[:MOST_MISSES]:
        missed = " ".join(f"{tables.clipped(miss.text)!r} {miss.question or ''}".split())
        yield f"  {tables.short_name(run)} ({run.budget}), call {miss.call}: {missed}"
        yield f"    {tables.how_it_left(miss)}: {miss.cause.event.reasoning}"
    yield from _notes(report.notes)


def screenshot_account(model: str, rows: Sequence[Row]) -> Account:
    yield f"A synthetic browser agent that takes a screenshot at every step, counted and priced as {model}."
    yield tables.screenshot_table(rows)
    longest = {row.policy: row.tally for row in rows if row.budget == rows[-1].budget}
    if batched_usd := longest[BATCHED].cost_usd:
        each_step = longest[EVERY_STEP]
        yield (
            f"Over {rows[-1].budget}, against batching: evicting at every step costs "
            f"{ratio(each_step.cost_usd / batched_usd)} with the cache and "
            f"{ratio(each_step.uncached_cost_usd / batched_usd)} without it, and never evicting costs "
            f"{ratio(longest[NEVER].cost_usd / batched_usd)}."
        )


def advice_account(advice: Advice) -> Account:
    yield f"{advice.model}: a window of {advice.window_tokens:,} tokens, with the high mark at {advice.high_tokens:,}"
    first_trims = [each.first_trim_call for each in advice.lengths if each.first_trim_call]
    if best := advice.best_low_watermark:
        earliest = min(advice.lengths, key=lambda each: each.first_trim_call or max(first_trims) + 1)
        yield (
            f"The history trims in {len(first_trims)} of {_runs(len(advice.lengths))}: typically first at call "
            f"{median_low(first_trims)}, and soonest at call {earliest.first_trim_call} ({earliest.recording})."
        )
        yield _options_table(advice.low_watermarks, best)
        yield (
            f"Advice: evict, with {_setting(best)}. A cut then frees about {best.batch_tokens:,} tokens, and "
            f"{percent(best.tally.broken_share)} of the calls from the first cut on lack something that they reused."
        )
        if best.tally.pressed_calls < ENOUGH_CALLS:
            yield f"This rests on only {best.tally.pressed_calls} such calls, so small differences may be chance."
        if best.tally.oversized_calls:
            yield f"{best.tally.oversized_calls:,} calls cannot be made to fit this window at all."
    else:
        peak_tokens = max(each.peak_tokens for each in advice.lengths)
        yield f"Advice: evict nothing. The history never trims: the largest request is {peak_tokens:,} tokens."
    if best := advice.best_image_batch:
        yield _options_table(advice.image_batches, best)
        if advice.evict or (best.tally.cuts and (best.tally.cost_ratio or 1) < 1):
            yield f"If the agent can do without its old images, {_setting(best)} is the cheapest batch."
        else:
            yield "No batch of images costs less than keeping them all."
    yield from _notes(advice.problems)


def _options_table(options: Sequence[Option], best: Option) -> Table:
    columns = ("broken calls", "cost", "vs never", "cache reads", "cuts")
    rows = [
        [
            _setting(option) + (" (best)" if option == best else ""),
            f"{option.batch_tokens:,}",
            *(COLUMNS[name](option.tally) for name in columns),
        ]
        for option in options
    ]
    return Table(["setting", "tokens a cut", *columns], {"": rows})


def _setting(option: Option) -> str:
    return " ".join(f"{name}={value}" for name, value in option.settings.items())


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count:,} runs"


def _notes(notes: Sequence[str]) -> Account:
    yield from (f"Note: {note}" for note in notes[:MOST_NOTES])
    if len(notes) > MOST_NOTES:
        yield f"{len(notes) - MOST_NOTES:,} more notes are in the output of --json."
