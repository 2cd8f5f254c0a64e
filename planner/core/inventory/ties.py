"""Ties between distant items: results that come late, tools that were loaded, and what a compaction has replaced."""

from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.item import Item
from eviction_planner.schemas.plan import IMMUTABLE, PROTECTED

_IN_USE_TURNS = 10
"""A loaded tool counts as in use for this many turns after it was loaded or last called."""


def with_late_outputs(groups: list[list[PositionedMessage]]) -> list[list[PositionedMessage]]:
    """The output of an async call is a message of its own, so it belongs with its call however late it comes."""
    homes: dict[str, list[PositionedMessage]] = {}
    regrouped: list[list[PositionedMessage]] = []
    for members in groups:
        own: list[PositionedMessage] = []
        regrouped.append(own)
        for each in members:
            results = each.message.results
            (homes.pop(results[0].call_id, own) if results else own).append(each)
            homes.update((call.id, own) for call in each.message.calls if call.is_async)
    return [members for members in regrouped if members]


def hold_late_results(items: list[Item]) -> None:
    """A call that still runs stays. Once it has ended, it stays or leaves with its last result."""
    running: dict[str, Item] = {}
    for item in items:
        for message in (each.message for each in item.messages):
            for result in message.results:
                opener = running.get(result.call_id, item)
                if opener is not item:
                    item.needs.append(opener)
                if result.call_id in message.running:
                    running[result.call_id] = opener
                elif running.pop(result.call_id, item) is not item:
                    opener.needs.append(item)
            running.update((call.id, item) for call in message.calls if call.is_async)
    for item in running.values():
        item.tag(IMMUTABLE, "pending_call")


def hold_loaded_tools(items: list[Item]) -> None:
    """Evicting the result of a tool search unloads what it found."""
    loaders: dict[str, Item] = {}
    used_at: dict[Item, int] = {}
    for item in items:
        for each in item.messages:
            for name in each.message.loads if item.source_type != "ignored" else ():
                loaders[name], used_at[item] = item, item.turn
            for loader in filter(None, (loaders.get(call.name) for call in each.message.calls)):
                used_at[loader] = item.turn
                if loader is not item and loader not in item.needs:
                    item.needs.append(loader)
    turns = max(item.turn for item in items)
    for item in {*loaders.values()}:
        if turns - used_at[item] < _IN_USE_TURNS and not item.immutable:
            item.tag(PROTECTED, "loaded_tools")


def set_ignored_aside(items: list[Item]) -> None:
    """What the model is no longer shown leaves at the next cut, unless it is IMMUTABLE. No digest may ride in it."""
    for item in items:
        if all(each.parsed.ignored for each in item.messages):
            item.outputs = []
            if item.has_expired and "pinned" not in item.tags:
                item.tags = []
            if not item.immutable and item.source_type != "digest":
                item.source_type = "ignored"
