"""The audit log as pages: tasks, cuts, and why something is gone."""

import json
from collections import Counter
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import RedirectResponse

from eviction_planner.core.digest import rendering as digests
from eviction_planner.core.fates.account import Account
from eviction_planner.core.fates.findings import why
from eviction_planner.evals.shadow.account import shadow_account
from eviction_planner.schemas.cuts import Action
from eviction_planner.schemas.errors import NotFound
from eviction_planner.service.pages import chart
from eviction_planner.service.pages.keys import key_of, name_of
from eviction_planner.service.pages.paging import PageNumber, page_from, page_of
from eviction_planner.service.pages.record import call_rows
from eviction_planner.service.pages.rendering import plain_text, render
from eviction_planner.service.state import ThePlanner
from eviction_planner.store.database import Store

router = APIRouter()

_TASKS_A_PAGE = 50
_CUTS_A_PAGE = 10
_CALLS_A_PAGE = 25
_EVENTS_A_PAGE = 100
_FINDINGS_A_PAGE = 25
_TASKS_TO_CHOOSE = 200


@router.get("/tasks")
def task_list(
    request: Request, planner: ThePlanner, task_id: str = "", parent: str = "", page: PageNumber = 1
) -> Response:
    parent_id = name_of(parent) if parent else None
    tasks = planner.store.tasks(
        holding=task_id.strip(), parent_task_id=parent_id, limit=_TASKS_A_PAGE + 1, offset=(page - 1) * _TASKS_A_PAGE
    )
    return render(
        request, "tasks.html", tasks=page_from(tasks, page, _TASKS_A_PAGE), task_id=task_id, parent_id=parent_id
    )


@router.get("/tasks/{task_key}")
def task_page(
    task_key: str,
    request: Request,
    planner: ThePlanner,
    before: Annotated[int | None, Query(ge=1, lt=2**63)] = None,
    page: PageNumber = 1,
    lacks: PageNumber = 1,
) -> Response:
    """`before` pages through the cuts, `page` through the calls, and `lacks` through what shadow cuts took."""
    store, task_id = planner.store, name_of(task_key)
    summaries = store.tasks(task_id=task_id)
    children = store.tasks(parent_task_id=task_id, limit=_CUTS_A_PAGE + 1)
    if not summaries:
        if children:  # it has no row of its own
            return RedirectResponse(f"/tasks?parent={key_of(task_id)}", 303)
        raise _no_task(store, task_id)
    calls, recorded = store.calls(task_id), store.recorded_calls(task_id)
    rows = call_rows(calls, recorded)
    cuts = store.cuts(task_id=task_id, every_kind=True, before_id=before, limit=_CUTS_A_PAGE + 1)
    shown = cuts[-_CUTS_A_PAGE:]
    window_tokens = next((cut.window_tokens for cut in reversed(cuts) if cut.kind == "cut"), None)
    shadow = shadow_account(store, task_id, planner.settings) if any(each.shadow for each in recorded) else None
    if shadow and shadow.cut_ids:
        drawn: chart.Chart | None = chart.of_rows(rows, shadow.enforced_tokens, window_tokens)
    else:
        drawn = chart.of_calls(calls, window_tokens) if calls else chart.of_cuts(shown, window_tokens)
    return render(
        request,
        "task.html",
        shadow=shadow,
        lacks=page_of(shadow.lacks if shadow else (), lacks, _CUTS_A_PAGE),
        task=summaries[0],
        scorer=store.scorer_use(task_id),
        children=children[:_CUTS_A_PAGE],
        has_more_children=len(children) > _CUTS_A_PAGE,
        others=store.spent_by_others(task_id),
        pending=store.reviews(status="pending", task_id=task_id, limit=_CUTS_A_PAGE),
        chart=drawn,
        cache_read_share=chart.cache_read_share(calls),
        cuts=shown[::-1],
        before=before,
        has_older=len(cuts) > len(shown),
        calls=page_of(rows[::-1], page, _CALLS_A_PAGE),
        call_count=len(rows),
        gaps=[each for each in recorded if each.gap],
    )


@router.get("/cuts/{cut_id}")
def cut_page(
    cut_id: int,
    request: Request,
    planner: ThePlanner,
    action: Action | Literal["earlier"] | None = None,
    page: PageNumber = 1,
    sent: PageNumber = 1,
) -> Response:
    """`page` goes through the items, and `sent` through the messages of the request."""
    store = planner.store
    cut = store.cut(cut_id)
    account = Account.of_logged(store, cut) if cut.kind in ("cut", "continuation") else None
    earlier = account.earlier if account else ()
    entries = earlier if action == "earlier" else [event for event in cut.events if action in (None, event.action)]
    recalled = store.layout(cut_id).digest if cut.kind == "recall" else None
    return render(
        request,
        "cut.html",
        cut=cut,
        review=next((each for each in store.reviews(task_id=cut.task_id) if each.cut_id == cut_id), None),
        recalled=digests.render(recalled, recall_tool=None, fenced=False) if recalled else "",
        account=account,
        messages=page_of(account.stage.after if account and cut.kind == "cut" else [], sent, _EVENTS_A_PAGE),
        counts=Counter([*(event.action for event in cut.events), *("earlier" for _ in earlier)]),
        action=action,
        events=page_of(entries, page, _EVENTS_A_PAGE),
    )


@router.get("/cuts/{cut_id}/request")
def request_after(cut_id: int, planner: ThePlanner) -> Response:
    store = planner.store
    if (cut := store.cut(cut_id)).kind != "cut":
        raise NotFound(f"Entry {cut_id} is a {cut.kind}, so no request follows it.")
    stage = Account.of_logged(store, cut).stage
    parts = store.request(cut_id, ())._replace(messages=[each.raw for each in stage.after])
    return Response(json.dumps(stage.trail.form.request(parts), indent=1), media_type="application/json")


@router.get("/cuts/{cut_id}/items/m{position:int}")
def archived_text(cut_id: int, position: Annotated[int, Path(lt=2**63)], planner: ThePlanner) -> Response:
    store = planner.store
    blocks = store.blocks(store.branch(store.cut(cut_id).task_id, cut_id), position)
    if not blocks:
        raise NotFound(f"The archive holds no text of item m{position} at cut {cut_id}.")
    return plain_text("\n\n".join(f"[{f'{block.tool} {block.voice}'.strip()}]\n{block.text}" for block in blocks))


@router.get("/why")
def why_page(request: Request, planner: ThePlanner, task: str = "", text: str = "", page: PageNumber = 1) -> Response:
    task_id = name_of(task)
    recent = [summary.task_id for summary in planner.store.tasks(limit=_TASKS_TO_CHOOSE)]
    findings = why(planner.store, task_id, text) if task_id and text.strip() else None
    return render(
        request,
        "why.html",
        task_ids=dict.fromkeys(filter(None, [task_id, *recent])),
        task_id=task_id,
        text=text,
        findings=None if findings is None else page_of(findings, page, _FINDINGS_A_PAGE),
    )


def _no_task(store: Store, task_id: str) -> NotFound:
    if purges := store.purges(task_id):
        return NotFound(f"Task {task_id!r} was purged at {purges[-1].timestamp:%Y-%m-%d %H:%M} UTC.")
    return NotFound(f"There is no task {task_id!r} in the store.")
