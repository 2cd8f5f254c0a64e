"""Claude Code's stream-json output and session transcripts, read into Anthropic messages."""

from eviction_planner.schemas.base import Json

MISSING_TASK = "Carry out the task."


def is_claude_code(lines: list[Json]) -> bool:
    return any(_is_turn(line) for line in lines)


def read_claude_code(lines: list[Json]) -> Json:
    # A resumed session writes earlier lines again.
    turns = list({line.get("uuid", index): line for index, line in enumerate(lines) if _is_turn(line)}.values())
    main = [line for line in turns if not (line.get("parent_tool_use_id") or line.get("isSidechain"))] or turns
    whole = [line for line in main if not line.get("isCompactSummary")]
    messages = _join(kept := _without_rewound(whole))

    notes = []
    if len(main) < len(turns):
        notes.append(f"{len(turns) - len(main)} lines of sub-agents are left out: each had a window of its own.")
    if len(whole) < len(main):
        notes.append("Claude Code's own summaries are left out, so that the run is replayed whole.")
    if len(kept) < len(whole):
        notes.append(f"{len(whole) - len(kept)} lines that were rewound are left out.")
    if messages and messages[0]["role"] != "user":
        messages.insert(0, {"role": "user", "content": MISSING_TASK})
        notes.append("It does not hold the task, so the planner has no goal to score against.")
    return {"messages": messages, "format": "anthropic", "notes": notes}


def _is_turn(line: Json) -> bool:
    return line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict)


def _without_rewound(lines: list[Json]) -> list[Json]:
    """A rewind deletes nothing. Its prompt has the parent of the one that it replaces, with all that followed that."""
    kept: list[Json] = []
    starts: dict[tuple[str, str], int] = {}
    for line in lines:
        if "parentUuid" in line and _is_prompt(line):
            parent = str(line.get("sessionId")), str(line["parentUuid"])
            while parent in starts:
                del kept[starts.popitem()[1] :]
            starts[parent] = len(kept)
        kept.append(line)
    return kept


def _is_prompt(line: Json) -> bool:
    """The results of parallel calls may share a parent too."""
    if line["type"] != "user" or line.get("isMeta"):
        return False
    content = line["message"]["content"]
    return isinstance(content, str) or all(block["type"] != "tool_result" for block in content)


def _join(lines: list[Json]) -> list[Json]:
    """Each block is a line of its own, and a reply's first result can come before its second call."""
    messages: list[Json] = []
    replies: dict[str, Json] = {}
    for line in lines:
        role, content, reply_id = line["type"], line["message"]["content"], line["message"].get("id")
        if reply_id in replies:
            message = replies[reply_id]
        elif messages and messages[-1]["role"] == role:
            message = messages[-1]
        else:
            messages.append(message := {"role": role, "content": []})
        if reply_id:
            replies[reply_id] = message
        message["content"] += [{"type": "text", "text": content}] if isinstance(content, str) else content
    for message in messages:
        message["content"].sort(key=lambda block: block["type"] != "tool_result")
    return messages
