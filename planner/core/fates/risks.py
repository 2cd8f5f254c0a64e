"""Of all the lines that a cut loses, those that a reviewer should see first."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import get_args

from eviction_planner.core.digest.cues import CORRECTING
from eviction_planner.core.digest.lines import is_code, spans
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.fates import AtRisk, Piece, Risk

_CORRECTING = re.compile(rf"\b(?:{'|'.join(sorted(CORRECTING))})\b")
_FIGURE = re.compile(r"\s[$€£]?\d")


def lines_of(passage: Passage) -> list[Passage]:
    """As the digest splits it."""
    return [passage.part(start, end) for start, end in spans(passage.text, 0)]


def at_risk(
    pieces: Mapping[str, Sequence[Piece]], changes: Collection[str], watch_words: Collection[str], sent_text: str
) -> tuple[AtRisk, ...]:
    """By kind of risk, and then in order. `changes` are the ids of the items that changed something.

    A line is not at risk if the request holds the same words elsewhere.
    """
    watched = re.compile("|".join(map(re.escape, watch_words)) or "(?!)", re.IGNORECASE)
    found: dict[str, AtRisk] = {}
    for item_id, own in pieces.items():
        for risk, line in _risks(own, item_id in changes, watched):
            if (text := line.text.strip()) and text not in found and text not in sent_text:
                found[text] = AtRisk(risk, item_id, line)
    return tuple(sorted(found.values(), key=lambda each: get_args(Risk).index(each.risk)))


def _risks(pieces: Sequence[Piece], is_change: bool, watched: re.Pattern[str]) -> Iterator[tuple[Risk, Passage]]:
    is_untraced = is_change and not any(each.voice == "call" and fate in ("stays", "quoted") for each, fate in pieces)
    for passage in (passage for passage, fate in pieces if fate == "leaves"):
        is_person, opens_change = passage.voice == "user", is_untraced and passage.voice == "call" and not passage.start
        may_correct = passage.voice == "result" and _CORRECTING.search(passage.text) and not is_code(passage.text)
        if not (is_person or opens_change or may_correct or watched.search(passage.text)):
            continue
        for line in lines_of(passage):
            if watched.search(line.text):
                yield "watched", line
            elif is_person:
                yield "person", line
            elif may_correct and _CORRECTING.search(line.text) and _FIGURE.search(line.text):
                yield "correction", line
            elif opens_change and not line.start:
                yield "change", line
