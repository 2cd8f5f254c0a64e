"""Shares the room out: IMMUTABLE content, the newest round, people, the spine, what is protected, the best items."""

from dataclasses import dataclass

from eviction_planner.core.cut import reshape
from eviction_planner.core.cut.carrier import Carriers, carriers_for
from eviction_planner.core.cut.edits import NO_EDITS, Edits
from eviction_planner.core.cut.kept import KeptItems
from eviction_planner.core.cut.people import People
from eviction_planner.core.cut.room import Room
from eviction_planner.core.digest.spine import SpineDraft
from eviction_planner.core.inventory.conversation import exchanges, opening_characters
from eviction_planner.core.inventory.item import Item
from eviction_planner.core.scoring.order import best_first, may_stay_whole
from eviction_planner.schemas.errors import InvalidDecision
from eviction_planner.schemas.plan import Scoring

# Shares of the room, which is what IMMUTABLE content leaves under the high mark.
_SHORTENED_SHARE = 0.32
"""What stays of a newest round that cannot stay whole."""
_OLDER_SHARE = 0.1
"""The least that older content gets beside a large newest round."""
_ALL_PEOPLE_SHARE = 0.7
"""The most that a person's turns may take, past the low mark, if that lets them all stay."""
_FULLEST_SHARE = 0.7
"""Beside protected content, the digest takes a cut past the low mark only so far."""
_LEAST_DIGEST_SHARE = 0.4
"""Of what a cut keeps, the part that errors and lists of actions must leave to the digest."""

_PEOPLE_SHARE = 0.7
"""Of what a cut keeps, the most for a person's turns when some must leave."""
_WHOLE_SHARE = 0.3
"""Of what is free after the protected items, the most that goes to whole items and not to the digest's lines."""
_LATE_SHARE = 0.5
"""Of what is free after the protected items and the spine, the most for items that the scorer has not seen."""
_PLANS_SHARE = 0.25
"""Of what a cut keeps, the most for replies that stay whole."""
_SQUEEZED_SHARE = 0.5
"""Of what a cut keeps. A digest with less room than this is also kept unsent at full size."""
_SENDABLE_SHARE = 0.25
_CARRIER_TOKENS = 80

_PROTECTIONS = {
    "pinned": "it came with a pinned message",
    "pending_call": "it came with a call that awaits its result",
    "referred_to": "protected: the newest result points back to it",
    "loaded_tools": "protected: it loaded tools that are in use",
    "pending_actions": "protected: the latest list of pending actions",
    "unresolved_error": "protected: an unresolved error",
    "latest_notice": "protected: the harness's latest notice of its kind",
}


@dataclass(frozen=True)
class Allocation:
    """What stays in place, and the room that this leaves to the digest and the calls that carry it."""

    room: Room
    kept: KeptItems
    leaving: list[Item]
    """The items that lose something, of which the digest may keep lines."""
    spine: SpineDraft
    carriers: Carriers
    digest_tokens: int
    """The lines that reviewers kept come on top of it."""
    edits: Edits

    @property
    def carried_tokens(self) -> int:
        """The size of the digest that the next cut starts from."""
        keep_tokens = self.room.keep_tokens
        squeezed = self.room.cut_input.is_token_cut and self.digest_tokens < _SQUEEZED_SHARE * keep_tokens
        return keep_tokens if squeezed else self.digest_tokens

    @property
    def checkpoint_room_tokens(self) -> int:
        """A checkpoint is written to be sent now. Only if next to nothing can be, it is written for the next cut."""
        sendable = self.digest_tokens >= _SENDABLE_SHARE * self.carried_tokens
        return self.digest_tokens - self.carriers.overhead_tokens if sendable else self.carried_tokens


def allocate(room: Room, scoring: Scoring, edits: Edits = NO_EDITS) -> Allocation:
    sharing = _Sharing(room, scoring)
    free_tokens = sharing.share_out() if room.cut_input.is_token_cut else sharing.keep_the_rest()
    sharing.edit(edits)
    kept, spine = sharing.kept, sharing.spine_draft()
    carriers = carriers_for(kept, spine.whole, free_tokens) if room.moves_digest else Carriers(kept, [])
    return Allocation(room, kept, sharing.leaving(), spine, carriers, free_tokens if carriers.all else 0, edits)


