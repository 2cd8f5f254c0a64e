"""`evict show`."""

from typing import Annotated

import typer

from eviction_planner.cli import options
from eviction_planner.cli.accounts import utc
from eviction_planner.cli.archive import Task
from eviction_planner.cli.terminal import console, print_json, printable, table, warn
lazy from eviction_planner.schemas.record import RecordedCall
lazy from eviction_planner.store.recorded import not_recorded


def show(
    task: Task,
    call: Annotated[int | None, typer.Option(metavar="N", help="Which call. The first is 1.")] = None,
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Print a recorded call's request exactly as it went out, or list the calls."""
    with options.open_store(config, store) as opened:
        options.require_unpurged_task(opened, task)
        if not (calls := opened.recorded_calls(task)):
            raise not_recorded(task)
        request = None if call is None else opened.recorded_request(task, call)
    if request is not None:
        print_json(request)
    elif as_json:
        print_json([each.model_dump() for each in calls])
    else:
        _print_calls(calls)
    if gaps := [each for each in calls if each.gap]:
        more = f" There are {len(gaps) - 1:,} more." if gaps[1:] else ""
        warn(f"The record has a gap at call {gaps[0].number}. {gaps[0].gap}{more}")


def _print_calls(calls: list[RecordedCall]) -> None:
    rows = table("Call", "When", "Step", "Model", "Cut", "Tokens", "Gap")
    for call in calls:
        tokens = call.bill.usage.input_tokens if call.bill else call.tokens
        facts = (
            utc(call.timestamp),
            str(call.step),
            printable(call.model),
            str(call.cut_id or call.shadow_cut_id or "-") + " (shadow)" * call.shadow,
            f"{tokens:,}",
        )
        rows.add_row(str(call.number), *facts, call.gap)
    console().print(rows)
