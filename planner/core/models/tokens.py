"""Token counts: exact where the model's vocabulary is public, and a cautious estimate where it is not."""

import bisect
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from eviction_planner.core.formats.message import Media, Message
from eviction_planner.core.models.bundled import encoding
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.models.media import media_tokens
from eviction_planner.core.models.rules import Rules
from eviction_planner.schemas.base import Json

_PIECE_CHARACTERS = 2_048
_BRIEF_CHARACTERS = 500
_REMEMBERED_PIECES = 512
_SEAM = re.compile(r'[^\W_](?=[\s,.:;"，。])|\n(?=\w)')
"""No token of either vocabulary crosses the end of a match, so pieces cut there add up to the exact count."""


class TokenCounter:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._rule = rules.text
        self._encode = encoding(rules.text.vocabulary).encode_ordinary
        # A cut counts its digest several times over, as it chooses it, places it and reads it back.
        self._piece_hundredths = functools.lru_cache(_REMEMBERED_PIECES)(self._hundredths)

    def text(self, text: str) -> int:
        if len(text) <= _BRIEF_CHARACTERS:
            return (self._hundredths(text) + 99) // 100
        return (sum(map(self._piece_hundredths, _pieces(text))) + 99) // 100

    def message(self, message: Message) -> int:
        rule = self._rule
        tokens = rule.message_tokens
        parts = [text.value for text in message.texts]
        for result in (each for each in message.results if each.call_id not in message.unseen):
            parts += [text.value for text in result.texts]
            tokens += rule.result_tokens + sum(map(self.media, result.media))
        for call in (each for each in message.calls if not each.program):
            parts += (call.name, call.arguments)
            tokens += rule.call_tokens
        for media in message.media:
            tokens += self.media(media)
        for reasoning in message.reasoning:
            # The provider restores the full text from the hidden part. What is visible is that text, or a summary.
            hidden_characters = reasoning.hidden_length - self._rules.envelope_characters
            tokens += max(hidden_characters // self._rules.hidden_characters_per_token, self.text(reasoning.visible))
        parts += message.unknown
        return tokens + self.text("\n".join(parts) + "\n")

    def media(self, media: Media) -> int:
        return media_tokens(media, self._rules)

    def tools(self, tools: Sequence[Json]) -> int:
        if not tools:
            return 0
        rule = self._rule
        builtin = sum(tool.keys().isdisjoint(("function", "input_schema", "parameters")) for tool in tools)
        # Providers do not publish how they render schemas. An estimate has its own margin; an exact count takes the
        # escaped JSON, which is the dearest form.
        rendered = json.dumps(tools, ensure_ascii=rule.percent == 100, default=str)
        return self.text(rendered) + rule.tools_tokens + builtin * rule.builtin_tool_tokens

    def head(self, text: str, tokens: int) -> str:
        """The longest start of `text` within `tokens`."""
        return self._longest(text, _pieces(text), tokens, lambda whole, length: whole[:length])

    def tail(self, text: str, tokens: int) -> str:
        """The longest end of `text` within `tokens`."""
        return self._longest(text, reversed([*_pieces(text)]), tokens, lambda whole, size: whole[len(whole) - size :])

    def _longest(self, text: str, pieces: Iterable[str], tokens: int, take: Callable[[str, int], str]) -> str:
        room, length = max(tokens, 0) * 100, 0
        for piece in pieces:
            cost = self._hundredths(piece)
            if cost > room:
                sizes = range(1, len(piece))
                length += bisect.bisect_right(sizes, room, key=lambda size: self._hundredths(take(piece, size)))
                break
            room -= cost
            length += len(piece)
        # Text without seams is cut in other places once it is shorter, which can move its count a little.
        while length and (excess := self.text(take(text, length)) - tokens) > 0:
            length -= max(1, length * excess // (tokens + excess))
        return take(text, length)

    def _hundredths(self, piece: str) -> int:
        """The cost in hundredths of a token, so that estimates add up without rounding."""
        rule = self._rule
        cost = len(self._encode(piece)) * rule.percent
        if rule.digit_percent:
            cost += sum(map(piece.count, "0123456789")) * rule.digit_percent
        return cost


def _pieces(text: str) -> Iterator[str]:
    """Bounded pieces, because the tokenizer's time and stack grow with the longest run of letters or spaces."""
    start = 0
    while len(text) - start > 2 * _PIECE_CHARACTERS:
        limit = start + 2 * _PIECE_CHARACTERS
        seam = _SEAM.search(text, start + _PIECE_CHARACTERS, limit)
        end = seam.end() if seam else limit
        yield text[start:end]
        start = end
    yield text[start:]


@functools.lru_cache(maxsize=256)
def counter_for(model: str) -> TokenCounter:
    return TokenCounter(facts_for(model).rules)
