"""What an evaluation finds. `evict eval --json` prints a `Report`."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import computed_field

from eviction_planner.schemas.base import Frozen
from eviction_planner.schemas.cuts import Event

Outcome = Literal["right", "stale", "lost"]


class Tally(Frozen):
    """Counts that add up over runs, and the rates that follow from them."""

    calls: int = 0
    pressed_calls: int = 0
    """Those made once the history had passed the high mark or been cut. Continuity is judged on these alone."""
    broken_calls: int = 0
    """Those with a missed need, and those that could not have been sent."""
    oversized_calls: int = 0
    needs: int = 0
    missed_needs: int = 0
    changes: int = 0
    """Those made before each pressed call, summed over these calls. So are the next three."""
    lost_changes: int = 0
    person_requests: int = 0
    """A person's turns that the agent had answered, but for the newest."""
    unanswered_requests: int = 0
    questions: int = 0
    right_answers: int = 0
    stale_answers: int = 0
    cuts: int = 0
    fallback_cuts: int = 0
    """Those at which the scorer model failed."""
    freed_tokens: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cost_usd: float = 0.0
    """Input at the model's list prices, and the scorer. The agent's output is the same under every policy."""
    scorer_cost_usd: float = 0.0
    uncached_cost_usd: float = 0.0
    """What the same requests would cost with no cache."""
    unevicted_cost_usd: float = 0.0
    """What never evicting costs."""

    @classmethod
    def total(cls, tallies: Iterable[Tally]) -> Self:
        listed = list(tallies)
        return cls(**{name: sum(getattr(tally, name) for tally in listed) for name in cls.model_fields})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def broken_share(self) -> float | None:
        return self.broken_calls / self.pressed_calls if self.pressed_calls else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def missed_share(self) -> float | None:
        return self.missed_needs / self.needs if self.needs else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def lost_change_share(self) -> float | None:
        return self.lost_changes / self.changes if self.changes else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unanswered_share(self) -> float | None:
        return self.unanswered_requests / self.person_requests if self.person_requests else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def answered_share(self) -> float | None:
        return self.right_answers / self.questions if self.questions else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost_ratio(self) -> float | None:
        """Against never evicting. None for a model without prices."""
        return self.cost_usd / self.unevicted_cost_usd if self.unevicted_cost_usd else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cache_read_share(self) -> float:
        return self.cache_read_tokens / max(self.input_tokens, 1)


class Cause(Frozen):
    """The cut after which a request no longer held something."""

    cut: int
    """Counted from 1 within the run, like `call`."""
    call: int
    event: Event
    """What the log says of the item that held it."""
    from_digest: bool
    """Whether the item had left earlier, and this cut dropped its line from the digest."""


class Miss(Frozen):
    call: int
    """The first call that needed it in vain."""
    text: str
    question: str | None = None
    """Set where `text` is the answer to a question."""
    cause: Cause


class Answer(Frozen):
    question: str
    kind: str
    outcome: Outcome
    reply: str | None
    """The answering model's. With none, the outcome says whether the evidence survived."""


class Run(Frozen):
    """One recording, under one policy, in one window."""

    recording: str
    source: str
    policy: str
    budget: str
    window_tokens: int
    high_tokens: int
    tally: Tally
    request_tokens: tuple[int, ...]
    """Of each call."""
    cut_calls: tuple[int, ...]
    answers: tuple[Answer, ...] = ()
    misses: tuple[Miss, ...] = ()
    """Only the planner's, since only it keeps a log."""
    problems: tuple[str, ...] = ()
    """Why the planner refused a call, or its scorer failed."""


class Row(Frozen):
    budget: str
    policy: str
    tally: Tally


class Report(Frozen):
    model: str
    scorer_model: str | None
    answer_model: str | None
    answer_cost_usd: float
    notes: tuple[str, ...]
    runs: tuple[Run, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> list[Row]:
        return rows_of(self.runs)


def rows_of(runs: Iterable[Run]) -> list[Row]:
    """Pooled by budget and policy, in the order of the runs."""
    groups: dict[tuple[str, str], list[Tally]] = {}
    for run in runs:
        groups.setdefault((run.budget, run.policy), []).append(run.tally)
    return [Row(budget=key[0], policy=key[1], tally=Tally.total(tallies)) for key, tallies in groups.items()]
