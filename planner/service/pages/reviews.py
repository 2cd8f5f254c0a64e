"""The review queue, and the page on which a review is edited and decided."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Unpack
from urllib.parse import urlencode

from cachetools.func import ttl_cache
from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from eviction_planner.core.fates.findings import pattern_for
from eviction_planner.core.fates.shown import loses_text, pieces_in
from eviction_planner.core.planner import Planner
from eviction_planner.schemas.digest import position_of
from eviction_planner.schemas.errors import AlreadyDecided, InvalidDecision, NotFound, StoreUnavailable
from eviction_planner.schemas.fates import LINE_ID
from eviction_planner.schemas.reviews import Decision, EarlierItem, ItemPreview, Preview, Review
from eviction_planner.service.access import Reviewer
from eviction_planner.service.errors import Refusal, describe
from eviction_planner.service.pages.form import Entered, Form, FormEdits, fingerprint
from eviction_planner.service.pages.keys import key_of, name_of
from eviction_planner.service.pages.paging import PageNumber, page_from, page_of
from eviction_planner.service.pages.rendering import plain_text, render
from eviction_planner.service.state import ThePlanner

router = APIRouter()

Show = Literal["all", "risk", "losing", "earlier", "whole", "edited"]
Entry = ItemPreview | EarlierItem

_REVIEWS_A_PAGE = 25
_ITEMS_A_PAGE = 100


@router.get("/")
def queue(
    request: Request, planner: ThePlanner, waiting: PageNumber = 1, flagged: PageNumber = 1, decided: PageNumber = 1
) -> Response:
    pending = planner.store.reviews(status="pending")
    blocking = sorted((each for each in pending if not each.after_the_fact), key=lambda each: not each.blocked_at)
    fallbacks = [review for review in reversed(pending) if review.after_the_fact]
    done = planner.store.decided_reviews(_REVIEWS_A_PAGE + 1, (decided - 1) * _REVIEWS_A_PAGE)
    return render(
        request,
        "queue.html",
        waiting=page_of(blocking, waiting, _REVIEWS_A_PAGE),
        waiting_count=len(blocking),
        flagged=page_of(fallbacks, flagged, _REVIEWS_A_PAGE),
        flagged_count=len(fallbacks),
        stale=planner.store.reviews(status="stale", limit=_REVIEWS_A_PAGE)[::-1],
        decided=page_from(done, decided, _REVIEWS_A_PAGE),
    )


@router.api_route("/reviews/{review_id}", methods=["GET", "POST"])
def review_page(
    review_id: str,
    request: Request,
    planner: ThePlanner,
    reviewer: Reviewer,
    form: Entered,
    show: Show = "all",
    page: PageNumber = 1,
    find: str = "",
    rejecting: bool = False,
) -> Response:
    """Every button posts the whole form here. It is saved, and the page is got afresh, so that Back loses nothing."""
    review, error = planner.reviews.get(review_id), None
    saved = Form.parsed(b"" if review.decision else planner.store.review_form(review_id, reviewer).encode())
    if request.method == "GET":
        form = replace(saved, find=find.strip())
    else:
        try:
            _take(planner, review, reviewer, form)
            return RedirectResponse(_next_address(review, form, saved, show, page), 303)
        except (InvalidDecision, Refusal, StoreUnavailable) as refused:
            error = refused
    preview, unusable = _preview(planner, review_id, form)
    status, problem = describe(error) if (error := error or unusable) else (200, None)
    review, choices = preview.review, form.choices
    if decision := review.decision:
        choices = dict.fromkeys(decision.keep, "keep") | dict.fromkeys(decision.evict, "evict")
    tabs = _tabs(preview, form.find, choices)
    return render(
        request,
        "review.html",
        status,
        preview=preview,
        previewed="" if unusable else fingerprint(preview),
        problem=problem,
        form=form,
        choices=choices,
        kept_lines=_kept_lines(preview, choices),
        current=planner.store.reviews(status="pending", task_id=review.task_id, limit=1) if review.stale else [],
        rejecting=rejecting,
        tabs=tabs,
        show=show,
        items=page_of(tabs[show], page, _ITEMS_A_PAGE),
    )


@router.api_route("/reviews/{review_id}/items/{item_key}/{part}", methods=["GET", "POST"])
def item_text(
    review_id: str, item_key: str, part: Literal["text", "stays"], planner: ThePlanner, form: Entered
) -> Response:
    """All of an item, or all that would stay of it, where the review's page shows only the start."""
    item_id = name_of(item_key)
    for item in _preview(planner, review_id, form)[0].items:
        if item.event.item_id == item_id:
            return plain_text(item.text if part == "text" else item.stays)
    raise NotFound(f"Review {review_id} has no item {item_id!r}.")


