"""Joins the logged calls of each conversation into one run.

Every request repeats its conversation so far, so a log that is read call by call is billed many times over. A call
continues the one whose history it extends. Where a harness masks or drops old messages, it continues the one that had
got as far as the same turn of the model. The run keeps each message as it was first sent.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, takewhile

from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.evals.recordings.calls import Call, notes_of
from eviction_planner.evals.recordings.recording import prompt_fields
from eviction_planner.evals.recordings.turns import Known, Logged, Messages, turn_key

_MAX_CANDIDATES = 64
"""Of the calls that ended on the same turn, how many of the latest are compared."""


class CallLog:
    """Takes the calls of any number of conversations, in any order. Its memory grows with their distinct messages."""

    def __init__(self) -> None:
        self._messages = Messages()
        self._values: dict[str, object] = {}
        self._calls: list[Logged] = []

    def add(self, call: Call, name: str) -> None:
        form = FORMATS[call.format]
        known = self._messages.know([*call.messages, *call.reply], form)
        sent, reply = known[: len(call.messages)], known[len(call.messages) :]
        system = [*takewhile(lambda each: each.role == "system", sent)]
        fields = {key: self._values.setdefault(hash_of(canonical(each)), each) for key, each in call.fields.items()}
        rest = replace(call, messages=[], reply=[], fields=fields | {"format": form.name})
        self._calls.append(Logged(name, rest, system, sent[len(system) :], reply))

    def runs(self) -> Iterator[tuple[str, Call]]:
        """Each run, with the name that its first call was added under. Good for one use."""
        links = _Links()
        ordered = _parents_first(self._calls)
        for call in ordered:
            links.add(call)
        heights: dict[Logged, int] = {}
        for call in reversed(ordered):
            heights[call] = 1 + max((heights[child] for child in call.children), default=0)
        seen: set[int] = set()
        for root in (call for call in self._calls if call.parent is None):
            for path, left_out in _paths(root, heights):
                run = _run(path, left_out)
                own = {each.key for call in path for each in call.history if each.has_unique_id}
                if shared := len(own & seen):
                    run.note(f"Another run also holds {shared:,} of its tool calls, so those are billed twice.")
                seen |= own
                yield root.name, run


def _parents_first(calls: list[Logged]) -> list[Logged]:
    """The log's own order, or its reverse if it is newest first. A call also waits for those that it extends."""
    places = min(_places(calls), _places(calls[::-1]), key=lambda each: sum(place[1] > 0 for place in each.values()))
    return sorted(places, key=places.__getitem__)


def _places(calls: list[Logged]) -> dict[Logged, tuple[int, int]]:
    """For each call, the index that it can be linked at, and the length of its history if it has to wait."""
    first_seen: dict[int, int] = {}
    for index, call in enumerate(calls):
        first_seen.setdefault(call.prefixes()[len(call.history)], index)
    places = {}
    for index, call in enumerate(calls):
        latest = max(first_seen.get(prefix, 0) for prefix in call.prefixes()[: len(call.history) + 1])
        places[call] = (latest, len(call.history)) if latest > index else (index, 0)
    return places


class _Links:
    def __init__(self) -> None:
        self._by_history: dict[int, deque[Logged]] = defaultdict(deque)
        self._by_turn: dict[int, deque[Logged]] = defaultdict(lambda: deque(maxlen=_MAX_CANDIDATES))
        self._by_reply_id: dict[str, Logged] = {}

    def add(self, call: Logged) -> None:
        if call.is_scenario:
            return
        prefixes = call.prefixes()
        if call.continues:
            call.parent, call.follows_reply = self._by_reply_id.get(str(call.continues)), True
        else:
            self._link_by_history(call, prefixes)
            if call.is_request and call.turns and not _is_next(call):
                self._link_by_turn(call)
        if call.parent:
            call.parent.children.append(call)
        for prefix in {prefixes[len(call.history)], prefixes[-1]} if call.history else ():
            self._by_history[prefix].append(call)
        if call.is_request and call.turns:
            self._by_turn[call.turns[-1].key].append(call)
        if call.reply:
            self._by_turn[turn_key(call.reply)].append(call)
            self._by_reply_id[str(call.call.reply_id)] = call

    def _link_by_history(self, call: Logged, prefixes: list[int]) -> None:
        """Conversations may begin alike, so among equal calls one that nothing continues yet comes first."""
        for length in reversed(range(1, len(call.history))):
            if prefixes[length] != prefixes[len(call.history)] and (equal := self._by_history.get(prefixes[length])):
                while len(equal) > 1 and equal[0].children:
                    equal.popleft()
                call.parent = equal[0]
                call.new_from = prefixes.index(equal[0].prefixes()[len(equal[0].history)])
                return

    def _link_by_turn(self, call: Logged) -> None:
        candidates = [each for turn in call.turns[-2:] for each in self._by_turn.get(turn.key, ())]
        likely = [each for each in reversed(candidates) if _led_to(each, call)]
        if not likely:
            return
        parent = call.parent = max(likely, key=lambda each: (each.opening == call.opening, not each.children))
        call.new_from = call.turns[-1].start
        before = _keys(parent.history[parent.turns[-1].end if parent.turns else 0 :])
        after = _keys(call.history[call.turns[-2].end if call.turns[1:] else 0 : call.new_from])
        call.withdrawn = len(before) - len(after) if after and before[: len(after)] == after else 0


