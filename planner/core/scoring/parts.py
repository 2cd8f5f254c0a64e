"""Divides an inventory into questions that are quick to answer and that each fit the scorer's window.

A reply takes as long as it has tokens, so parts that are asked side by side are done far sooner than one request. They
pay for that with the context that each repeats.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, zip_longest

from eviction_planner.core.gate import check_plan
from eviction_planner.core.scoring.asking import Question
from eviction_planner.core.scoring.scorer import ScoringRequest
from eviction_planner.core.scoring.window import Window
from eviction_planner.prompts.scoring import ScoringPrompt, row_text
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.plan import IMMUTABLE, PROTECTED, EvictionPlan, ItemScore

ITEMS_PER_PART = 32
"""A reply takes as long as it has tokens, so this sets the time of a cut."""
_ENTRY_TOKENS = 80
"""What one item adds to the reply and to the list of ids, with room for a wordy model."""
_CONTEXT_TOKENS = 3_000
_CONTEXT_ITEMS = 40
_SUMMARY_TOKENS = 160
_LABEL_TOKENS = 12
_MAX_LINKS = 6
_SHORT_ID = re.compile(r"[A-Za-z0-9_.:/-]{1,24}")


class Parts:
    """The questions that score items of one inventory. Items are known by their index in it."""

    def __init__(self, request: ScoringRequest, prompt: ScoringPrompt, window: Window) -> None:
        self._inventory = inventory = request.items
        self._settings = prompt.settings
        self._window = window
        self._render = partial(
            prompt.render, goal=window.background(request.goal), latest=window.background(request.latest)
        )
        # The model has to type every id, so long and odd ones get a stand-in that no short id can equal.
        self._ids = [item.item_id if _SHORT_ID.fullmatch(item.item_id) else f"#{i}" for i, item in enumerate(inventory)]
        index_of = {item.item_id: index for index, item in enumerate(inventory)}
        self._depends_on = [[index_of[i] for i in item.depends_on if i in index_of] for item in inventory]
        self._used_by: list[list[int]] = [[] for _ in inventory]
        for index, sources in enumerate(self._depends_on):
            for source in sources:
                self._used_by[source].append(index)
        self._held = [index for index, item in enumerate(inventory) if {IMMUTABLE, PROTECTED} & {*item.tags}]
        self._rows = [self._row(index) for index in range(len(inventory))]
        self._row_tokens = [window.counter.text(row_text(row)) + 1 for row in self._rows]

    def questions(self, wanted: Sequence[int]) -> list[Question[dict[str, ItemScore]]]:
        """Parts of even size, each a stretch of the history, since neighbours explain each other."""
        per_part = math.ceil(len(wanted) / math.ceil(len(wanted) / ITEMS_PER_PART))
        per_part = max(1, min(per_part, self._window.max_reply_tokens // _ENTRY_TOKENS))
        largest_tokens = max(self._row_tokens[index] for index in wanted) + _ENTRY_TOKENS
        room_tokens = self._window.room_beside(self._render(self._rows[:1], self._ids[:1]), largest_tokens)
        questions: list[Question[dict[str, ItemScore]]] = []
        start = 0
        while start < len(wanted):
            # A quarter of the room is kept for context.
            asked = self._within(wanted[start : start + per_part], room_tokens * 3 // 4, _ENTRY_TOKENS)
            questions += self._fitted(asked or [wanted[start]], room_tokens)
            start += len(asked) or 1
        return questions

    def _fitted(self, asked: list[int], room_tokens: int) -> Iterator[Question[dict[str, ItemScore]]]:
        reply_tokens = _ENTRY_TOKENS * len(asked)
        spare_tokens = room_tokens - reply_tokens - sum(self._row_tokens[index] for index in asked)
        context = self._within(self._context(asked), min(spare_tokens, _CONTEXT_TOKENS))
        while True:
            shown = sorted(asked + context)
            prompt = self._render([self._rows[index] for index in shown], [self._ids[index] for index in asked])
            if self._window.counter.text(prompt) + reply_tokens <= self._window.tokens:
                yield Question(prompt, EvictionPlan, reply_tokens, partial(self._gate, asked, context))
                return
            if not context:
                break
            # A user's template may spend more on an item than its row.
            context = context[: len(context) // 2]
        if len(asked) == 1:
            self._window.room_beside(prompt, reply_tokens)
        yield from self._fitted(asked[: len(asked) // 2], room_tokens)
        yield from self._fitted(asked[len(asked) // 2 :], room_tokens)

    def _context(self, asked: list[int]) -> list[int]:
        """What a part is judged against, by turns: its users, the newest, the held, what follows it, its sources."""
        end = len(self._inventory)
        kinds = (
            (user for index in asked for user in self._used_by[index][-2:]),
            reversed(range(end)),
            reversed(self._held),
            range(asked[-1] + 1, end),
            (source for index in asked for source in self._depends_on[index][-2:]),
        )
        own = set(asked)
        others = (islice((index for index in kind if index not in own), _CONTEXT_ITEMS) for kind in kinds)
        return [index for index in dict.fromkeys(chain.from_iterable(zip_longest(*others))) if index is not None]

    def _within(self, indexes: Sequence[int], room_tokens: int, extra_tokens: int = 0) -> list[int]:
        taken = []
        for index in indexes:
            room_tokens -= self._row_tokens[index] + extra_tokens
            if room_tokens < 0:
                break
            taken.append(index)
        return taken

    def _row(self, index: int) -> Json:
        item, head = self._inventory[index], self._window.counter.head
        name = "" if item.item_id == self._ids[index] else f"{item.item_id}: "
        tags = sorted(item.tags, key=lambda tag: tag not in (IMMUTABLE, PROTECTED))
        return {
            "item_id": self._ids[index],
            "age_in_turns": item.age_in_turns,
            "source_type": head(item.source_type, _LABEL_TOKENS),
            "tokens": item.tokens,
            "tags": [head(tag, _LABEL_TOKENS) for tag in tags[:_MAX_LINKS]],
            "depends_on": [self._ids[source] for source in self._depends_on[index][-_MAX_LINKS:]],
            "used_by": [self._ids[user] for user in self._used_by[index][-_MAX_LINKS:]],
            "content_summary": self._window.both_ends(name + item.content_summary, _SUMMARY_TOKENS),
        }

    def _gate(self, asked: list[int], context: list[int], reply: object) -> dict[str, ItemScore]:
        """Scores for context are checked and then dropped, so that each item is scored by one part alone."""
        shown = [self._inventory[index].model_copy(update={"item_id": self._ids[index]}) for index in asked + context]
        scores = check_plan(reply, shown, self._settings, optional=[self._ids[index] for index in context])
        true_ids = {self._ids[index]: self._inventory[index].item_id for index in asked}
        return {item_id: scores[id_].model_copy(update={"item_id": item_id}) for id_, item_id in true_ids.items()}
