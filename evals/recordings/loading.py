"""From files and folders to recordings. Each native reader gives a request-shaped object, and one path reads that."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from eviction_planner.core.formats.documents import name_of, read_json, split_request
from eviction_planner.core.formats.markers import unmarked
from eviction_planner.core.formats.registry import format_of
from eviction_planner.evals.recordings.atif import read_atif
from eviction_planner.evals.recordings.claude_code import is_claude_code, read_claude_code
from eviction_planner.evals.recordings.recording import REQUEST_FIELDS, Question, Recording
from eviction_planner.evals.recordings.rollout import read_rollout
from eviction_planner.evals.recordings.swe_agent import read_mini_swe_agent, read_swe_agent
from eviction_planner.schemas.base import Json, first_problem
from eviction_planner.schemas.errors import InvalidHistory, PlannerError

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_KNOWN = "a list of messages, a request, ATIF, SWE-agent, mini-swe-agent, Claude Code or a Responses rollout"


class NotARecording(InvalidHistory):
    """The file is sound, but holds no run with a model call."""


@dataclass
class Loaded:
    recordings: list[Recording] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Sentences about the files in a folder that hold no run."""


def load(paths: Iterable[Path]) -> Loaded:
    """Reads files, and folders at any depth. A damaged file is an error wherever it lies."""
    loaded = Loaded()
    for path in paths:
        if not path.is_dir():
            loaded.recordings += read_file(path)
            continue
        found_before = len(loaded.recordings)
        files = sorted(filter(Path.is_file, path.rglob("*")))
        if others := [file for file in files if not _is_named_like_a_recording(file)]:
            more = f" and {len(others) - 1:,} more" if others[1:] else ""
            loaded.skipped.append(f"{others[0]}{more}: not named like a recording.")
        for file in filter(_is_named_like_a_recording, files):
            try:
                loaded.recordings += read_file(file)
            except NotARecording as error:
                loaded.skipped.append(str(error))
        if len(loaded.recordings) == found_before:
            raise InvalidHistory(f"{path} holds no recording. Files should end in {', '.join(SUFFIXES)} or .gz.")
    return loaded


def _is_named_like_a_recording(file: Path) -> bool:
    """Hidden files are not: macOS puts a binary `._run.json` beside `run.json` in an archive."""
    return not file.name.startswith(".") and file.name.lower().removesuffix(".gz").endswith(SUFFIXES)


def read_file(path: Path) -> list[Recording]:
    requests = read_requests(path)
    names = [str(path)] if len(requests) == 1 else [f"{path}#{n}" for n in range(1, len(requests) + 1)]
    source = path.absolute().parent.name
    with _naming(str(path)):
        return [_recording(request, name, source) for request, name in zip(requests, names, strict=True)]


def read_requests(path: str | Path) -> list[Json]:
    """A file holds one run, or in JSON Lines one run on each line. A reader's remarks are in each one's `notes`."""
    document = read_json(path)
    with _naming(name_of(path)):
        return _requests(document)


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except PlannerError as error:
        raise type(error)(f"{file}: {error}") from None
    except ValidationError as error:
        raise InvalidHistory(f"{file}: bad question. {first_problem(error)}.") from None
    except KeyError as error:
        raise InvalidHistory(f"{file}: an entry lacks the field {error}, which its format requires.") from None
    except (TypeError, AttributeError, IndexError) as error:
        raise InvalidHistory(f"{file}: a field has the wrong type for its format ({error}).") from None


def _requests(document: Any) -> list[Json]:
    entries = document if isinstance(document, list) else [document]
    objects = [entry for entry in entries if isinstance(entry, dict)]
    if is_claude_code(objects):
        return [read_claude_code(objects)]
    if any("role" in entry for entry in objects):
        return [{"messages": entries}]
    runs = [_as_request(entry) if isinstance(entry, dict) else None for entry in entries]
    if not any(runs):
        raise NotARecording(f"not a recording. Expected {_KNOWN}.")
    if None in runs:
        raise InvalidHistory(f"entry {runs.index(None) + 1} is not a run, though others are.")
    return [run for run in runs if run]


def _as_request(document: Json) -> Json | None:
    if str(document.get("schema_version")).startswith("ATIF"):
        return read_atif(document)
    if str(document.get("trajectory_format")).startswith("mini-swe-agent"):
        return read_mini_swe_agent(document)
    if "trajectory" in document and "history" in document:
        return read_swe_agent(document)
    if "responses_create_params" in document:
        return read_rollout(document)
    is_request = "messages" in document or isinstance(document.get("input"), list | str)
    return document if is_request or isinstance(document.get("contents"), list) else None


def notes_of(request: Json) -> tuple[str, ...]:
    notes = request.get("notes")
    return tuple(dict.fromkeys(map(str, notes))) if isinstance(notes, list) else ()


def _recording(request: Json, name: str, source: str) -> Recording:
    messages, rest = split_request(request)
    fields = {key: rest[key] for key in REQUEST_FIELDS if rest.get(key)}
    recording = Recording(
        name=name,
        messages=[unmarked(message) if isinstance(message, dict) else message for message in messages],
        format=format_of(messages, rest, rest.get("format")).name,
        fields=fields,
        source=source,
        questions=tuple(map(Question.model_validate, rest.get("questions") or ())),
        notes=notes_of(request),
    )
    if not recording.call_positions:
        raise NotARecording("it holds no reply from a model, so there is no call to replay.")
    return recording
