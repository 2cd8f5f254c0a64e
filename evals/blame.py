"""Ties something that a request no longer held to the cut that removed it."""

from collections import defaultdict
from collections.abc import Mapping

from eviction_planner.core.fates.losses import Watch, texts_at
from eviction_planner.core.fates.trail import Trail
from eviction_planner.evals.needs import Need, Needs
from eviction_planner.evals.results import Cause
from eviction_planner.evals.words import Words
from eviction_planner.store.database import Store


class Blame:
    """For a replay that has ended. `calls` gives, by a cut's id, the call at which it was made."""

    def __init__(self, needs: Needs, store: Store, task_id: str, calls: Mapping[int, int]) -> None:
        self._needs, self._calls = needs, calls
        self._trail = Trail(store, task_id, store.branch(task_id, max(calls, default=None)))
        self._stages_with = defaultdict[Words, list[int]](list)
        for index in range(len(self._trail.stages)):
            for words in {words for text in texts_at(self._trail, index) for words in needs.scan(text)}:
                self._stages_with[words].append(index)

    def cause_of(self, need: Need, call: int) -> Cause | None:
        """The need must be one that this call's request missed. Cuts are numbered from 1."""
        watch = Watch(self._trail, lambda text: self._needs.is_met(need, [text]), self._stages_with[need.words])
        for stage, *_ in reversed(watch.losses()):
            if (cut_call := self._calls.get(stage.cut_id, 0)) <= call and (source := watch.source(stage)):
                number = self._trail.stages.index(stage) + 1
                return Cause(cut=number, call=cut_call, event=source.event, from_digest=source.stage is not stage)
        return None
