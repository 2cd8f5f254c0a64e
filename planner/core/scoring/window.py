"""The room in the scorer's own window."""

from dataclasses import dataclass

from eviction_planner.core.models.credentials import masked
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.models.tokens import TokenCounter, counter_for
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.settings import Settings

_UNKNOWN_WINDOW_TOKENS = 8_192
_USABLE_SHARE = 0.9
"""The rest is for the chat template and the schema, and for the error of our count."""
_RETRY_TOKENS = 400
"""For the error that a retry appends."""
_THINKING_TOKENS = 8_192
"""A reasoning model's thinking counts against its output limit."""
_MAX_BACKGROUND_TOKENS = 1_500


@dataclass(frozen=True, slots=True)
class Window:
    model: str
    counter: TokenCounter
    tokens: int
    """For a first prompt and its reply together."""
    max_reply_tokens: int
    whole_tokens: int

    @classmethod
    def of(cls, model: str, settings: Settings) -> Window:
        facts = facts_for(model)
        limit = settings.scorer_context_limit
        size = (limit or facts.window_tokens) if model == settings.scorer_model else (facts.window_tokens or limit)
        size = size or _UNKNOWN_WINDOW_TOKENS
        tokens = int(size * _USABLE_SHARE) - _RETRY_TOKENS
        return cls(model, counter_for(model), tokens, min(tokens, facts.max_output_tokens or tokens), size)

    def room_beside(self, prompt: str, needed_tokens: int) -> int:
        """What a prompt without its items leaves for them and for the reply."""
        room = self.tokens - self.counter.text(prompt)
        if room < needed_tokens:
            raise InvalidSettings(
                f"The window of {self.model} is {needed_tokens - room} tokens too small for the prompt. "
                "Set scorer_context_limit, or choose a larger model."
            )
        return room

    def output_limit(self, prompt: str, reply_tokens: int) -> int:
        return min(self.max_reply_tokens, self.tokens - self.counter.text(prompt), reply_tokens + _THINKING_TOKENS)

    def background(self, text: str) -> str:
        """The goal or the newest turns, which every part repeats."""
        return self.both_ends(masked(text), min(_MAX_BACKGROUND_TOKENS, self.tokens // 10))

    def both_ends(self, text: str, tokens: int) -> str:
        if len(self.counter.head(text, tokens)) == len(text):
            return text
        return f"{self.counter.head(text, tokens // 2)} […] {self.counter.tail(text, tokens // 2)}"

    def retry_prompt(self, prompt: str, error: str) -> str:
        note = self.counter.head(error, _RETRY_TOKENS - 40)
        return f"{prompt}\n\nYour last reply was rejected. {note}\nSend the whole reply again, corrected."
