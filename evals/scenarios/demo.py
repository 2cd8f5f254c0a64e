"""The short synthetic run that `make demo` shows: an agent moves two customers' databases, and reads long logs."""

import json

from eviction_planner.schemas.base import Json

_LOG_LINES = 55


def history() -> list[Json]:
    messages: list[Json] = []

    def say(role: str, content: str) -> None:
        messages.append({"role": role, "content": content})

    def call(tool: str, result: str, **arguments: object) -> None:
        call_id, function = f"call_{len(messages)}", {"name": tool, "arguments": json.dumps(arguments)}
        messages.append(
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
        )
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})

    def read_log(name: str, odd_line: str = "") -> None:
        lines = [f"copied block blk-{len(messages)}{row:03} without any delay" for row in range(_LOG_LINES)]
        lines.insert(_LOG_LINES // 2, odd_line)
        call("read_log", "\n".join(filter(None, lines)), name=name)

    say("user", "Move the shop database to the new cluster.")
    call(
        "get_rules",
        "Take a backup before each move.\nNever move a database while it has an open lock.\nTell its owner.",
    )
    call("create_backup", "Saved as bk-5521.", database="shop")
    call("move_database", "Moved. New address: pg-2.internal:5433", database="shop")
    read_log("shop", "WARNING the index orders_by_day must be rebuilt after the move")
    say("assistant", "The shop database is moved. One index needs rebuilding.")
    say("user", "Good. Now billing, but leave its audit tables where they are.")
    call("create_backup", "Saved as bk-5522.", database="billing")
    call("move_database", "Refused: job nightly-77 holds a lock.", database="billing", skip="audit_*")
    for name in ("billing", "cluster", "network"):
        read_log(name)
    call("get_job", "Finished.", job="nightly-77")
    return messages
