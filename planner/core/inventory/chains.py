"""Breaks up a chain of turns that a provider's own tools have tied together.

Where each turn holds the result of the last turn's server call and makes the next, no turn can leave by itself, and the
results may not be emptied. So a link is taken out whole, call and result, and the pieces are units like any other.
"""

from collections.abc import Collection, Iterator
from itertools import pairwise

from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.item import Item

_PIECE_TURNS = 2
"""The least in a piece. The latest turn, which may not be edited, is then never the first of one."""


def broken_up(items: list[Item], pins: Collection[str], pin_tools: Collection[str]) -> list[Item]:
    return [piece for item in items for piece in _pieces(item, pins, pin_tools)]


def _pieces(item: Item, pins: Collection[str], pin_tools: Collection[str]) -> Iterator[Item]:
    def is_loose(turn: PositionedMessage) -> bool:
        pinned = (pins and turn.parsed.pin in pins) or any(call.name in pin_tools for call in turn.message.calls)
        return not (pinned or turn.message.fixed or turn.message.loads)

    turns = [
        (index, each)
        for index, each in enumerate(item.messages)
        if each.message.role == "assistant" and not _is_inside_a_program(each.message)
    ]
    seams = [
        turns[number][0]
        for number in range(len(turns) - _PIECE_TURNS, _PIECE_TURNS - 1, -_PIECE_TURNS)
        if all(map(is_loose, item.messages[turns[number - 1][0] : turns[number][0] + 1]))
    ]
    if not seams:
        yield item
        return
    paired = set.intersection(*_server_halves(item.messages))
    for start, end in pairwise([0, *reversed(seams), len(item.messages)]):
        calls, results = _server_halves(item.messages[start:end])
        links = paired & (calls ^ results)
        by_them = (call.id for each in item.messages[start:end] for call in each.message.calls if call.program in links)
        yield Item(item.messages[start:end], item.source_type, severed=frozenset({*links, *by_them}))


def _is_inside_a_program(turn: Message) -> bool:
    """Whether it only holds further calls of a program that an earlier turn started."""
    started = {call.id for call in turn.calls}
    return any(call.program and call.program not in started for call in turn.calls)


def _server_halves(messages: list[PositionedMessage]) -> tuple[set[str], set[str]]:
    calls = {call.id for each in messages for call in each.message.calls if call.by_server}
    return calls, {result.call_id for each in messages for result in each.message.results if result.by_server}
