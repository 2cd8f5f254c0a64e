"""Our own errors, in the shape that the caller's SDK reads."""

from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.formats.routes import format_of_caller
from eviction_planner.schemas import errors
from eviction_planner.schemas.base import Frozen
from eviction_planner.service.wire import JsonReply

# The SDKs retry 408, 409, 429 and 5xx by themselves, so a refusal that waiting will not mend has none of those.
_PLANNER_ERRORS: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidHistory: (400, "invalid_history"),
    errors.CannotFit: (400, "cannot_fit"),
    errors.RunCapExceeded: (402, "run_cap_exceeded"),
    errors.NotFound: (404, "not_found"),
    errors.AlreadyDecided: (409, "already_decided"),
    errors.InvalidDecision: (422, "invalid_decision"),
    errors.ReviewPending: (423, "review_pending"),
    errors.StoreUnavailable: (503, "store_unavailable"),
    errors.PlannerError: (400, "invalid_request"),
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


class Refusal(HTTPException):
    """A request that the service itself turns down."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, message, {"www-authenticate": "Bearer"} if status == 401 else None)
        self.code = code


class Problem(Frozen):
    type: str
    code: str
    message: str
    param: None = None
    review_id: str | None = None
    review_url: str | None = None


class ErrorBody(Frozen):
    error: Problem


def describe(error: Exception) -> tuple[int, Problem]:
    """The HTTP status of an error, and what the caller is told."""
    if isinstance(error, errors.PlannerError):
        status, code = next(_PLANNER_ERRORS[kind] for kind in type(error).__mro__ if kind in _PLANNER_ERRORS)
        message = str(error)
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
        code = error.code if isinstance(error, Refusal) else HTTPStatus(status).name.lower()
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]  # without the value, which may be large or secret
        status, code, message = 422, "invalid_request", f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    elif isinstance(error, ClientDisconnect):
        status, code, message = 400, "hung_up", "The connection closed before the body was in."
    else:
        status, code, message = 500, "internal_error", "The eviction planner failed. Its log has the cause."
    pending = error if isinstance(error, errors.ReviewPending) else None
    return status, Problem(
        type=_ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error"),
        code=code,
        message=message,
        review_id=pending.review_id if pending else None,
        review_url=pending.url if pending else None,
    )


async def error_reply(request: Request, error: Exception) -> Response:
    status, problem = describe(error)
    request.app.state.metrics.errors.labels(problem.code).inc()
    body = FORMATS[format_of_caller(request.scope["path"], request.headers)].error_body(problem.model_dump())
    reply = JsonReply(body, status, error.headers if isinstance(error, HTTPException) else None)
    reply.headers["x-evict-error"] = problem.code
    if status < 500:
        reply.headers["x-should-retry"] = "false"
    return reply
