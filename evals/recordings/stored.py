"""Runs from the store. A task's recorded calls are joined as those of a log of requests are."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.evals.recordings.calls import Call, call_of
from eviction_planner.evals.recordings.joining import CallLog
from eviction_planner.evals.recordings.loading import Loaded, recordings_of, with_prompt_from
from eviction_planner.evals.recordings.problems import noting
from eviction_planner.evals.recordings.recording import IS_OPEN, prompt_fields
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory, NotFound
from eviction_planner.schemas.record import CallContent
from eviction_planner.store.database import Store

_SOURCE = "store"


def load_stored(store: Store, patterns: Iterable[str], prompt_from: Path | None = None) -> Loaded:
    """Like `load`. Each pattern is a task's id, or has `*` for any part of one, and must match a recorded task."""
    recorded, loaded = store.recorded_tasks(), Loaded()
    for task_id in dict.fromkeys(each for pattern in patterns for each in _matching(recorded, pattern)):
        with noting(task_id, loaded.skipped):
            loaded.recordings += recordings_of(task_id, _SOURCE, runs_of(store, task_id), loaded.skipped)
    if not loaded.recordings:
        raise InvalidHistory(" ".join(["None of those tasks can be replayed.", *loaded.skipped[:1]]))
    return replace(loaded, recordings=with_prompt_from(loaded.recordings, prompt_from))


def exported(store: Store, task_id: str) -> list[Json]:
    """Each of the task's runs as a request, which `load` reads as `load_stored` reads the task."""
    requests = []
    for run in runs_of(store, task_id):
        fields = {name: value for name, value in run.fields.items() if value and name != "format"}
        request = fields | {FORMATS[run.format].messages_field: run.messages, IS_OPEN: run.is_open}
        requests.append(request if call_of(request).format == run.format else request | {"format": run.format})
    return requests


def runs_of(store: Store, task_id: str) -> list[Call]:
    """Nearly always one. A harness that compacts its history starts another. Calls such as for a title are none."""
    log = CallLog()
    for call in _last_of_one_line(_calls(store, task_id)) or _calls(store, task_id):
        log.add(call, task_id)
    found = [run for _, run in log.runs()]
    runs = [replace(run, is_open=not run.is_whole) for run in [each for each in found if not each.is_lone] or found]
    if gaps := sum(call.calls_missing for call in store.recorded_calls(task_id)):
        for run in runs:
            run.note(f"The record lacks {gaps:,} of the task's calls. Later calls' histories stand in for them.")
    return runs


def _matching(task_ids: list[str], pattern: str) -> list[str]:
    literal = pattern.replace("[", "[[]").replace("?", "[?]")
    if found := [each for each in task_ids if fnmatchcase(each, literal)]:
        return found
    near = next((f" Did you mean {each!r}?" for each in task_ids if each.startswith(pattern)), "")
    raise NotFound(f"No task {pattern!r} has a recorded call.{near or ' Calls are stored only with record=True.'}")


def _calls(store: Store, task_id: str) -> Iterator[Call]:
    """Without retries. A cut that is newer than the record holds what came after, as when recording was stopped."""
    last, seen = None, set()
    for last in store.recorded_run(task_id):
        if (history := hash(tuple(map(id, last.history)))) not in seen:  # equal messages are one object
            seen.add(history)
            yield _call(last)
    if (cut_id := store.stored_cut(task_id)) and not (last and last.call.timestamp > store.cut(cut_id).timestamp):
        parts = store.request(cut_id)
        if last is None or len(parts.messages) > len(last.history):
            yield call_of(FORMATS[parts.format].request(parts) | {"format": parts.format})


def _last_of_one_line(calls: Iterable[Call]) -> list[Call]:
    """If each call only adds to the one before, the last is the run. Joining would read every history through."""
    last = None
    for call in calls:
        if last and (call.fields != last.fields or call.messages[: len(last.messages)] != last.messages):
            return []
        last = call
    return [last] if last else []


def _call(content: CallContent) -> Call:
    call, request, history = content
    fields = {FORMATS[call.format].model_field: call.model, **prompt_fields(request), "format": call.format}
    return Call(history, fields | {name: request[name] for name in ("previous_response_id",) if request.get(name)})
