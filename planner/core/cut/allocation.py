"""Shares the room out: IMMUTABLE content, the newest round, what is protected, the best items, then the digest."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from eviction_planner.core.cut import reshape
from eviction_planner.core.cut.carrier import Carrier, carrier_for
from eviction_planner.core.cut.edits import NO_EDITS, Edits
from eviction_planner.core.cut.kept import KeptItems
from eviction_planner.core.cut.room import Room
from eviction_planner.core.inventory.item import Item
from eviction_planner.core.scoring.order import best_first, may_stay_whole
from eviction_planner.schemas.errors import InvalidDecision
from eviction_planner.schemas.plan import ItemScore, Scoring

# Shares of the room, which is what IMMUTABLE content leaves under the high mark.
_SHORTENED_SHARE = 0.32
"""What stays of a newest round that cannot stay whole."""
_OLDER_SHARE = 0.1
"""The least that older content gets beside a large newest round."""
_PEOPLE_SHARE = 0.7
"""The most that a person's turns may take, past the low mark, if that lets them all stay."""
_FULLEST_SHARE = 0.7
"""Beside protected content, the digest takes a cut past the low mark only so far."""
_LEAST_DIGEST_SHARE = 0.4
"""Of what a cut keeps, the part that errors and lists of actions must leave to the digest."""

_WHOLE_SHARE = 0.3
"""Of what is free after the protected items, the most that goes to whole items and not to the digest's lines."""
_BARE_REPLY_CHARACTERS = 25
_SQUEEZED_SHARE = 0.5
"""Of what a cut keeps. A digest with less room than this is also kept unsent at full size."""
_SENDABLE_SHARE = 0.25

_PROTECTIONS = {
    "pinned": "it came with a pinned message",
    "pending_call": "it came with a call that awaits its result",
    "pending_actions": "protected: the latest list of pending actions",
    "unresolved_error": "protected: an unresolved error",
}


@dataclass(frozen=True)
class Allocation:
    """What stays in place, and the room that this leaves to the digest."""

    room: Room
    kept: KeptItems
    carrier: Carrier | None
    digest_tokens: int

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
        return self.digest_tokens if sendable else self.carried_tokens

    @cached_property
    def leaving(self) -> list[Item]:
        """The items whose lines the digest may keep."""
        kept = self.kept
        return [
            item
            for item in self.room.cut_input.items
            if item not in kept.stays or (kept.is_calls_only(item) and not kept.is_whole(item))
            if item not in kept.struck
        ]


def allocate(room: Room, scoring: Scoring, edits: Edits = NO_EDITS) -> Allocation:
    sharing = _Sharing(room, scoring)
    free_tokens = sharing.share_out() if room.cut_input.is_token_cut else sharing.keep_the_rest()
    sharing.edit(edits)
    carrier = carrier_for(sharing.kept) if room.moves_digest else None
    return Allocation(room, sharing.kept, carrier, free_tokens - carrier.overhead_tokens if carrier else 0)


