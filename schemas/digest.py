"""What stays of evicted items."""

from typing import Literal, NamedTuple

from eviction_planner.schemas.base import Frozen, Json

Voice = Literal["system", "user", "agent", "call", "result", "harness"]


class Passage(NamedTuple):
    """Verbatim text, and where it stood: a whole block of an item, a chunk of the archive, or an excerpt.

    A tuple and not a model, because a cut handles thousands of them.
    """

    position: int
    """Of its item's first message in the original history."""
    block: int
    """Which of the item's texts: what the agent said, each call's arguments and each result are one each."""
    start: int
    """Where `text` begins in that block, in characters."""
    block_length: int
    voice: Voice
    tool: str
    """The tool's name for a call or its result, or else empty."""
    text: str

    @property
    def item_id(self) -> str:
        return item_id_at(self.position)

    @property
    def block_id(self) -> tuple[int, int]:
        return self.position, self.block

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def part(self, start: int, end: int) -> Passage:
        """`text[start:end]`, which still knows where it stood."""
        return self._replace(start=self.start + start, text=self.text[start:end])


def item_id_at(position: int) -> str:
    """An item is named after the index of its first message in the original history."""
    return f"m{position}"


def position_of(item_id: str) -> int:
    return int(item_id[1:])


class Summary(Frozen):
    item_id: str
    summary: str


class StateVariable(Frozen):
    name: str
    value: str


class StateCheckpoint(Frozen):
    """Where the task stands, for someone who takes it over."""

    findings: tuple[str, ...] = ()
    tried: tuple[str, ...] = ()
    """What was tried, and how it ended."""
    decisions: tuple[str, ...] = ()
    pending_actions: tuple[str, ...] = ()
    unresolved_dependencies: tuple[str, ...] = ()
    critical_state_variables: tuple[StateVariable, ...] = ()
    conflicts: tuple[str, ...] = ()
    """Statements that disagree, with both sides."""


class Checkpoint(Frozen):
    """A model's account of what is leaving."""

    summaries: tuple[Summary, ...] = ()
    state_checkpoint: StateCheckpoint = StateCheckpoint()


EntryKind = Literal["outcome", "said", "instructions", "open", "fetched_again", "change", "possible_change"]
"""How a request ended; a person's words inside a result; rules that a tool loaded; a to-do item, a plan or a running
job; a result that the agent asked for again after a cut; a call that changed something; one that may have."""


class SpineEntry(Frozen):
    """One thing that the agent must go on knowing, whatever its score."""

    kind: EntryKind
    key: str
    """A later entry with the same key takes its place."""
    passages: tuple[Passage, ...]
    """For a call: the arguments that identify it, then how it ended."""
    target: str = ""
    """What it is about: a path, a record's id, or for an outcome the turn that it answers."""
    ending: Literal["", "failed", "no output"] = ""
    """What the result's text may not show."""
    is_guess: bool = False
    """For a change: nothing in the call says that it is one, so the others are served first."""
    times: int = 1
    tokens: int = 0

    @property
    def block_id(self) -> tuple[int, int]:
        return self.passages[0].block_id


class Spine(Frozen):
    entries: tuple[SpineEntry, ...] = ()
    """Oldest first."""
    unlisted_calls: dict[str, int] = {}
    """By tool, how many changes had no room."""
    counted: tuple[tuple[int, str], ...] = ()
    """The position and tool of each of those that the digest's lines may show all the same."""
    unlisted_turns: int = 0
    """How many of a person's turns have left."""
    entered: tuple[int, ...] = ()
    """The positions of the items that are accounted for here, although their calls still stand."""
    fetched: dict[str, int] = {}
    """The latest look-ups that have left: by a hash of the call, the length of its result. Never sent."""

    @property
    def is_empty(self) -> bool:
        return not (self.entries or self.unlisted_calls or self.unlisted_turns)


class Digest(Frozen):
    spine: Spine = Spine()
    checkpoint: Checkpoint | None = None
    checkpoint_position: int = -1
    """Of the last item that the checkpoint's writer read."""
    excerpts: tuple[Passage, ...] = ()
    """The spine's passages and the ranked lines, in the order of the history."""
    pairs: tuple[tuple[int, int, int], ...] = ()
    """For a result that does not directly follow its call: its position, its block, and the block of the call."""
    memory: Json = {}
    """What the ranking carries from one cut to the next. It is bounded, and never sent."""
    unsqueezed: Digest | None = None
    """What it would have been with its usual room, if other content took that. Never sent."""

    @property
    def call_blocks(self) -> dict[tuple[int, int], int]:
        return {(position, block): call for position, block, call in self.pairs}

    @property
    def is_empty(self) -> bool:
        return self.spine.is_empty and not (self.excerpts or self.checkpoint)

    @property
    def carried(self) -> Digest:
        """What the next cut starts from, so that one large result does not cost the agent all that came before."""
        return self.unsqueezed or self
