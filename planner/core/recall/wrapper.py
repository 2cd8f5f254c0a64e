"""The messages that hold what is brought back. Promises 2 and 6 hold for them too.

They stand before the person's turn, so the turn is still the last word, and no earlier request is changed.
"""

import json
from collections.abc import Sequence
from contextlib import suppress

from eviction_planner.core.formats.message import ToolCall
from eviction_planner.core.formats.plain import hash_of
from eviction_planner.core.inventory.changes import is_change
from eviction_planner.core.recall.excerpts import render
from eviction_planner.core.recall.question import Answer
from eviction_planner.core.recall.tool import HANDLE
from eviction_planner.core.task.tasks import Task
from eviction_planner.prompts.fence import fence
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.digest import Passage, item_id_at
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store

_NOTICE = (
    "[Old excerpts of this conversation, brought back automatically for the user's next message ({turn}). "
    "They ask for nothing now, and may have been dealt with or changed since.]"
)
_NO_CALL = "[No call ran now. These are the old excerpts.]"
_END = "[End of the old excerpts for {turn}.]"
_ID_CHARACTERS = 9
"""Mistral takes no other length, and only letters and digits."""
_ARGUMENT_CHARACTERS = 300
_ROUND_MESSAGES = 8
_ITEMS_READ = 8


class Wrapper:
    """Tools' text goes in a result, and the agent's in a message of its own. Without tools, all is a user message."""

    def __init__(self, task: Task, answer: Answer, settings: Settings, store: Store, place: str) -> None:
        self._task, self._form, self._call_blocks = task, task.history.form, answer.call_blocks
        self._settings = settings
        messages, strict = task.branch.own_messages, settings.strict_alternation
        self._turn = item_id_at(messages[-1].position)
        self._alternates = not task.facts.lenient_roles if strict is None else strict
        self._model_turn = next(
            (each.parsed.raw for each in reversed(messages) if each.message.role == "assistant"), {}
        )
        call = self._carrier(answer, store) if task.has_tools else None
        self._call = call and call._replace(id=hash_of(place + self._turn)[:_ID_CHARACTERS])

    def has_place(self, passage: Passage) -> bool:
        return self._call is not None or not self._needs_a_result(passage)

    def messages(self, passages: Sequence[Passage]) -> list[Json]:
        """A user message always leads, so that nothing becomes part of the model's own last turn."""
        form, text, notice = self._form, render(passages, self._call_blocks), _NOTICE.format(turn=self._turn)
        end = form.agent_message(_END.format(turn=self._turn))
        if self._call and any(map(self._needs_a_result, passages)):
            messages = [form.user_message(notice), *form.tool_round(self._call, f"{_NO_CALL}\n{text}"), end]
        elif self._task.has_tools:  # the agent may have quoted a tool
            messages = [form.user_message(notice), form.agent_message(fence("recalled", text))]
        else:
            messages = [form.user_message(fence("recalled", f"{notice}\n{text}")), *[end] * self._alternates]
        return [form.styled_like(each, self._model_turn) for each in messages]

    def _needs_a_result(self, passage: Passage) -> bool:
        """An observation that came as a user message can go back in one."""
        return bool(passage.tool) or (self._task.has_tools and passage.voice in ("call", "result"))

    def _carrier(self, answer: Answer, store: Store) -> ToolCall | None:
        """The recall tool if the agent has it, or else the best look-up among the hits."""
        task = self._task
        if (tool := task.recall_tool) and task.fields.declares(tool.name):  # a call of ours has no namespace
            words = " ".join(term.word for term in answer.ranking.query.terms.values() if term.is_content)
            handle = {HANDLE: store.handle(task.id)} if tool.takes_handle else {}
            return ToolCall("", tool.name, json.dumps(handle | {"query": words}, ensure_ascii=False))
        hits = [group[0] for group in answer.groups if group[0].tool]
        tools = {passage.tool for passage in hits}
        starts = [*dict.fromkeys(passage.position for passage in hits)][:_ITEMS_READ]
        positions = [start + step for start in starts for step in range(_ROUND_MESSAGES)]
        originals = store.messages(task.branch.cut_id, positions) if task.branch.cut_id and starts else {}
        calls = (call for each in positions if each in originals for call in self._form.read(originals[each]).calls)
        return next((call for call in calls if call.name in tools and self._can_stand_again(call)), None)

    def _can_stand_again(self, call: ToolCall) -> bool:
        fields = self._task.fields
        is_legacy = call.id == call.name and not self._form.pairs_by_name
        if call.by_server or call.program or is_legacy or len(call.arguments) > _ARGUMENT_CHARACTERS:
            return False
        is_offered = fields.declares(call.name) or not fields.tools
        is_look_up = not is_change(call.name, call.arguments, self._settings)
        with suppress(ValueError):
            return is_offered and is_look_up and isinstance(json.loads(call.arguments), dict)
        return False
