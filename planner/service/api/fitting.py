"""What a harness calls around each model call."""

from fastapi import Response

from eviction_planner.core.models.tokens import counter_for
from eviction_planner.core.recall import recall_on_branch
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.calls import Call, Receipt
from eviction_planner.schemas.continuation import Continuation
from eviction_planner.schemas.errors import InvalidSettings, NotFound
from eviction_planner.service.access import Harness, Reader
from eviction_planner.service.api import bodies
from eviction_planner.service.api.routing import new_router
from eviction_planner.service.model_call import fit_named
from eviction_planner.service.scope import Scope
from eviction_planner.service.state import TheConversations, TheMetrics, ThePlanner
from eviction_planner.service.wire import JsonReply

router = new_router("harness")


@router.post("/fit", response_model=bodies.FitReply)
async def fit(
    body: bodies.FitBody, scope: Harness, planner: ThePlanner, conversations: TheConversations, metrics: TheMetrics
) -> Response:
    """The request to send: the same messages, or fewer after a logged cut."""
    arguments, planner = _arguments(body, scope), planner.for_harness(scope.harness)

    def reply() -> Response:
        with metrics.fitting(scope.harness):
            fitted = fit_named(planner, conversations, scope, arguments, planner.fit)
        return JsonReply({name: getattr(fitted, name) for name in bodies.FitReply.model_fields})

    return await planner.offload(reply)


@router.post("/continuation", response_model=Continuation)
async def continuation(
    body: bodies.ContinuationBody, scope: Harness, planner: ThePlanner, metrics: TheMetrics
) -> Response:
    """The payload that carries a task into a fresh window."""
    with metrics.observing(scope.harness):
        return JsonReply(
            await planner.offload(planner.for_harness(scope.harness).continuation, **_arguments(body, scope))
        )


@router.post("/plan", response_model=bodies.PlanReply)
async def plan(body: bodies.PlanBody, scope: Harness, planner: ThePlanner, metrics: TheMetrics) -> Response:
    """A gated, logged plan for a harness's own inventory."""
    with metrics.observing(scope.harness):
        cut = await planner.offload(planner.for_harness(scope.harness).plan, **_arguments(body, scope))
    return JsonReply({"kept": cut.kept, "evicted": cut.evicted, "cut": cut})


@router.post("/usage", response_model=Call)
async def record_usage(body: bodies.UsageBody, scope: Harness, planner: ThePlanner, metrics: TheMetrics) -> Response:
    """Records what the provider billed for a fitted request."""
    record = planner.for_harness(scope.harness).record_usage
    with metrics.observing(scope.harness):
        return JsonReply(await planner.offload(record, _own(body.receipt, scope), body.usage))


@router.post("/overflow", response_model=bodies.Overflowed)
async def report_overflow(body: bodies.OverflowBody, scope: Harness, planner: ThePlanner) -> Response:
    """Reports the provider's error. If it was an overflow, the next fit cuts deeper."""
    return JsonReply({"overflowed": await planner.offload(planner.overflowed, _own(body.receipt, scope), body.error)})


@router.post("/recall", response_model=bodies.Recalled)
async def recall(body: bodies.RecallBody, scope: Reader, planner: ThePlanner) -> Response:
    """Evicted text that matches the query, written for a model to read."""
    task_id = scope.task_id(body.task_id)

    def text() -> str:
        if body.cut_id is None:
            return planner.recall(task_id, body.query, max_tokens=body.max_tokens)
        cut = planner.store.cut(body.cut_id)
        if cut.task_id != task_id:
            raise NotFound(f"There is no cut {body.cut_id}.")
        count = counter_for(cut.model).text
        return recall_on_branch(planner.store, task_id, cut.id, body.query, body.max_tokens, count)

    return JsonReply({"text": await planner.offload(text)})


@router.get("/recall/tool", response_model=Json)
async def recall_tool(planner: ThePlanner, format: FormatName = "chat") -> Response:
    """The definition of a tool through which the agent can ask for `recall`."""
    return JsonReply(planner.recall_tool(format))


def _arguments(body: bodies.TaskBody, scope: Scope) -> Json:
    arguments = dict(body) | {"task_id": scope.task_id(body.task_id)}
    if parent := arguments.get("parent_task_id"):
        arguments["parent_task_id"] = scope.task_id(parent)
    if "self" in arguments:
        raise InvalidSettings("No provider has a request field called `self`.")
    return arguments


def _own(receipt: Receipt, scope: Scope) -> Receipt:
    if not scope.owns(receipt.task_id):
        raise NotFound("The receipt is not for a task of yours. Send the same credentials as for /v1/fit.")
    if not all(0 <= value <= bodies.MAX_INTEGER for _, value in receipt if isinstance(value, int)):
        raise InvalidSettings("The receipt has been changed. Send it back as it came.")
    return receipt
