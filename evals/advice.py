"""For one model: whether a user's runs need evicting at all, and the settings that serve them best."""

from collections.abc import Callable, Sequence

from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.watch import window_of
from eviction_planner.evals.evaluation import compared, named_errors
from eviction_planner.evals.meter import Meter
from eviction_planner.evals.needs import Needs
from eviction_planner.evals.policies import NEVER, PLANNER
from eviction_planner.evals.recordings.recording import Recording
from eviction_planner.evals.replay import Replay
from eviction_planner.evals.results import Run, Tally
from eviction_planner.schemas.base import Frozen, Json
from eviction_planner.schemas.settings import Settings

LOW_WATERMARKS = (0.2, 0.35, 0.5, 0.65, 0.8)
IMAGE_BATCHES = (5, 10, 20, 40)


class Length(Frozen):
    recording: str
    calls: int
    peak_tokens: int
    first_trim_call: int | None
    """The first call that is not sent whole: for its tokens, or for the provider's limits on images and bytes."""


class Option(Frozen):
    settings: Json
    tally: Tally

    @property
    def batch_tokens(self) -> int:
        """What a cut frees, on average."""
        return self.tally.freed_tokens // max(self.tally.cuts, 1)


class Advice(Frozen):
    model: str
    window_tokens: int
    high_tokens: int
    evict: bool
    """False where the window covers every run."""
    lengths: tuple[Length, ...]
    low_watermarks: tuple[Option, ...]
    """Tried on the runs that trim."""
    image_batches: tuple[Option, ...]
    """Tried on the runs with many images, whether or not they trim."""
    best_low_watermark: Option | None
    best_image_batch: Option | None
    problems: tuple[str, ...]


def advise(
    recordings: Sequence[Recording],
    model: str,
    settings: Settings,
    *,
    tolerance: float,
    on_progress: Callable[[], None] = lambda: None,
) -> Advice:
    """The best option is the cheapest whose share of broken calls is within `tolerance` of the lowest."""
    window_tokens = window_of(facts_for(model), settings)
    # The batches that the user has set are not the window's doing.
    plain = settings.model_copy(update={"model": model, "max_images": None, "max_results": {}})
    lengths, problems, high_tokens = [], [], 0
    tried: dict[tuple[str, float], list[Tally]] = {}
    for recording in recordings:
        with named_errors(recording):
            meter, needs = Meter(recording, model), Needs(recording)
            never, first = (Replay(meter, needs, plain).run(policy, model) for policy in (NEVER, PLANNER))
            for name, value in _worth_trying(meter, first, plain):
                changed = plain.model_copy(update={name: value})
                run = first if changed == plain else Replay(meter, needs, changed).run(PLANNER, model)
                tried.setdefault((name, value), []).append(compared([run, never])[0].tally)
        lengths.append(_length(meter, first))
        problems += [f"{recording.name}: {problem}" for problem in first.problems]
        high_tokens = first.high_tokens
        on_progress()

    low_watermarks, image_batches = (
        tuple(Option(settings=dict([key]), tally=Tally.total(tried[key])) for key in sorted(tried) if key[0] == name)
        for name in ("low_watermark", "max_images")
    )
    return Advice(
        model=model,
        window_tokens=window_tokens,
        high_tokens=high_tokens,
        evict=bool(low_watermarks),
        lengths=tuple(lengths),
        low_watermarks=low_watermarks,
        image_batches=image_batches,
        best_low_watermark=_best(low_watermarks, tolerance),
        best_image_batch=_best(image_batches, tolerance),
        problems=tuple(problems),
    )


def _worth_trying(meter: Meter, first: Run, settings: Settings) -> list[tuple[str, float]]:
    changes: list[tuple[str, float]] = []
    if first.tally.pressed_calls:
        changes += [("low_watermark", mark) for mark in {*LOW_WATERMARKS, settings.low_watermark}]
    if sum(entry.image_count for entry in meter.history) > IMAGE_BATCHES[0]:
        changes += [("max_images", count) for count in IMAGE_BATCHES if count > settings.keep_images]
    return changes


def _length(meter: Meter, run: Run) -> Length:
    calls, pressed_calls = run.tally.calls, run.tally.pressed_calls
    first_trim_call = calls - pressed_calls + 1 if pressed_calls else None
    return Length(recording=run.recording, calls=calls, peak_tokens=meter.peak_tokens, first_trim_call=first_trim_call)


def _best(options: Sequence[Option], tolerance: float) -> Option | None:
    if not options:
        return None
    least_broken = min(option.tally.broken_share or 0 for option in options)
    close = [option for option in options if (option.tally.broken_share or 0) <= least_broken + tolerance]
    # A model without prices is most often a local one, where the cost is the tokens that its cache did not serve.
    return min(close, key=lambda each: each.tally.cost_ratio or each.tally.input_tokens - each.tally.cache_read_tokens)
