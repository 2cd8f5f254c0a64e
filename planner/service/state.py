"""What routes take from the application that serves them."""

from typing import Annotated

from fastapi import Depends, Request

from eviction_planner.core.planner import Planner
from eviction_planner.core.task.conversations import Conversations
from eviction_planner.service.metrics import Metrics


async def _planner(request: Request) -> Planner:
    planner: Planner = request.app.state.planner
    return planner


async def _conversations(request: Request) -> Conversations:
    conversations: Conversations = request.app.state.conversations
    return conversations


async def _metrics(request: Request) -> Metrics:
    metrics: Metrics = request.app.state.metrics
    return metrics


ThePlanner = Annotated[Planner, Depends(_planner)]
TheConversations = Annotated[Conversations, Depends(_conversations)]
TheMetrics = Annotated[Metrics, Depends(_metrics)]
