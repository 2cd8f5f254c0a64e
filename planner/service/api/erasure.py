"""Erasing an end user's or a task's text."""

from fastapi import Response

from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.service.access import Reviewer
from eviction_planner.service.api import bodies
from eviction_planner.service.api.routing import new_router
from eviction_planner.service.state import ThePlanner
from eviction_planner.service.wire import JsonReply

router = new_router("erasure")


@router.post("/purge", response_model=bodies.Purged)
async def purge(body: bodies.PurgeBody, _: Reviewer, planner: ThePlanner) -> Response:
    """Erases for good, with sub-agents. For reviewers, since an agent must not be able to erase its own audit log."""
    if body.user_id is not None and body.task_id is None:
        erased = await planner.offload(planner.purge_user, body.user_id, harness=body.harness)
    elif body.task_id is not None and body.user_id is None and body.harness is None:
        erased = await planner.offload(planner.purge, body.task_id)
    else:
        raise InvalidSettings("Give either a task_id, or a user_id and optionally a harness.")
    return JsonReply({"task_ids": erased})
