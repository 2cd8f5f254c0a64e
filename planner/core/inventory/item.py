"""An item: the smallest run of messages that can stay or leave."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from eviction_planner.core.formats import gaps
from eviction_planner.core.formats.message import Message, Path
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory import speakers
from eviction_planner.core.models.credentials import masked
from eviction_planner.schemas.digest import Passage, Voice, item_id_at
from eviction_planner.schemas.plan import IMMUTABLE, PROTECTED

SourceType = Literal["system", "task", "user", "assistant", "tool_round", "observation_round", "digest", "ignored"]

_MASKED_CHARACTERS = 4_000
"""Far enough past a summary's end to see the whole of a credential that starts in it."""
_SUMMARY_CHARACTERS = 100
_HEAD_CHARACTERS = 200
FAILING_EXIT = r"(?:exit|exited with|return)[ _]?(?:code|status)\W{0,3}[1-9]\d*"
_FAILURE = re.compile(
    r"^\W*(?:\w*(?:error|exception)\b(?!\W{1,4}(?:null|none|false|0)\b|\"\s*:\s*\"\")|traceback|fatal|failed)"
    rf"|{FAILING_EXIT}",
    re.IGNORECASE,
)


class Output(NamedTuple):
    """A result or an observation that a cut may empty."""

    position: int
    path: Path
    tool: str
    """Empty for an observation in a user message."""
    is_long: bool
    """Whether a marker in its place would be shorter."""


class Step(NamedTuple):
    """One call with its result. Where a harness has no calls, the action that ends a turn, with its observation."""

    call: Passage
    result: Passage
    is_error: bool
    """By the harness's own flag."""

    @property
    def failed(self) -> bool:
        return self.is_error or reads_as_failure(self.result.text)


