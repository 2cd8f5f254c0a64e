"""The two places that hold a conversation's past: the archive, and the request."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.formats.registry import format_of
from eviction_planner.schemas.digest import Passage, Voice
from eviction_planner.store.archive import Lookup, Matches
from eviction_planner.store.database import Store

_SPARE_MESSAGES = 4
"""In a round, beside those of its calls and results."""
_FIRST_FREE_BLOCK = 1_000_000
"""A message in the request may also be in the archive, with its texts numbered otherwise."""


class Archive(NamedTuple):
    """What has left one branch."""

    store: Store
    task_id: str
    cut_ids: list[int]
    barred: Collection[str] = ()
    """The ids of the items that may not come back."""
    barred_voices: Collection[Voice] = ()

    def matches(self, lookups: dict[str, Lookup], limit: int) -> Matches:
        found = self.store.matches(self.task_id, self.cut_ids, lookups, limit)
        return found._replace(chunks=self._allowed(found.chunks))

    def said(self, positions: Collection[int]) -> list[Passage]:
        return self._allowed(self.store.said(self.cut_ids, positions)) if positions else []

    def call_blocks(self, starts: Sequence[Passage]) -> dict[tuple[int, int], int]:
        """From the starts of one item's calls and results: for each result, the block of its call."""
        calls, results = ([each for each in starts if each.voice == voice] for voice in ("call", "result"))
        if len(calls) < 2 or not results:
            return {result.block_id: call.block for call in calls for result in results if call.tool == result.tool}
        # Results may come in any order, and only the original messages hold the ids.
        positions = range(calls[0].position, calls[0].position + 2 * len(calls) + _SPARE_MESSAGES)
        originals = self.store.messages(self.cut_ids[-1], positions).values()
        messages = [*map(format_of([*originals], {}).read, originals)]
        arguments = {call.id: call.arguments for each in reversed(messages) for call in each.calls}
        answers = [result for each in messages for result in each.results]
        blocks = {}
        for result in sorted(results):
            answer = next((each for each in answers if _opens(result, each.text)), None)
            if answer:
                answers.remove(answer)
                asked = arguments.get(answer.call_id, "")
                if call := next((each for each in calls if each.tool == result.tool and _opens(each, asked)), None):
                    blocks[result.block_id] = call.block
        return blocks

    def _allowed(self, passages: Iterable[Passage]) -> list[Passage]:
        return [each for each in passages if each.item_id not in self.barred and each.voice not in self.barred_voices]


def _opens(start: Passage, text: str) -> bool:
    return len(text) == start.block_length and text.startswith(start.text)


def passages_of(request: Sequence[PositionedMessage]) -> Iterator[Passage]:
    """Its texts, without the digest, whose lines are in the archive."""
    tools: dict[str, str] = {}
    start, turn = 0, -1
    for each in request:
        message = each.message
        if message.role == "user" or each.turn != turn:
            start, turn = each.position, each.turn
        tools |= {call.id: call.name for call in message.calls}
        if each.change not in (None, "restated", "shortened") or message.role == "system":
            continue
        voice: Voice = "agent" if message.role == "assistant" else "user" if message.role == "user" else "result"
        texts = [(voice, "", message.text)]
        texts += [("result", tools.get(result.call_id, ""), result.text) for result in message.results]
        for number, (voice, tool, text) in enumerate(texts, _FIRST_FREE_BLOCK * (1 + each.position - start)):
            if text.strip():
                yield Passage(start, number, 0, len(text), voice, tool, text)
