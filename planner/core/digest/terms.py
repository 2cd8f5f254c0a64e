"""What a text can be needed for: its literals, its words, and the wording of each of its lines."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import IntEnum
from itertools import count, filterfalse, islice
from typing import NamedTuple

import numpy as np

from eviction_planner.core.digest.term_matrix import Flags, Ints, TermMatrix, flagged
from eviction_planner.store.words import words_of

_SHORTEST_WORD_BYTES = 3
_SHORTEST_LITERAL_BYTES = 5
_SHORTEST_WORDING_CHARACTERS = 20
_MOST_NEW_FOREIGN_WORDS = 50_000
_JOINERS = "./:@-"

# All the texts of a cut are read as one, with this between them. Translating its bytes and splitting them is
# several times as fast as a regular expression.
_END = "\0"
_RUNS = bytes(c if c < 128 and (chr(c).isalnum() or chr(c) in f"_{_END}{_JOINERS}") else ord(" ") for c in range(256))
_PARTS = bytes.maketrans(_JOINERS.encode(), b" " * len(_JOINERS))
_LAYOUT = b" \t\r\\\"'`"
_ESCAPE = r"\\u(?!0000)[0-9a-fA-F]{4}"
_ESCAPES = re.compile(f"{_ESCAPE}(?:{_ESCAPE})*+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
LINE_NUMBER = re.compile(r"\n(?: ++[0-9]++|[0-9]{1,4}+)[\t→]")  # a longer one at the margin is a row's id
_CLASSES = bytes(
    ord("a" if c > 127 or chr(c).islower() else "A" if chr(c).isupper() else "9" if chr(c).isdigit() else chr(c))
    for c in range(256)
)
_CODE_LIKE = re.compile(r"[9_]|[./]\w\w|aA")
"""Of a shape."""

WORDING_MARK = " "
"""Opens the term that stands for a whole line."""


class Kind(IntEnum):
    NOISE = 0
    WORD = 1
    LITERAL = 2
    """A path, an id, a number or a symbol. Like a wording, it is of use only to the letter."""
    WORDING = 3


class Terms(NamedTuple):
    matrix: TermMatrix
    wordings: Ints
    """Equal for texts that say the same."""


class Numbering(defaultdict[str, int]):
    """Gives each string the next number when it first comes. The end of a text is 0."""

    def __init__(self) -> None:
        super().__init__(count(1).__next__, {_END: 0})

    def of(self, strings: Collection[str]) -> Ints:
        return np.fromiter(map(self.__getitem__, strings), np.int64, len(strings))


class Vocabulary:
    """Numbers the terms of one cut. Quoting, escaping, layout and line numbers make no difference to a term."""

    def __init__(self) -> None:
        self._numbers, self._wordings, self._shapes = Numbering(), Numbering(), Numbering()
        self._terms = [_END]
        self.kinds: Ints = np.array([Kind.NOISE])
        self.sizes: Ints = np.array([0])
        """In bytes, so that a word of two Chinese characters is not short."""
        self.shapes: Ints = np.array([0])
        """Equal for terms of one make, such as INV-2291 and ORD-5512."""
        self.has_digit: Flags = np.array([False])

    def __len__(self) -> int:
        return len(self._terms)

    def numbers(self, terms: Collection[str]) -> Ints:
        numbers = self._numbers.of(terms)
        if new := [*islice(self._numbers, len(self), None)]:
            self._describe(new)
        return numbers

    def _describe(self, terms: list[str]) -> None:
        self._terms += terms
        sizes = np.fromiter(map(len, map(str.encode, terms)), np.int64, len(terms))
        shapes = self._shapes.of(_shapes_of(terms))
        traits = np.array([(each == WORDING_MARK, bool(_CODE_LIKE.search(each)), "9" in each) for each in self._shapes])
        is_wording, is_code_like, has_digit = traits[shapes].T
        is_word = sizes >= _SHORTEST_WORD_BYTES - has_digit
        kinds = np.select(
            [is_wording, is_code_like & (sizes >= _SHORTEST_LITERAL_BYTES), is_word],
            [Kind.WORDING, Kind.LITERAL, Kind.WORD],
        )
        self.kinds, self.sizes = np.append(self.kinds, kinds), np.append(self.sizes, sizes)
        self.shapes, self.has_digit = np.append(self.shapes, shapes), np.append(self.has_digit, has_digit)

    def named(self, numbers: Ints) -> list[str]:
        return [self._terms[number] for number in numbers.tolist()]

    def among(self, terms: Collection[str]) -> Flags:
        return flagged(self._numbers.of([term for term in terms if term in self._numbers]), len(self))

    def read(self, texts: Sequence[str]) -> Terms:
        """The holdings have a row for each text."""
        whole = _plain("".join([f"\n{text.replace(_END, ' ')}\n{_END}" for text in texts]))
        raw = whole.encode(errors="replace")
        wordings = raw.translate(None, _LAYOUT).decode()
        rows = [
            WORDING_MARK + row if row != _END else row
            for row in wordings.split("\n")
            if len(row) >= _SHORTEST_WORDING_CHARACTERS or row == _END
        ]
        parts = [*self._runs(raw, len(texts)), self._between_ends(rows, len(texts))]
        parts += [] if whole.isascii() else [self._foreign(whole.split(_END)[:-1])]
        return Terms(TermMatrix.merged(parts), self._wordings.of([*map(str.strip, wordings.split(_END)[:-1])]))

    def _foreign(self, texts: list[str]) -> TermMatrix:
        """Unspaced text has a pair for each character. Once there are very many, only known pairs count."""
        known, limit, found = self._numbers, len(self) + _MOST_NEW_FOREIGN_WORDS, []
        for text in texts:
            words = _foreign_words(text)
            if len(known) > limit:
                words = [word for word in words if len(word) != 2 or word in known]
            found.append(known.of(words))
        self.numbers(())  # describes the new ones
        return TermMatrix(np.repeat(np.arange(len(texts)), [*map(len, found)]), np.concatenate(found), len(texts))

    def _runs(self, raw: bytes, row_count: int) -> tuple[TermMatrix, TermMatrix]:
        """The runs of letters, digits and joiners, and the parts between the joiners. Each run is split once."""
        runs = Numbering()
        numbers = runs.of(raw.translate(_RUNS).decode().split())
        held = TermMatrix.of(np.cumsum(numbers == 0)[numbers > 0], numbers[numbers > 0], row_count)
        wholes = self.numbers([run.strip(_JOINERS) for run in runs])
        compounds = f" {_END} ".join(["", *("" if run.isalnum() else run for run in islice(runs, 1, None))])
        parts = self._between_ends(compounds.encode().translate(_PARTS).decode().split(), len(runs)).take(held.terms)
        of_wholes = TermMatrix(held.rows, wholes[held.terms], row_count)
        return of_wholes, TermMatrix(held.rows[parts.rows], parts.terms, row_count)

    def _between_ends(self, terms: list[str], row_count: int) -> TermMatrix:
        numbers = self.numbers(terms)
        return TermMatrix(np.cumsum(numbers == 0), numbers, row_count).where(numbers > 0)


def _shapes_of(terms: list[str]) -> list[str]:
    """Each character's class, with no more than two letters of one case in a row. Wordings are all of one shape."""
    text = _END.join([WORDING_MARK if term.startswith(WORDING_MARK) else term for term in terms])
    classes = np.frombuffer(text.encode().translate(_CLASSES), np.uint8)
    third = np.zeros(len(classes), bool)
    third[2:] = (classes[2:] == classes[1:-1]) & (classes[2:] == classes[:-2]) & np.isin(classes[2:], [*b"aA"])
    return classes[~third].tobytes().decode().split(_END)


def _foreign_words(text: str) -> list[str]:
    return [] if text.isascii() else sorted(words_of(" ".join(filterfalse(str.isascii, text.split()))))


def _plain(text: str) -> str:
    if "\\" in text:
        text = text.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t")
        text = _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)
    return LINE_NUMBER.sub("\n", _COLOUR.sub("", text))
