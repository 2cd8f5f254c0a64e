"""The room that a cut has to share out, which is known before any score is."""

from itertools import takewhile, zip_longest

from eviction_planner.core.cut.batching import batched, strip_bound_thinking
from eviction_planner.core.cut.kept import KeptItems
from eviction_planner.core.inventory.cut_input import CutInput

_LARGE_NEWEST_SHARE = 0.52
"""Of the room. Beside a larger newest round no cut reaches the low mark, so the cut waits if the request still fits."""
_NEWEST_SHARE = 0.25
"""Of the limit, what reviewers' decisions must leave to the newest round."""
_LABEL_TOKENS, _CARRIER_TOKENS = 16, 150
KEPT_EARLIER = "a reviewer kept it at an earlier cut"


class Room:
    """What IMMUTABLE content leaves under the high mark."""

    def __init__(self, cut_input: CutInput) -> None:
        self.cut_input, self.limits = cut_input, cut_input.conditions.limits
        self.batch = batched(cut_input)
        self.moves_digest = cut_input.is_token_cut or bool(self.batch.leaving) or cut_input.edits_digest
        self.changes_something = cut_input.is_token_cut or bool(self.batch.rules)
        strip_bound_thinking(cut_input, self.batch, self._first_edit())
        self.floor = floor = KeptItems(cut_input, self.batch)
        """The IMMUTABLE items, and what reviewers kept. An allocation starts from a copy."""
        for item in cut_input.items:
            if item.immutable:
                floor.hold(item, floor.calls_only(item), "IMMUTABLE")
        self.newest = [item for item in reversed(cut_input.items) if "newest" in item.tags]
        self.reserved_tokens = 0
        """Of the floor, what is set aside for the lines that reviewers kept."""
        self._hold_standing()
        self.tokens = self.limits.room_tokens(floor.tokens)
        self.keep_tokens = int(cut_input.settings.low_watermark * self.tokens)

    def _hold_standing(self) -> None:
        """What reviewers kept counts as IMMUTABLE, unless the task could then not go on."""
        cut_input, floor, standing = self.cut_input, self.floor, self.cut_input.conditions.standing
        if not (standing.keep or standing.lines):
            return
        newest_tokens = floor.price_of_all_tokens({item: floor.whole(item) for item in self.newest})
        within_tokens = self.limits.limit_tokens - min(newest_tokens, _NEWEST_SHARE * self.limits.limit_tokens)
        if self.moves_digest and standing.lines:
            line_tokens = sum(cut_input.counter.text(each.text) + _LABEL_TOKENS for each in standing.lines)
            self.reserved_tokens = int(min(line_tokens + _CARRIER_TOKENS, max(within_tokens - floor.tokens, 0)))
            floor.tokens += self.reserved_tokens
        for item in (item for item in reversed(cut_input.items) if item.item_id in standing.keep):
            if not floor.keep(item, within_tokens, KEPT_EARLIER):
                floor.rules[item] = f"{KEPT_EARLIER}, but it can no longer stay whole"

    def _first_edit(self) -> int:
        batch = self.batch
        end = self.cut_input.messages[-1].position + 1
        end = self.cut_input.conditions.first_recall or end
        if self.moves_digest:
            end = min([end, *(each.position for each in self.cut_input.lone_digest)])
        for item, messages in takewhile(lambda pair: pair[0].position < end, batch.whole.items()):
            if self.cut_input.is_token_cut and (item.outputs or not item.immutable):
                return item.position
            if item in batch.leaving or (self.moves_digest and item.carries_digest):
                return item.position
            if changed := [old.position for old, new in zip_longest(item.messages, messages) if new is not old]:
                return changed[0]
        return end

    @property
    def newest_is_large(self) -> bool:
        newest_tokens = self.floor.price_of_all_tokens({item: self.floor.whole(item) for item in self.newest})
        return newest_tokens > _LARGE_NEWEST_SHARE * self.tokens

    def can_wait(self, tokens: int) -> bool:
        """Whether a request over the high mark, which still fits, is better sent as it is."""
        return tokens <= self.floor.tokens + self.tokens or self.newest_is_large

    @property
    def is_cramped(self) -> bool:
        return self.floor.tokens + self.tokens > self.limits.high_tokens

    def check_floor(self) -> None:
        if self.floor.tokens > self.limits.limit_tokens:
            raise self.floor.cannot_fit("what may not be cut is too large", self.floor.stays)