class _Sharing:
    def __init__(self, room: Room, scoring: Scoring) -> None:
        self._room, self._scoring, self.cut_input = room, scoring, room.cut_input
        self.kept = room.floor.copy()

    def share_out(self) -> int:
        """Returns the room for the digest and the call that carries it."""
        kept, room_tokens, guidance = self.kept, self._room.tokens, self._scoring.guidance
        older = [item for item in reversed(self.cut_input.items) if item.tags and "newest" not in item.tags]
        people = [item for item in older if "person" in item.tags]
        people_tokens: float = kept.price_of_all_tokens({item: kept.calls_only(item) for item in people})
        # Going past the low mark is worth it only to keep them all. Else each cut would be as shallow as the last.
        if people_tokens > _PEOPLE_SHARE * room_tokens:
            people_tokens = _PEOPLE_SHARE * self._room.keep_tokens
        small = not self._room.newest_is_large
        top_tokens = self._room.floor.tokens + room_tokens if small else self._room.limits.limit_tokens
        self._keep_newest(spare_tokens=0 if small else int(people_tokens))

        older_tokens = min(_OLDER_SHARE * room_tokens, self._room.keep_tokens)
        low_tokens = min(max(self._room.floor.tokens + self._room.keep_tokens, kept.tokens + older_tokens), top_tokens)
        self._keep_people(people, min(kept.tokens + people_tokens, top_tokens))
        headroom_tokens = self._room.floor.tokens + _FULLEST_SHARE * room_tokens - kept.tokens
        least_digest_tokens = max(min(_LEAST_DIGEST_SHARE * self._room.keep_tokens, headroom_tokens), older_tokens / 2)
        # A large newest round leaves at the next cut, and is no reason to lose what is protected for good.
        if self._keep_protected(older, (low_tokens if small else top_tokens) - least_digest_tokens):
            if guidance.by_age:
                self._keep_latest(low_tokens - self._old_digest_tokens())
            else:
                free_tokens = low_tokens - kept.tokens - guidance.lines_first_tokens
                self._keep_best(kept.tokens + _WHOLE_SHARE * free_tokens)
        digest_tokens = max(low_tokens - kept.tokens, least_digest_tokens)
        return int(min(digest_tokens, top_tokens - kept.tokens))

    def keep_the_rest(self) -> int:
        """For a batch. Returns the room for the digest."""
        kept = self.kept
        for item in self.cut_input.items:
            if item not in kept.batch.leaving and not (item.carries_digest and self._room.moves_digest):
                kept.hold(item, kept.batch.whole[item], "IMMUTABLE" if item.immutable else "not in the batch")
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

    def _keep_people(self, people: list[Item], within_tokens: float) -> None:
        """The latest first, then what reads as a constraint, then the best for their size."""
        kept = self.kept
        ranked = sorted(people[1:], key=lambda item: self._person_rank(item, self._scoring.scores[item.item_id]))
        for item in people[:1] + ranked:
            if kept.tokens + kept.price_tokens(item, kept.calls_only(item)) <= within_tokens:
                kept.hold(item, kept.stays.get(item) or kept.calls_only(item), "protected: a person's turn")

    def _keep_protected(self, waiting: list[Item], within_tokens: float) -> bool:
        """Returns whether all that is protected stays. If not, nothing that is unprotected stays whole."""
        kept = self.kept
        for tag, rule in _PROTECTIONS.items():
            for item in (item for item in waiting if tag in item.tags and not kept.is_whole(item)):
                kept.keep(item, within_tokens, rule)
        missing = [item for item in waiting if item.protected and item not in kept.stays]
        kept.rules.update(dict.fromkeys(missing, "protected, but there was no room for it"))
        if not missing:
            self._keep_questions(within_tokens)
        return not missing

    def _person_rank(self, item: Item, score: ItemScore) -> tuple[bool, float]:
        return "constraint" not in item.tags, -(1 + score.score) / self.cut_input.tokens(item.messages) ** 0.5

    def _keep_questions(self, within_tokens: float) -> None:
        """A bare "yes" means nothing without its question. The latest come first, and all get half of what is free."""
        kept = self.kept
        within_tokens = (kept.tokens + within_tokens) / 2
        for question, answer in reversed([*pairwise(self.cut_input.items)]):
            bare = answer.source_type == "user" and len(answer.messages[0].message.text) <= _BARE_REPLY_CHARACTERS
            asked = question.source_type == "assistant" and question.messages[-1].position + 1 == answer.position
            if bare and asked and question not in kept.stays:
                kept.keep(question, within_tokens, f"the question that {answer.item_id} answers")

    def _optional(self) -> list[Item]:
        items = self.cut_input.items
        return [
            item for item in items if not (item.carries_digest or "newest" in item.tags or self.kept.is_whole(item))
        ]

    def _keep_latest(self, within_tokens: float) -> None:
        for item in reversed(self._optional()):
            if not self.kept.keep(item, within_tokens, "oldest first: among the latest that fit"):
                break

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
            kept.hold(item, kept.whole(item), "a reviewer kept it")
        for item in kept.stays:
            for needed in item.needs:
                if needed.item_id in evict:
                    raise InvalidDecision(f"{needed.item_id} cannot leave while {item.item_id} stays beside it.")
