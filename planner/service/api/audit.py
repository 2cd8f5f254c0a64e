"""Reading the audit log."""

from fastapi import Response

from eviction_planner.core.fates import findings
from eviction_planner.schemas.audit import Finding, TaskSummary
from eviction_planner.schemas.calls import Call
from eviction_planner.schemas.cuts import Cut
from eviction_planner.schemas.errors import NotFound
from eviction_planner.service.access import Reader, Reviewer
from eviction_planner.service.api import bodies
from eviction_planner.service.api.routing import new_router
from eviction_planner.service.state import ThePlanner
from eviction_planner.service.wire import JsonReply

router = new_router("audit log")


@router.get("/tasks", response_model=list[TaskSummary])
async def list_tasks(_: Reviewer, planner: ThePlanner, limit: bodies.Limit = 100, offset: bodies.Whole = 0) -> Response:
    """Every task, the most lately active first. For reviewers."""
    return JsonReply(await planner.offload(planner.store.tasks, limit=limit, offset=offset))


@router.get("/cuts", response_model=list[Cut])
async def list_cuts(task_id: str, scope: Reader, planner: ThePlanner, limit: bodies.Limit = 100) -> Response:
    """A task's newest cuts, oldest first, each with its events."""
    return await planner.offload(lambda: JsonReply(planner.store.cuts(task_id=scope.task_id(task_id), limit=limit)))


@router.get("/cuts/{cut_id}", response_model=Cut)
async def get_cut(cut_id: bodies.Whole, scope: Reader, planner: ThePlanner) -> Response:
    cut = await planner.offload(planner.store.cut, cut_id)
    if not scope.owns(cut.task_id):
        raise NotFound(f"There is no cut {cut_id}.")
    return JsonReply(cut)


@router.get("/calls", response_model=list[Call])
async def list_calls(task_id: str, scope: Reader, planner: ThePlanner) -> Response:
    """A task's model calls, with their usage and cost."""
    return await planner.offload(lambda: JsonReply(planner.store.calls(scope.task_id(task_id))))


@router.get("/why", response_model=list[Finding])
async def why(task_id: str, text: str, scope: Reader, planner: ThePlanner) -> Response:
    """Which cut took a text from the agent, which calls lacked it, and why."""
    return await planner.offload(lambda: JsonReply(findings.why(planner.store, scope.task_id(task_id), text)))


@router.get("/restore", response_model=bodies.Restored)
async def restore(task_id: str, scope: Reader, planner: ThePlanner, cut_id: int | None = None) -> Response:
    """The original messages, through that cut or the last one."""
    return await planner.offload(lambda: JsonReply({"messages": planner.restore(scope.task_id(task_id), cut_id)}))
