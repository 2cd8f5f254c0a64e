"""Which of a request's content is in the model's context. That often depends on another part of the request."""

from collections.abc import Callable

from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.models.facts import ModelFacts
from eviction_planner.core.models.tokens import TokenCounter


class Context:
    """Takes a request's messages in order, and puts each in its setting."""

    def __init__(
        self, facts: ModelFacts, form: Format, counter: TokenCounter, tool_tokens: Callable[[str], int]
    ) -> None:
        """`tool_tokens` gives the size of a deferred tool, by its name."""
        self._counter, self._tool_tokens = counter, tool_tokens
        # A framework that has fallen back to another provider's model sends it the history, and not the compaction.
        self._compacts = form.name == "anthropic" or facts.rules.reads_compactions
        self._shown: list[PositionedMessage] = []
        self._expiring: list[PositionedMessage] = []
        self._program_calls: set[str] = set()

    def add(self, each: PositionedMessage) -> int:
        """Returns the tokens of the earlier messages that this one takes out of the context."""
        message, hidden_tokens = each.message, 0
        if message.loads or message.labels or message.unseen or self._program_calls:
            self._settle(each, message)
        if message.compacts and self._compacts:
            hidden_tokens = self._hide(self._shown)
        elif self._expiring and message.role in ("user", "tool"):
            hidden_tokens = self._hide(self._expiring)
        if message.expires:
            self._expiring.append(each)
        self._shown.append(each)
        return hidden_tokens

    def _settle(self, each: PositionedMessage, message: Message) -> None:
        setting = each.parsed.setting
        if unseen := self._program_calls.intersection(one.call_id for one in message.results if not one.by_server):
            self._program_calls -= unseen
            setting = setting._replace(unseen=frozenset(unseen))
        self._program_calls.update(call.id for call in message.calls if call.program and not call.by_server)
        if message.loads:
            setting = setting._replace(tool_tokens=self._tool_tokens)
        asked = self._shown[-1].message.labels if self._shown and message.results else ()
        if asked != message.labels and sorted(asked) == sorted({*message.labels}) == sorted(message.labels):
            setting = setting._replace(order=asked)
        each.parsed = each.parsed.within(setting)

    def _hide(self, messages: list[PositionedMessage]) -> int:
        tokens = sum(each.parsed.tokens(self._counter) for each in messages)
        for each in messages:
            each.parsed = each.parsed.within(each.parsed.setting._replace(ignored=True))
        messages.clear()
        return tokens
