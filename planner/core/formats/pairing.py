"""Checks that every call of a history has its result, and every result its call."""

from dataclasses import dataclass, field

from eviction_planner.core.formats.base import Format, Malformed
from eviction_planner.core.formats.message import Message, ToolCall


@dataclass(slots=True)
class Pairing:
    """A result answers the nearest open call with its id, because some servers use the same id in every turn."""

    waiting: list[ToolCall] = field(default_factory=list)
    partial: bool = False
    """Whether some of the history is held by the provider, so that a result's call may be out of sight."""
    running: frozenset[str] = frozenset()
    """The calls whose result may come in any later turn, or never."""

    def copy(self, partial: bool) -> Pairing:
        return Pairing(list(self.waiting), self.partial or partial, self.running)

    def add(self, message: Message, form: Format) -> None:
        self.partial |= message.is_reference
        for result in message.results:
            if not result.by_server:
                self._answer(result.call_id)
        if message.running:
            self.running |= {*message.running}
        if not form.results_may_wait and (message.role != "tool" or form.results_share_a_message):
            self._expect_none()
        for call in message.calls:
            if call.is_async:
                self.running |= {call.id}
            elif not call.by_server:
                self._await(call, form)

    def _await(self, call: ToolCall, form: Format) -> None:
        is_repeat = call in self.waiting or (form.results_share_a_message and self._find(call.id) is not None)
        if is_repeat and not form.pairs_by_name:
            raise Malformed(f"repeats the call {call.id[:80]!r}. Keep the copy that completed, with its result")
        self.waiting.append(call)

    def finish(self, last: Message) -> None:
        """Calls may be open at the very end, but not once a person has spoken again."""
        if last.role == "user":
            self._expect_none()

    def _find(self, call_id: str) -> int | None:
        return next((index for index, call in enumerate(self.waiting) if call.id == call_id), None)

    def _answer(self, call_id: str) -> None:
        if (index := self._find(call_id)) is not None:
            del self.waiting[index]
        elif call_id in self.running:
            self.running -= {call_id}
        elif not self.partial:
            raise Malformed(
                f"holds a result for {call_id[:80]!r}, but no call with that id is awaiting one. "
                "Put the call back before it, or remove the result"
            )

    def _expect_none(self) -> None:
        if self.waiting and not self.partial:
            raise Malformed(
                f"stands where the result of the call {self.waiting[0].id[:80]!r} is due. "
                "Add that result directly after the call, or remove the call"
            )
