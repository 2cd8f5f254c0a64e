"""Promise 6: where the digest rides, so that no text gains authority."""

from dataclasses import dataclass, replace
from itertools import pairwise

from eviction_planner.core.cut import reshape
from eviction_planner.core.cut.kept import KeptItems
from eviction_planner.core.formats.parsed import ParsedMessage, PositionedMessage
from eviction_planner.core.inventory.item import Item

_SEAM_TOKENS = 4
_UNCACHED_WEIGHT = 0.5
"""What a token that must be sent afresh counts for, beside one that takes the digest's room."""


@dataclass
class Carrier:
    kept: KeptItems
    item: Item | None
    """The evicted call, or the evicted turn, that stays for it."""
    position: int | None = None
    """Of the digest's own user message, where no call can carry it."""

    @property
    def fenced(self) -> bool:
        return self.position is not None

    @property
    def overhead_tokens(self) -> int:
        held = self.kept.stays.get(self.item, []) if self.item else []
        return self.kept.cut_input.tokens(self.bearing("")) - self.kept.cut_input.tokens(held) + _SEAM_TOKENS

    def bearing(self, digest: str) -> list[PositionedMessage]:
        cut_input, item = self.kept.cut_input, self.item
        if item and self.position is None:
            output = next(output for output in item.outputs if output.tool)
            return reshape.rewritten(cut_input, self.kept.calls_only(item), [output], digest, "carrier")
        assert self.position is not None
        lead = [replace(each, change="carrier") for each in _said(self.kept, item)] if item else []
        turn = max((each.turn for each in cut_input.messages if each.position <= self.position), default=0)
        message = ParsedMessage(cut_input.form.user_message(digest), cut_input.form)
        return [*lead, PositionedMessage(message, self.position, turn, None, "inserted")]


def carrier_for(kept: KeptItems) -> Carrier | None:
    """The cheapest call that has lost its result. Only if there is none, a user message."""
    cut_input = kept.cut_input
    task = next((item.position for item in cut_input.items if item.source_type == "task"), -1)
    spent = [item for item in cut_input.items if item.position > task and _is_spent(kept, item)]
    if calls := [item for item in spent if any(output.tool for output in item.outputs)]:
        cheapest = _cheapest(kept, {item for item in calls if all(needed in kept.stays for needed in item.needs)})
        return Carrier(kept, cheapest) if cheapest else None
    if any(excerpt.tool for excerpt in cut_input.conditions.digest.carried.excerpts) and _has_text_results(
        cut_input.items
    ):
        return None

    gone = [item for item in spent if item not in kept.stays]
    if not (cut_input.strict_alternation or cut_input.has_inner_system):
        old = [each.position for each in cut_input.lone_digest]
        position = max([*old, *(item.position for item in gone)], default=None)
        return None if position is None else Carrier(kept, None, position)
    # Where the sides must take turns, a turn of the model's stays before it.
    followed = {item for item, after in pairwise(cut_input.items) if after.source_type == "user" and after in gone}
    leads = [item for item in reversed(gone) if item.source_type == "observation_round" or item in followed]
    leads = [item for item in leads if item.source_type != "tool_round" and _said(kept, item)]
    lead = min(leads, key=lambda item: cut_input.tokens(_said(kept, item)), default=None)
    return Carrier(kept, lead, _said(kept, lead)[-1].position + 1) if lead else None


def _cheapest(kept: KeptItems, calls: set[Item]) -> Item | None:
    """A late one is better: it follows what it quotes, and what stands before it is still cached after the next cut."""
    costs, after_tokens = {}, 0
    for item in reversed(kept.cut_input.items):
        if item in calls:
            costs[item] = _call_tokens(kept, item) + _UNCACHED_WEIGHT * after_tokens
        after_tokens += kept.cut_input.tokens(kept.stays.get(item, []))
    return min(costs, key=costs.__getitem__, default=None)


def _is_spent(kept: KeptItems, item: Item) -> bool:
    if item not in kept.stays:
        return item not in kept.struck
    return kept.is_calls_only(item) and not item.immutable and (item.carries_digest or not kept.is_whole(item))


def _has_text_results(items: list[Item]) -> bool:
    return any(result.path for item in items for each in item.messages for result in each.message.results)


def _said(kept: KeptItems, item: Item) -> list[PositionedMessage]:
    return [each for each in kept.batch.whole[item] if each.message.role == "assistant"]


def _call_tokens(kept: KeptItems, item: Item) -> float:
    if item in kept.stays:
        return 0
    emptied = {output.position for output in item.outputs}
    rest = [each for each in kept.batch.whole[item] if each.position not in emptied or "person" in item.tags]
    if any(each.parsed.image_count for each in rest):
        return float("inf")
    return kept.cut_input.tokens(rest) + 16 * len(item.outputs)
