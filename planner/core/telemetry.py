"""What the planner tells those on call: OpenTelemetry spans, and what the service counts. None of it holds content."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from opentelemetry import trace

from eviction_planner.schemas.calls import Call
from eviction_planner.schemas.cuts import Cut
from eviction_planner.schemas.plan import Attempt


class Observer:
    """Of one call, and of the background work that it starts. This one ignores it all."""

    def fitting(self, model: str) -> None:
        """The call's model, by a name from a bounded set."""

    def waited(self, seconds: float) -> None:
        """The call has waited for a scorer."""

    def asked_scorer(self, attempt: Attempt) -> None:
        """A request to a scorer model has ended."""

    def logged(self, cut: Cut) -> None:
        """A cut, a plan or a continuation is in the audit log."""

    def billed(self, call: Call) -> None:
        """A model call's usage has been recorded."""

    def passed_over(self) -> None:
        """Shadow mode has let a call go by without following it."""


observer = ContextVar("observer", default=Observer())  # noqa: B039 (it has no state)


@contextmanager
def span(name: str, attributes: dict[str, str | int | float], *, is_client: bool = False) -> Iterator[trace.Span]:
    """Under the caller's trace. Of an error only the type is kept, since its message may quote the run."""
    with trace.get_tracer("eviction_planner").start_as_current_span(
        name,
        kind=trace.SpanKind.CLIENT if is_client else trace.SpanKind.INTERNAL,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            fail(current, type(error).__name__)
            raise


def fail(current: trace.Span, error_type: str) -> None:
    current.set_attribute("error.type", error_type)
    current.set_status(trace.StatusCode.ERROR)


def attributes_of(cut: Cut) -> dict[str, str | int | float]:
    names = ("id", "kind", "trigger", "strategy", "tokens_before", "tokens_after", "scorer_cost_usd", "shadow")
    return {f"evict.cut.{name}": getattr(cut, name) for name in names} | {"evict.cut.evicted_items": len(cut.evicted)}
