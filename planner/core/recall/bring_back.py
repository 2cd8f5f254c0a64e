"""Decides whether a call gets anything back from the archive."""

from eviction_planner.core.inventory.speakers import PIN_PREFIX, ends_with_person
from eviction_planner.core.recall.addition import Addition
from eviction_planner.core.recall.concern import Turn
from eviction_planner.core.recall.question import answer_for
from eviction_planner.core.recall.sources import Archive
from eviction_planner.core.task.tasks import Task
from eviction_planner.core.watch import TokenLimits
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store

_ROUND_ROLES = ("assistant", "tool")


class Recaller:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings

    def is_due(self, task: Task) -> bool:
        """Whether something has left, and the request ends with a person's turn that has had nothing yet."""
        branch, settings = task.branch, self._settings
        if branch.cut_id is None or not settings.recall_tokens or branch.messages[-1].position in branch.recalled:
            return False
        messages = branch.own_messages
        if len(messages) < 2 or not ends_with_person(messages, settings.user_messages, task.has_tools):
            return False
        # In the middle of the agent's work, a user message is more often a harness's note, and may come at every call.
        before = next((each.message.role for each in reversed(messages) if each.message.role in _ROUND_ROLES), None)
        return before == "assistant" or bool(Turn.of(messages[-1].message).questions)

    def addition(self, task: Task, limits: TokenLimits) -> Addition | None:
        """None unless the turn concerns what has left."""
        branch, turn = task.branch, task.branch.own_messages[-1]
        if (
            branch.cut_id is None
            or turn.parsed.pin in task.state.pins
            or turn.message.text.lstrip().startswith(PIN_PREFIX)
        ):
            return None  # a pinned turn stays exactly as it is, and is a rule and not a question
        barred = frozenset(branch.layout.standing.evict)
        cut_ids = self._store.branch(task.id, branch.cut_id)
        archive = Archive(self._store, task.id, cut_ids, barred, barred_voices=("harness", "system"))
        answer = answer_for(archive, branch.messages)
        return answer and Addition(task, answer, self._settings, self._store, limits)
