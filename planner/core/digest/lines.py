"""Splits text into the smallest pieces that can be read alone: lines, or the sentences and members of long lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from eviction_planner.schemas.digest import Passage

# JSON inside a string has its quotes and line breaks escaped, once for each level. Every repeat is bounded, so that
# no text makes a match slow.
_QUOTE = r"""\\{0,8}["']"""
_KEY = rf"""{_QUOTE}([^"'\n\\]{{1,60}}){_QUOTE}:"""
_SPACE = r"(?:\s|\\{1,8}n){0,80}+"
_BREAK = r"\n|\Z|\\{1,8}n"

# A value means little without a few words around it, so a line of fewer than five runs on into the next.
_FIVE_WORDS = r"(?>(?:[^\w\\]{1,80}+|\\{1,8}+[nrt]?){0,20}+(?:\w(?a:[\w./:@-]{0,200}+)[^\W\0-\x7f]{0,3}+|.)){5}"
_ENDINGS = (
    r"[^\n\\]{0,160}+(?:\n|\Z)",
    rf"[^\n]{{0,160}}?(?:{_BREAK})",
    rf"[^\n]{{0,300}}?(?:(?<=[.!?]) (?![a-z])|(?<=[。！？])|, ?(?={_KEY}|\w{{1,40}}=)|{_BREAK})",
    r"[^\n]{0,160}[,;、，] ?(?!\d)",
    r"[^\n]{0,300} ",
    r".{0,300}",
)
"""Where a line ends, best first: at a line break, a sentence or a member, a clause, a word, or anywhere."""
_LINE = re.compile(f"{_FIVE_WORDS}(?:{'|'.join(_ENDINGS)})", re.DOTALL)
_BETWEEN_RECORDS = re.compile(rf"\}}\]?,(?: |\n|\\{{1,8}}n)?(?={_SPACE}(?:{_KEY} ?\[?)?\{{)")
_AFTER_A_RECORD = re.compile(rf"{_BETWEEN_RECORDS.pattern}|\}}\], ?(?={_KEY})")
_SHORTEST_RECORD_CHARACTERS, _WHOLE_RECORD_CHARACTERS = 50, 200
_ENDS_A_RECORD = re.compile(r".*\}.{0,2}")
MOST_HEADINGS = 4
_MOST_LEVELS = 2
_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 3_000, 12
_MOST_CHARACTERS_A_MEMBER = 60
_DELIMITERS = (",", "\t", "|", ";", "  ")
_NAME = r"\"?[^\W\d](?:[\w#%/().-]| (?! )){0,30}+\"?"
_HEADER = re.compile(
    rf"[ |]{{0,9}}+(?:{_NAME} {{0,40}}+(?:[,;](?! )|[\t|] {{0,40}}+|(?<=  ))){{2,200}}+(?:{_NAME})?[ |\r]{{0,40}}+"
)
"""Three or more short names with no figure among them."""
_CODE_LINE = re.compile(r"\n(?:[ \t+-][ \t]*+(?![-\"'{}\[\]])\S|\d+[\t→:-])")
_BRACE = re.compile(rf"\{{(?:{_SPACE}{_KEY})?|\}}")
_ID_KEY = re.compile(rf"""[dD](?<=[iI].)(?:(?<=[_"']id)|(?<=I.)|(?<=uuid)){_QUOTE}:""")


def spans(text: str, least_characters: int) -> Iterator[tuple[int, int]]:
    """A small record is one span. No span crosses into the next record, and last words join the span before them."""
    start = 0
    while start < len(text):
        between = _AFTER_A_RECORD.search(text, start + max(least_characters, _SHORTEST_RECORD_CHARACTERS))
        limit = between.end() if between else len(text)
        end = start
        is_record = limit - start <= _WHOLE_RECORD_CHARACTERS and _ENDS_A_RECORD.fullmatch(text, start, limit)
        while not is_record and (line := _LINE.match(text, end + least_characters, limit)):
            if end > start:
                yield start, end
            start, end = end, line.end()
        yield start, limit
        start = limit


@dataclass(slots=True)
class _Record:
    first_key: str | None
    opening: int
    parent: _Record | None
    is_whole_text: bool
    named_by: int | None = None
    """The line that holds its id."""

    def headings(self) -> list[int]:
        headings: list[int] = []
        record: _Record | None = self
        while record and len(headings) < _MOST_LEVELS:
            if record.named_by is not None:
                return [*headings, record.opening, record.named_by]
            headings += [] if record.is_whole_text else [record.opening]
            record = record.parent
        return headings


def from_a_record(passage: Passage) -> Passage:
    """A chunk of the archive may begin inside a record, whose values would then stand without its identity."""
    if passage.start == 0 or not is_records(passage):
        return passage
    between = _BETWEEN_RECORDS.search(passage.text)
    return passage.part(between.end() if between else len(passage.text), len(passage.text))


def is_records(passage: Passage) -> bool:
    """Whether it is a result in JSON, or much like it."""
    text = passage.text
    return passage.voice == "result" and has_keys(text) and text.count(":") * _MOST_CHARACTERS_A_MEMBER > len(text)


def headers(lines: Sequence[str]) -> dict[int, list[int]]:
    """For the rows of a table, the line that names its columns."""
    found: dict[int, list[int]] = {}
    header, delimiter, columns = 0, "", 0
    for index, line in enumerate(lines):
        rows = line.strip("\n").split("\n")
        if columns and any(_columns(row, delimiter) >= columns for row in rows):
            found[index] = [header]
            continue
        columns = 0
        for row in (row for row in rows if _HEADER.fullmatch(row)):
            delimiter = max(_DELIMITERS, key=lambda each: _columns(row, each))
            header, columns = index, _columns(row, delimiter)
    return found


def has_header(text: str) -> bool:
    return any(_HEADER.fullmatch(row) for row in text[:_SAMPLE_CHARACTERS].split("\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS])


def _columns(row: str, delimiter: str) -> int:
    return len([cell for cell in row.strip().split(delimiter) if cell or delimiter != "  "])


def is_code(text: str) -> bool:
    """Whether many of its first lines are indented or numbered, so that one means little without its neighbours."""
    sample = text[:_SAMPLE_CHARACTERS].replace("\\n", "\n").replace("\\t", "\t")
    return 3 * len(_CODE_LINE.findall(sample)) > sample.count("\n") > 3


def has_keys(text: str) -> bool:
    return '":' in text or "':" in text


def headings(lines: Sequence[str], *, from_start: bool) -> dict[int, list[int]]:
    """For the lines of one block that begin inside a JSON object, the lines that say what they are part of.

    Those go out to the nearest record that has an id. `from_start` says that the first line opens the block.
    """
    opened: list[_Record] = []
    inside: dict[int, _Record] = {}
    for index, line in enumerate(lines):
        if opened and opened[-1].first_key:
            inside[index] = opened[-1]
        for brace in _BRACE.finditer(line) if "{" in line or "}" in line else ():
            # Excerpts may lack the end of a record, which shows when its sibling opens.
            if opened and (brace[0] == "}" or (brace[1] and brace[1] == opened[-1].first_key)):
                opened.pop()
            if brace[0] != "}":
                is_whole_text = from_start and index + brace.start() == 0
                opened.append(_Record(brace[1], index, opened[-1] if opened else None, is_whole_text))
        unnamed = [record for record in (inside.get(index), *opened[-1:]) if record and record.named_by is None]
        if unnamed and _ID_KEY.search(line):
            for record in unnamed:
                record.named_by = index
    found: dict[int, list[int]] = {}
    for index, record in inside.items():  # a line that opens one record may begin inside another
        own = record.headings()
        found[index] = [*dict.fromkeys([*own, *(line for each in own for line in found.get(each, ()))])][:MOST_HEADINGS]
    return found
