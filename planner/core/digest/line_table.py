"""The lines of some blocks of text, as a table with a row for each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, get_args

import numpy as np

from eviction_planner.core.digest import lines
from eviction_planner.core.digest.term_matrix import Flags, Ints, TermMatrix, opens_run
from eviction_planner.core.digest.terms import Vocabulary
from eviction_planner.schemas.digest import Passage, Voice

_VOICES: tuple[Voice, ...] = get_args(Voice)
_ROW = np.dtype(
    [
        *((name, np.int64) for name in ("passage", "position", "block", "start", "end", "block_length", "voice")),
        ("wording", np.int64),
        ("headings", np.int64, lines.MOST_HEADINGS),  # as distances, which hold wherever the block is moved
    ]
)


@dataclass(frozen=True)
class LineTable:
    passages: list[Passage]
    rows: np.ndarray[tuple[int], np.dtype[np.void]]
    matrix: TermMatrix

    @classmethod
    def of(cls, blocks: Iterable[tuple[Sequence[Passage], int]], vocabulary: Vocabulary) -> Self:
        """Each block is its passages in order, and the least length of a line in it."""
        passages: list[Passage] = []
        texts: list[str] = []
        rows: list[tuple[object, ...]] = []
        headings: dict[int, list[int]] = {}
        for block, least_characters in blocks:
            first = len(rows)
            for passage in block:
                position, number, offset, length, voice, _, text = passage
                source, spoken = len(passages), _VOICES.index(voice)
                passages.append(passage)
                for start, end in lines.spans(text, least_characters):
                    texts.append(text[start:end])
                    rows.append((source, position, number, offset + start, offset + end, length, spoken, 0, 0))
            for line, found in _headings(block, texts[first:]).items():
                headings[first + line] = [each - line for each in found] + [0] * (lines.MOST_HEADINGS - len(found))
        table = np.array(rows, _ROW)
        matrix, table["wording"] = vocabulary.read(texts)
        if headings:
            table["headings"][[*headings]] = [*headings.values()]
        return cls(passages, table, matrix)

    def followed_by(self, other: Self) -> Self:
        rows = np.concatenate([self.rows, other.rows])
        rows["passage"][len(self) :] += len(self.passages)
        return type(self)(self.passages + other.passages, rows, self.matrix.followed_by(other.matrix))

    def take(self, rows: Ints) -> Self:
        """Of whole blocks."""
        return type(self)(self.passages, self.rows[rows], self.matrix.take(rows))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> Ints:
        return self.rows[column]

    def spoken_by(self, *voices: Voice) -> Flags:
        return np.array([voice in voices for voice in _VOICES])[self["voice"]]

    def in_passages(self, test: Callable[[Passage], bool]) -> Flags:
        """For each line, whether its passage passes."""
        passes: Flags = np.array([*map(test, self.passages)], bool)[self["passage"]]
        return passes

    @cached_property
    def blocks(self) -> Ints:
        """For each line, the number of its block on this sheet."""
        return np.cumsum(opens_run(self["position"]) | opens_run(self["block"])) - 1

    @cached_property
    def headings(self) -> Ints:
        """For each line, the lines that say what it is part of. It stands in itself for those that it lacks."""
        return self["headings"] + np.arange(len(self))[:, None]

    def excerpts(self, rows: Ints) -> list[Passage]:
        excerpts = []
        for source, start, end in self.rows[["passage", "start", "end"]][rows].tolist():
            position, block, offset, length, voice, tool, text = self.passages[source]
            excerpts.append(Passage(position, block, start, length, voice, tool, text[start - offset : end - offset]))
        return excerpts


def _headings(block: Sequence[Passage], texts: Sequence[str]) -> dict[int, list[int]]:
    if len(texts) < 2:
        return {}
    if any(lines.has_keys(each.text) for each in block):
        return lines.headings(texts, from_start=block[0].start == 0)
    return lines.headers(texts) if lines.has_header(block[0].text) else {}
