"""Every recording, under every policy, at every budget."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from eviction_planner.core.models.facts import facts_for
from eviction_planner.evals.answering import Examiner
from eviction_planner.evals.meter import Meter
from eviction_planner.evals.needs import Needs
from eviction_planner.evals.policies import BASELINES, NEVER, PLANNER
from eviction_planner.evals.recordings.recording import Recording
from eviction_planner.evals.replay import Replay
from eviction_planner.evals.results import Report, Run
from eviction_planner.evals.story import Story
from eviction_planner.schemas.errors import InvalidHistory, InvalidSettings
from eviction_planner.schemas.settings import Settings

DEFAULT_MODEL = "gpt-5"
"""It is counted exactly, and caches by prefix in every format."""
DEFAULT_SHARES = (0.25, 0.5, 0.75)
_USUAL_HIGH_WATERMARK = 0.8
"""Not the user's, so that the window stays the same when they try another."""


@dataclass(frozen=True)
class Share:
    """For each run, a window whose usual high mark holds the opening and this share of the rest."""

    share: float

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InvalidSettings(f"A share must be above 0 and at most 1, such as 0.5. Got {self.share:g}.")

    def __str__(self) -> str:
        return f"{100 * self.share:g}% fits"

    def window_tokens(self, meter: Meter) -> int:
        high_tokens = meter.floor_tokens + self.share * (meter.peak_tokens - meter.floor_tokens)
        return int(high_tokens / _USUAL_HIGH_WATERMARK) + 2  # so that rounding never puts a whole run over the mark


@dataclass(frozen=True)
class Limit:
    """The same window for every run."""

    tokens: int

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens"

    def window_tokens(self, meter: Meter) -> int:
        return self.tokens


Budget = Share | Limit


def budgets_for(shares: Sequence[float], limits: Sequence[int], configured_tokens: int | None) -> list[Budget]:
    """Those that were asked for, smallest first; or else the configured window; or else the default shares."""
    asked: list[Budget] = [*map(Share, sorted({*shares})), *map(Limit, sorted({*limits}))]
    return asked or ([Limit(configured_tokens)] if configured_tokens else [*map(Share, DEFAULT_SHARES)])


def evaluate(
    recordings: Sequence[Recording],
    settings: Settings,
    budgets: Sequence[Budget],
    *,
    examiner: Examiner | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> Report:
    """`on_progress` is called once for each recording. Nothing is written to the store in `settings`."""
    model = settings.model or DEFAULT_MODEL
    runs: list[Run] = []
    for recording in recordings:
        with named_errors(recording):
            meter, needs = Meter(recording, model), Needs(recording)
            story = Story(meter, settings)
            for budget in budgets:
                sized = settings.model_copy(update={"model": model, "context_limit": budget.window_tokens(meter)})
                replay = partial(Replay, meter, needs, sized, examiner, story)
                runs += compared([replay().run(policy, str(budget)) for policy in (PLANNER, *BASELINES)])
        on_progress()
    return Report(
        model=model,
        scorer_model=settings.scorer_model,
        answer_model=examiner.model if examiner else None,
        answer_cost_usd=examiner.cost_usd if examiner else 0.0,
        notes=tuple(_notes(recordings, runs, model, settings.scorer_model)),
        runs=tuple(runs),
    )


def compared(runs: Sequence[Run]) -> list[Run]:
    """Runs of one recording, each told what never evicting cost."""
    reference = {"unevicted_cost_usd": next(run.tally.cost_usd for run in runs if run.policy == NEVER)}
    return [run.model_copy(update={"tally": run.tally.model_copy(update=reference)}) for run in runs]


@contextmanager
def named_errors(recording: Recording) -> Iterator[None]:
    try:
        yield
    except InvalidHistory as error:
        raise InvalidHistory(f"{recording.name}: {error}") from None


def _notes(recordings: Sequence[Recording], runs: Sequence[Run], model: str, scorer: str | None) -> Iterator[str]:
    for name in (model, scorer):
        if name and facts_for(name).prices is None:
            yield f"LiteLLM has no prices for {name}, so its cost is left out."
    if not any(run.tally.pressed_calls for run in runs):
        yield "No run reached the high mark, so nothing was evicted. Try a smaller window."
    yield from (f"{recording.name}: {note}" for recording in recordings for note in recording.notes)
    yield from (f"{run.recording}, {run.budget}: {problem}" for run in runs for problem in run.problems)


@dataclass(frozen=True)
class Thresholds:
    """What the planner must reach at every budget. Each is a share from 0 to 1, but for the cost ratio."""

    max_broken: float | None = None
    max_cost: float | None = None
    min_cache_read: float | None = None
    min_answered: float | None = None
    max_lost_changes: float | None = None
    max_unanswered: float | None = None

    def failures(self, report: Report) -> list[str]:
        found = []
        for row in (row for row in report.summary if row.policy == PLANNER):
            tally = row.tally
            for name, value, bound, sign in (
                ("the share of broken calls", tally.broken_share, self.max_broken, 1),
                ("the share of lost changes", tally.lost_change_share, self.max_lost_changes, 1),
                ("the share of unanswered requests", tally.unanswered_share, self.max_unanswered, 1),
                ("the cost against never evicting", tally.cost_ratio, self.max_cost, 1),
                ("the share read from the cache", tally.cache_read_share, self.min_cache_read, -1),
                ("the share of questions answered", tally.answered_share, self.min_answered, -1),
            ):
                if bound is not None and value is None:
                    found.append(f"{row.budget}: {name} has a threshold, but could not be measured.")
                elif bound is not None and value is not None and not sign * value <= sign * bound:
                    found.append(f"{row.budget}: {name} is {value:.3f}, {'above' if sign > 0 else 'below'} {bound:g}.")
        return found
