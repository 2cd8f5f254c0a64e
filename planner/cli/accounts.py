"""A cut, told to a person."""

from datetime import datetime

lazy from rich.console import Console

from eviction_planner.cli.terminal import printable
lazy from eviction_planner.schemas.cuts import Cut

_ROW = "{:<6} {:<9} {:>5} {:>13}  {}"


def utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def print_cut(out: Console, cut: Cut, *, with_kept: bool = False) -> None:
    lines = [
        f"{cut.title} of task {cut.task_id} at {utc(cut.timestamp)}",
        f"{cut.tokens_before:,} -> {cut.tokens_after:,} tokens of {cut.window_tokens:,}; trigger: {cut.trigger}; "
        f"strategy: {cut.strategy}; {cut.latency_seconds:.2f} s; scorer cost ${cut.scorer_cost_usd:.4f}",
    ]
    for purpose, attempts in (("Scoring", cut.attempts), ("Checkpoint", cut.checkpoint_attempts)):
        lines += [f"{purpose} attempt {each.number} ({each.model}): {each.error}" for each in attempts if each.error]
    lines += [f"Fell back: {cut.fallback_reason}"] if cut.fallback_reason else []
    lines += [f"Review: {cut.review_id}"] if cut.review_id else []
    out.print(printable("\n".join(lines)), soft_wrap=True)
    out.print(_ROW.format("item", "action", "score", "tokens", "content, and why"), style="bold", soft_wrap=True)
    for event in cut.events:
        if with_kept or event.action != "kept":
            sizes = f"{event.tokens:,} -> {event.tokens_kept:,}"
            what = _ROW.format(event.item_id, event.action, f"{event.score:.2f}", sizes, event.content_summary)
            out.print(_one_line(what), no_wrap=True, overflow="ellipsis")
            out.print(" " * 7 + _one_line(f"{event.reasoning.rstrip('.')} ({event.rule})"), style="dim", soft_wrap=True)
    if not with_kept and cut.kind != "recall":
        out.print(f"{sum(event.action == 'kept' for event in cut.events):,} more items stayed whole.")
    out.print()


def _one_line(text: str) -> str:
    return printable(text.replace("\n", " "))
