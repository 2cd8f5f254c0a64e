"""Codex's session files, read into Responses items."""

from eviction_planner.core.formats.base import objects
from eviction_planner.core.inventory.speakers import is_harness_text
from eviction_planner.evals.recordings.recording import LACKS_PROMPT
from eviction_planner.schemas.base import Json

_NEVER_SENT = ("ghost_snapshot", "compaction", "context_compaction", "other")
_CALLS = ("function_call", "custom_tool_call")
_PROJECT_RULES = "# AGENTS.md instructions"


def is_codex(lines: list[Json]) -> bool:
    return any(line.get("type") in ("session_meta", "response_item") and "payload" in line for line in lines)


def read_codex(lines: list[Json]) -> Json:
    items: list[Json] = []
    system: list[Json] = []
    notes = [LACKS_PROMPT]
    for line in lines:
        match line.get("type"), line.get("payload"):
            case "session_meta", dict(session):
                if text := (session.get("base_instructions") or {}).get("text"):
                    system = system or [{"type": "message", "role": "developer", "content": text}]
                if session.get("history_base"):
                    notes.append("It was forked from another session, whose turns are not in this file.")
            case "response_item", dict(item) if item["type"] not in _NEVER_SENT:
                items.append({name: value for name, value in item.items() if not name.startswith("internal_")})
            case "compacted", dict(compaction):
                _drop_summary(items, compaction.get("message") or "")
                notes.append("Codex's own summaries are left out, so that the run is replayed whole.")
            case "event_msg", {"type": "thread_rolled_back", "num_turns": int(count)} if count > 0:
                starts = [index for index, item in enumerate(items) if _is_prompt(item)][-count:]
                del items[min(starts, default=len(items)) :]
                notes.append("Turns that were rolled back are left out.")
    return {"input": [*system, *_with_every_result(items)], "format": "responses", "notes": notes}


def _text(item: Json) -> str:
    return "".join(block.get("text") or "" for block in objects(item.get("content")))


def _is_prompt(item: Json) -> bool:
    return item.get("role") == "user" and not (_text(item).startswith(_PROJECT_RULES) or is_harness_text(_text(item)))


def _drop_summary(items: list[Json], summary: str) -> None:
    """The model's summary is saved like any other reply, just before the line that quotes it."""
    if items and items[-1].get("role") == "assistant" and _text(items[-1]) and summary.endswith(_text(items[-1])):
        items.pop()
        while items and items[-1]["type"] == "reasoning":
            items.pop()


def _with_every_result(items: list[Json]) -> list[Json]:
    """A session that was killed during a call has no result for it, and Codex makes one up when it resumes."""
    answered = {item.get("call_id") for item in items if item["type"].endswith("_output")}
    whole = []
    for item in items:
        whole.append(item)
        if item["type"] in _CALLS and item["call_id"] not in answered:
            whole.append({"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "aborted"})
    return whole
