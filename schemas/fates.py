"""What became of a history's text at one cut."""

from typing import Literal, NamedTuple

from eviction_planner.schemas.digest import Passage

Fate = Literal["stays", "quoted", "leaves", "gone"]
"""In its own message; in the digest; in the request before this cut and not after it; lost at an earlier cut."""


class Piece(NamedTuple):
    """A run of one block's text that shares a fate."""

    passage: Passage
    fate: Fate


def line_id_of(passage: Passage) -> str:
    """By which a reviewer keeps it, such as `m12:2:140-188`: the item, the block, and the characters."""
    return f"{passage.item_id}:{passage.block}:{passage.start}-{passage.end}"
