"""The service as one ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import urlsplit

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from eviction_planner.core.planner import Planner
from eviction_planner.core.task.conversations import Conversations
from eviction_planner.schemas.errors import InvalidSettings, PlannerError
from eviction_planner.service import access, mcp
from eviction_planner.service.api import audit, erasure, fitting, operations, record, reviews
from eviction_planner.service.errors import error_reply
from eviction_planner.service.guard import Guard
from eviction_planner.service.metrics import Metrics
from eviction_planner.service.pages import routes as pages
from eviction_planner.service.pages.failures import readable
from eviction_planner.service.proxy import Proxy
from eviction_planner.service.retention import apply_retention
from eviction_planner.service.tracing import CallersTrace
from eviction_planner.service.upstream import Upstream, root_urls_in


class OneCommand(NamedTuple):
    """For a proxy that serves one command of this machine. It asks for no harness token, and so has no JSON API."""

    upstream: Upstream
    metrics: Metrics


def create_app(
    planner: Planner, *, loopback: bool = True, host: str = "localhost", command: OneCommand | None = None
) -> FastAPI:
    """`loopback` says that only this machine can reach `host`. The caller closes the planner."""
    settings = planner.settings
    root_urls = {url for each in planner.profiles.all() for url in root_urls_in(each)}
    upstream = command.upstream if command else Upstream(root_urls) if root_urls else None
    if unknown := sorted(settings.harnesses.keys() - settings.harness_tokens.keys()):
        raise InvalidSettings(f'[harnesses."{unknown[0]}"] would never apply, since harness_tokens lacks that name.')

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        days = None if command else settings.retain_days
        retention = asyncio.create_task(apply_retention(planner, days, app.state.metrics)) if days else None
        async with recall_server.running():
            yield
        if retention:
            retention.cancel()
        if upstream:
            await upstream.close()
        await planner.offload(planner.catch_up)  # after a SIGTERM, the process ends before the planner is closed

    app = FastAPI(
        title="eviction-planner",
        version=version("eviction-planner"),
        docs_url=None,  # both stock viewers load from a CDN
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
    )
    app.state.planner = planner
    app.state.access = access.Access(settings, planner.store, loopback=loopback)
    app.state.access.open_to_harnesses |= loopback and command is not None
    app.state.metrics = command.metrics if command else Metrics()
    app.state.conversations = Conversations(planner.store, hands_out_ids=True)

    api = () if command else (fitting, audit, record, erasure, reviews, operations)
    for module in (*api, access, pages):
        app.include_router(module.router)
    recall_server = mcp.RecallServer(planner, app.state.metrics)
    app.router.routes.append(Route(mcp.PATH, recall_server))
    if upstream:
        app.router.default = Proxy(planner, app.state.conversations, upstream, app.state.metrics)

    for kind in (PlannerError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, readable(error_reply))
    hosts = [host, *settings.allowed_hosts, urlsplit(settings.review_url).hostname or host]
    app.add_middleware(CallersTrace)
    app.add_middleware(
        Guard, hosts=hosts, max_body_megabytes=settings.max_body_megabytes, has_shadow=planner.profiles.has_shadow
    )
    return app
