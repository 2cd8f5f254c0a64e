"""How much of an answer is brought back, and its entry in the log."""

import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import chain

from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.inventory.item import by_item, clipped
from eviction_planner.core.recall.excerpts import in_order, most_that_fit
from eviction_planner.core.recall.question import Answer
from eviction_planner.core.recall.wrapper import Wrapper
from eviction_planner.core.task.tasks import Task
from eviction_planner.core.watch import TokenLimits
from eviction_planner.schemas.cuts import Cut, CutRecord, Event, Layout, RecallFingerprint, Slot
from eviction_planner.schemas.digest import Digest, Passage
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store

_ROOM_SHARE = 0.3
"""The most of the room that one turn gets. It fits beside what a cut leaves, and crowds little out."""
_LEAST_TOKENS = 200
"""The label and a turn or two."""


class Addition:
    def __init__(self, task: Task, answer: Answer, settings: Settings, store: Store, limits: TokenLimits) -> None:
        self._limits = limits
        self._task, self._answer, self._form = task, answer, task.history.form
        self._turn, self._place = task.branch.own_messages[-1], task.branch.place_hash(*task.branch.own_messages[-2:])
        self._wrapper = Wrapper(task, answer, settings, store, self._place)
        self._groups = [group for group in answer.groups if all(map(self._wrapper.has_place, group))]
        most_tokens = min(settings.recall_tokens, int(_ROOM_SHARE * _room_tokens(task, limits)))
        least_tokens = max([_LEAST_TOKENS, *map(self._tokens, self._groups[:1])])
        self._best = self._within(min(most_tokens, max(int(answer.budget_share * most_tokens), least_tokens)))
        self.wanted_tokens = self._tokens(self._best) if self._best else 0

    def _within(self, max_tokens: int) -> list[Passage]:
        """The best passages whose messages take no more than that."""
        groups = most_that_fit(self._groups, lambda groups: self._tokens([*chain(*groups)]), max_tokens)
        return in_order(chain(*groups))

    def _tokens(self, passages: Sequence[Passage]) -> int:
        return sum(self._task.counter.message(self._form.read(message)) for message in self._wrapper.messages(passages))

    def record(self, free_tokens: int) -> CutRecord | None:
        """With as much as there is room for. None if that is nothing."""
        task, turn, form, limits = self._task, self._turn, self._form, self._limits
        passages = self._best if self.wanted_tokens <= free_tokens else self._within(free_tokens)
        if not passages:
            return None
        messages = self._wrapper.messages(passages)
        sent = [ParsedMessage(message, form) for message in messages]
        slots = (Slot(position=turn.position, turn=turn.turn, change="recalled", message=each) for each in messages)
        entry = Cut(
            task_id=task.id,
            timestamp=datetime.now(UTC),
            kind="recall",
            trigger="question",
            strategy="local",
            model=task.model,
            format=form.name,
            window_tokens=limits.window_tokens,
            tokens_before=limits.scale.corrected(task.load.tokens),
            tokens_after=limits.scale.corrected(task.load.tokens + self._tokens(passages)),
            events=tuple(map(self._event, by_item(passages).values())),
            latency_seconds=time.monotonic() - self._answer.started,
        )
        assert task.branch.cut_id, "something has left"
        added = tuple(each.hash for each in sent)
        return CutRecord(
            cut=entry,
            recall=RecallFingerprint(
                parent_id=task.branch.cut_id, position=turn.position, place=self._place, added=added
            ),
            layout=Layout(slots=tuple(slots), digest=Digest(excerpts=tuple(passages))),
        )

    def _event(self, passages: list[Passage]) -> Event:
        ranking, text = self._answer.ranking, " ".join(passage.text for passage in passages)
        stems = sorted(sorted(ranking.query.held_by(text)), key=ranking.weights.__getitem__, reverse=True)
        words = _listed(ranking.query.terms[stem].word for stem in stems if ranking.query.terms[stem].is_content)
        score = ranking.weight(stems) / ranking.weight(ranking.weights)
        tokens = self._task.counter.text(text)
        return Event(
            item_id=passages[0].item_id,
            action="recalled",
            score=round(score, 4),
            recency=1,
            relevance=1 + round(4 * score),
            dependency=1,
            reasoning=f"It has {words}, like the person's turn." if words else "It stands beside a line that matches.",
            rule=f"brought back for m{self._turn.position}",
            tokens=tokens,
            tokens_kept=tokens,
            age_in_turns=0,
            source_type="archive",
            tags=(),
            content_summary=clipped(text),
        )


def _room_tokens(task: Task, limits: TokenLimits) -> int:
    """Near enough without an inventory: what the tools and the system messages leave under the high mark."""
    system = (each.parsed for each in task.branch.own_messages if each.message.role == "system")
    return limits.high_tokens - task.fields.tokens - sum(each.tokens(task.counter) for each in system)


def _listed(words: Iterable[str]) -> str:
    return ", ".join(f'"{word}"' for word in [*words][:4])
