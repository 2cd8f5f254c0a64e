"""`evict review`: list, read, edit and decide reviews in a terminal."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from eviction_planner.cli import options
from eviction_planner.cli.terminal import console, print_json, printable, table
from eviction_planner.schemas.errors import NotFound
lazy from eviction_planner.core.planner import Planner
lazy from eviction_planner.schemas.base import Json
lazy from eviction_planner.schemas.cuts import Event
lazy from eviction_planner.schemas.digest import Passage
lazy from eviction_planner.schemas.fates import line_id_of
lazy from eviction_planner.schemas.reviews import ItemPreview, Preview, Review

ReviewId = Annotated[str, typer.Argument(metavar="REVIEW", help="The review's id.")]
Items = Annotated[
    list[str] | None, typer.Argument(metavar="ITEM", help="Print these items in full, with what stays of each.")
]
Keep = Annotated[list[str] | None, typer.Option(metavar="ITEM", help="Keep this item or line from now on. Repeatable.")]
Evict = Annotated[list[str] | None, typer.Option(metavar="ITEM", help="Evict this item for good. Repeatable.")]
Lift = Annotated[list[str] | None, typer.Option(metavar="ITEM", help="End an earlier keep or evict. Repeatable.")]
Reviewer = Annotated[str, typer.Option(metavar="NAME", help="Who decides. It joins the audit log.")]
Note = Annotated[str, typer.Option(help="A note for the audit log.")]

_GOAL_CHARACTERS = 300
_TIME = "%Y-%m-%d %H:%M:%S UTC"

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def review(
    context: typer.Context,
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Read, edit and decide reviews. Alone, it lists those that are pending."""
    if context.invoked_subcommand is None:
        list_reviews(as_json=as_json, store=store, config=config)
    elif as_json or store or config:
        context.fail(f"Put the options after `{context.invoked_subcommand}`.")


