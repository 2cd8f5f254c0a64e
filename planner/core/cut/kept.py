"""The running account of what a cut keeps."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from copy import copy

from eviction_planner.core.cut import reshape
from eviction_planner.core.cut.batching import Batched
from eviction_planner.core.digest import quoting
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.cut_input import CutInput
from eviction_planner.core.inventory.item import Item
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.errors import CannotFit


class KeptItems:
    """Promise 2 is held here: no unit stays without the neighbours that it needs."""

    def __init__(self, cut_input: CutInput, batch: Batched) -> None:
        self.opening_characters: int | None = None
        """How much stays of a reply that does not stay whole. None while nothing may be shortened."""
        self.cut_input, self.batch = cut_input, batch
        self.stays: dict[Item, list[PositionedMessage]] = {}
        self.rules: dict[Item, str] = {}
        self.tokens = cut_input.conditions.fixed_tokens
        self.edited: set[Item] = set()
        """What a reviewer kept or evicted."""
        self.struck: set[Item] = set()
        """What a reviewer evicted. It leaves no line in the digest, and does not carry it."""
        self._openings: dict[Item, tuple[list[Passage], list[PositionedMessage]]] = {}
        self._calls_only: dict[Item, list[PositionedMessage]] = {}

    def copy(self) -> KeptItems:
        other = copy(self)
        other.stays, other.rules = dict(self.stays), dict(self.rules)
        other._openings = {}
        other.edited, other.struck = set(self.edited), set(self.struck)
        return other

    def whole(self, item: Item) -> list[PositionedMessage]:
        """A carrier's result is the old digest, which is never kept as it was unless nothing else changes."""
        return self.calls_only(item) if item.carries_digest else self.batch.whole[item]

    def calls_only(self, item: Item) -> list[PositionedMessage]:
        if item not in self._calls_only:
            self._calls_only[item] = reshape.calls_only(self.cut_input, item, self.batch.whole[item])
        return self._calls_only[item]

    def least(self, item: Item) -> list[PositionedMessage]:
        """The smallest form in which it can stand: a round's calls, or a reply's opening."""
        if item not in self._openings:
            reply = None if item.immutable else reshape.reply_text(item)
            if reply is None or self.opening_characters is None:
                return self.calls_only(item)
            gist = quoting.gist(reply, self.opening_characters)
            self._openings[item] = gist, reshape.excerpted(self.cut_input, self.batch.whole[item], gist)
        return self._openings[item][1]

    @property
    def openings(self) -> dict[Item, list[Passage]]:
        """The replies that stand as their openings, with what they show."""
        return {item: gist for item, (gist, form) in self._openings.items() if self.stays.get(item) is form}

    def in_place(self, item: Item) -> Iterator[Passage]:
        """What its own messages still show of it."""
        if item in self._openings and self.stays.get(item) is self._openings[item][1]:
            yield from self._openings[item][0]
            return
        sent = {each.block: each.text for each in item.passages_in(self.stays.get(item, []))}
        for passage in item.passages:
            text = sent.get(passage.block, "")
            if start := len(_shared_start(text, passage.text)):
                yield passage.part(0, start)
            if start < len(text) and (end := len(_shared_start(text[start:][::-1], passage.text[-len(text) :][::-1]))):
                yield passage.part(len(passage.text) - end, len(passage.text))

    def is_whole(self, item: Item) -> bool:
        return item in self.stays and self.cut_input.tokens(self.stays[item]) >= self.cut_input.tokens(self.whole(item))

    def is_calls_only(self, item: Item) -> bool:
        return bool(item.outputs) and self.stays.get(item) is self.calls_only(item)

    def price_tokens(self, item: Item, messages: list[PositionedMessage]) -> int:
        return self.price_of_all_tokens({item: messages})

    def price_of_all_tokens(self, forms: dict[Item, list[PositionedMessage]]) -> int:
        """What keeping the units in these forms would add, with the neighbours that they need."""
        tokens = self.cut_input.tokens
        neighbours = sum(tokens(self.least(needed)) for needed, _ in self._missing([*forms]))
        return neighbours + sum(tokens(messages) - tokens(self.stays.get(item, [])) for item, messages in forms.items())

    def hold(self, item: Item, messages: list[PositionedMessage], rule: str) -> None:
        self.tokens += self.price_tokens(item, messages)
        for needed, by in [*self._missing([item])]:
            self.stays[needed] = self.least(needed)
            self.rules[needed] = f"the provider needs it beside {by.item_id}"
        self.stays[item], self.rules[item] = messages, rule

    def keep(self, item: Item, within_tokens: float, rule: str) -> bool:
        """Keep it whole, if the total then stays within `within_tokens`."""
        price_tokens = self.price_tokens(item, self.whole(item))
        fits = item not in self.batch.leaving and (price_tokens <= 0 or self.tokens + price_tokens <= within_tokens)
        if fits:
            self.hold(item, self.whole(item), rule)
        return fits

    def strike(self, item: Item, rule: str) -> None:
        self.struck.add(item)
        self.tokens -= self.cut_input.tokens(self.stays.pop(item, []))
        self.rules[item] = rule

    def cannot_fit(self, cause: str, items: Collection[Item]) -> CannotFit:
        limits, cut_input = self.cut_input.conditions.limits, self.cut_input
        sizes = {"tools and the separate system prompt": cut_input.conditions.fixed_tokens}
        for item in items:
            name = " ".join([item.item_id, item.source_type, *(tag for tag in item.tags if tag.islower())])
            sizes[name] = cut_input.tokens(self.stays.get(item, item.messages))
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
        parts = [f"{name}: {limits.scale.corrected(sizes[name]):,}" for name in largest[:8]]
        parts += [f"{len(largest) - 8} more"] if len(largest) > 8 else []
        lowered = " The provider refused a request as too long, which lowered the limit." * limits.after_overflow
        return CannotFit(
            f"The request cannot fit: {cause}. It needs {limits.scale.corrected(sum(sizes.values())):,} tokens "
            f"({'; '.join(parts)}). The window of {limits.window_tokens:,}, less {limits.reserve_tokens:,} for the "
            f"reply, leaves {limits.scale.corrected(limits.limit_tokens):,}.{lowered} "
            "Shorten the largest, lower the output limit, or use a larger window."
        )

    def _missing(self, queue: list[Item]) -> Iterator[tuple[Item, Item]]:
        seen = set(queue)
        for by in queue:
            for needed in by.needs:
                if needed not in seen and needed not in self.stays:
                    seen.add(needed)
                    queue.append(needed)
                    yield needed, by


def _shared_start(text: str, other: str) -> str:
    return text[: bisect_left(range(len(text)), True, key=lambda last: not other.startswith(text[: last + 1]))]
