"""Promise 6: where the digest rides, so that no text gains authority."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from eviction_planner.core.cut import reshape
from eviction_planner.core.cut.kept import KeptItems
from eviction_planner.core.digest.candidates import merged
from eviction_planner.core.digest.rendering import Record, Turn
from eviction_planner.core.formats.parsed import ParsedMessage, PositionedMessage
from eviction_planner.core.inventory.conversation import exchanges
from eviction_planner.core.inventory.item import Item, by_item
from eviction_planner.schemas.digest import Digest, Passage, Spine

_SEAM_TOKENS = 4
_HEADER_TOKENS = 12
_CHANGE_TOKENS = 40
_DEAREST_CARRIER_TOKENS = 200
_CARRIERS_SHARE, _OUTCOME_CARRIERS_SHARE = 0.06, 0.25
"""Of the digest's room, for further carriers. More goes to the first, and to those that tell what was said."""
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

    @cached_property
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


@dataclass(frozen=True)
class Carriers:
    """Each holds the record of its own stretch of the history, and of the stretches before it that have no carrier."""

    kept: KeptItems
    all: list[Carrier]
    """Oldest first."""

    @property
    def fenced(self) -> bool:
        return any(carrier.fenced for carrier in self.all)

    @property
    def overhead_tokens(self) -> int:
        return sum(carrier.overhead_tokens for carrier in self.all)

    @property
    def passages(self) -> list[Passage]:
        """What the carriers show by standing in the request."""
        items = (carrier.item for carrier in self.all if carrier.item)
        return [passage for item in items for passage in item.passages if passage.voice != "result"]

    def tokens(self, digest: Digest) -> int:
        """What the digest adds to the request. With no carrier, what it would take as one record."""
        count = self.kept.cut_input.counter.text
        if not self.all:
            return count(Record().text(digest))
        # With the line break that ends a message, so that the counter need not count the final text again.
        records = sum(count(f"{text}\n") + carrier.overhead_tokens for carrier, text in self.texts(digest))
        return records + sum(
            count(reshape.excerpted_text(excerpts)) - count(reshape.excerpted_text(self._openings[reply]))
            for reply, excerpts in self.replies(digest).items()
        )

    def replies(self, digest: Digest) -> dict[Item, list[Passage]]:
        """The lines of a reply that stands stay in that reply. Those of the observation that it once had do not."""
        quoted = by_item(digest.excerpts)
        return {
            reply: merged([*opening, *own])
            for reply, opening in self._openings.items()
            if (own := [each for each in quoted.get(reply.item_id, ()) if each.block_id == opening[0].block_id])
        }

    @cached_property
    def _openings(self) -> dict[Item, list[Passage]]:
        return self.kept.openings if self.all else {}

    def texts(self, digest: Digest) -> list[tuple[Carrier, str]]:
        """The first record that has anything to say also names the recall tool."""
        texts: list[tuple[Carrier, str]] = []
        for carrier, record in zip(self.all, self._records, strict=True):
            if text := (replace(record, recall_tool=None) if texts else record).text(digest):
                texts.append((carrier, text))
        return texts

    @cached_property
    def _records(self) -> list[Record]:
        cut_input, standing = self.kept.cut_input, sorted(item.position for item in self.kept.stays)
        turns = [Turn(turn.position, turn.said) for turn, _ in exchanges(cut_input.items) if turn in self.kept.stays]
        places = [
            carrier.item.position if carrier.item and not carrier.fenced else carrier.position or 0
            for carrier in self.all
        ]
        ends = [standing[min(bisect_left(standing, place), len(standing) - 1)] + 1 for place in places[:-1]]
        replies = {opening[0].block_id for opening in self._openings.values()}
        conditions = cut_input.conditions
        return [
            Record(start, end, place, turns, replies, conditions.recall_tool, self.fenced, conditions.recall_handle)
            for start, end, place in zip([-1, *ends], [*ends, math.inf], places, strict=False)
        ]


def carriers_for(kept: KeptItems, spine: Spine, free_tokens: int) -> Carriers:
    """Calls that have lost their results. Only if there is none, a user message."""
    cut_input = kept.cut_input
    task = next((item.position for item in cut_input.items if item.source_type == "task"), -1)
    spent = [item for item in cut_input.items if item.position > task and _is_spent(kept, item)]
    if calls := [item for item in spent if any(output.tool for output in item.outputs)]:
        able = [item for item in calls if all(needed in kept.stays for needed in item.needs)]
        return Carriers(kept, [Carrier(kept, item) for item in _chosen(kept, able, spine, free_tokens)])
    has_tool_text = any(excerpt.tool for excerpt in cut_input.conditions.digest.carried.excerpts)
    if has_tool_text and _has_text_results(cut_input.items):
        return Carriers(kept, [])
    return Carriers(kept, [*filter(None, [_user_message(kept, spent)])])


def _chosen(kept: KeptItems, calls: list[Item], spine: Spine, free_tokens: int) -> list[Item]:
    """The cheapest call of each stretch between the items that stay, as far as a small share of the room goes."""
    if not calls:
        return []
    standing = sorted(item.position for item in kept.stays)
    changes = {entry.passages[0].position for entry in spine.entries if entry.kind != "outcome"}
    prices = {item: _call_tokens(kept, item) + _HEADER_TOKENS for item in calls}
    best: dict[int, Item] = {}
    # A change is a poor carrier, since the agent would see it twice.
    for item in sorted(calls, key=lambda item: -prices[item] - _CHANGE_TOKENS * (item.position in changes)):
        best[bisect_left(standing, item.position)] = item
    last = _cheapest(kept, {*best.values()})
    talk = (entry.passages[0] for entry in spine.entries if entry.kind in ("outcome", "said"))
    outcomes = {bisect_left(standing, passage.position) for passage in talk}
    changed = {bisect_left(standing, position) for position in changes}
    chosen, spent_tokens = [last], 0.0
    for stretch in sorted(best, key=lambda stretch: (stretch not in outcomes, -stretch)):
        is_owed = stretch in outcomes or (len(chosen) == 1 and stretch in changed)
        share = _OUTCOME_CARRIERS_SHARE if is_owed else _CARRIERS_SHARE
        price_tokens = prices[best[stretch]]
        is_cheap = stretch in outcomes or price_tokens <= _DEAREST_CARRIER_TOKENS
        if best[stretch] is not last and is_cheap and spent_tokens + price_tokens <= share * free_tokens:
            chosen.append(best[stretch])
            spent_tokens += price_tokens
    return sorted(chosen, key=lambda item: item.position)


def _user_message(kept: KeptItems, spent: list[Item]) -> Carrier | None:
    cut_input = kept.cut_input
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


def _cheapest(kept: KeptItems, calls: set[Item]) -> Item:
    """A late one is better: it follows what it quotes, and what stands before it is still cached after the next cut."""
    costs, after_tokens = {}, 0
    for item in reversed(kept.cut_input.items):
        if item in calls:
            costs[item] = _call_tokens(kept, item) + _UNCACHED_WEIGHT * after_tokens
        after_tokens += kept.cut_input.tokens(kept.stays.get(item, []))
    return min(costs, key=costs.__getitem__)


def _is_spent(kept: KeptItems, item: Item) -> bool:
    if item not in kept.stays:
        return item not in kept.struck and item.source_type != "ignored"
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
