"""Running the service on a socket."""

import gc
import ipaddress
import logging
import socket
import sys
from collections.abc import Callable
from typing import Any

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from eviction_planner.core.models.client import load_litellm
from eviction_planner.core.planner import Planner
from eviction_planner.core.scoring.threads import in_background
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.settings import Settings
from eviction_planner.service.app import create_app

_KEEP_ALIVE_SECONDS = 75
"""Longer than clients and load balancers keep an idle connection, so that they close first."""
_DRAIN_SECONDS = 25
_SWITCH_SECONDS = 0.001
"""While a cut computes, the event loop waits this long for the GIL after each read or write."""


def serve(host: str, port: int, given: dict[str, Any], announce: Callable[[str], None]) -> None:
    """Serves until interrupted. `given` holds the planner's keyword arguments."""
    with bound(host, port) as listener:
        address, port = listener.getsockname()[:2]
        ip = ipaddress.ip_address(address)
        name = "localhost" if ip.is_unspecified else host
        url = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
        if "review_url" not in Settings.load(**given).model_fields_set:
            given = given | {"review_url": url}
        with Planner(**given) as planner:
            app = create_app(planner, loopback=ip.is_loopback, host=name)
            server = ready_server(app, listener)
            announce_sign_in(app, announce)
            announce(f"Listening on {url}")
            server.run([listener])


def ready_server(app: FastAPI, listener: socket.socket) -> uvicorn.Server:
    """From here on, connections wait for it to run."""
    listener.listen(2048)
    if any(each.scorer_model for each in app.state.planner.profiles.all()):
        in_background(_load_scorer)
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # or each full collection stops every stream to walk all that was imported
    return uvicorn.Server(server_config(app))


def announce_sign_in(app: FastAPI, announce: Callable[[str], None]) -> None:
    if token := app.state.access.sign_in_token:
        announce(f"Sign in to review: {app.state.planner.settings.review_url.rstrip('/')}/sign-in?token={token}")


def _load_scorer() -> None:
    load_litellm()
    gc.freeze()


def bound(host: str, port: int) -> socket.socket:
    """Not yet listening, since the address may still be refused."""
    try:
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise InvalidSettings(f"Cannot listen on {host} port {port}: {error}.") from None
    return listener


def _is_not_about_websockets(record: logging.LogRecord) -> bool:
    """Uvicorn advises installing a library for them, which would change nothing: the proxy turns them down."""
    return not record.getMessage().startswith(("Unsupported upgrade request", "No supported WebSocket library"))


def server_config(app: ASGIApp) -> uvicorn.Config:
    logging.getLogger("uvicorn.error").addFilter(_is_not_about_websockets)
    return uvicorn.Config(
        app,
        ws="none",
        log_config=None,
        access_log=False,  # a query may hold a key, and the sign-in link does
        server_header=False,  # the upstream's own pass through
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
