"""Reviews of cuts, and the one decision that each can get."""

import json
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import Prefix
from eviction_planner.schemas.errors import AlreadyDecided, NotFound
from eviction_planner.schemas.reviews import Decision, Review, Status
from eviction_planner.store import chain, documents, tasks
from eviction_planner.store.columns import AnyRow, to_json
from eviction_planner.store.tables import decisions, reviews

_DECIDED = reviews.outerjoin(decisions, decisions.c.review_id == reviews.c.id)
_PLAIN_FIELDS = ("id", "task_id", "kind", "opened_at", "parent_id", "after_the_fact", "stale", "cut_id", "blocked_at")
_EDITS = ("keep", "evict")
_REVIEWS = select(
    *(reviews.c[name] for name in (*_PLAIN_FIELDS, "seen_length", "seen_hash")),
    *(decisions.c[name] for name in Decision.model_fields),
).select_from(_DECIDED)
_UNAPPLIED = _REVIEWS.where(
    reviews.c.task_id == bindparam("task"), reviews.c.cut_id.is_(None), ~reviews.c.after_the_fact
).order_by(reviews.c.opened_at, reviews.c.id)


def insert(connection: Connection, review: Review, draft: Json, proposal: Json) -> None:
    row = {name: getattr(review, name) for name in _PLAIN_FIELDS}
    seen = {"seen_length": review.seen.length, "seen_hash": review.seen.hash}
    content = {"draft": to_json(documents.stamped(draft)), "proposal": to_json(documents.stamped(proposal))}
    connection.execute(reviews.insert(), row | seen | content)


def mark_applied(connection: Connection, review_id: str, cut_id: int) -> None:
    connection.execute(reviews.update().where(reviews.c.id == review_id), {"cut_id": cut_id})


def mark_stale(connection: Connection, review_id: str, stale: bool) -> None:
    connection.execute(reviews.update().where(reviews.c.id == review_id), {"stale": stale})


def mark_blocking(connection: Connection, review_id: str) -> None:
    unmarked = reviews.update().where(reviews.c.id == review_id, reviews.c.blocked_at.is_(None))
    connection.execute(unmarked, {"blocked_at": datetime.now(UTC)})


def forms(connection: Connection, review_id: str) -> dict[str, str]:
    """By reviewer, the edits and the note that are not yet a decision."""
    return dict(json.loads(connection.scalar(select(reviews.c.forms).filter_by(id=review_id)) or "{}"))


def save_form(connection: Connection, review_id: str, reviewer: str, form: str) -> None:
    tasks.lock(connection, get(connection, review_id).task_id)
    saved = to_json(forms(connection, review_id) | {reviewer: form})
    connection.execute(reviews.update().where(reviews.c.id == review_id), {"forms": saved})


def decide(connection: Connection, review_id: str, decision: Decision, proposal: Json | None) -> Review:
    task_id = get(connection, review_id).task_id
    tasks.lock(connection, task_id)
    review = get(connection, review_id)  # again, since the lock may have waited for another reviewer
    if review.decision:
        raise AlreadyDecided(f"Review {review_id} was already {review.status} by {review.decision.reviewer}.")
    row = decision.model_dump() | {
        **{name: to_json(getattr(decision, name)) for name in _EDITS},
        "review_id": review_id,
        "proposal": None if proposal is None else to_json(documents.stamped(proposal)),
    }
    connection.execute(decisions.insert(), row)
    connection.execute(reviews.update().where(reviews.c.id == review_id), {"forms": None})
    tasks.update(connection, task_id, version=tasks.new_version())
    reviewed = connection.execute(select(reviews).where(reviews.c.id == review_id)).one()._asdict()
    chain.append(connection, "decision", review_id, {decisions: [row], reviews: [reviewed]})
    return review.model_copy(update={"decision": decision})


def get(connection: Connection, review_id: str) -> Review:
    row = connection.execute(_REVIEWS.where(reviews.c.id == review_id)).first()
    if row is None:
        raise _unknown(review_id)
    return _review(row)


def find(connection: Connection, status: Status | None, task_id: str | None, limit: int | None) -> list[Review]:
    conditions = [] if task_id is None else [reviews.c.task_id == task_id]
    if status in ("pending", "stale"):
        conditions += [decisions.c.approved.is_(None), reviews.c.stale.is_(status == "stale")]
    elif status is not None:
        conditions.append(decisions.c.approved.is_(status == "approved"))
    return _latest(connection, conditions, limit)


def decided(connection: Connection, limit: int, offset: int) -> list[Review]:
    query = _REVIEWS.where(decisions.c.approved.is_not(None)).order_by(decisions.c.timestamp.desc(), reviews.c.id)
    return [*map(_review, connection.execute(query.limit(limit).offset(offset)))]


def unapplied(connection: Connection, task_id: str) -> list[Review]:
    return [_review(row) for row in connection.execute(_UNAPPLIED, {"task": task_id})]


def _latest(connection: Connection, conditions: list[ColumnElement[bool]], limit: int | None = None) -> list[Review]:
    query = _REVIEWS.where(*conditions).order_by(reviews.c.opened_at.desc(), reviews.c.id.desc()).limit(limit)
    return [_review(row) for row in reversed(connection.execute(query).all())]


def draft(connection: Connection, review_id: str) -> Json:
    return _content(connection, review_id, "draft", reviews.c.draft)


def proposal(connection: Connection, review_id: str) -> Json:
    return _content(connection, review_id, "proposal", func.coalesce(decisions.c.proposal, reviews.c.proposal))


def _content(connection: Connection, review_id: str, kind: documents.Kind, column: ColumnElement[str]) -> Json:
    text = connection.scalar(select(column).select_from(_DECIDED).where(reviews.c.id == review_id))
    if text is None:
        raise _unknown(review_id)
    return documents.upgraded(kind, json.loads(text))


def _unknown(review_id: str) -> NotFound:
    return NotFound(f"There is no review {review_id!r}.")


def _review(row: AnyRow) -> Review:
    values = row._asdict()
    decided = {name: values.pop(name) for name in Decision.model_fields}
    if decided["approved"] is not None:
        values["decision"] = decided | {name: json.loads(decided[name]) for name in _EDITS}
    seen = Prefix(length=values.pop("seen_length"), hash=values.pop("seen_hash"))
    return Review(**values, seen=seen)


def pending(connection: Connection) -> tuple[int, datetime | None]:
    is_waiting = ~reviews.c.stale & ~reviews.c.after_the_fact & decisions.c.review_id.is_(None)
    query = select(func.count(), func.min(reviews.c.opened_at)).select_from(_DECIDED).where(is_waiting)
    count, oldest = connection.execute(query).one()
    return count, oldest
