"""What stays of evicted items."""

from typing import Literal, NamedTuple

from eviction_planner.schemas.base import Frozen, Json

Voice = Literal["system", "user", "agent", "call", "result"]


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


def item_id_at(position: int) -> str:
    """An item is named after the index of its first message in the original history."""
    return f"m{position}"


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


class Digest(Frozen):
    checkpoint: Checkpoint | None = None
    excerpts: tuple[Passage, ...] = ()
    """In the order of the history."""
    memory: Json = {}
    """What the ranking carries from one cut to the next. It is bounded, and never sent."""
    unsqueezed: "Digest | None" = None
    """What it would have been with its usual room, if other content took that. Never sent."""

    @property
    def carried(self) -> "Digest":
        """What the next cut starts from, so that one large result does not cost the agent all that came before."""
        return self.unsqueezed or self
