"""From files and folders to recordings. What cannot be read is named, and does not stop the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from eviction_planner.core.formats.documents import name_of, read_json
from eviction_planner.core.formats.markers import unmarked
from eviction_planner.evals.recordings.calls import Call, call_of, notes_of
from eviction_planner.evals.recordings.joining import CallLog
from eviction_planner.evals.recordings.kinds import read_document
from eviction_planner.evals.recordings.problems import noting
from eviction_planner.evals.recordings.recording import IS_OPEN, Question, Recording, prompt_fields
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")


@dataclass
class Loaded:
    recordings: list[Recording] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Sentences about the files, entries and runs that were passed over."""


def load(paths: Iterable[Path], prompt_from: Path | None = None) -> Loaded:
    """Reads files, and folders at any depth. Each path that is given must hold a run that can be replayed.

    `prompt_from` holds a request, whose tools and system prompt go to the runs that have none.
    """
    loaded = Loaded()
    given = {path: _files_in(path, loaded.skipped) if path.is_dir() else [path] for path in paths}
    files = [*dict.fromkeys(chain.from_iterable(given.values()))]
    reading = _Reading()
    for file in files:
        reading.add(file)
    runs = reading.finish()
    recordings = {
        file: recordings_of(str(file), file.absolute().parent.name, runs[file], reading.problems[file])
        for file in files
    }
    for path, own in given.items():
        is_joined = path in reading.joined and not runs[path]
        if not (is_joined or any(recordings[file] for file in own)):
            raise _nothing_in(path, [problem for file in own for problem in reading.problems[file]])
    loaded.recordings = with_prompt_from([*chain.from_iterable(recordings.values())], prompt_from)
    loaded.skipped += [_told(problems) for problems in reading.problems.values() if problems]
    return loaded


def read_file(path: Path) -> list[Recording]:
    return load([path]).recordings


def read_requests(path: str | Path) -> list[Json]:
    """The runs of one file, each as a request. A reader's remarks are in each one's `notes`."""
    reading = _Reading()
    reading.add(file := Path(path))
    runs, problems = reading.finish()[file], reading.problems[file]
    if not runs:
        raise InvalidHistory(problems[0])
    for run in runs if problems else ():
        run.note(f"Skipped {_told(problems)}")
    return [{"messages": run.messages} | run.fields for run in runs]


def with_prompt_from(recordings: list[Recording], path: Path | None) -> list[Recording]:
    donor = _prompt_in(path) if path else None
    return [each.with_prompt_of(donor) for each in recordings] if donor else recordings


def _prompt_in(path: Path) -> Recording:
    run = call_of(max(read_requests(path), key=lambda request: len(prompt_fields(request))))
    recording = Recording(str(path), run.messages, run.format, prompt_fields(run.fields))
    if not (recording.fields or any(message.role == "system" for message in recording.read[:1])):
        raise InvalidHistory(f"{path} holds no tools and no system prompt. Give a request that the agent sent.")
    return recording


class _Reading:
    """Requests are joined across the files of a folder, since a log may be rotated, or have a file for each call."""

    def __init__(self) -> None:
        self.problems: dict[Path, list[str]] = defaultdict(list)
        self.joined: set[Path] = set()
        """The files that gave a call. Its run is named after the file that holds the first."""
        self._runs: dict[Path, list[Call]] = defaultdict(list)
        self._logs: dict[Path, CallLog] = defaultdict(CallLog)

    def add(self, file: Path) -> None:
        name, problems = name_of(file), self.problems[file]
        try:
            document = read_json(file)
        except InvalidHistory as error:
            problems.append(str(error))
            return
        with noting(name, problems):
            found = read_document(document)
            self._runs[file] += found.runs
            log = self._logs[file if any(call.is_whole for call in found.calls.values()) else file.absolute().parent]
            for number, call in found.calls.items():
                with noting(f"{name}, entry {number}" if len(found.calls) > 1 else name, problems):
                    log.add(call, str(file))
                    self.joined.add(file)
            problems += [f"{name}, {problem}" for problem in found.problems]

    def finish(self) -> dict[Path, list[Call]]:
        for log in self._logs.values():
            runs = [(Path(name), run) for name, run in log.runs()]
            has_conversations = not all(run.is_lone for _, run in runs)
            lone = Counter(file for file, run in runs if run.is_lone and has_conversations)
            for file, run in runs:
                if not (run.is_lone and has_conversations):
                    self._runs[file].append(run)
            for file, count in lone.items():
                told = f"{name_of(file)}: {count:,} of its calls, which began no conversation, as for a title."
                self.problems[file].append(told)
        return self._runs


def _files_in(folder: Path, skipped: list[str]) -> list[Path]:
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    if others := [file for file in files if not _is_named_like_a_recording(file)]:
        more = f" and {len(others) - 1:,} more" if others[1:] else ""
        skipped.append(f"{others[0]}{more}: not named like a recording.")
    return [*filter(_is_named_like_a_recording, files)]


def _is_named_like_a_recording(file: Path) -> bool:
    """Hidden files are not: macOS puts a binary `._run.json` beside `run.json` in an archive."""
    name = file.name.lower().removesuffix(".gz").removesuffix(".zst")
    return not name.startswith(".") and name.endswith(SUFFIXES)


def _nothing_in(path: Path, problems: list[str]) -> InvalidHistory:
    if not path.is_dir():
        return InvalidHistory(problems[0])
    cause = _told(problems) if problems else f"Files should end in {', '.join(SUFFIXES)}, .gz or .zst."
    return InvalidHistory(f"{path} holds no recording. {cause}")


def _told(problems: list[str]) -> str:
    return f"{problems[0]} (And {len(problems) - 1:,} more.)" if problems[1:] else problems[0]


def recordings_of(place: str, source: str, runs: list[Call], problems: list[str]) -> list[Recording]:
    recordings = []
    for number, run in enumerate(runs, start=1):
        with noting(name := f"{place}#{number}" if runs[1:] else place, problems):
            recordings.append(_recording(run, name, source))
    return recordings


def _recording(run: Call, name: str, source: str) -> Recording:
    if response_id := run.fields.get("previous_response_id"):
        raise InvalidHistory(f"it continues {response_id!r:.80}, which is not in the log. Log the responses too.")
    recording = Recording(
        name=name,
        messages=[unmarked(message) if isinstance(message, dict) else message for message in run.messages],
        format=run.format,
        fields=prompt_fields(run.fields),
        source=source,
        questions=tuple(map(Question.model_validate, run.fields.get("questions") or ())),
        notes=notes_of(run.fields),
        is_open=run.is_open or run.fields.get(IS_OPEN) is True,
    )
    if not recording.call_positions:
        raise InvalidHistory("it holds no reply from a model, so there is no call to replay.")
    recording.check()
    return recording