@app.command("list")
def list_reviews(
    status: Annotated[
        Literal["pending", "stale", "approved", "rejected", "all"], typer.Option(help="Which ones.")
    ] = "pending",
    task: Annotated[str | None, typer.Option(metavar="ID", help="Only this task's.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="How many of the newest. 0 is all.")] = 100,
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """List reviews, oldest first."""
    with options.open_store(config, store) as opened:
        reviews = opened.reviews(status=None if status == "all" else status, task_id=task, limit=limit or None)
    if as_json:
        print_json([_review_json(each) for each in reviews])
    elif reviews:
        _print_reviews(reviews)
        if len(reviews) == limit:
            print(f"These are the newest {limit}. For all of them, pass --limit 0.")
    else:
        print("No reviews." if status == "all" else f"No {status} reviews.")


@app.command()
def show(
    review_id: ReviewId,
    items: Items = None,
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Show a review's items, and the resulting size."""
    preview(review_id, items, as_json=as_json, store=store, config=config)


@app.command()
def preview(
    review_id: ReviewId,
    items: Items = None,
    keep: Keep = None,
    evict: Evict = None,
    lift: Lift = None,
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Show what approving with these edits would send. Nothing is decided."""
    with _planner(config, store) as planner:
        previewed = planner.reviews.preview(review_id, keep=keep or (), evict=evict or (), lift=lift or ())
    chosen = [_item(previewed, item_id) for item_id in items or ()]
    if as_json:
        shown = previewed.model_copy(update={"items": tuple(chosen)}) if chosen else previewed
        print_json(shown.model_dump() | {"review": _review_json(previewed.review)})
    elif chosen:
        print(printable("\n\n".join(map(_item_text, chosen))))
    else:
        _print_preview(previewed)


@app.command()
def approve(
    review_id: ReviewId,
    reviewer: Reviewer,
    keep: Keep = None,
    evict: Evict = None,
    lift: Lift = None,
    note: Note = "",
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Approve a review, with any edits."""
    with _planner(config, store) as planner:
        decided = planner.reviews.approve(
            review_id, reviewer=reviewer, note=note, keep=keep or (), evict=evict or (), lift=lift or ()
        )
    _print_decision(decided, as_json)


@app.command()
def reject(
    review_id: ReviewId,
    reviewer: Reviewer,
    note: Note = "",
    as_json: options.AsJson = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
) -> None:
    """Reject a review. Nothing is cut, and the agent stops once it has no room."""
    with _planner(config, store) as planner:
        decided = planner.reviews.reject(review_id, reviewer=reviewer, note=note)
    _print_decision(decided, as_json)


def _planner(config: Path | None, store: str | None) -> Planner:

    return Planner(**options.settings_from(config, None, store=options.existing_store(config, store)))


def _item(previewed: Preview, item_id: str) -> ItemPreview:
    for item in previewed.items:
        if item.event.item_id == item_id:
            return item
    raise NotFound(f"Review {previewed.review.id} has no item {item_id!r}.")


def _review_json(review: Review) -> Json:
    return review.model_dump() | {"status": review.status}


def _print_reviews(reviews: list[Review]) -> None:
    rows = table("Review", "Task", "Of", "Opened", "Status")
    rows.columns[0].no_wrap = True
    for each in reviews:
        rows.add_row(
            each.id, *map(_one_line, (each.task_id, _subject(each), f"{each.opened_at:{_TIME}}", _status(each)))
        )
    console().print(rows)


def _print_decision(review: Review, as_json: bool) -> None:
    if as_json:
        print_json(_review_json(review))
    else:
        print(_one_line(f"Review {review.id} is {_status(review)}."))
        if review.stale:
            print("It was stale, so this changes nothing unless its task comes back. `evict review` lists what waits.")


def _print_preview(previewed: Preview) -> None:
    review, cut, decision = previewed.review, previewed.cut, previewed.review.decision
    lines = [f"Review {review.id} of task {review.task_id} ({_subject(review)}): {_status(review)}"]
    if decision:
        parts = {"Note": decision.note, "Kept": ", ".join(decision.keep), "Evicted": ", ".join(decision.evict)}
        parts["Lifted"] = ", ".join(previewed.lifted)
        lines += [f"{label}: {text}" for label, text in parts.items() if text]
    lines.append(f"Trigger: {cut.trigger}; strategy: {cut.strategy}")
    lines += [f"Fell back: {cut.fallback_reason}"] if cut.fallback_reason else []
    lines += [f"Goal: {previewed.goal[:_GOAL_CHARACTERS]}"] if previewed.goal else []
    lines += [f"Requires escalation: {previewed.escalation}"] if previewed.escalation else []
    print(*map(_one_line, lines), sep="\n", end="\n\n")
    for heading, entries in _warnings(previewed).items():
        if entries:
            print(f"{heading}:", *(f"  {_one_line(each)}" for each in entries), sep="\n", end="\n\n")
    print(*map(_account, cut.events), sep="\n\n", end="\n\n")
    if previewed.checkpoint:
        print(printable(f"The model's checkpoint:\n{_quoted(previewed.checkpoint)}\n"))
    if previewed.earlier_lines:
        print(printable(f"Lines from earlier cuts, which the digest also holds:\n{_quoted(previewed.earlier_lines)}\n"))
    spare_tokens = previewed.limit_tokens - cut.tokens_after
    print(
        f"{cut.tokens_before:,} -> {cut.tokens_after:,} tokens: "
        f"{abs(spare_tokens):,} {'over' if spare_tokens < 0 else 'under'} the limit of {previewed.limit_tokens:,}."
    )


def _warnings(previewed: Preview) -> dict[str, list[str]]:
    def named(line: Passage) -> str:
        return f"{line_id_of(line)} | {line.text}"

    standing, effects = previewed.standing, previewed.side_effects
    leaving = (line for item in previewed.earlier for line, fate in item.pieces if fate == "leaves")
    return {
        "At risk": [
            f"{risk}: {named(line) if previewed.cut.kind != 'plan' else f'{item_id} | {line.text}'}"
            for risk, item_id, line in previewed.at_risk
        ],
        "Decisions in force": [
            *(f"keep {name}" for name in (*standing.keep, *map(named, standing.lines))),
            *(f"evict {name}" for name in standing.evict),
        ],
        "The edits also lose": [*map(named, effects.lost), *(f"checkpoint | {x}" for x in effects.checkpoint_lost)],
        "The edits also keep": [*map(named, effects.gained)],
        "Lines from earlier cuts that leave now": [*map(named, leaving)],
    }


def _account(event: Event) -> str:
    """Not a table's row, since the reason and the summary would get a few characters a line in a usual terminal."""
    sizes = f"{event.tokens:,}" if event.action == "kept" else f"{event.tokens:,} -> {event.tokens_kept:,}"
    marks = f"recency {event.recency}, relevance {event.relevance}, dependency {event.dependency}"
    lines = [
        f"{event.item_id} {event.action}: {sizes} tokens; {marks}, score {event.score:.2f}",
        f"| {event.content_summary}",
        f"Reason: {event.reasoning}",
        f"Rule: {event.rule}",
    ]
    return "\n  ".join(map(_one_line, lines))


def _item_text(item: ItemPreview) -> str:
    lines = [_account(item.event), f"In full:\n{_quoted(item.text)}"]
    if item.event.action == "kept":
        lines.append("It stays whole.")
    else:
        lines.append(f"What stays:\n{_quoted(item.stays)}" if item.stays else "Nothing of it stays.")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """Behind a bar, a tool's text cannot pass for one of our own lines."""
    return "\n".join(f"| {line}" for line in text.splitlines())


def _subject(review: Review) -> str:
    return f"{review.kind}, after the fact" if review.after_the_fact else review.kind


def _status(review: Review) -> str:
    if decision := review.decision:
        return f"{review.status} by {decision.reviewer} at {decision.timestamp:{_TIME}}"
    return "stale, since the task has moved on" if review.stale else review.status


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
