"""A scorer's work for a cut that has yet to be made."""

from datetime import datetime
from typing import Literal

from eviction_planner.schemas.base import Frozen
from eviction_planner.schemas.cuts import Prefix

Progress = Literal["running", "ready", "used", "dropped", "failed"]
"""Work is dropped if its history was edited, or if its process has ended. Only running and ready work can be used."""


class Preparation(Frozen):
    """It holds no content. The store keeps the results beside it for as long as it is ready."""

    id: str
    task_id: str
    started_at: datetime
    model: str
    """The agent's."""
    parent_id: int | None
    """The cut that was in force."""
    seen: Prefix
    """The start of the history that a later one must share."""
    whole: Prefix
    """All of that history, with any passing note at its end."""
    tokens: int
    """The size of the request, by our own count."""
    is_awaited: bool
    """Whether a call waited for it from the start."""
    status: Progress = "running"
    scorer_tokens: int = 0
    scorer_cost_usd: float = 0.0
    cut_id: int | None = None
    """The cut that used it."""