class _Sharing:
    def __init__(self, room: Room, scoring: Scoring) -> None:
        self._room, self._scoring, self.cut_input = room, scoring, room.cut_input
        self.kept = room.floor.copy()

    def leaving(self) -> list[Item]:
        kept = self.kept

        def loses_something(item: Item) -> bool:
            if item not in kept.stays:
                return True
            is_clipped = any(each.change == "shortened" for each in kept.stays[item]) and "newest" not in item.tags
            return (kept.is_calls_only(item) and not kept.is_whole(item)) or (is_clipped and not item.outputs)

        return [item for item in self.cut_input.items if item not in kept.struck and loses_something(item)]

    def spine_draft(self) -> SpineDraft:
        return self.cut_input.spine_draft(self.leaving(), self.kept.stays, self._room.keep_tokens)

    def share_out(self) -> int:
        """Returns the room for the digest and the calls that carry it."""
        kept, room, guidance = self.kept, self._room, self._scoring.guidance
        asked = exchanges(self.cut_input.items)
        kept.opening_characters = opening_characters(asked, room.keep_tokens)
        people = People(kept, asked)
        top_tokens = room.limits.limit_tokens if room.newest_is_large else room.floor.tokens + room.tokens
        self._keep_newest(spare_tokens=int(self._people_tokens(people)) if room.newest_is_large else 0)

        older_tokens = min(_OLDER_SHARE * room.tokens, room.keep_tokens)
        low_tokens = min(max(room.floor.tokens + room.keep_tokens, kept.tokens + older_tokens), top_tokens)
        people.keep(min(kept.tokens + self._people_tokens(people), top_tokens))
        spine_tokens = min(self.spine_draft().wanted_tokens + _CARRIER_TOKENS, room.keep_tokens)
        headroom_tokens = room.floor.tokens + _FULLEST_SHARE * room.tokens - kept.tokens
        least_tokens = max(
            min(max(_LEAST_DIGEST_SHARE * room.keep_tokens, spine_tokens), headroom_tokens), older_tokens / 2
        )
        # A large newest round leaves at the next cut, and is no reason to lose what is protected for good.
        protected_tokens = (top_tokens if room.newest_is_large else low_tokens) - least_tokens
        people.keep_plans(min(kept.tokens + _PLANS_SHARE * room.keep_tokens, protected_tokens))
        if self._keep_protected(protected_tokens):
            if guidance.late_from is not None:
                self._keep_late(
                    guidance.late_from, kept.tokens + _LATE_SHARE * (low_tokens - kept.tokens - spine_tokens)
                )
            whole_tokens = _WHOLE_SHARE * (low_tokens - kept.tokens - max(guidance.lines_first_tokens, spine_tokens))
            (self._keep_latest if guidance.by_age else self._keep_best)(kept.tokens + whole_tokens)
        return int(min(max(low_tokens - kept.tokens, least_tokens), top_tokens - kept.tokens))

    def _people_tokens(self, people: People) -> float:
        """Going past the low mark is worth it only to keep them all. Else each cut would be as shallow as the last."""
        tokens = people.tokens()
        return tokens if tokens <= _ALL_PEOPLE_SHARE * self._room.tokens else _PEOPLE_SHARE * self._room.keep_tokens

    def keep_the_rest(self) -> int:
        """For a batch. Returns the room for the digest."""
        kept = self.kept
        for item in self.cut_input.items:
            if item not in kept.batch.leaving and not (item.carries_digest and self._room.moves_digest):
                kept.hold(item, kept.batch.whole[item], self._room.floor.rules.get(item, "not in the batch"))
        wanted_tokens = max(self._old_digest_tokens(), int(_LEAST_DIGEST_SHARE * self._room.keep_tokens))
        return min(wanted_tokens, self._room.limits.limit_tokens - kept.tokens)

    def _old_digest_tokens(self) -> int:
        carriers = [each for item in self.cut_input.items if item.carries_digest for each in item.messages]
        return self.cut_input.tokens(carriers + self.cut_input.lone_digest)

    def _keep_newest(self, spare_tokens: int) -> None:
        """A large one is shortened to leave `spare_tokens` for a person's turns, which could never come back."""
        kept, limit_tokens = self.kept, self._room.limits.limit_tokens
        for item in self._room.newest:
            if any(self._keep_or_shorten(item, within) for within in (limit_tokens - spare_tokens, limit_tokens)):
                continue
            if item.source_type == "user" and item is self._room.newest[0]:
                raise kept.cannot_fit("the newest turn has no room", [*kept.stays, *item.needs, item])
            if item.outputs and kept.tokens + kept.price_tokens(item, kept.calls_only(item)) <= limit_tokens:
                kept.hold(item, kept.calls_only(item), "protected, but there was room only for its calls")
            kept.rules.setdefault(item, "protected, but too large for the window even when shortened")

    def _keep_or_shorten(self, item: Item, within_tokens: int) -> bool:
        kept = self.kept
        if kept.keep(item, within_tokens, "protected: the newest round"):
            return True
        free_tokens = within_tokens - kept.tokens - kept.price_tokens(item, [])
        sizes = (min(int(_SHORTENED_SHARE * self._room.tokens), free_tokens), free_tokens)
        forms = (reshape.shortened(self.cut_input, item, kept.whole(item), size) for size in sizes)
        if item not in kept.batch.leaving and (form := next(filter(None, forms), None)):
            kept.hold(item, form, "protected, but too large to stay whole: both ends stay")
            return True
        return False

    def _keep_protected(self, within_tokens: float) -> bool:
        """Returns whether all that is protected stays. If not, nothing that is unprotected stays whole."""
        kept = self.kept
        waiting = [item for item in reversed(self.cut_input.items) if item.tags and "newest" not in item.tags]
        for tag, rule in _PROTECTIONS.items():
            for item in (item for item in waiting if tag in item.tags and not kept.is_whole(item)):
                kept.keep(item, within_tokens, rule)
        missing = [item for item in waiting if item.protected and item not in kept.stays]
        kept.rules.update(dict.fromkeys(missing, "protected, but there was no room for it"))
        return not missing and all(
            kept.is_whole(item) for item in waiting if "person" in item.tags and not item.outputs
        )

    def _optional(self) -> list[Item]:
        items = self.cut_input.items
        return [
            item
            for item in items
            if not (
                item.carries_digest
                or (item.tags and item.source_type == "user")
                or "newest" in item.tags
                or self.kept.is_whole(item)
            )
        ]

    def _keep_latest(self, within_tokens: float) -> None:
        for item in reversed(self._optional()):
            if not self.kept.keep(item, within_tokens, "oldest first: among the latest that fit"):
                break

    def _keep_late(self, late_from: int, within_tokens: float) -> None:
        for item in reversed(self._optional()):
            if item.position >= late_from:
                self.kept.keep(item, within_tokens, "it came after the scorer began, so no checkpoint tells of it")

    def _keep_best(self, within_tokens: float) -> None:
        settings, scores = self.cut_input.settings, self._scoring.scores
        for item in best_first(self._optional(), scores):
            if scores[item.item_id].score < settings.eviction_threshold:
                self.kept.rules.setdefault(item, "under the eviction threshold")
            elif not may_stay_whole(scores[item.item_id], settings):
                self.kept.rules.setdefault(item, "between the thresholds")
            elif not self.kept.keep(item, within_tokens, "above the preservation threshold"):
                self.kept.rules.setdefault(item, "above the preservation threshold, but no room to stay whole")

    def edit(self, edits: Edits) -> None:
        """A reviewer's edits change the items that they name, and what those need, but no others."""
        kept, items = self.kept, {item.item_id: item for item in self.cut_input.items}
        keep, evict = edits.keep, edits.evict
        kept.edited.update(items[item_id] for item_id in (*keep, *evict))
        for item in (items[item_id] for item_id in evict):
            kept.strike(item, "a reviewer evicted it")
        for item in (items[item_id] for item_id in keep):
            form = kept.whole(item) if self._room.moves_digest else kept.batch.whole[item]
            kept.hold(item, form, "a reviewer kept it")
        for item in kept.stays:
            for needed in item.needs:
                if needed.item_id in evict:
                    raise InvalidDecision(f"{needed.item_id} cannot leave while {item.item_id} stays beside it.")
