"""`evict run`."""

import logging
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated

import typer

from eviction_planner.cli import options
from eviction_planner.cli.serve import service_extra
from eviction_planner.cli.terminal import warn
from eviction_planner.schemas.errors import PlannerError
lazy from eviction_planner.core.planner import Planner
lazy from eviction_planner.evals.shadow.account import shadow_account

_NOT_FOUND, _BY_SIGNAL = 127, 128
"""A shell's exit codes."""
_MOST_WARNINGS = 10


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The agent's command, after `--`.")],
    shadow: Annotated[bool, typer.Option("--shadow", help="Change no request. Report what cuts would do.")] = False,
    upstream: Annotated[
        str | None, typer.Option(metavar="ROOT_URL", help="The provider, if not the command's own.")
    ] = None,
    context_limit: options.ContextLimit = None,
    scorer_model: options.ScorerModel = None,
    store: options.StoreUrl = None,
    config: options.Config = None,
    pairs: options.Set = None,
) -> None:
    """Run an agent behind a proxy of its own."""
    if (program := shutil.which(command[0])) is None:
        warn(f"evict: There is no command {command[0]!r} that can be run.")
        raise typer.Exit(_NOT_FOUND)
    with service_extra("run"):
        from eviction_planner.service.run.account import account_of
        from eviction_planner.service.run.proxied import proxied

    given = options.settings_from(
        config,
        pairs,
        mode="shadow" if shadow else None,
        upstream=upstream,
        context_limit=context_limit,
        scorer_model=scorer_model,
        store=store,
    )
    with _warnings_held_back(), proxied([program, *command[1:]], given, warn) as (exit_code, tally, planner):
        try:
            for line in account_of(tally, partial(_what_enforcing_would_do, planner)):
                warn(f"evict: {line}")
        except PlannerError as error:  # the exit code is still the command's
            warn(f"evict: {error}")
    if exit_code == -signal.SIGINT:  # a shell goes on with its script unless we end the same way
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise typer.Exit(exit_code if exit_code >= 0 else _BY_SIGNAL - exit_code)


def _what_enforcing_would_do(planner: Planner, task_id: str) -> list[str]:
    account = planner.profiles.has_shadow and shadow_account(planner.store, task_id, planner.settings)
    return account.lines() if account else []


class _Held(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.messages[self.format(record)] = None


@contextmanager
def _warnings_held_back() -> Iterator[None]:
    """Until the end, since the command may be drawing on the terminal."""
    root, held = logging.getLogger(), _Held()
    handlers, root.handlers = root.handlers, [held]
    try:
        yield
    finally:
        root.handlers, messages = handlers, [*held.messages]
        for message in messages[:_MOST_WARNINGS]:
            warn(f"evict: {message}")
        if more := len(messages[_MOST_WARNINGS:]):
            warn(f"evict: Warnings not shown: {more:,}.")
