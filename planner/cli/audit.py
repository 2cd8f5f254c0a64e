"""`evict log`, `evict verify` and `evict purge`."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import typer

from eviction_planner.cli import options
from eviction_planner.cli.accounts import print_cut, utc
from eviction_planner.cli.terminal import console, print_json, printable, table
lazy from eviction_planner.evals.shadow.account import ShadowAccount, shadow_account
lazy from eviction_planner.schemas.audit import Purge
lazy from eviction_planner.schemas.calls import Call
lazy from eviction_planner.schemas.cuts import Cut
lazy from eviction_planner.schemas.preparations import Preparation
lazy from eviction_planner.schemas.settings import Settings

_MOST_ACCOUNTS = 3
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _moment(text: str) -> datetime:
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return datetime.now(UTC) - timedelta(seconds=float(age[1]) * _UNIT_SECONDS[age[2]])
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise typer.BadParameter(f"{text!r} is neither an age (90m, 12h, 30d) nor a date (2026-03-01).") from None


def _when(help: str) -> Any:
    return typer.Option(parser=_moment, metavar="WHEN", help=f"{help} An age such as 30d, or an ISO date (UTC).")


def log(
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="Only this task.")] = None,
    since: Annotated[datetime | None, _when("Only from this time.")] = None,
    until: Annotated[datetime | None, _when("Only before this time.")] = None,
    strategy: Annotated[
        Literal["model", "custom", "local", "oldest_first"] | None, typer.Option(help="Only cuts scored this way.")
    ] = None,
    action: Annotated[
        Literal["kept", "shortened", "excerpted", "evicted", "recalled"] | None,
        typer.Option(help="Only items treated this way."),
    ] = None,
    item: Annotated[str | None, typer.Option(metavar="ID", help="Only this item.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="How many of the newest cuts. 0 is all.")] = 10,
    calls: Annotated[int, typer.Option(min=0, max=10**9, help="How many of the newest calls. 0 is all.")] = 100,
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Show the cuts, what left and why, and each call's cache-read share."""
    with options.open_store(config, store) as opened:
        if task is not None:
            options.require_task(opened, task)
        cuts = opened.cuts(
            task_id=task,
            since=since,
            until=until,
            strategy=strategy,
            action=action,
            item_id=item,
            limit=limit or None,
            every_kind=True,
        )
        only_cuts = strategy or action or item
        made = [] if only_cuts else opened.calls(task, since=since, until=until, limit=calls or None)
        purges = [] if only_cuts else opened.purges(task, since=since, until=until)[-limit:]
        unused = [] if only_cuts else opened.unused_preparations(task, since=since, until=until, limit=limit or None)
        settings = Settings.load(config)
        task_ids = [] if only_cuts else [task] if task is not None else _latest_tasks(cuts, made)
        shadowed = (each for each in task_ids if any(call.shadow for call in opened.recorded_calls(each)))
        accounts = [*filter(None, (shadow_account(opened, each, settings) for each in shadowed))]
    if as_json:
        _print_as_json(cuts, made, purges, unused, accounts)
        return
    _print_log(cuts, made, purges, with_kept=bool(action or item))
    for each in unused:
        cost = f"{each.scorer_tokens:,} tokens, ${each.scorer_cost_usd:.4f}"
        print(
            printable(
                f"Scoring for task {each.task_id} from {utc(each.started_at)} is in no cut: {each.status}; {cost}."
            )
        )
    for name, option, most, shown in (("cuts", "--limit", limit, cuts), ("calls", "--calls", calls, made)):
        if shown and len(shown) == most:
            print(f"There may be older {name}. For all of them, pass {option} 0.")
    for account in accounts:
        print(printable("\n".join(["", *account.lines()])))


def _latest_tasks(cuts: list[Cut], calls: list[Call]) -> list[str]:
    """A few of those shown, since the account of shadow mode reads a task's whole run."""
    shown = [*(call.task_id for call in calls), *(cut.task_id for cut in cuts if cut.shadow)]
    return [*dict.fromkeys(reversed(shown))][:_MOST_ACCOUNTS][::-1]


