"""What the agent's real next action reused, that a shadow cut had taken out. It is judged as `evict eval` judges."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from eviction_planner.core.formats.parsed import chain
from eviction_planner.evals.blame import Blame
from eviction_planner.evals.meter import Meter
from eviction_planner.evals.needs import Need, Needs
from eviction_planner.evals.recordings.loading import recordings_of
from eviction_planner.evals.recordings.recording import Recording
from eviction_planner.evals.recordings.stored import runs_of
from eviction_planner.evals.replay import newest_texts
from eviction_planner.evals.results import Tally
from eviction_planner.evals.shadow.requests import Pair
from eviction_planner.evals.story import Story
from eviction_planner.schemas.base import Frozen
from eviction_planner.schemas.cuts import Event
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store


class Lack(Frozen):
    call: int
    """The first call that would have lacked it, by its number in the record."""
    text: str
    cut_id: int
    """The cut that took it."""
    event: Event | None
    """What the log says of the item that held it."""


class _Verdict(NamedTuple):
    call: int
    cut_id: int
    missed: list[Need]
    counts: Counter[str]


class Judge:
    """Takes a task's calls in order. One whose reply no later call holds, such as the last, cannot be judged."""

    def __init__(self, store: Store, task_id: str, model: str, settings: Settings) -> None:
        self._store, self._task_id = store, task_id
        recordings = recordings_of(task_id, "", runs_of(store, task_id), [])
        self._runs = [_Run(each, model, settings) for each in recordings]
        self._first_calls: dict[int, int] = {}

    def add(self, pair: Pair) -> None:
        if not (cut_id := pair.call.shadow_cut_id):
            return
        self._first_calls.setdefault(cut_id, pair.call.number)
        turn = next((each.hash for each in reversed(pair.sent.entries) if each.message.role == "assistant"), "")
        places = ((run, position) for run in self._runs for position in run.positions_after.get(turn, ()))
        if place := min(places, key=lambda each: abs(each[1] - len(pair.sent.entries)), default=None):
            place[0].judge(pair, cut_id, place[1])

    @property
    def tally(self) -> Tally:
        return Tally(**sum((each.counts for run in self._runs for each in run.verdicts.values()), Counter[str]()))

    def lacks(self) -> list[Lack]:
        first: dict[tuple[str, int], Lack] = {}
        for lack in sorted((each for run in self._runs for each in self._lacks(run)), key=lambda each: each.call):
            first.setdefault((lack.text, lack.cut_id), lack)
        return [*first.values()]

    def _lacks(self, run: _Run) -> Iterator[Lack]:
        if not any(verdict.missed for verdict in run.verdicts.values()):
            return
        calls = {each.cut_id: self._first_calls[each.cut_id] for each in run.verdicts.values()}
        blame, cut_ids = Blame(run.needs, self._store, self._task_id, calls), {call: cut for cut, call in calls.items()}
        for call, cut_id, missed, _ in run.verdicts.values():
            for need in missed:
                cause = blame.cause_of(need, call)
                taken_by = cut_ids.get(cause.call, cut_id) if cause else cut_id
                yield Lack(call=call, text=need.text, cut_id=taken_by, event=cause.event if cause else None)


class _Run:
    """One conversation of the task, whole."""

    def __init__(self, recording: Recording, model: str, settings: Settings) -> None:
        self._meter, self._settings = Meter(recording, model), settings
        self._hashes = chain(self._meter.history, [""])
        self.verdicts: dict[int, _Verdict] = {}
        """By position. The action is that of the last attempt there."""
        self.positions_after = defaultdict[str, list[int]](list)
        """By the hash of the last message of a turn of the model, where the call that followed it stands."""
        turn, replied = "", {each for each in recording.call_positions if recording.action_at(each)}
        for position, entry in enumerate(self._meter.history):
            if position in replied:
                self.positions_after[turn].append(position)
            turn = entry.hash if entry.message.role == "assistant" else turn

    @cached_property
    def needs(self) -> Needs:
        return Needs(self._meter.recording)

    @cached_property
    def _story(self) -> Story:
        return Story(self._meter, self._settings)

    def judge(self, pair: Pair, cut_id: int, position: int) -> None:
        """What the harness had itself dropped is not held against the cuts."""
        needs, sent, enforced = self.needs.by_call[position], pair.sent.entries, pair.enforced.entries
        texts = [*newest_texts(enforced)] if needs else []
        missed = [need for need in needs if not self.needs.is_met(need, texts)]
        counts = Counter(self._story.counts(enforced, position, is_whole=False))
        if pair.sent.hash != self._hashes[position]:
            missed = [need for need in missed if self.needs.is_met(need, newest_texts(sent))]
            own = self._story.counts(sent, position, is_whole=False)
            counts -= Counter({name: own[name] for name in ("lost_changes", "unanswered_requests")})
        counts.update(pressed_calls=1, broken_calls=bool(missed), needs=len(needs), missed_needs=len(missed))
        self.verdicts[position] = _Verdict(pair.call.number, cut_id, missed, counts)
