"""Keeps a long-running LLM agent inside its context window, with rare, deep, logged cuts."""

# Lazy, so that `evict --help` does not pay for SQLAlchemy and Pydantic.
lazy from eviction_planner.core.fit import Fit
lazy from eviction_planner.core.planner import Planner
lazy from eviction_planner.core.scoring.scorer import Scorer, ScoringRequest
lazy from eviction_planner.schemas.continuation import Continuation
lazy from eviction_planner.schemas.cuts import Cut, Event
lazy from eviction_planner.schemas.errors import (
    AlreadyDecided,
    CannotFit,
    InvalidDecision,
    InvalidHistory,
    InvalidSettings,
    NotFound,
    PlannerError,
    ReviewPending,
    RunCapExceeded,
    StoreUnavailable,
)
lazy from eviction_planner.schemas.plan import InventoryItem, ItemScore
lazy from eviction_planner.schemas.record import RecordedCall
lazy from eviction_planner.schemas.reviews import Review
lazy from eviction_planner.schemas.settings import Settings

__all__ = [
    "AlreadyDecided",
    "CannotFit",
    "Continuation",
    "Cut",
    "Event",
    "Fit",
    "InvalidDecision",
    "InvalidHistory",
    "InvalidSettings",
    "InventoryItem",
    "ItemScore",
    "NotFound",
    "Planner",
    "PlannerError",
    "RecordedCall",
    "Review",
    "ReviewPending",
    "RunCapExceeded",
    "Scorer",
    "ScoringRequest",
    "Settings",
    "StoreUnavailable",
]
