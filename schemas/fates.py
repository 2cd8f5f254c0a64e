"""What became of a history's text at one cut."""

import re
from typing import Literal, NamedTuple

from eviction_planner.schemas.digest import Passage

Fate = Literal["stays", "quoted", "leaves", "gone"]
"""In its own message; in the digest; in the request before this cut and not after it; lost at an earlier cut."""


Risk = Literal["watched", "person", "correction", "change"]
"""It has one of `watch_words`; a person wrote it; it corrects something; it is a change that would leave no trace."""

LINE_ID = re.compile(r"(m[0-9]{1,9}):([0-9]{1,9}):([0-9]{1,12})-([0-9]{1,12})")


class Piece(NamedTuple):
    """A run of one block's text that shares a fate."""

    passage: Passage
    fate: Fate


def line_id_of(passage: Passage) -> str:
    """By which a reviewer keeps it, such as `m12:2:140-188`: the item, the block, and the characters."""
    return f"{passage.item_id}:{passage.block}:{passage.start}-{passage.end}"


def part_named(line_id: str, passage: Passage) -> Passage | None:
    """As much of that line as the passage holds."""
    item_id, block, start, end = re.split("[:-]", line_id)
    first, last = max(int(start), passage.start), min(int(end), passage.end)
    is_inside = (passage.item_id, passage.block) == (item_id, int(block)) and first < last
    return passage.part(first - passage.start, last - passage.start) if is_inside else None


class AtRisk(NamedTuple):
    """A line that leaves, and that a reviewer should see first."""

    risk: Risk
    item_id: str
    line: Passage
