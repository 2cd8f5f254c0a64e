"""`evict fit` and `evict continue`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from eviction_planner.cli import options
from eviction_planner.cli.accounts import print_cut
from eviction_planner.cli.terminal import console, print_json, warn
from eviction_planner.schemas.errors import InvalidHistory
lazy from eviction_planner.core.formats.documents import split_request
lazy from eviction_planner.core.planner import OWN_ARGUMENTS, Planner
lazy from eviction_planner.evals.recordings.calls import notes_of
lazy from eviction_planner.evals.recordings.loading import read_requests
lazy from eviction_planner.evals.recordings.recording import IS_OPEN
lazy from eviction_planner.schemas.settings import Settings

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="One run: a list of messages, a request, or any recording that `evict eval` reads. - reads a pipe.",
    ),
]
TaskId = Annotated[str | None, typer.Option("--task-id", help="The task's name in the log. By default, the file's.")]
Goal = Annotated[str | None, typer.Option("--goal", help="What to score against. By default, the user's requests.")]
Pins = Annotated[list[int] | None, typer.Option("--pin", metavar="INDEX", help="A message that stays. Repeatable.")]
Format = Annotated[
    Literal["chat", "anthropic", "responses", "gemini", "bedrock"] | None,
    typer.Option("--format", help="By default, detected."),
]


def fit(
    file: File,
    model: options.Model = None,
    context_limit: options.ContextLimit = None,
    task_id: TaskId = None,
    goal: Goal = None,
    pin: Pins = None,
    format: Format = None,
    scorer_model: options.ScorerModel = None,
    store: options.StoreUrl = None,
    config: options.Config = None,
    set: options.Set = None,
) -> None:
    """Fit a history into the window.

    Prints JSON: the `messages` to send, the rest of the `request`, its `tokens` and the `cut`, if one was made.
    An account of the cut goes to standard error. The cut is logged, and holds for later calls on the same task.
    """
    settings = options.settings_from(config, set, context_limit=context_limit, scorer_model=scorer_model, store=store)
    planner, messages, arguments = _prepare(file, model, task_id, settings)
    with planner:
        result = planner.fit(messages, goal=goal, pinned=pin or (), format=format, **arguments)
    if result.cut:
        print_cut(console(stderr=True), result.cut)
    elif result.receipt.shadow:
        warn("In shadow mode the messages are unchanged. `evict log` shows any shadow cut.")
    else:
        warn(f"No new cut: {len(result.messages):,} messages and {result.tokens:,} tokens.")
        if result.receipt.cut_id:
            warn(f"Cut {result.receipt.cut_id} of this task still holds. To start afresh, give a new --task-id.")
    print_json(
        {
            "messages": result.messages,
            "request": {name: value for name, value in result.request.items() if value is not result.messages},
            "format": result.format,
            "task_id": arguments["task_id"],
            "tokens": result.tokens,
            "cut": result.cut.model_dump() if result.cut else None,
        }
    )


def continue_(
    file: File,
    max_output_tokens: Annotated[int, typer.Option(help="The most that the payload may hold.")] = 8000,
    model: options.Model = None,
    context_limit: options.ContextLimit = None,
    task_id: TaskId = None,
    goal: Goal = None,
    pin: Pins = None,
    format: Format = None,
    scorer_model: options.ScorerModel = None,
    store: options.StoreUrl = None,
    config: options.Config = None,
    set: options.Set = None,
) -> None:
    """Print a payload that carries the task into a fresh window."""
    settings = options.settings_from(config, set, context_limit=context_limit, scorer_model=scorer_model, store=store)
    planner, messages, arguments = _prepare(file, model, task_id, settings)
    arguments |= {"max_output_tokens": max_output_tokens, "goal": goal, "pinned": pin or (), "format": format}
    with planner:
        payload = planner.continuation(messages, **arguments)
    if payload.escalation_reason:
        warn(f"This needs a person: {payload.escalation_reason}")
    print_json(payload.model_dump())


def _prepare(
    file: str, model: str | None, task_id: str | None, settings: dict[str, Any]
) -> tuple[Planner, list[Any], dict[str, Any]]:
    """The model is the flag's, else the file's, else that of the settings."""

    run, *others = read_requests(file)
    if others:
        raise InvalidHistory(
            f"The file holds {len(others) + 1:,} runs. Give one, or replay them all with `evict eval`."
        )
    for note in notes_of(run):
        warn(f"Note on the file: {note}")
    messages, fields = split_request(run)
    named = {"task_id": task_id or ("stdin" if file == "-" else Path(file).name.removesuffix(".gz").rsplit(".", 1)[0])}
    request = {name: value for name, value in fields.items() if name not in {*OWN_ARGUMENTS, "notes", IS_OPEN}}
    if not (model := model or request.get("model") or Settings.load(**settings).model):
        raise typer.BadParameter("The file names no model. Give one, such as gpt-4o.", param_hint="--model")
    return Planner(**settings), messages, request | named | {"model": model}
