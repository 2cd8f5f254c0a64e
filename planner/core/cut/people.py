"""Keeps a person's turns, each with the opening of the reply before it, so that no request reads as still open."""

import re
from collections.abc import Sequence
from itertools import pairwise

from eviction_planner.core.cut import reshape
from eviction_planner.core.cut.kept import KeptItems
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.conversation import Exchange, repeated
from eviction_planner.core.inventory.item import Item

Forms = dict[Item, list[PositionedMessage]]

_SHORTENED_TURN_TOKENS = 250
_LATEST_TURN_SHARE = 0.6
_DEAREST_REPLY_TOKENS = 400
"""A reply that costs more even as an opening, for its thinking or its citations, is quoted in the digest instead."""
_PLAN_EXCHANGES = 4
_NUMBERED_STEP = re.compile(r"^\W{0,5}\d{1,2}[.)] ", re.MULTILINE)
_PLAN_STEPS = 3


class People:
    def __init__(self, kept: KeptItems, asked: Sequence[Exchange]) -> None:
        self._kept = kept
        self._replies = {
            after.turn: reply for (_, reply), after in pairwise(asked) if reply and reply.source_type == "assistant"
        }
        """By the turn that follows each."""
        self._turns = [turn for turn, _ in asked[1:]]

    def tokens(self) -> int:
        """What keeping them all would add."""
        return self._price({turn: self._kept.least(turn) for turn in self._turns})

    def keep(self, within_tokens: float) -> None:
        """If not all fit, long turns are shortened. Then repeats leave, and then the oldest.

        No other order is safe in every language: an instruction must never outlive the turn that withdrew it.
        """
        kept, turns = self._kept, self._turns
        free_tokens = within_tokens - kept.tokens
        forms = {turn: kept.least(turn) for turn in turns}
        if self._price(forms) > free_tokens:
            forms = self._shortened(forms, free_tokens)
        repeats = repeated(turns) if self._price(forms) > free_tokens else set()
        for group in ([turn for turn in turns if turn not in repeats], [turn for turn in turns if turn in repeats]):
            is_full = False
            for turn in reversed(group):
                is_full = is_full or kept.tokens + self._price({turn: forms[turn]}) > within_tokens
                if not is_full:
                    self._hold(turn, forms[turn])
            if is_full:
                break
        latest = next((turn for turn in reversed(turns) if "newest" not in turn.tags), None)
        if (
            latest
            and latest not in kept.stays
            and kept.tokens + kept.price_tokens(latest, forms[latest]) <= within_tokens
        ):
            kept.hold(latest, forms[latest], "protected: a person's turn")

    def keep_plans(self, within_tokens: float) -> None:
        """The reply that the latest turn answers stays whole, and so does a recent one that numbers its steps."""
        recent = [turn for turn in reversed(self._turns[-_PLAN_EXCHANGES:]) if turn in self._kept.stays]
        plans = [turn for turn in recent if turn in self._replies and _numbers_steps(self._replies[turn])]
        for turn in recent[:1] + plans[:1]:
            if (reply := self._replies.get(turn)) and not self._kept.is_whole(reply):
                self._kept.keep(reply, within_tokens, f"the question or the plan that {turn.item_id} answers")

    def _with_replies(self, forms: Forms) -> Forms:
        kept = self._kept
        replies = {reply: kept.least(reply) for turn in forms if (reply := self._replies.get(turn))}
        cheap = {reply: form for reply, form in replies.items() if kept.cut_input.tokens(form) <= _DEAREST_REPLY_TOKENS}
        return {item: form for item, form in (forms | cheap).items() if item not in kept.stays}

    def _price(self, forms: Forms) -> int:
        return self._kept.price_of_all_tokens(self._with_replies(forms))

    def _hold(self, turn: Item, form: list[PositionedMessage]) -> None:
        kept = self._kept
        for item, messages in self._with_replies({turn: form}).items():
            rule = "protected: a person's turn" if item is turn else f"how the request before {turn.item_id} ended"
            kept.hold(item, messages, rule)

    def _shortened(self, forms: Forms, free_tokens: float) -> Forms:
        """The longest turns lose their pictures and their middle, the latest one last."""
        kept, cut_input = self._kept, self._kept.cut_input
        sizes = {turn: cut_input.tokens(form) for turn, form in forms.items() if turn not in kept.stays}
        if not sizes:
            return forms
        *older, latest = sizes
        limits = {latest: max(int(_LATEST_TURN_SHARE * free_tokens), _SHORTENED_TURN_TOKENS)}
        room_tokens = free_tokens - self._price(forms) + sum(sizes.values()) - min(sizes[latest], limits[latest])
        fair_tokens = reshape.fair_share([sizes[turn] for turn in older], int(room_tokens))
        limits |= dict.fromkeys(older, max(fair_tokens, _SHORTENED_TURN_TOKENS))
        long = (turn for turn in sizes if sizes[turn] > limits[turn] and not turn.by_model)
        return forms | {
            turn: reshape.shortened(cut_input, turn, forms[turn], limits[turn]) or forms[turn] for turn in long
        }


def _numbers_steps(reply: Item) -> bool:
    return sum(len(_NUMBERED_STEP.findall(each.text)) for each in reply.passages) >= _PLAN_STEPS