def _take(planner: Planner, review: Review, reviewer: str, form: Form) -> None:
    """Saves the form, and decides if that is what its button asks for."""
    try:
        if review.decision is None:
            planner.store.save_review_form(review.id, reviewer, form.encoded)
        elif form.encoded or form.button:
            raise _already_decided(review)
        if form.button == "confirm-reject":
            planner.reviews.reject(review.id, reviewer=reviewer, note=form.note)
        elif form.button == "approve":
            _approve(planner, review.id, reviewer, form)
    except AlreadyDecided:
        if not _repeats(planner.reviews.get(review.id).decision, reviewer, form):
            raise


def _approve(planner: Planner, review_id: str, reviewer: str, form: Form) -> None:
    preview, unusable = _preview(planner, review_id, form)
    if unusable:
        raise unusable
    if preview.review.decision is None and fingerprint(preview) != form.previewed:
        cause = "The review is stale" if preview.review.stale else "The result was not the one you last saw"
        raise Refusal(409, "not_previewed", f"{cause}. It is shown as it is now: check it again.")
    planner.reviews.approve(review_id, reviewer=reviewer, note=form.note, **form.edits)


def _repeats(decision: Decision | None, reviewer: str, form: Form) -> bool:
    """Whether the form only says again what was decided, as the second click of two does."""
    if decision is None or (decision.reviewer, decision.note) != (reviewer, form.note):
        return False
    if not decision.approved:
        return form.button == "confirm-reject"
    return form.button == "approve" and (decision.keep, decision.evict) == (form.edits["keep"], form.edits["evict"])


def _already_decided(review: Review) -> AlreadyDecided:
    return AlreadyDecided(f"This review was already {review.status} by {review.decision and review.decision.reviewer}.")


def _next_address(review: Review, form: Form, saved: Form, show: Show, page: int) -> str:
    """It ends with the place where the reviewer was working, which then has the focus."""
    path = f"/reviews/{key_of(review.id)}"
    if form.button in ("approve", "confirm-reject"):
        return path
    changed = [name for name in saved.choices | form.choices if saved.choices.get(name) != form.choices.get(name)]
    if form.button == "reject":
        place = "decision"
    elif form.button == "list":
        place = "items"
    elif items := [name for name in changed if not LINE_ID.fullmatch(name)]:
        place = f"item-{key_of(items[-1])}"
    else:
        place = "edits" if changed or form.lifts != saved.lifts else "items" if form.find else "decision"
    query = {"show": show, "page": page, "find": form.find, "rejecting": form.button == "reject"}
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}#{place}"


def _preview(planner: Planner, review_id: str, form: Form) -> tuple[Preview, InvalidDecision | None]:
    """With the form's edits, or else without them and with the reason."""
    review = planner.reviews.get(review_id)
    try:
        if review.decision and form.encoded:
            raise _already_decided(review)
        return _remembered_preview(planner, review, **form.edits), None
    except InvalidDecision as error:
        return _remembered_preview(planner, review, **Form().edits), error


@ttl_cache(maxsize=4, ttl=300)
def _remembered_preview(planner: Planner, review: Review, **edits: Unpack[FormEdits]) -> Preview:
    """A preview costs as much as a cut, and turning a page or a filter needs the same one again."""
    return planner.reviews.preview(review.id, **edits)


def _kept_lines(preview: Preview, choices: dict[str, str]) -> dict[str, str]:
    """By id, the text of each single line that the reviewer has chosen."""
    pieces = {entry.item_id: entry.pieces for entry in _entries(preview)}
    names = [name for name in choices if LINE_ID.fullmatch(name) and name not in pieces]
    return {
        name: "".join(each.passage.text for each in pieces_in(name, pieces.get(name.partition(":")[0], ())))
        for name in names
    }


def _entries(preview: Preview) -> list[Entry]:
    """In the order of the history."""
    entries: list[Entry] = [*preview.items, *preview.earlier]
    return sorted(entries, key=lambda entry: position_of(entry.item_id)) if preview.earlier else entries


def _is_found(entry: Entry, find: str) -> bool:
    texts = [entry.text if isinstance(entry, ItemPreview) else "", *(each.passage.text for each in entry.pieces)]
    return find == entry.item_id or any(map(pattern_for(find).search, texts))


def _tabs(preview: Preview, find: str, choices: dict[str, str]) -> dict[Show, Sequence[Entry]]:
    entries = [entry for entry in _entries(preview) if not find or _is_found(entry, find)]
    whole = {event.item_id for event in preview.cut.events if event.action == "kept"}
    losing = {event.item_id for event in preview.cut.events} - whole
    at_risk, edited = {each.item_id for each in preview.at_risk}, {*choices, *(x.partition(":")[0] for x in choices)}
    return {
        "all": entries,
        "risk": [each for each in entries if each.item_id in at_risk],
        "losing": [each for each in entries if each.item_id in losing or loses_text(each.pieces)],
        "earlier": [each for each in entries if isinstance(each, EarlierItem)],
        "whole": [each for each in entries if each.item_id in whole],
        "edited": [each for each in entries if each.item_id in edited],
    }
