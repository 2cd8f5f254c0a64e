"""Getting back what left: `recall` for the agent, and `why` for people."""

import json
import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import accumulate

from eviction_planner.core.digest.rendering import attributed
from eviction_planner.prompts.checkpoint import checkpoint_text
from eviction_planner.schemas.audit import Finding
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.digest import Digest, Passage
from eviction_planner.schemas.errors import InvalidSettings, NotFound
from eviction_planner.store.database import Store
from eviction_planner.store.words import joined, pieces_of, words_of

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

NOTHING_EVICTED = "Nothing has been evicted from this conversation."
NO_MATCH = "No evicted text matches. Try other words, or an item id."

_ITEM_QUERY = r"(?s)\[?m([0-9]{1,9})\]?(?:@([0-9]{1,12})|\s+(.+))?"
_LINE_CHARACTERS = 200
_CHUNKS_READ = 24
_NEAR_LINES = 2
_WORST_SHARE = 0.25
"""A line that scores less than this share of the best is left out, though there be room."""
_MOST_CHARACTERS_A_TOKEN = 16
_MARGIN_CHARACTERS = 80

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
    cut_ids = store.branch(task_id, cut_id)
    if not cut_ids:
        return NOTHING_EVICTED
    item = re.fullmatch(_ITEM_QUERY, query.strip())
    blocks = store.blocks(cut_ids, int(item[1])) if item else []
    if item and blocks and not item[3]:
        return _page(blocks, int(item[2] or 0), max_tokens, count)
    limit = max(_CHUNKS_READ, max_tokens // 100)
    if item and blocks:
        query, chunks = item[3], _best_chunks(blocks, item[3], limit)
    else:
        chunks = store.search(task_id, cut_id, query, limit)
    lines = _ranked_lines(chunks, query, min(_LINE_CHARACTERS, max_tokens))
    return _most_that_fits(lines, _render, max_tokens, count) if lines else NO_MATCH


def _best_chunks(blocks: Sequence[Passage], query: str, limit: int) -> list[Passage]:
    """A search inside one item. Ranking each line of a giant result would take many times as long."""
    wanted = words_of(query)
    held = {chunk: words_of(chunk.text) & wanted for block in blocks for chunk in pieces_of(block)}
    weights = _weights(held.values())
    return sorted(nlargest(limit, held, key=lambda chunk: math.fsum(weights[word] for word in held[chunk])))


def _weights(held: Iterable[set[str]]) -> dict[str, float]:
    """The fewer that hold a word, the more it counts."""
    holders = Counter(word for words in held for word in words)
    total = holders.total()
    return {word: math.log(1 + total / times) for word, times in holders.items()}


def _lines(passage: Passage, characters: int) -> Iterator[Passage]:
    start = passage.start
    for line in passage.text.splitlines(keepends=True):
        yield from pieces_of(passage._replace(start=start, text=line), characters)
        start += len(line)


def _page(blocks: Sequence[Passage], offset: int, max_tokens: int, count: Count) -> str:
    """An item from `offset` on, ending with the query for its next page."""
    item_id, starts = blocks[0].item_id, list(accumulate((len(block.text) for block in blocks), initial=0))
    if offset >= starts[-1]:
        return f"{item_id} has no more text."
    lines: list[Passage] = []
    for block, start in zip(blocks, starts, strict=False):
        first, end = max(0, offset - start), max(0, offset - start + max_tokens * _MOST_CHARACTERS_A_TOKEN)
        rest = block._replace(start=block.start + first, text=block.text[first:end])
        lines += _lines(rest, min(_LINE_CHARACTERS, max_tokens))

    def page(shown: Sequence[Passage]) -> str:
        end = offset + sum(len(line.text) for line in shown)
        return _render(shown) + (f'\n[For the rest, ask for "{item_id}@{end}".]' if end < starts[-1] else "")

    return _most_that_fits(lines, page, max_tokens, count)


def _ranked_lines(chunks: Sequence[Passage], query: str, characters: int) -> list[Passage]:
    """Best first. A word counts in full on its own line, and for less on the lines around it."""
    wanted = words_of(query)
    lines = [list(_lines(chunk, characters)) for chunk in chunks]
    held = [[words_of(line.text) & wanted for line in of_chunk] for of_chunk in lines]
    weights = _weights(words for of_chunk in held for words in of_chunk)

    def weight(groups: Iterable[set[str]]) -> float:
        return math.fsum(weights[word] for word in set().union(*groups))

    scores: dict[Passage, float] = {}
    for of_chunk, words in zip(lines, held, strict=True):
        in_chunk = weight(words)
        for index, line in enumerate(of_chunk):
            if nearby := weight(words[max(0, index - _NEAR_LINES) : index + _NEAR_LINES + 1]):
                scores[line] = 2 * weight([words[index]]) + nearby + in_chunk
    worst = _WORST_SHARE * max(scores.values(), default=0)
    ranked = sorted((line for line in scores if scores[line] >= worst), key=scores.__getitem__, reverse=True)
    return list(_without_repeats(ranked))


def _without_repeats(lines: Iterable[Passage]) -> Iterator[Passage]:
    """A file that was read twice is shown once. Short lines repeat by nature, and hold their neighbours together."""
    first_seen: dict[str, tuple[int, int]] = {}
    for line in lines:
        if len(line.text.strip()) < 24 or first_seen.setdefault(line.text, line.block_id) == line.block_id:
            yield line


def _most_that_fits(
    lines: Sequence[Passage], render: Callable[[Sequence[Passage]], str], max_tokens: int, count: Count
) -> str:
    sizes = range(1, min(len(lines), max_tokens) + 1)
    fitting = bisect_right(sizes, max_tokens, key=lambda size: count(render(lines[:size])))
    return render(lines[:fitting]) if fitting else f"The text does not fit in {max_tokens} tokens."


def _render(lines: Iterable[Passage]) -> str:
    return "\n".join(attributed([run for run in joined(sorted(lines)) if not run.text.isspace()]))


def why(store: Store, task_id: str, text: str) -> list[Finding]:
    """Each time that an item which held `text`, or has it as its id, lost something. Oldest first.

    It follows the latest call's branch, with the task's plans and continuations. Case and spacing are ignored.
    """
    if not text.strip():
        raise InvalidSettings("Give some text to look for.")
    task = store.task(task_id)
    if task is None:
        raise NotFound(f"There is no task {task_id!r} in the store.")
    cut_ids = store.branch(task_id, task.head_cut_id)
    digest = store.layout(cut_ids[-1]).digest if cut_ids else Digest()
    pattern = _pattern(text)
    held = {block.item_id: around for block in store.blocks(cut_ids) if (around := _around(pattern, block.text))}
    shown = [excerpt.text for excerpt in joined(digest.excerpts)]
    shown += [checkpoint_text(digest.checkpoint)] if digest.checkpoint else []
    in_digest = any(map(pattern.search, shown))
    results = []
    item_ids = {*held, text.strip(), *store.summarised(task_id, pattern.search)}
    for cut_id, timestamp, kind, event in store.removals(task_id, item_ids):
        applied = cut_id in cut_ids
        if kind == "cut" and not applied:
            continue
        if event.item_id == text.strip():
            excerpt, is_shown = event.content_summary, any(each.item_id == event.item_id for each in digest.excerpts)
        else:
            excerpt = held.get(event.item_id, "") if applied else _around(pattern, event.content_summary)
            is_shown = in_digest
        if excerpt:
            results.append(
                Finding(
                    cut_id=cut_id, timestamp=timestamp, event=event, excerpt=excerpt, in_digest=applied and is_shown
                )
            )
    return results


def _pattern(text: str) -> re.Pattern[str]:
    """The text as it is, or as it stands inside a JSON string, in any case and with any spacing."""
    words = []
    for word in text.split():
        forms = dict.fromkeys([word, json.dumps(word, ensure_ascii=False)[1:-1], json.dumps(word)[1:-1]])
        words.append(f"(?:{'|'.join(map(re.escape, forms))})")
    return re.compile(r"(?:\s|\\[nrt])+".join(words), re.IGNORECASE)


def _around(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return text[max(0, match.start() - _MARGIN_CHARACTERS) : match.end() + _MARGIN_CHARACTERS] if match else ""
