"""What the history shows about which text matters: what the agent wrote, and where it had that from."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from eviction_planner.core.digest.line_table import LineTable
from eviction_planner.core.digest.term_matrix import Flags, Ints, TermMatrix, best_of_each
from eviction_planner.core.digest.terms import Kind, Vocabulary
from eviction_planner.core.inventory.item import Item
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.digest import Digest, Passage, Voice, item_id_at
from eviction_planner.store.words import is_mostly_unspaced

AGENT_VOICES: tuple[Voice, ...] = ("agent", "call")

_LATEST_ITEMS = 3
_FINE_CHARACTERS = 250_000
_COARSENING = 700
"""Past that size, lines grow by a character for each so many more. A long history has the room for paragraphs, which
are quicker to rank and easier to read."""
_CHARACTERS_A_TOKEN = 4
_END_CHARACTERS = 2_000_000
"""Of a text that no window could hold, this much is read at each end. The archive has the rest."""
_UNSPACED_WEIGHT = 16
"""Text without spaces has two terms for each character, where other text has one for about eight."""
_REMEMBERED_TERMS = 1500
_LONGEST_REMEMBERED_TERM = 160
_MESSAGES_A_WRITE = 10
"""When memory is full, having been written once more counts as much as being this many messages newer."""
_SHORTEST_SPAN = 4
_MOST_DEPENDENCIES = 5
_SUPERSEDED_SHARE = 0.7
_LOOKUP_TERMS = 12
_ARGUMENT_NAME = re.compile(r'"(\w{1,60})":')


class Reuse(NamedTuple):
    source: int
    by: int
    """The positions of the item that introduced some literals or lines, and of the one that wrote them again."""
    term_count: int
    example: str | None
    """The longest literal among them."""


class Evidence:
    """Every live item, read once, and what the last digest remembers of those that have left."""

    def __init__(self, items: Sequence[Item], previous: Digest, goal: str = "", room_tokens: float = math.inf) -> None:
        self.items, self.previous, self.vocabulary = items, previous, Vocabulary()
        self.positions = np.array([item.position for item in items], np.int64)
        self.now = max((item.position for item in items), default=0)
        start = min((item.position for item in items if not (item.immutable or item.protected)), default=0)
        self.span = max(self.now - start, _SHORTEST_SPAN)
        """How many messages have come since the last cut, or so. Ages are measured against it."""
        characters = sum(len(each.text) for item in items for each in item.passages)
        self._characters = int(min(characters, _CHARACTERS_A_TOKEN * room_tokens))  # giant results add no room
        self.table = self.split(_ends(each) for item in items for each in item.passages if each.text)
        self.held = self._by_item(np.ones(len(self.table), bool))
        self.written = self._by_item(self.table.spoken_by(*AGENT_VOICES))

        remembered: dict[str, list[int]] = previous.memory.get("writes", {})
        known = self.vocabulary.numbers(remembered)
        said = np.append(self._by_item(self.table.spoken_by("user")).terms, self.vocabulary.read([goal]).matrix.terms)
        asked = self.vocabulary.named(said)
        self.asked = {*asked, *map(str.lower, asked), *map(str.capitalize, asked)}
        """The terms of the task, the goal and a person's turns."""

        self._term_count = len(self.vocabulary)
        fresh = self.written.where(self.positions[self.written.rows] > previous.memory.get("through", -1))
        times, last = np.array([*remembered.values()], np.int64).reshape(-1, 2).T
        self.writes = fresh.holders(self._term_count)
        """In how many items the agent has written each term."""
        self.last_write: Ints = fresh.most(self.positions, self._term_count, -1)
        self.writes[known] += times
        self.last_write[known] = np.maximum(self.last_write[known], last)
        self._kinds, self._sizes = self.vocabulary.kinds, self.vocabulary.sizes

    @cached_property
    def call_blocks(self) -> dict[tuple[int, int], int]:
        """As `Digest.pairs`, for the live items too."""
        steps = (step for item in self.items for step in item.steps if step.result.block != step.call.block + 1)
        return self.previous.call_blocks | {step.result.block_id: step.call.block for step in steps}

    def split(self, blocks: Iterable[Sequence[Passage]]) -> LineTable:
        def least_characters(block: Sequence[Passage]) -> int:
            characters = max(self._characters, sum(len(each.text) for each in block) // 4)
            return max(0, characters - _FINE_CHARACTERS) // _COARSENING

        return LineTable.of(((block, least_characters(block)) for block in blocks), self.vocabulary)

    def _by_item(self, lines: Flags) -> TermMatrix:
        held = self.table.matrix.in_rows(lines)
        return TermMatrix.of(
            np.searchsorted(self.positions, self.table["position"])[held.rows], held.terms, len(self.items)
        )

    @property
    def latest(self) -> Flags:
        """Of the items."""
        return np.arange(len(self.items)) >= len(self.items) - _LATEST_ITEMS

    @cached_property
    def memory(self) -> Json:
        """What the next cut needs of this evidence, within a fixed size."""
        worthy = (self.writes > 0) & (self._kinds > Kind.NOISE) & (self._sizes <= _LONGEST_REMEMBERED_TERM)
        kept = self._most_used(worthy, _REMEMBERED_TERMS)
        uses = np.column_stack([self.writes[kept], self.last_write[kept]]).tolist()
        return {"through": self.now, "writes": dict(zip(self.vocabulary.named(kept), uses, strict=True))}

    def _most_used(self, among: Flags, limit: int) -> Ints:
        terms = np.flatnonzero(among)
        ranks = self.last_write[terms] + _MESSAGES_A_WRITE * self.writes[terms]
        return terms[np.argsort(-ranks, kind="stable")[:limit]]

    @cached_property
    def _reuses(self) -> list[Reuse]:
        """In the order in which they happened."""
        calls = "\n".join(each.text for item in self.items for each in item.passages if each.voice == "call")
        # The names of arguments come from the tools' schemas.
        names = self.vocabulary.among({*_ARGUMENT_NAME.findall(calls)})[: self._term_count]
        origins = -self.held.most(-self.positions, self._term_count, -self.now - 1)
        taken = self.written.only((self._kinds >= Kind.LITERAL) & ~names)
        taken = taken.where(origins[taken.terms] < self.positions[taken.rows])
        sources, takers = origins[taken.terms], self.positions[taken.rows]
        literal = self._kinds[taken.terms] == Kind.LITERAL
        links = takers * (self.now + 1) + sources
        best = best_of_each(links, literal, self._sizes[taken.terms])
        examples = [
            name if is_literal else None
            for name, is_literal in zip(self.vocabulary.named(taken.terms[best]), literal[best], strict=True)
        ]
        counts = np.unique_counts(links).counts
        return [*map(Reuse, sources[best].tolist(), takers[best].tolist(), counts.tolist(), examples, strict=True)]

    @cached_property
    def reuses(self) -> dict[int, list[Reuse]]:
        """For each item, the later steps that reused what it introduced, oldest first."""
        reuses = defaultdict(list)
        for reuse in self._reuses:
            reuses[reuse.source].append(reuse)
        return reuses

    @cached_property
    def depends_on(self) -> dict[int, tuple[str, ...]]:
        """For each item, the items that it took most from."""
        taken = defaultdict(list)
        for reuse in self._reuses:
            taken[reuse.by].append((reuse.term_count, reuse.source))
        most = {by: sorted(source for _, source in nlargest(_MOST_DEPENDENCIES, each)) for by, each in taken.items()}
        return {item.position: tuple(map(item_id_at, most.get(item.position, ()))) for item in self.items}

    @cached_property
    def reruns(self) -> dict[int, int]:
        """For each item whose action the agent took again, the position of the latest time."""
        actions = {item.position: action for item in self.items if (action := _action(item))}
        latest = {action: position for position, action in actions.items()}
        return {position: latest[action] for position, action in actions.items() if latest[action] != position}

    @cached_property
    def superseded(self) -> dict[int, int]:
        """Those of the reruns that showed much the same. Polling a queue repeats a call too, but supersedes nothing."""
        old, new = np.searchsorted(self.positions, [[*self.reruns], [*self.reruns.values()]])
        results = self._by_item(
            self.table.spoken_by("result") & np.isin(self.table["position"], self.positions[[old, new]])
        )
        before = results.take(old)
        same = before.where(results.has(new[before.rows], before.terms)).sizes >= _SUPERSEDED_SHARE * before.sizes
        return {
            position: rerun for (position, rerun), is_same in zip(self.reruns.items(), same, strict=True) if is_same
        }

    def lookup_terms(self) -> list[str]:
        """What to search the archive for."""
        return [*self._just_raised(), *self._squeezed_out()]

    def _just_raised(self) -> list[str]:
        """What the agent or a person has just brought up, and no older live item explains."""
        is_latest = np.isin(self.table["position"], self.positions[self.latest])
        lines = is_latest & self.table.spoken_by(*AGENT_VOICES, "user")
        fresh = self.table.matrix.held(lines, self._term_count) & ~self.held.held(~self.latest, self._term_count)
        terms = np.flatnonzero(fresh & (self._kinds != Kind.WORDING))
        return self.vocabulary.named(terms[np.lexsort([-self._sizes[terms], -self._kinds[terms]])[:_LOOKUP_TERMS]])

    def _squeezed_out(self) -> list[str]:
        """The literals that the agent has used most, and that an earlier digest had no room for."""
        gone = (self.writes > 0) & (self._kinds == Kind.LITERAL) & (self.held.holders(self._term_count) == 0)
        shown = "\n".join(excerpt.text for excerpt in self.previous.excerpts)
        likely = self.vocabulary.named(self._most_used(gone, 4 * _LOOKUP_TERMS))
        return [term for term in likely if term not in shown][:_LOOKUP_TERMS]


def _ends(passage: Passage) -> list[Passage]:
    text = passage.text
    end = _END_CHARACTERS // _UNSPACED_WEIGHT
    if len(text) > 2 * end and not is_mostly_unspaced(text):
        end = _END_CHARACTERS
    if (tail := len(text) - end) <= end:
        return [passage]
    return [passage._replace(text=text[:end]), passage._replace(start=tail, text=text[tail:])]


def _action(item: Item) -> tuple[str, ...]:
    """Its calls. Where a harness has none, the agent ends its turn with its command."""
    if not any(each.voice == "result" for each in item.passages):
        return ()
    if calls := tuple(f"{each.tool} {each.text}" for each in item.passages if each.voice == "call"):
        return calls
    said = item.passages[0].text.rstrip()
    return (said.rpartition("\n\n")[2],) if item.passages[0].voice == "agent" else ()
