"""Whether a request gives the model the recall tool, and under what name."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from eviction_planner.core.formats.base import Format, json_text, objects
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.formats.request_fields import RequestFields, name_of
from eviction_planner.core.recall.tool import HANDLE, RECALL_ANNOUNCEMENT, RECALL_TOOL
from eviction_planner.schemas.base import Json

_OUR_NAME = re.compile(rf"(?:\A|[\W_]){RECALL_TOOL}\Z")


class Declared(NamedTuple):
    name: str
    """With the client's prefix or namespace."""
    takes_handle: bool


def recall_tool_in(fields: RequestFields, messages: Sequence[PositionedMessage], form: Format) -> Declared | None:
    """Among the request's tools, or those that a message adds.

    A client that holds its MCP tools back until the model searches for one shows only their servers' announcements.
    """
    added = (tool for each in messages for tool in form.tools_added_by(each.parsed.raw))
    if declared := next(_ours_among([*form.definitions(fields.tools), *added]), None):
        return declared
    told = (each.message.text for each in messages if each.message.role == "system")
    is_announced = any(RECALL_ANNOUNCEMENT in text for text in (json_text(fields.system), *told))
    return Declared(RECALL_TOOL, takes_handle=True) if is_announced else None


def _ours_among(tools: Iterable[Json], namespace: str = "") -> Iterator[Declared]:
    for tool in tools:
        name = ".".join(filter(None, (namespace, name_of(tool))))
        if inner := objects(tool.get("tools")):
            yield from _ours_among(inner, name)
        elif _OUR_NAME.search(name):
            yield Declared(name, takes_handle=f'"{HANDLE}":' in json_text(tool))
        elif RECALL_ANNOUNCEMENT in json_text(tool):  # one that runs code, or searches, and lists what it can reach
            yield Declared(RECALL_TOOL, takes_handle=True)
