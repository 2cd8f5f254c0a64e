"""Puts the planner's spans under the trace that a request's `traceparent` header names."""

from dataclasses import dataclass

from opentelemetry import context, propagate, trace
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send


@dataclass
class CallersTrace:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """An instrumented server has already done so, and has put a span of its own in between."""
        is_traced = scope["type"] == "http" and "traceparent" in (headers := Headers(scope=scope))
        if not is_traced or trace.get_current_span().get_span_context().is_valid:
            return await self.app(scope, receive, send)
        token = context.attach(propagate.extract(headers))
        try:
            return await self.app(scope, receive, send)
        finally:
            context.detach(token)
