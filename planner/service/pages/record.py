"""The record as pages: a task's calls, and the request of one."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from eviction_planner.core.formats.base import Format, Malformed
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.schemas.calls import Call
from eviction_planner.schemas.record import RecordedCall
from eviction_planner.service.pages.keys import name_of
from eviction_planner.service.pages.paging import PageNumber, page_of
from eviction_planner.service.pages.rendering import render
from eviction_planner.service.state import ThePlanner

router = APIRouter()

_MESSAGES_A_PAGE = 100


class CallRow(NamedTuple):
    """A line of the task's page."""

    number: int | None
    timestamp: datetime
    model: str
    cut_id: int | None
    bill: Call | None
    recorded: RecordedCall | None = None


class ShownMessage(NamedTuple):
    position: int
    role: str
    tools: list[str]
    media: Sequence[str]
    texts: list[str]


def call_rows(bills: Sequence[Call], recorded: Sequence[RecordedCall]) -> list[CallRow]:
    """Oldest first. Where a task has a record, only its calls have numbers, since `evict show` goes by those."""
    hashes = {each.request_hash for each in recorded}
    rows = [CallRow(each.number, each.timestamp, each.model, each.cut_id, each.bill, each) for each in recorded]
    rows += [
        CallRow(None if recorded else number, bill.timestamp, bill.model, bill.cut_id, bill)
        for number, bill in enumerate(bills, 1)
        if bill.request_hash not in hashes
    ]
    return sorted(rows, key=lambda row: row.timestamp) if recorded else rows


@router.get("/tasks/{task_key}/calls/{number}")
def call_page(task_key: str, number: int, request: Request, planner: ThePlanner, page: PageNumber = 1) -> Response:
    task_id = name_of(task_key)
    fields, calls = planner.show(task_id, number), planner.calls(task_id)
    call = next(each for each in calls if each.number == number)
    form, held = FORMATS[call.format], [each.number for each in calls if not each.is_lost]
    messages = fields.pop(form.messages_field) if isinstance(fields.get(form.messages_field), list) else []
    listed = page_of([*enumerate(messages)], page, _MESSAGES_A_PAGE)
    return render(
        request,
        "call.html",
        call=call,
        previous=max((each for each in held if each < number), default=None),
        next=min((each for each in held if each > number), default=None),
        fields={name: _text(value) for name, value in fields.items()},
        message_count=len(messages),
        page=listed,
        messages=[_shown(index, raw, form) for index, raw in listed.rows],
    )


@router.get("/tasks/{task_key}/calls/{number}/request")
def request_of_call(task_key: str, number: int, planner: ThePlanner) -> Response:
    return Response(json.dumps(planner.show(name_of(task_key), number), indent=1), media_type="application/json")


def _shown(index: int, raw: Any, form: Format) -> ShownMessage:
    """One that holds no text of a kind that we know is shown as its JSON."""
    try:
        message = form.read(raw)
    except Malformed:
        return ShownMessage(index, "unknown", [], [], [_text(raw)])
    texts = [message.text, *(each.arguments for each in message.calls), *(each.text for each in message.results)]
    tools, media = [each.name for each in message.calls], [each.kind for each in message.all_media]
    return ShownMessage(index, message.role, tools, media, [*filter(None, texts)] or [_text(raw)])


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
