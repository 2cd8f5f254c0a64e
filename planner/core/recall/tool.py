"""`recall`: evicted text by its item id or by words, for the agent's tool."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain, islice

from eviction_planner.core.recall.context import Context
from eviction_planner.core.recall.excerpts import most_that_fit, render
from eviction_planner.core.recall.query import Query
from eviction_planner.core.recall.search import LINE_CHARACTERS, Ranking, lines_of, matches_in
from eviction_planner.core.recall.sources import Archive
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.store.database import Store

RECALL_TOOL = "recall_evicted"
RECALL_DESCRIPTION = (
    "Look up exact text that was evicted from this conversation to make room. "
    "Use it before you repeat a call or guess at a value that you saw earlier."
)
RECALL_PARAMETERS: Json = {
    "type": "object",
    "properties": {
        "query": {
            "type": "string",
            "description": 'Distinctive words of the text (names, ids, paths), or an item id such as "m12" to read '
            'that item. "m12 some words" looks inside one item.',
        }
    },
    "required": ["query"],
    "additionalProperties": False,
}
HANDLE = "handle"
RECALL_PARAMETERS_WITH_HANDLE: Json = RECALL_PARAMETERS | {
    "properties": {
        HANDLE: {"type": "string", "description": "As given in this conversation's record of earlier steps."},
        **RECALL_PARAMETERS["properties"],
    },
    "required": [HANDLE, "query"],
}
"""For a server that is not told which conversation a call is from."""
RECALL_ANNOUNCEMENT = f"{RECALL_TOOL} finds text that was evicted from this conversation."
"""What that server says of itself."""

NOTHING_EVICTED = "Nothing has been evicted from this conversation."
OUT_OF_REACH = (
    "Text was evicted from another version of this conversation, and is still stored. "
    "It is not shown, because the user may have edited or deleted it."
)
_EARLIER = "[From before this conversation was compacted. Its item ids are those of the history at the time.]"
NO_MATCH = "No evicted text matches. Try other words, or an item id."
_NOT_SEARCHED = "Other versions of this conversation are stored, and were not searched."

_ITEM_QUERY = r"(?s)\[?m([0-9]{1,9})\]?(?:@([0-9]{1,12})|\s+(.+))?"
_CHUNKS_READ = 40
_LEAST_HITS = 100
_MOST_HISTORIES = 2
_MOST_CHARACTERS_A_TOKEN = 16

Count = Callable[[str], int]


def recall(store: Store, task_id: str, query: str, max_tokens: int, count: Count) -> str:
    """Verbatim excerpts from the latest call's branch, within `max_tokens`, written for a model to read."""
    task = store.task(task_id)
    return recall_on_branch(store, task_id, task.head_cut_id if task else None, query, max_tokens, count)


def recall_on_branch(store: Store, task_id: str, cut_id: int | None, query: str, max_tokens: int, count: Count) -> str:
    """The same, for a caller that knows which cut was in force when the agent asked."""
    if not isinstance(query, str):
        raise InvalidSettings(f"`query` must be a string, and is a {type(query).__name__}.")
    if not isinstance(max_tokens, int) or max_tokens < 1:
        raise InvalidSettings("max_tokens must be a whole number, and at least 1.")
    answer = _answer(store, task_id, cut_id, query, max_tokens, count)
    return answer if count(answer) <= max_tokens else ""


def _answer(store: Store, task_id: str, cut_id: int | None, query: str, max_tokens: int, count: Count) -> str:
    archives = [Archive(store, task_id, cut_ids) for cut_ids in store.lines(task_id, cut_id)]
    if not archives:
        return OUT_OF_REACH if store.cuts_with_history(task_id) else NOTHING_EVICTED
    limit, line_characters = max(_CHUNKS_READ, max_tokens // 100), min(LINE_CHARACTERS, max_tokens)
    item = re.fullmatch(_ITEM_QUERY, query.strip())
    for archive in archives if item else ():
        if item and (blocks := store.blocks(archive.cut_ids, int(item[1]))):
            if not item[3]:
                return _page(blocks, int(item[2] or 0), max_tokens, count)
            terms = Query(item[3])
            return _best(Ranking(terms, matches_in(blocks, terms, limit), line_characters), archive, max_tokens, count)
    terms = Query(query)
    rankings = [Ranking(terms, each.matches(terms.lookups, limit), line_characters) for each in archives]
    # Each history numbers its items afresh, so each is searched alone. Those that match best share the room.
    matched = [max((len(hit.nearby_stems) for hit in each.hits), default=0) for each in rankings]
    chosen = [index for index, terms_held in enumerate(matched) if terms_held == max(matched) > 0][:_MOST_HISTORIES]
    parts = []
    for index in reversed(chosen):
        heading = f"{_EARLIER}\n" if index else "[From since then.]\n" if len(chosen) > 1 else ""
        room_tokens = max(1, max_tokens // len(chosen) - (count(heading) + 1 if heading else 0))
        parts.append(heading + _best(rankings[index], archives[index], room_tokens, count))
    if parts:
        return "\n".join(parts)
    searched = {each for archive in archives for each in archive.cut_ids}
    return NO_MATCH if searched.issuperset(store.cuts_with_history(task_id)) else f"{NO_MATCH} {_NOT_SEARCHED}"


def _best(ranking: Ranking, archive: Archive, max_tokens: int, count: Count) -> str:
    context = Context(ranking, archive)
    show = partial(render, call_blocks=context.call_blocks)
    waiting = map(context.of, ranking.hits[: min(max_tokens, max(_LEAST_HITS, max_tokens // 10))])
    groups: list[list[Passage]] = []
    # Finding what goes with a hit is slow, so it stops once the room is full.
    while count(show(chain(*groups))) <= max_tokens and (more := [*islice(waiting, len(groups) + 1)]):
        groups += more
    if fitting := most_that_fit(groups, lambda shown: count(show(chain(*shown))), max_tokens):
        return show(chain(*fitting))
    # With no room for a line and all that goes with it, the latest word on it is the one to show.
    return _most_that_fits(sorted(groups[0], reverse=True), show, max_tokens, count) if groups else NO_MATCH


def _page(blocks: Sequence[Passage], offset: int, max_tokens: int, count: Count) -> str:
    """An item from `offset` on, ending with the query for its next page."""
    item_id, starts = blocks[0].item_id, list(accumulate((len(block.text) for block in blocks), initial=0))
    if offset >= starts[-1]:
        return f"{item_id} has no more text."
    lines: list[Passage] = []
    for block, start in zip(blocks, starts, strict=False):
        first, end = max(0, offset - start), max(0, offset - start + max_tokens * _MOST_CHARACTERS_A_TOKEN)
        rest = block._replace(start=block.start + first, text=block.text[first:end])
        lines += lines_of(rest, min(LINE_CHARACTERS, max_tokens))

    def page(shown: Sequence[Passage]) -> str:
        end = offset + sum(len(line.text) for line in shown)
        return render(shown) + (f'\n[For the rest, ask for "{item_id}@{end}".]' if end < starts[-1] else "")

    return _most_that_fits(lines, page, max_tokens, count)


def _most_that_fits(
    lines: Sequence[Passage], show: Callable[[Sequence[Passage]], str], max_tokens: int, count: Count
) -> str:
    fitting = most_that_fit(lines, lambda shown: count(show(shown)), max_tokens)
    return show(fitting) if fitting else f"The text does not fit in {max_tokens} tokens."
