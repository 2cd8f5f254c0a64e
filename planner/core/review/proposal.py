"""What a cut, a plan and a continuation have in common on their way to review and to the log."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from eviction_planner.core.cut.edits import Edits
from eviction_planner.core.scoring.session import ScorerResults
from eviction_planner.schemas.base import Frozen, Json
from eviction_planner.schemas.cuts import CutRecord
from eviction_planner.schemas.digest import Digest
from eviction_planner.schemas.settings import Settings


@dataclass(frozen=True)
class Proposal:
    record: CutRecord
    limit_tokens: int
    problem: str | None
    """Why it cannot apply, which only a reviewer's edits can bring about."""
    texts: Callable[[], dict[str, str]]
    """For a reviewer, by item id: the full text."""
    remnants: Callable[[], dict[str, str]]
    """What would stay of the items that are not kept whole, beside their lines in the digest."""
    digest: Digest = field(default_factory=Digest)
    payload: Json | None = None
    goal: str = ""
    carried_before: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Draft(Frozen):
    """What a review stores, so that the proposal can be made again with edits, by any process."""

    results: ScorerResults

    @abstractmethod
    def propose(self, settings: Settings, edits: Edits) -> Proposal: ...
