"""Users' text as the pages show it: line by line with each line's fate, with matches marked, in its own direction."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from markupsafe import Markup, escape

from eviction_planner.core.fates.findings import pattern_for
from eviction_planner.core.fates.risks import lines_of
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.fates import Fate, Piece

SHOWN_CHARACTERS = 6_000
"""Of an item, for each fate. Past that only the lines that match a search are shown."""
_MOST_MATCHES = 20
_MARGIN_CHARACTERS = 200

_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_WORD = re.compile(r"[^\W\d_]+")
_PHRASE = re.compile(r'(?:(?! -> |\\n|(?<!\w)"|"(?!\w))[^\n])+')
"""A line, or a string inside one."""
_LEAST_RIGHT_TO_LEFT_SHARE = 0.3
"""Of a phrase's words. Names of drugs, units and ids are Latin in any language, and may well come first."""


class Block(NamedTuple):
    label: str
    lines: list[Piece | None]
    """None stands for text that is not shown."""


def blocks_of(pieces: Sequence[Piece], find: str = "") -> list[Block]:
    room: dict[Fate, int] = {}
    blocks = []
    for _, group in groupby(pieces, lambda piece: piece.passage.block_id):
        lines: list[Piece | None] = []
        end = 0
        for passage, fate in group:
            for line in _shown(passage, room.setdefault(fate, SHOWN_CHARACTERS), find):
                if line.start >= end:
                    lines += [None] * (line.start > end) + [Piece(line, fate)] * bool(line.text.strip())
                    end = line.end
            room[fate] -= len(passage.text)
        lines += [None] * (end < passage.block_length)
        blocks.append(Block(f"{passage.voice} {passage.tool}".strip(), lines))
    return blocks


def _shown(passage: Passage, characters: int, find: str) -> Iterator[Passage]:
    text, head = passage.text, max(characters, 0)
    yield from lines_of(passage) if len(text) <= head else lines_of(passage.part(0, head))[:-1]
    for match in islice(pattern_for(find).finditer(text), _MOST_MATCHES) if find and len(text) > head else ():
        earliest, latest = max(match.start() - _MARGIN_CHARACTERS, 0), match.end() + _MARGIN_CHARACTERS
        end = text.find("\n", match.end(), latest) + 1 or latest
        yield passage.part(text.rfind("\n", earliest, match.start()) + 1 or earliest, end)


def around(text: str, find: str = "") -> str:
    """The start of a long text, and its later lines that match."""
    if len(text) <= SHOWN_CHARACTERS:
        return text
    (block,) = blocks_of([Piece(Passage(0, 0, 0, len(text), "result", "", text), "stays")], find)
    return "".join(each.passage.text if each else "\n…\n" for each in block.lines)


def marked(text: str, *words: str) -> Markup:
    """With `words` marked. A phrase in a right-to-left script is laid out so, whatever its first word."""
    wanted = "|".join(pattern_for(each).pattern for each in words if each.strip())
    matches = [each.span() for each in re.finditer(wanted, text, re.IGNORECASE)] if wanted else []
    phrases = _PHRASE.finditer(text) if _RIGHT_TO_LEFT.search(text) else ()
    turned = {each.span() for each in phrases if _is_right_to_left(each[0])}
    parts = []
    for span in pairwise(sorted({0, len(text)}.union(*turned))):
        inner = _with_marks(text, *span, matches)
        parts.append(Markup('<bdi dir="rtl">{}</bdi>').format(inner) if span in turned else inner)
    return Markup().join(parts)


def _with_marks(text: str, start: int, end: int, matches: list[tuple[int, int]]) -> Markup:
    edges = [min(max(edge, start), end) for match in matches if match[0] < end and start < match[1] for edge in match]
    parts = (text[first:last] for first, last in pairwise([start, *edges, end]))
    return Markup().join(Markup("<mark>{}</mark>").format(x) if n % 2 else escape(x) for n, x in enumerate(parts))


def _is_right_to_left(phrase: str) -> bool:
    flags = [bool(_RIGHT_TO_LEFT.match(word)) for word in _WORD.findall(phrase)]
    return any(flags) and sum(flags) >= _LEAST_RIGHT_TO_LEFT_SHARE * len(flags)
