"""For load balancers and Prometheus."""

import logging

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.service.access import Reader
from eviction_planner.service.api.routing import ERRORS
from eviction_planner.service.state import TheMetrics, ThePlanner

router = APIRouter(tags=["operations"], responses=ERRORS)
logger = logging.getLogger(__name__)


@router.get("/healthz", operation_id="health")
async def health() -> dict[str, str]:
    """Liveness: 200 while the process serves, even without its store. It needs no token."""
    return {"status": "ok"}


@router.get("/readyz", operation_id="readiness")
async def readiness(planner: ThePlanner) -> dict[str, str]:
    """503 while the store cannot be written, so that no new cut can be made. It needs no token."""
    try:
        await planner.offload(planner.store.check_writable)
    except StoreUnavailable as error:
        logger.warning("%s", error)  # it names the store's address, which is not for strangers
        raise StoreUnavailable("The store is unavailable.") from None
    return {"status": "ok"}


@router.get("/metrics", operation_id="metrics", response_class=PlainTextResponse)
async def read_metrics(_: Reader, planner: ThePlanner, metrics: TheMetrics) -> Response:
    await planner.offload(metrics.read_store, planner.store)
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)