@dataclass(eq=False, slots=True)
class Item:
    messages: list[PositionedMessage]
    source_type: SourceType
    tags: list[str] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    needs: list[Item] = field(default_factory=list)
    """The neighbours that must stay for as long as it does, at least with their outputs emptied."""
    severed: frozenset[str] = frozenset()
    """The ids of server calls whose other half is in another item. Both halves go, whichever item stays."""
    position: int = field(init=False)
    """Of its first message in the original history."""
    item_id: str = field(init=False)
    turn: int = field(init=False)
    """How many model turns the original history holds, through this item."""
    # `cached_property` would give each item a dict, which is larger than the item.
    _carries_digest: bool | None = field(default=None, init=False, repr=False)
    _passages: tuple[Passage, ...] | None = field(default=None, init=False, repr=False)
    _steps: tuple[Step, ...] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.position = self.messages[0].position
        self.item_id = item_id_at(self.position)
        self.turn = self.messages[-1].turn

    @property
    def immutable(self) -> bool:
        return IMMUTABLE in self.tags

    @property
    def protected(self) -> bool:
        return PROTECTED in self.tags

    @property
    def by_model(self) -> bool:
        return self.source_type in ("assistant", "tool_round", "observation_round")

    @property
    def carries_digest(self) -> bool:
        if self._carries_digest is None:
            self._carries_digest = any(each.change in ("carrier", "inserted") for each in self.messages)
        return self._carries_digest

    @property
    def has_expired(self) -> bool:
        """Whether it is a system message that held for one turn, which is over."""
        return all(each.message.expires and each.parsed.ignored for each in self.messages)

    def tag(self, *tags: str) -> None:
        self.tags += [tag for tag in tags if tag not in self.tags]

    @property
    def passages(self) -> tuple[Passage, ...]:
        """Its texts as they first stood, one whole block each, without reasoning or what an earlier cut emptied."""
        if self._passages is None:
            self._passages = self.passages_in(self.messages, as_sent=False)
        return self._passages

    def passages_in(self, messages: list[PositionedMessage], *, as_sent: bool = True) -> tuple[Passage, ...]:
        return tuple(
            Passage(self.position, block, 0, len(text), voice, tool, text)
            for block, (voice, tool, text) in enumerate(self._blocks(messages, as_sent))
            if text and not gaps.is_emptied(text)
        )

    @property
    def steps(self) -> tuple[Step, ...]:
        """Those whose result is still there to be read."""
        if self._steps is None:
            self._steps = tuple(self._read_steps())
        return self._steps

    def _read_steps(self) -> list[Step]:
        if self.carries_digest or not self.by_model:
            return []
        known = {each.block: each for each in self.passages}
        blocks = [
            known.get(block) or Passage(self.position, block, 0, len(text), voice, tool, text)
            for block, (voice, tool, text) in enumerate(self._blocks(self.messages, as_sent=False))
        ]
        results = [each for each in blocks if each.voice == "result"]
        if self.source_type == "observation_round":
            said = [each for each in blocks if each.voice == "agent"][-1]
            start = speakers.action_start(said.text)
            steps = [] if start is None else [Step(said.part(start, len(said.text.rstrip())), results[0], False)]
        else:
            steps = [*self._paired([each for each in blocks if each.voice == "call"], results)]
        return [step for step in steps if not gaps.is_emptied(step.result.text)]

    def _paired(self, calls: list[Passage], results: list[Passage]) -> Iterator[Step]:
        waiting: dict[str, list[Passage]] = defaultdict(list)
        call_blocks, result_blocks = iter(calls), iter(results)
        for message in (each.original or each.message for each in self.messages):
            if message.role == "user":  # an observation
                next(result_blocks)
            for call, block in zip(message.calls, call_blocks, strict=False):
                waiting[call.id].append(block)
            for result, block in zip(message.results, result_blocks, strict=False):
                if waiting[result.call_id]:
                    yield Step(waiting[result.call_id].pop(0), block, result.is_error)

    @property
    def said(self) -> str:
        """What a person wrote in it, as a turn or beside a tool's result."""
        return "\n".join(each.text for each in self.passages if each.voice == "user")

    def summary(self) -> str:
        """The start of the action and of the result."""
        calls = "; ".join(
            f"{call.name} {clipped(call.arguments)}" for each in self.messages for call in each.message.calls
        )
        action = calls or next((passage.text for passage in self.passages if passage.voice != "result"), "")
        result = next((passage.text for passage in self.passages if passage.voice == "result"), "")
        kinds = sorted({media.kind for each in self.messages for media in each.message.all_media})
        parts = (clipped(action), "-> " + clipped(result) if result else "", *(f"[{kind}]" for kind in kinds))
        return " ".join(filter(None, parts))

    def _blocks(self, messages: list[PositionedMessage], as_sent: bool) -> Iterator[tuple[Voice, str, str]]:
        tools: dict[str, str] = {}
        for each in messages:
            message = each.message if as_sent else each.original or each.message
            spent = each.change in ("carrier", "inserted")
            voice = self._voice(message)
            if message.role != "tool":
                yield voice, "", "" if spent else message.text
            for call in message.calls:
                tools[call.id] = call.name
                yield "call", call.name, call.arguments
            for result in message.results:
                yield "result", tools.get(result.call_id, "tool"), "" if spent else result.text
            if message.role == "tool":
                yield voice, "", message.text

    def _voice(self, message: Message) -> Voice:
        if message.role == "assistant":
            return "agent"
        if message.role == "system":
            return "system"
        if message.role == "user" and self.by_model:
            return "result"
        is_harness = self.source_type != "task" and not message.media and speakers.is_harness_text(message.text)
        return "harness" if is_harness else "user"


def reads_as_failure(result: str) -> bool:
    return bool(_FAILURE.search(result[:_HEAD_CHARACTERS]))


def clipped(text: str) -> str:
    return " ".join(masked(text[:_MASKED_CHARACTERS])[: 4 * _SUMMARY_CHARACTERS].split())[:_SUMMARY_CHARACTERS]


def labelled_text(passages: Iterable[Passage]) -> str:
    """For a reader: each text under the name of who wrote it."""
    return "\n".join(f"[{' '.join(filter(None, (each.voice, each.tool)))}]\n{each.text}" for each in passages)


def by_item(passages: Iterable[Passage]) -> defaultdict[str, list[Passage]]:
    grouped = defaultdict(list)
    for passage in passages:
        grouped[passage.item_id].append(passage)
    return grouped
