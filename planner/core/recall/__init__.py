"""Getting back what left: `recall` for the agent, and `bring_back` for a person's new turn."""

from eviction_planner.core.recall.tool import (
    NO_MATCH,
    NOTHING_EVICTED,
    OUT_OF_REACH,
    RECALL_DESCRIPTION,
    RECALL_PARAMETERS,
    RECALL_TOOL,
    recall,
    recall_on_branch,
)

__all__ = [
    "NOTHING_EVICTED",
    "NO_MATCH",
    "OUT_OF_REACH",
    "RECALL_DESCRIPTION",
    "RECALL_PARAMETERS",
    "RECALL_TOOL",
    "recall",
    "recall_on_branch",
]
