"""Errors as pages, for callers that are browsers."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from fastapi import Request, Response

from eviction_planner.service.access import strangers_body
from eviction_planner.service.errors import Refusal, describe
from eviction_planner.service.pages.form import Form
from eviction_planner.service.pages.rendering import render

Handler = Callable[[Request, Exception], Awaitable[Response]]


def readable(handler: Handler) -> Handler:
    """Leaves the API's errors, and those of any caller that does not ask for HTML, to `handler`."""

    async def handle(request: Request, error: Exception) -> Response:
        path = request.scope["path"]
        if path.startswith("/v1/") or "text/html" not in request.headers.get("accept", ""):
            return await handler(request, error)
        status, problem = describe(error)
        if status == HTTPStatus.UNAUTHORIZED:
            form = getattr(request.state, "sign_in_form", None) or {"next": path, "entered": await _entered(request)}
            values = {"next": form.get("next", "/"), "entered": form.get("entered", "")}
            return render(request, "sign_in.html", status, refused=path == "/sign-in", **values)
        title, passing = HTTPStatus(status).phrase, status == HTTPStatus.SERVICE_UNAVAILABLE
        return render(request, "error.html", status, title=title, message=problem.message, passing=passing)

    return handle


async def _entered(request: Request) -> str:
    """What a reviewer posted after the session had ended, to be taken up again after signing in."""
    if request.method == "POST" and request.scope["path"].startswith("/reviews/"):
        with suppress(Refusal):
            return Form.parsed(await strangers_body(request)).encoded
    return ""
