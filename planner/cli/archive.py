"""`evict recall`, `evict why` and `evict export`."""

import shlex
from typing import Annotated

import typer

from eviction_planner.cli import options
from eviction_planner.cli.accounts import utc
from eviction_planner.cli.terminal import print_json, printable
from eviction_planner.schemas.errors import NotFound
lazy from eviction_planner.core.fates import findings as explaining
lazy from eviction_planner.core.formats.registry import FORMATS
lazy from eviction_planner.core.models.tokens import counter_for
lazy from eviction_planner.core.recall import recall_on_branch
lazy from eviction_planner.evals.recordings.stored import exported
lazy from eviction_planner.store.database import Store

Task = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
CutId = Annotated[
    int | None, typer.Option("--cut", metavar="ID", help="Go by this cut, and not by the task's current one.")
]


def _stored_cut(store: Store, task_id: str, cut_id: int | None) -> int:
    options.require_unpurged_task(store, task_id)
    if (cut_id := store.stored_cut(task_id, cut_id)) is None:
        raise NotFound(f"Task {task_id!r} has had no cut, so none of its history is in the archive.")
    return cut_id


def recall(
    task: Task,
    query: Annotated[str, typer.Argument(metavar="QUERY", help='Words to look for, or an item id such as "m12".')],
    max_tokens: Annotated[int, typer.Option(min=1, max=10**7, help="The most to print.")] = 500,
    cut_id: CutId = None,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Get evicted text back, as the agent's recall tool would."""

    with options.open_store(config, store) as opened:
        cut = opened.cut(_stored_cut(opened, task, cut_id))
        print(printable(recall_on_branch(opened, task, cut.id, query, max_tokens, counter_for(cut.model).text)))


def why(
    task: Task,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Text that the agent no longer has, or an item id.")],
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Tell which cut took a text from the agent, which calls lacked it, and why."""

    with options.open_store(config, store) as opened:
        options.require_task(opened, task)
        findings = explaining.why(opened, task, text)
    if as_json:
        print_json([finding.model_dump() for finding in findings])
        return
    if not findings:
        print("No cut removed that text. It came after the task's last cut, or was never in its history.")
    for finding in findings:
        event = finding.event
        account = (
            explaining.verdict(finding),
            f"When:   {utc(finding.timestamp)}",
            f"Text:   {finding.excerpt}",
            f"Score:  {event.score:.2f} "
            f"(recency {event.recency}, relevance {event.relevance}, dependency {event.dependency})",
            f"Reason: {event.reasoning}",
            f"Rule:   {event.rule}",
            *(
                [f"Whole:  evict recall {shlex.join([task, event.item_id])} --cut {finding.cut_id}"]
                if finding.has_original
                else []
            ),
        )
        print(printable("\n  ".join(" ".join(line.splitlines()) for line in account)), end="\n\n")


def export(task: Task, cut_id: CutId = None, store: options.StoreUrl = None, config: options.Config = None) -> None:
    """Print a task's original history for `evict eval`: all that is recorded, or else through its last cut."""

    with options.open_store(config, store) as opened:
        if cut_id is None and opened.recorded_calls(task) and (runs := exported(opened, task)):
            for run in runs:
                print_json(run)
            return
        parts = opened.request(_stored_cut(opened, task, cut_id))
        print_json(FORMATS[parts.format].request(parts))
