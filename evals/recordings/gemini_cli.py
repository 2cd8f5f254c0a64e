"""Gemini CLI's session files, read into Gemini's `contents`.

A session is one object with `messages`, or a journal in which a later line replaces, patches or rewinds earlier ones.
"""

from eviction_planner.core.formats.base import objects
from eviction_planner.evals.recordings.recording import LACKS_PROMPT
from eviction_planner.schemas.base import Json

_UNSENT = ("user", "info", "warning", "error")
_NO_SIGNATURE = "skip_thought_signature_validator"
_SUMMARIES = "Gemini CLI's own summaries are left out, so that the run is replayed whole."


def is_gemini_cli(lines: list[Json]) -> bool:
    return any("sessionId" in line and "projectHash" in line for line in lines)


def read_gemini_cli(lines: list[Json]) -> Json:
    notes = [LACKS_PROMPT]
    contents: list[Json] = []
    records = _records(lines, notes)
    saved = {_result_id(part) for record in records if record["type"] == "user" for part in _parts(record)}
    for record in records:
        if record["type"] == "user" and not _is_command(record):
            _append(contents, "user", _parts(record))
        elif record["type"] == "gemini":
            calls, parts = objects(record.get("toolCalls")), _parts(record)
            if not any("functionCall" in part for part in parts):
                parts += [{"functionCall": {name: call[name] for name in ("id", "name", "args")}} for call in calls]
            _append(contents, "model", _signed(parts))
            # Older releases keep a result only beside its call.
            _append(contents, "user", [part for call in calls if call["id"] not in saved for part in _result(call)])
        elif record["type"] not in _UNSENT:
            notes.append(f"Its records of the unknown type {record['type']!r:.40} are left out.")
    return {"contents": contents, "format": "gemini", "notes": notes}


def _records(lines: list[Json], notes: list[str]) -> list[Json]:
    """Patches to content are not applied: they are how the CLI masks old results."""
    records: dict[str, Json] = {}
    for line in lines:
        if "$rewindTo" in line:
            while line["$rewindTo"] in records:
                records.popitem()
            notes.append("Turns that were rewound are left out.")
        elif "$patch" in line:
            if removed := {*line["$patch"].get("removeIds", ())}:
                _drop_summary(records, removed, notes)
        elif "id" in line:
            records[line["id"]] = line
        elif "$set" in line:
            whole = {each["id"]: each for each in objects(line["$set"].get("messages"))}
            if whole and not _drop_summary(records, records.keys() - whole.keys(), notes):
                records |= {name: each for name, each in whole.items() if name not in records}
        else:
            records |= {each["id"]: each for each in objects(line.get("messages"))}
    return [*records.values()]


def _drop_summary(records: dict[str, Json], removed: set[str], notes: list[str]) -> bool:
    """A summary is saved as a user's turn, a reply that no model wrote, and copies of the turns that stay."""
    ids, start = [*records], None
    for index in reversed(range(len(ids))):
        if records[ids[index]]["type"] == "gemini":
            if "model" in records[ids[index]]:
                break
            start = index - 1
    if removed and start is not None:
        for each in ids[max(start, 0) :]:
            del records[each]
        notes.append(_SUMMARIES)
        return True
    while records and next(reversed(records)) in removed:  # a turn that was cancelled
        records.popitem()
    return False


def _parts(record: Json, field: str = "content") -> list[Json]:
    content = record.get(field) or []
    parts = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def _signed(parts: list[Json]) -> list[Json]:
    """Signatures are seldom saved. The CLI then sends a turn's first call with the one that Gemini takes for none."""
    first = next((part for part in parts if "functionCall" in part), None)
    return [{"thoughtSignature": _NO_SIGNATURE} | part if part is first else part for part in parts]


def _is_command(record: Json) -> bool:
    """Such as `/help`, which the CLI answers itself."""
    match _parts(record):
        case [{"text": str(text)}]:
            return text.startswith("/") and text[1:].partition(" ")[0].replace("-", "").isalpha()
    return False


def _result_id(part: Json) -> object:
    return (part.get("functionResponse") or {}).get("id")


def _result(call: Json) -> list[Json]:
    """After a patch, a call's `result` holds those of the whole turn. A call that never ended has none."""
    parts = _parts(call, "result")
    if any("functionResponse" in part for part in parts):
        return [part for part in parts if _result_id(part) in (call["id"], None)]
    text = "\n".join(part["text"] for part in parts if "text" in part)
    response = {"output": text} if parts else {"error": call.get("status") or "cancelled"}
    return [{"functionResponse": {"id": call["id"], "name": call["name"], "response": response}}]


def _append(contents: list[Json], role: str, parts: list[Json]) -> None:
    """The CLI sends neighbouring records of one role as one turn."""
    if contents and contents[-1]["role"] == role:
        contents[-1]["parts"] += parts
    elif parts:
        contents.append({"role": role, "parts": parts})
