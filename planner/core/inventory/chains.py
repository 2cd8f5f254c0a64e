"""Breaks up a chain of turns that a provider's own tools have tied together.

Where each turn holds the result of the last turn's server call and makes the next, no turn can leave by itself, and the
results may not be emptied. So a link is taken out whole, call and result, and the pieces are units like any other.
"""

from collections.abc import Collection, Iterator
from itertools import pairwise

from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.item import Item

_PIECE_TURNS = 2
"""The least in a piece. The latest turn, which may not be edited, is then never the first of one."""


def broken_up(items: list[Item], pins: Collection[str], pin_tools: Collection[str]) -> list[Item]:
    return [piece for item in items for piece in _pieces(item, pins, pin_tools)]


def _pieces(item: Item, pins: Collection[str], pin_tools: Collection[str]) -> Iterator[Item]:
    def is_loose(turn: PositionedMessage) -> bool:
        pinned = (pins and turn.parsed.pin in pins) or any(call.name in pin_tools for call in turn.message.calls)
        return not (pinned or turn.message.fixed)

    turns = [(index, each) for index, each in enumerate(item.messages) if each.message.role == "assistant"]
    seams = [
        turns[number][0]
        for number in range(len(turns) - _PIECE_TURNS, _PIECE_TURNS - 1, -_PIECE_TURNS)
        if is_loose(turns[number - 1][1]) and is_loose(turns[number][1])
    ]
    if not seams:
        yield item
        return
    paired = set.intersection(*_server_halves(item.messages))
    for start, end in pairwise([0, *reversed(seams), len(item.messages)]):
        calls, results = _server_halves(item.messages[start:end])
        yield Item(item.messages[start:end], item.source_type, severed=frozenset(paired & (calls ^ results)))


def _server_halves(messages: list[PositionedMessage]) -> tuple[set[str], set[str]]:
    calls = {call.id for each in messages for call in each.message.calls if call.by_server}
    return calls, {result.call_id for each in messages for result in each.message.results if result.by_server}
