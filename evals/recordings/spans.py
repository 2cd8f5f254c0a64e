"""The model calls in an export of OpenTelemetry spans, or of the events that stand in for their content."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from eviction_planner.core.formats.base import objects
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.evals.recordings.calls import Call
from eviction_planner.evals.recordings.genai import is_genai_call, read_genai
from eviction_planner.evals.recordings.openinference import is_openinference_call, read_openinference
from eviction_planner.evals.recordings.problems import noting
from eviction_planner.evals.recordings.recording import read_message, texts_of
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory

_OTLP_LISTS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
_USUAL_ATTRIBUTE_LIMIT = 128


class Span(NamedTuple):
    start: str
    """Of one export, the times sort as text."""
    end: str
    attributes: Json
    has_failed: bool
    is_clipped: bool
    """Whether the SDK dropped attributes, as it does above its limit."""


def spans_in(entries: list[Json]) -> list[Span]:
    """From OTLP's JSON, the SDK's console exporter, or a table of spans with a column for each attribute."""
    return [span for entry in entries for span in _spans_in(entry)]


def read_spans(spans: list[Span]) -> tuple[dict[int, Call], list[str]]:
    """The calls in the order in which they began, by the number of their span, and why others could not be read."""
    calls: dict[int, Call] = {}
    problems: list[str] = []
    latest: dict[object, int] = {}
    for number, span in sorted(enumerate(spans, start=1), key=lambda each: each[1].start):
        with noting(f"span {number}", problems):
            if call := _call(span):
                # A framework's instrumentation and its client's each record a call. The inner one saw what was sent.
                if (outer := latest.get(said := _signature(call))) and span.start < spans[outer - 1].end:
                    del calls[outer]
                calls[number], latest[said] = call, number
    if not (calls or problems):
        raise InvalidHistory("none of its spans is a model call.")
    return calls, problems


def _signature(call: Call) -> object:
    """The newest text and the reply, in any format."""
    form = FORMATS[call.format]
    newest = [read_message(each, len(call.messages) - 1, form) for each in call.messages[-1:]]
    reply = [read_message(each, len(call.messages), form) for each in call.reply]
    return (
        tuple(text for message in newest for text in texts_of(message)[-1:]),
        tuple(filter(None, (message.text for message in reply))),
        tuple(each.id for message in reply for each in message.calls),
    )


def _call(span: Span) -> Call | None:
    if span.has_failed:
        return None
    if is_openinference_call(span.attributes):
        return read_openinference(span.attributes, is_clipped=span.is_clipped)
    return read_genai(span.attributes) if is_genai_call(span.attributes) else None


def _spans_in(entry: Json) -> Iterator[Span]:
    for resources, scopes, spans in _OTLP_LISTS:
        for resource in objects(entry.get(resources)):
            for scope in objects(resource.get(scopes)):
                yield from map(_otlp_span, objects(scope.get(spans)))
    if "start_time" in entry and ("context" in entry or "context.span_id" in entry):
        columns = {name.removeprefix("attributes."): entry[name] for name in entry if name.startswith("attributes.")}
        attributes = dict(_flat(entry.get("attributes") or columns))
        status = (entry.get("status") or entry).get("status_code")
        start, end = (_time(entry.get(name)) for name in ("start_time", "end_time"))
        yield Span(start, end, attributes, status == "ERROR", len(attributes) == _USUAL_ATTRIBUTE_LIMIT)


def _otlp_span(span: Json) -> Span:
    start = span.get("startTimeUnixNano") or span.get("timeUnixNano") or span.get("observedTimeUnixNano")
    has_failed = (span.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR")
    end, is_clipped = _time(span.get("endTimeUnixNano")), bool(span.get("droppedAttributesCount"))
    return Span(_time(start), end, _pairs(span.get("attributes")), has_failed, is_clipped)


def _time(value: object) -> str:
    return str(value).zfill(20) if value else ""


def _pairs(pairs: object) -> Json:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in objects(pairs)}


def _value(value: Json) -> Any:
    match value:
        case {"arrayValue": array}:
            return [*map(_value, objects(array.get("values")))]
        case {"kvlistValue": pairs}:
            return _pairs(pairs.get("values"))
        case {"intValue": number}:
            return int(number)
    return next(iter(value.values()), None)


def _flat(attributes: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Some stores nest attributes at the dots in their names. GenAI's lists and JSON values stay whole."""
    for name, value in attributes.items():
        path = f"{prefix}{name}"
        if isinstance(value, dict) and not path.endswith((".value", ".json_schema", ".arguments")):
            yield from _flat(value, f"{path}.")
        elif isinstance(value, list) and path.startswith("llm."):
            yield from _flat({str(index): each for index, each in enumerate(value)}, f"{path}.")
        elif value is not None:
            yield path, value
