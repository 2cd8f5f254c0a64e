"""One cut as a reviewer or an auditor reads it: the fate of each line, whichever cut first took its item."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Self

from eviction_planner.core.fates.shown import pieces_of
from eviction_planner.core.fates.trail import Trail
from eviction_planner.prompts.checkpoint import checkpoint_text
from eviction_planner.schemas.cuts import Cut, CutRecord
from eviction_planner.schemas.digest import Checkpoint, Passage, position_of
from eviction_planner.schemas.fates import Piece
from eviction_planner.schemas.reviews import EarlierItem, SideEffects
from eviction_planner.store.database import Store


class Account:
    """Of a cut or a continuation, proposed or logged."""

    def __init__(self, store: Store, record: CutRecord) -> None:
        self.stage = stage = Trail.through(store, record).stages[-1]
        self._known = [*record.passages, *stage.quoted_before, *stage.layout.digest.excerpts]

    @classmethod
    def of_logged(cls, store: Store, cut: Cut) -> Self:
        cut_ids = store.branch(cut.task_id, cut.id)
        removed = {event.item_id for event in cut.events if event.action != "kept"}
        record = CutRecord.model_construct(
            cut=cut,
            fingerprint=store.fingerprint(cut.id),
            layout=store.layout(cut.id),
            messages=store.messages_added(cut.id),
            passages=tuple(each for each in store.blocks(cut_ids) if each.item_id in removed),
        )
        return cls(store, record)

    @cached_property
    def pieces(self) -> dict[str, tuple[Piece, ...]]:
        """By item id. An item that stays whole has none, unless the digest quotes it."""
        grouped = defaultdict[str, list[Piece]](list)
        for piece in self.stage.pieces(self._known):
            grouped[piece.passage.item_id].append(piece)
        return {item_id: tuple(pieces) for item_id, pieces in grouped.items()}

    @property
    def earlier(self) -> tuple[EarlierItem, ...]:
        gone = sorted(self.pieces.keys() - {event.item_id for event in self.stage.cut.events}, key=position_of)
        return tuple(EarlierItem(item_id=item_id, pieces=self.pieces[item_id]) for item_id in gone)

    @property
    def checkpoint_lost(self) -> tuple[str, ...]:
        previous = self.stage.previous
        return _dropped(previous.layout.digest.checkpoint if previous else None, self.stage.layout.digest.checkpoint)

    @cached_property
    def sent_text(self) -> str:
        stage = self.stage
        texts = [text for each in stage.after for text in each.own_texts + each.quoting_texts]
        return "\n".join([*texts, *(each.text for each in stage.layout.digest.excerpts)])

    def side_effects(self, proposed: Self, named_ids: Collection[str], named_lines: list[Passage]) -> SideEffects:
        """What differs from the proposal, beside the items and lines that a reviewer named."""
        known = [each for each in (*self._known, *proposed._known) if each.item_id not in named_ids]
        ours, theirs = self.stage.shown(known), proposed.stage.shown(known)
        theirs = theirs._replace(quoted=[*theirs.quoted, *named_lines])
        lost, gained = (
            tuple(passage for passage, fate in pieces_of(known, *sides) if fate == "leaves" and passage.text.strip())
            for sides in ((theirs, ours), (ours, theirs))
        )
        checkpoints = (each.stage.layout.digest.checkpoint for each in (proposed, self))
        return SideEffects(lost=lost, gained=gained, checkpoint_lost=_dropped(*checkpoints))


def _dropped(old: Checkpoint | None, new: Checkpoint | None) -> tuple[str, ...]:
    before, after = (checkpoint_text(each or Checkpoint()).splitlines() for each in (old, new))
    return tuple(line.removeprefix("- ") for line in before if line.startswith("- ") and line not in after)
