"""Keeps a long-running LLM agent inside its context window, with rare, deep, logged cuts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eviction_planner.core.fit import Fit as Fit
    from eviction_planner.core.planner import Planner as Planner
    from eviction_planner.core.scoring.scorer import Scorer as Scorer
    from eviction_planner.core.scoring.scorer import ScoringRequest as ScoringRequest
    from eviction_planner.schemas.continuation import Continuation as Continuation
    from eviction_planner.schemas.cuts import Cut as Cut
    from eviction_planner.schemas.cuts import Event as Event
    from eviction_planner.schemas.errors import AlreadyDecided as AlreadyDecided
    from eviction_planner.schemas.errors import CannotFit as CannotFit
    from eviction_planner.schemas.errors import InvalidDecision as InvalidDecision
    from eviction_planner.schemas.errors import InvalidHistory as InvalidHistory
    from eviction_planner.schemas.errors import InvalidSettings as InvalidSettings
    from eviction_planner.schemas.errors import NotFound as NotFound
    from eviction_planner.schemas.errors import PlannerError as PlannerError
    from eviction_planner.schemas.errors import ReviewPending as ReviewPending
    from eviction_planner.schemas.errors import RunCapExceeded as RunCapExceeded
    from eviction_planner.schemas.errors import StoreUnavailable as StoreUnavailable
    from eviction_planner.schemas.plan import InventoryItem as InventoryItem
    from eviction_planner.schemas.plan import ItemScore as ItemScore
    from eviction_planner.schemas.reviews import Review as Review
    from eviction_planner.schemas.settings import Settings as Settings

# Loaded on first use, so that `evict --help` does not pay for SQLAlchemy and Pydantic.
_HOMES = {
    "Planner": "core.planner",
    "Fit": "core.fit",
    "Scorer": "core.scoring.scorer",
    "ScoringRequest": "core.scoring.scorer",
    "ItemScore": "schemas.plan",
    "Continuation": "schemas.continuation",
    "Cut": "schemas.cuts",
    "Event": "schemas.cuts",
    "InventoryItem": "schemas.plan",
    "Review": "schemas.reviews",
    "Settings": "schemas.settings",
    "PlannerError": "schemas.errors",
    "AlreadyDecided": "schemas.errors",
    "CannotFit": "schemas.errors",
    "InvalidDecision": "schemas.errors",
    "InvalidHistory": "schemas.errors",
    "InvalidSettings": "schemas.errors",
    "NotFound": "schemas.errors",
    "ReviewPending": "schemas.errors",
    "RunCapExceeded": "schemas.errors",
    "StoreUnavailable": "schemas.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
