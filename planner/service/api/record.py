"""Reading the record of every call."""

from fastapi import Response

from eviction_planner.core.task.conversations import is_recognised
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.record import RecordedCall
from eviction_planner.service.access import Reader
from eviction_planner.service.api import bodies
from eviction_planner.service.api.routing import new_router
from eviction_planner.service.errors import Refusal
from eviction_planner.service.scope import EveryTask, Scope
from eviction_planner.service.state import ThePlanner
from eviction_planner.service.wire import JsonReply

router = new_router("record")


@router.get("/record", response_model=list[RecordedCall])
async def list_recorded_calls(task_id: str, scope: Reader, planner: ThePlanner) -> Response:
    """The calls that `record=True` has stored of a task, with the gaps among them."""
    return await planner.offload(lambda: JsonReply(planner.calls(_readable(task_id, scope))))


@router.get("/record/{call}", response_model=Json)
async def show(call: bodies.Whole, task_id: str, scope: Reader, planner: ThePlanner) -> Response:
    """The request of one call, exactly as it went out. The first call is 1."""
    return await planner.offload(lambda: JsonReply(planner.show(_readable(task_id, scope), call)))


def _readable(name: str, scope: Scope) -> str:
    """Callers who send the same history reach one task, though each may have its own system prompt and fields."""
    task_id = scope.task_id(name)
    if is_recognised(task_id) and not isinstance(scope, EveryTask):
        message = "Only a reviewer may read the record of a task that the proxy named. Name yours in x-task-id."
        raise Refusal(403, "reviewer_token_required", message)
    return task_id