def _print_as_json(
    cuts: list[Cut], calls: list[Call], purges: list[Purge], unused: list[Preparation], accounts: list[ShadowAccount]
) -> None:
    print_json(
        {
            "cuts": [cut.model_dump() | {"scorer_cost_usd": cut.scorer_cost_usd} for cut in cuts],
            "calls": [call.model_dump() | {"cache_read_share": call.cache_read_share} for call in calls],
            "purges": [purge.model_dump() for purge in purges],
            "unused_scoring": [each.model_dump(exclude={"seen", "whole"}) for each in unused],
            "shadow": [
                each.model_dump() | {"saved_tokens": each.saved_tokens, "saved_usd": each.saved_usd}
                for each in accounts
            ],
        }
    )


def _print_log(cuts: list[Cut], calls: list[Call], purges: list[Purge], *, with_kept: bool) -> None:
    for cut in cuts:
        print_cut(console(), cut, with_kept=with_kept)
    if not cuts:
        print("No cuts found.")
    if calls:
        _print_calls(calls)
    for purge in purges:
        print(printable(f"Task {purge.task_id} was purged at {utc(purge.timestamp)}, with {purge.cuts} cuts."))


def _print_calls(calls: list[Call]) -> None:
    rows = table("Task", "Step", "Cut", "Input", "Cache reads", "Output", "Cost", "Note")
    for call in calls:
        rows.add_row(
            printable(call.task_id),
            str(call.step),
            str(call.cut_id or "-"),
            f"{call.usage.input_tokens:,}",
            "-" if call.cache_read_share is None else f"{call.cache_read_share:.0%}",
            f"{call.usage.output_tokens:,}",
            "-" if call.cost_usd is None else f"${call.cost_usd:.4f}",
            printable(call.cache_warning or ("" if call.reported else "our own count")),
        )
    console().print(rows)


def verify(
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="The head hash of an earlier check, which must still be there.")
    ] = None,
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Check the audit log against its hash chain. Exits with 1 if a row was changed."""
    with options.open_store(config, store, make_default=False) as opened:
        result = opened.verify(head)
    if as_json:
        print_json(result.model_dump())
    else:
        verdict = "The log was changed" if result.problems else f"The log is {'intact' if result.entries else 'empty'}"
        lines = (*result.problems, f"{verdict}. Entries: {result.entries:,}. Head hash: {result.head_hash}")
        print(printable("\n".join(lines)))
    if result.problems:
        raise typer.Exit(1)


def purge(
    tasks: Annotated[
        list[str] | None, typer.Argument(metavar="TASK", help="The tasks to erase, by name or stored id.")
    ] = None,
    idle: Annotated[datetime | None, _when("Erase every task that has been idle since then.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Erase every task of this end user.")] = None,
    harness: Annotated[str | None, typer.Option(metavar="NAME", help="With --user: only this harness's tasks.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the tasks.")] = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Erase whole tasks for good. The purge is logged, and the chain still verifies."""
    if bool(tasks) + (idle is not None) + (user is not None) != 1:
        raise typer.BadParameter("Give either task ids, --user or --idle.")
    if harness is not None and user is None:
        raise typer.BadParameter("--harness needs --user.")
    with options.open_store(config, store) as opened:
        named = (task_id for name in tasks or () for task_id in opened.tasks_to_purge(name))
        task_ids = opened.idle_tasks(idle) if idle else list(dict.fromkeys(named))
        task_ids += [] if user is None else opened.tasks_of_user(user, harness)
        if dry_run:
            lines = [f"Would purge task {task_id}." for task_id in task_ids]
        else:
            lines = [f"Purged task {each.task_id}." for each in opened.purge(task_ids, idle_since=idle)]
    print(printable("\n".join(lines)) or "Nothing to purge.")
