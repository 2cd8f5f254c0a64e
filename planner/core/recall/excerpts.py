"""Passages as a model reads them, within a budget."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby

from eviction_planner.core.digest.rendering import attributed
from eviction_planner.schemas.digest import Passage
from eviction_planner.store.words import joined

CallBlocks = Mapping[tuple[int, int], int]
"""By a result's position and block, the block of its call."""


def most_that_fit[T](parts: Sequence[T], tokens: Callable[[Sequence[T]], int], max_tokens: int) -> Sequence[T]:
    sizes = range(1, min(len(parts), max_tokens) + 1)
    return parts[: bisect_right(sizes, max_tokens, key=lambda size: tokens(parts[:size]))]


def in_order(passages: Iterable[Passage]) -> list[Passage]:
    """In the order of the history, with each character once."""
    apart: list[Passage] = []
    for passage in sorted(passages):
        shown = apart[-1].end - passage.start if apart and apart[-1].block_id == passage.block_id else 0
        if shown < len(passage.text):
            apart.append(
                passage._replace(start=passage.start + shown, text=passage.text[shown:]) if shown > 0 else passage
            )
    return [run for run in joined(apart) if not run.text.isspace()]


def opening(passage: Passage, characters: int) -> Passage:
    if len(passage.text) <= characters:
        return passage
    end = max(passage.text.rfind(space, characters // 2, characters) for space in " \n")
    return passage._replace(text=passage.text[: end if end > 0 else characters])


def render(passages: Iterable[Passage], call_blocks: CallBlocks | None = None) -> str:
    """A result stands after its own call, and never after another's as if it answered that."""

    def round_of(passage: Passage) -> tuple[int, int]:
        return passage.position, (call_blocks or {}).get(passage.block_id, passage.block)

    rounds = groupby(sorted(in_order(passages), key=round_of), key=round_of)
    return "\n".join(text for _, each in rounds for text in attributed([*each]))
