"""`evict eval` and `evict advise`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.progress import MofNCompleteColumn, Progress

from eviction_planner.cli.options import (
    AsJson,
    Config,
    ContextLimit,
    Model,
    ScorerModel,
    Set,
    StoreUrl,
    open_store,
    settings_from,
)
from eviction_planner.cli.terminal import console, print_json, printable, table, warn
from eviction_planner.schemas.errors import InvalidSettings
lazy from eviction_planner.core.models.facts import facts_for
lazy from eviction_planner.core.watch import window_of
lazy from eviction_planner.evals import advice, evaluation, screenshots
lazy from eviction_planner.evals.answering import Examiner
lazy from eviction_planner.evals.recordings.loading import Loaded, load
lazy from eviction_planner.evals.recordings.recording import Recording
lazy from eviction_planner.evals.recordings.stored import load_stored
lazy from eviction_planner.evals.report.accounts import Account, advice_account, evaluation_account, screenshot_account
lazy from eviction_planner.evals.report.page import render_page
lazy from eviction_planner.evals.results import Report, rows_of
lazy from eviction_planner.evals.scenarios.generate import scenarios
lazy from eviction_planner.schemas.settings import Settings

THRESHOLD_EXIT_CODE = 3
"""Apart from 1 for an error and 2 for bad usage."""

_share = partial(typer.Option, min=0, max=1, metavar="SHARE")
Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="RECORDINGS", help="Files or folders. By default, the synthetic scenarios."),
]
Shares = Annotated[
    list[float] | None,
    typer.Option("--share", metavar="SHARE", help="How much of each run fits. Repeatable. By default 0.25, 0.5, 0.75."),
]
Tasks = Annotated[
    list[str] | None,
    typer.Option(
        "--task", metavar="ID", help="Recorded tasks, with * for any part. With only --store, all. Repeatable."
    ),
]
PromptFrom = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A request whose tools and system prompt go to runs that lack them.")
]
Limits = Annotated[
    list[int] | None,
    typer.Option("--context-limit", min=1, metavar="TOKENS", help="One window for every run. Repeatable."),
]


def evaluate(
    paths: Paths = None,
    tasks: Tasks = None,
    store: StoreUrl = None,
    model: Model = None,
    shares: Shares = None,
    limits: Limits = None,
    scorer_model: ScorerModel = None,
    answer_model: Annotated[str | None, typer.Option(help="A model to put the runs' questions to.")] = None,
    answer_api_base: Annotated[str | None, typer.Option(metavar="URL", help="That model's address.")] = None,
    seed: Annotated[int, typer.Option(help="Draws other values for the synthetic scenarios.")] = 0,
    screenshots: Annotated[bool, typer.Option("--screenshots", help="Run the synthetic browser agent.")] = False,
    max_broken: Annotated[float | None, _share(help="Fail above this share of broken calls.")] = None,
    max_lost_changes: Annotated[float | None, _share(help="Fail above this share of lost changes.")] = None,
    max_unanswered: Annotated[float | None, _share(help="Fail above this share of unanswered requests.")] = None,
    max_cost: Annotated[float | None, typer.Option(min=0, help="Fail above this cost against never evicting.")] = None,
    min_cache_read: Annotated[float | None, _share(help="Fail below this share of input read from the cache.")] = None,
    min_answered: Annotated[float | None, _share(help="Fail below this share of questions answered.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write a report page.")] = None,
    prompt_from: PromptFrom = None,
    as_json: AsJson = False,
    config: Config = None,
    pairs: Set = None,
) -> None:
    """Replay runs under the planner and its alternatives, and compare what they forget and cost."""

    settings = Settings.load(**settings_from(config, pairs, model=model, scorer_model=scorer_model))
    thresholds = evaluation.Thresholds(
        max_broken, max_cost, min_cache_read, min_answered, max_lost_changes, max_unanswered
    )
    has_runs = bool(paths or tasks or store)
    if screenshots:
        if has_runs or shares or limits or answer_model or html or thresholds != evaluation.Thresholds():
            raise typer.BadParameter("It takes only a model, settings and --json.", param_hint="--screenshots")
        _study_screenshots(settings, as_json)
        return
    if prompt_from and not has_runs:
        raise typer.BadParameter("Give the recordings that it is for.", param_hint="--prompt-from")
    if html and not html.absolute().parent.is_dir():
        raise typer.BadParameter(f"There is no folder {html.parent}.", param_hint="--html")

    # A configured window is sized for the user's own runs, and would hold any scenario whole.
    budgets = evaluation.budgets_for(shares or (), limits or (), settings.context_limit if has_runs else None)
    recordings = _load(paths, tasks, store, settings, prompt_from) if has_runs else scenarios(seed)
    if answer_model and not any(recording.questions for recording in recordings):
        raise typer.BadParameter("None of these recordings has `questions`.", param_hint="--answer-model")
    examiner = Examiner(answer_model, answer_api_base, settings) if answer_model else None
    with _progress(len(recordings)) as advance:
        report = evaluation.evaluate(recordings, settings, budgets, examiner=examiner, on_progress=advance)
    _publish(report, thresholds.failures(report), html, as_json)


def advise(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="RECORDINGS", help="Files or folders.")] = None,
    tasks: Tasks = None,
    store: StoreUrl = None,
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="NAME", help="A model to advise on. Repeatable.")
    ] = None,
    context_limit: ContextLimit = None,
    tolerance: Annotated[float, _share(help="The extra share of broken calls that a lower cost is worth.")] = 0.01,
    prompt_from: PromptFrom = None,
    as_json: AsJson = False,
    config: Config = None,
    pairs: Set = None,
) -> None:
    """Say for each model whether these runs need evicting, and with what low mark and batch size."""

    if not (paths or tasks or store):
        raise typer.BadParameter("Give files, folders or --task.", param_hint="RECORDINGS")
    settings = Settings.load(**settings_from(config, pairs, context_limit=context_limit))
    if not (models := models or ([settings.model] if settings.model else [])):
        raise typer.BadParameter("Name at least one model.", param_hint="--model")
    for model in models:  # before the long work, and not after it
        window_of(facts_for(model), settings)
    recordings = _load(paths, tasks, store, settings, prompt_from)
    with _progress(len(recordings) * len(models)) as advance:
        found = [advice.advise(recordings, each, settings, tolerance=tolerance, on_progress=advance) for each in models]
    if as_json:
        print_json([each.model_dump() for each in found])
        return
    for number, each in enumerate(found):
        if number:
            console().print()
        _show(advice_account(each))


def _publish(report: Report, failures: list[str], html: Path | None, as_json: bool) -> None:

    if html:  # first, since a reader such as `head` may close the output and so end the command
        _write_page(html, report, failures)
    if as_json:
        print_json({"failures": failures, **report.model_dump()})
    else:
        _show(evaluation_account(report))
    for failure in failures:
        warn(f"Threshold not met. {failure}")
    if failures:
        raise typer.Exit(THRESHOLD_EXIT_CODE)


def _study_screenshots(settings: Settings, as_json: bool) -> None:

    model = settings.model or screenshots.MODEL
    rows = rows_of(screenshots.screenshot_study(model, settings))
    if as_json:
        print_json({"model": model, "summary": [row.model_dump() for row in rows]})
    else:
        _show(screenshot_account(model, rows))


def _load(
    paths: list[Path] | None, tasks: list[str] | None, store: str | None, settings: Settings, prompt_from: Path | None
) -> list[Recording]:
    found: list[Loaded] = [load(paths, prompt_from)] if paths else []
    if tasks or store:
        with open_store(None, store or settings.store) as opened:
            found.append(load_stored(opened, tasks or ["*"], prompt_from))
    for skipped in (each for loaded in found for each in loaded.skipped):
        warn(f"Skipped {skipped}")
    return [each for loaded in found for each in loaded.recordings]


def _write_page(path: Path, report: Report, failures: list[str]) -> None:

    try:
        path.write_text(printable(render_page(report, failures)), encoding="utf-8")
    except OSError as error:
        raise InvalidSettings(f"Cannot write {path}: {error.strerror}.") from None
    warn(f"Wrote {path}.")


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:

    errors = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        yield partial(progress.advance, progress.add_task("Replaying", total=total))


def _show(account: Account) -> None:
    output = console()
    for part in account:
        if isinstance(part, str):
            output.print(printable(part), soft_wrap=True)
            continue
        # Headers on two lines, and little padding, keep a table within 80 columns.
        grid = table(*("\n".join(header.rsplit(" ", 1)) for header in part.headers))
        grid.padding = (0, 0, 0, 1)
        for column in grid.columns[1:]:
            column.justify = "right"
        for heading, rows in part.groups.items():
            if heading:
                grid.add_row(heading, style="bold")
            for label, *figures in rows:
                grid.add_row(f" {label}" if heading else label, *figures)
        output.print("", grid, "")
