"""Tells which kind of log a file is, and hands it to that kind's reader."""

from contextlib import nullcontext
from dataclasses import dataclass, field

from eviction_planner.core.formats.base import objects
from eviction_planner.evals.recordings.atif import read_atif
from eviction_planner.evals.recordings.calls import Call, call_in, call_of, response_in
from eviction_planner.evals.recordings.claude_code import is_claude_code, read_claude_code
from eviction_planner.evals.recordings.codex import is_codex, read_codex
from eviction_planner.evals.recordings.gemini_cli import is_gemini_cli, read_gemini_cli
from eviction_planner.evals.recordings.langchain import is_langchain
from eviction_planner.evals.recordings.problems import noting
from eviction_planner.evals.recordings.rollout import read_rollout
from eviction_planner.evals.recordings.spans import read_spans, spans_in
from eviction_planner.evals.recordings.swe_agent import read_mini_swe_agent, read_swe_agent
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidHistory

_KNOWN = (
    "a list of messages, requests, spans, a LangChain dump, ATIF, SWE-agent, mini-swe-agent, a Responses rollout, "
    "or a session of Claude Code, Codex or Gemini CLI"
)
_SESSIONS = ((is_claude_code, read_claude_code), (is_codex, read_codex), (is_gemini_cli, read_gemini_cli))


@dataclass
class Found:
    runs: list[Call] = field(default_factory=list)
    """Those that are whole by their format."""
    calls: dict[int, Call] = field(default_factory=dict)
    """Those that may continue one another, by the number of their entry."""
    problems: list[str] = field(default_factory=list)


def read_document(document: object) -> Found:
    entries = document if isinstance(document, list) else [document]
    lines = objects(entries)
    for is_kind, read in _SESSIONS:
        if is_kind(lines):
            return Found(runs=[call_of(read(lines))])
    if spans := spans_in(lines):
        calls, problems = read_spans(spans)
        return Found(calls=calls, problems=problems)
    if is_langchain(lines) or (any("role" in line for line in lines) and not any(map(call_in, lines))):
        entries = [{"messages": entries}]
    found = _read_entries(entries)
    match [*found.calls.values()]:
        case [only] if only.is_whole and not only.reply:
            found.runs, found.calls = [*found.runs, only], {}
    return found


def _read_entries(entries: list[object]) -> Found:
    found, others = Found(), []
    for number, entry in enumerate(entries, start=1):
        with noting(f"entry {number}", found.problems) if entries[1:2] else nullcontext():
            if not _read_entry(entry, number, found):
                others.append(number)
    if not (found.runs or found.calls or found.problems):
        raise InvalidHistory(f"not a recording. Expected {_KNOWN}.")
    found.problems += [f"entry {number}: it is not a run or a call, though others are." for number in others]
    return found


def _read_entry(entry: object, number: int, found: Found) -> bool:
    """Whether it is anything that we know."""
    if isinstance(entry, list) and objects(entry):
        entry = {"messages": entry}
    if not isinstance(entry, dict):
        return False
    if run := _whole_run(entry):
        found.runs.append(call_of(run))
    elif call := call_in(entry):
        found.calls[number] = call
    elif not (response := response_in(entry)):
        return False
    # Where requests overlap, nothing says which of them a response on a line of its own answers.
    elif number - 1 in found.calls and number - 2 not in found.calls:
        found.calls[number - 1].answer(response)
    return True


def _whole_run(document: Json) -> Json | None:
    if str(document.get("schema_version")).startswith("ATIF"):
        return read_atif(document)
    if str(document.get("trajectory_format")).startswith("mini-swe-agent"):
        return read_mini_swe_agent(document)
    if "trajectory" in document and "history" in document:
        return read_swe_agent(document)
    return read_rollout(document) if "responses_create_params" in document else None
