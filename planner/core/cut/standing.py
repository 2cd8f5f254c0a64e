"""Folds a reviewer's edits into the decisions that stand, and takes what is evicted out of a cut's inputs."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from eviction_planner.core.cut.edits import Edits
from eviction_planner.core.digest.candidates import merged
from eviction_planner.core.digest.rendering import items_in
from eviction_planner.core.inventory.cut_input import CutInput
from eviction_planner.core.scoring.session import ScorerResults
from eviction_planner.schemas.cuts import Standing
from eviction_planner.schemas.digest import Checkpoint, Digest, Passage
from eviction_planner.schemas.errors import InvalidDecision
from eviction_planner.schemas.fates import LINE_ID, line_id_of, part_named

_TERM = re.compile(r"[\u3040-\u9fff]|[^\W_]+(?:[.-]\d+)*")
"""A word, or a number with its parts. In scripts without spaces, a character."""


class Edited(NamedTuple):
    cut_input: CutInput
    results: ScorerResults
    edits: Edits
    """Only of items that are still in the request."""


def edited(cut_input: CutInput, results: ScorerResults, edits: Edits) -> Edited:
    """Keep holds all that the request shows of an item, and Evict leaves nothing of it.

    For an item that carries a record of the digest, either also goes for the lines in that record.
    """
    if not edits:
        return Edited(cut_input, results, edits)
    conditions, live = cut_input.conditions, {item.item_id for item in cut_input.items}
    texts = [*edits.archived, *(passage for item in cut_input.items for passage in item.passages)]
    lines = {name: _line(name, texts) for name in edits.keep if LINE_ID.fullmatch(name)}
    edits.check(cut_input.items, {*lines, *(each.item_id for each in edits.archived)})
    edits.check_lifts(ids_of(conditions.standing))
    carried = carried_by(cut_input)
    keep = {*edits.keep, *(item_id for name in edits.keep for item_id in carried.get(name, ()))} - {*edits.evict}
    evict = {*edits.evict, *(item_id for name in edits.evict for item_id in carried.get(name, ()))} - {*edits.keep}
    standing = _folded(conditions.standing, keep, evict, lines.values(), edits)
    scrubber = _Scrubber(evict, [*texts, *conditions.digest.carried.excerpts])
    conditions = conditions.model_copy(update={"standing": standing, "digest": scrubber.digest(conditions.digest)})
    proposed = [each for each in edits.proposed if each.item_id not in evict and not _is_lifted(each, edits.lift)]
    edits_digest = bool(lines or edits.lift) or any(each.item_id in keep | evict for each in edits.quoted)
    return Edited(
        replace(cut_input, conditions=conditions, edits_digest=edits_digest),
        results.model_copy(update={"checkpoint": scrubber.checkpoint(results.checkpoint)}),
        Edits(sorted(live.intersection(edits.keep)), sorted(live.intersection(edits.evict)), proposed=proposed),
    )


def ids_of(standing: Standing) -> list[str]:
    """By which each decision is lifted. An item's id also lifts its kept lines."""
    lines = (name for each in standing.lines for name in (line_id_of(each), each.item_id))
    return [*standing.keep, *standing.evict, *lines]


def carried_by(cut_input: CutInput) -> dict[str, tuple[str, ...]]:
    """For each item that carries a record of the digest, the ids of the items in that record."""
    return {
        item.item_id: items_in(
            text
            for each in item.messages
            if each.change in ("carrier", "inserted")
            for text in (each.message.text * (each.change == "inserted"), *(one.text for one in each.message.results))
        )
        for item in cut_input.items
        if item.carries_digest
    }


def _folded(old: Standing, keep: set[str], evict: set[str], lines: Iterable[Passage], edits: Edits) -> Standing:
    """Without the items that are newly kept. They come on top of the proposal, so that they displace nothing."""
    barred = {*old.evict}.difference(edits.lift, keep) | evict
    named = [*lines]
    for line in (each for each in named if each.item_id in barred):
        raise InvalidDecision(f"A line of {line.item_id} cannot be kept while {line.item_id} is evicted.")
    held = [each for each in old.lines if not _is_lifted(each, edits.lift)]
    held += [*named, *merged(each for each in edits.quoted if each.item_id in keep)]
    return Standing(
        keep=tuple(each for each in old.keep if each not in barred and each not in edits.lift),
        lines=tuple(sorted({each for each in held if each.item_id not in barred})),
        evict=tuple(sorted(barred)),
    )


def _is_lifted(line: Passage, lift: Collection[str]) -> bool:
    return line.item_id in lift or line_id_of(line) in lift


def _line(name: str, blocks: Iterable[Passage]) -> Passage:
    for block in blocks:
        if (line := part_named(name, block)) and line_id_of(line) == name:
            return line
    raise InvalidDecision(f"There is no line {name!r} in this review.")


class _Scrubber:
    """No model is asked again, so a checkpoint loses each statement with a term that only evicted text holds."""

    def __init__(self, evicted: Collection[str], texts: Collection[Passage]) -> None:
        self._evicted = evicted
        theirs = _terms(each.text for each in texts if each.item_id in evicted)
        others = _terms(each.text for each in texts if evicted and each.item_id not in evicted)
        self._telling = (theirs - others).union(evicted)

    def checkpoint(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
        if checkpoint is None or not self._evicted:
            return checkpoint
        plain = checkpoint.model_dump()
        state = {name: [*filter(self._is_clean, entries)] for name, entries in plain["state_checkpoint"].items()}
        summaries = [*filter(self._is_clean, plain["summaries"])]
        scrubbed = Checkpoint.model_validate({"summaries": summaries, "state_checkpoint": state})
        return None if scrubbed == Checkpoint() else scrubbed

    def _is_clean(self, entry: str | dict[str, str]) -> bool:
        return self._telling.isdisjoint(_terms([entry] if isinstance(entry, str) else entry.values()))

    def digest(self, digest: Digest) -> Digest:
        entries = tuple(each for each in digest.spine.entries if each.passages[0].item_id not in self._evicted)
        update = {
            "spine": digest.spine.model_copy(update={"entries": entries}),
            "excerpts": tuple(each for each in digest.excerpts if each.item_id not in self._evicted),
            "checkpoint": self.checkpoint(digest.checkpoint),
            "unsqueezed": digest.unsqueezed and self.digest(digest.unsqueezed),
        }
        return digest.model_copy(update=update)


def _terms(texts: Iterable[str]) -> set[str]:
    return {term for text in texts for term in _TERM.findall(text.replace("\\n", " ").casefold())}