def _keys(messages: list[Known]) -> list[int]:
    return [each.key for each in messages]


def _is_next(call: Logged) -> bool:
    """Whether it goes on from its parent by one turn. A window that holds only one turn always seems to."""
    if call.parent is None:
        return False
    return call.turns[-2].start < call.new_from if call.turns[1:] else not call.parent.children


def _led_to(earlier: Logged, call: Logged) -> bool:
    """Whether the model's turns in `call` are the latest of `earlier` and one more, and that is no coincidence."""
    if earlier.call.fields["format"] != call.call.fields["format"] or not earlier.is_request:
        return False
    theirs, ours = [turn.key for turn in earlier.turns], call.turns[:-1]
    if earlier.reply:
        theirs, ours = [*theirs, turn_key(earlier.reply)], call.turns
    if not ours or theirs[-len(ours) :] != [turn.key for turn in ours]:
        return False
    has_unique_id = any(each.has_unique_id for each in call.history[ours[-1].start : ours[-1].end])
    return has_unique_id or len(ours) > 1 or earlier.opening == call.opening


def _paths(root: Logged, heights: dict[Logged, int]) -> Iterator[tuple[list[Logged], int]]:
    """The longest way through a tree of calls, and how many calls lie off it.

    A retry, a rewound turn or a side call makes a branch. As a run, it would be billed again for all that it shares,
    so it is one only if most of it is its own.
    """
    starts = deque([root])
    while starts:
        path = [starts.popleft()]
        while path[-1].parent:
            path.append(path[-1].parent)
        path.reverse()
        left_out = 0
        while path[-1].children:
            longest, *others = sorted(reversed(path[-1].children), key=heights.__getitem__, reverse=True)
            for other in others:
                own_turns = heights[other] - 1 + sum(turn.start >= other.new_from for turn in other.turns)
                if own_turns > max(len(path), len(path[-1].turns)):
                    starts.append(other)
                else:
                    left_out += _count(other)
            path.append(longest)
        yield path, left_out


def _count(root: Logged) -> int:
    calls = [root]
    for call in calls:
        calls += call.children
    return len(calls)


def _run(path: list[Logged], left_out: int) -> Call:
    history, was_edited = [*path[0].history], False
    for parent, call in pairwise(path):
        del history[len(history) - call.withdrawn :]
        if call.follows_reply:
            history += parent.reply
        else:
            was_edited |= [*filter(None, _keys(call.history[: call.new_from]))] != [*filter(None, _keys(history))]
        history += call.history[call.new_from :]
    prompts = {call: _prompt(call) for call in path}
    counts = Counter(prompts.values())
    usual, last = max(path, key=lambda call: counts[prompts[call]]), path[-1]

    notes = [note for call in path for note in notes_of(call.call.fields)]
    fields = {name: value for name, value in usual.call.fields.items() if name != "previous_response_id"}
    if path[0].continues:
        fields["previous_response_id"] = path[0].continues
    if (files := len({call.name for call in path})) > 1:
        notes.append(f"Its calls are joined from {files:,} files.")
    if left_out:
        notes.append(f"Retries, rewound turns and side calls are left out: {left_out:,} of the logged calls.")
    if was_edited:
        notes.append("The harness changed or dropped old messages. The run is replayed whole, as each was first sent.")
    if len(counts) > 1:
        notes.append("The system prompt or tools changed between calls. The commonest are replayed throughout.")
    is_open = len(path) > 1 and last.is_request and not last.reply
    is_lone = len(path) == 1 and last.is_request and not last.turns and not last.continues
    messages = [each.raw for each in (*(usual.system or path[0].system), *history, *last.reply)]
    return Call(messages, fields | {"notes": notes}, is_open=is_open, is_lone=is_lone)


def _prompt(call: Logged) -> tuple[object, ...]:
    return canonical(prompt_fields(call.call.fields)), *(() if call.follows_reply else _keys(call.system))
