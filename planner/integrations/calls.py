"""What every adapter does around a model call."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any

from pydantic import Field

from eviction_planner.core.fit import Fit
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.planner import Planner
from eviction_planner.core.recall import RECALL_PARAMETERS
from eviction_planner.core.task.owners import users_named_in
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.errors import PlannerError, StoreUnavailable

logger = logging.getLogger("eviction_planner")

Query = Annotated[str, Field(description=RECALL_PARAMETERS["properties"]["query"]["description"])]
"""The recall tool's argument, for frameworks that build a schema from a signature."""


def model_name(planner: Planner, name: str | None, provider: str | None = None) -> str | None:
    """The name under which the planner knows a framework's model. One with no table or listing is its `model`."""
    if name and planner.profiles.of(name, planner.harness).key[0]:
        return name
    spellings = (name, f"{provider}/{name}") if name else ()
    known = (spelling for spelling in spellings if facts_for(spelling).window_tokens)
    return next(known, planner.settings.model or name)


def wants_markers(planner: Planner, model: str | None) -> bool:
    """Whether the model caches nothing unless the request asks for it, and the planner is to ask."""
    profile = planner.profiles.of(model or "", planner.harness)
    return profile.settings.cache_markers and facts_for(profile.model).cache.style == "anthropic"


def user_named_in(*settings: Mapping[str, Any] | None) -> str | None:
    """The end user, from the provider's fields among a framework's settings."""
    return next((user_id for each in settings if each for user_id in users_named_in(each)), None)


def sent_as(planner: Planner, request: Callable[[], Mapping[str, Any]]) -> Json | None:
    """For the record, the fields that a framework is given beside the messages. They are read only if it is on."""
    if not planner.profiles.has_record:
        return None
    return {name: value for name, value in request().items() if value not in (None, [], {})}


def recall(planner: Planner, receipt: Receipt | None, query: str) -> str:
    """The recall tool's answer, from the branch of the model call that asked for it."""
    if receipt is None:
        return "This call's conversation is not known, so nothing was recalled. Try once more, or go on without it."
    try:
        return planner.recall(receipt, query)
    except StoreUnavailable as error:
        logger.warning("Task %r could not recall. %s", receipt.task_id, error)
        return "The archive cannot be read just now. What was evicted is still in it, so try again later."


def record(planner: Planner, receipt: Receipt, usage: object, model: str | None = None) -> None:
    """The reply has been paid for, so the agent gets it even if its bill cannot be logged."""
    try:
        planner.record_usage(receipt, usage, model=model)
    except PlannerError as error:
        logger.warning("Task %r got its reply, but the usage was not recorded: %s", receipt.task_id, error)


def send[Reply](make_fit: Callable[[], Fit], call: Callable[[Fit], Reply]) -> tuple[Fit, Reply]:
    """Fits and calls. If the provider finds the request too long, cuts deeper and calls once more."""
    retried = False
    while True:
        fit = make_fit()
        try:
            return fit, call(fit)
        except Exception as error:
            if not fit.overflowed(error) or retried:
                raise
        retried = True


async def asend[Reply](
    planner: Planner, make_fit: Callable[[], Awaitable[Fit]], call: Callable[[Fit], Awaitable[Reply]]
) -> tuple[Fit, Reply]:
    """`send`, without blocking the event loop."""
    retried = False
    while True:
        fit = await make_fit()
        try:
            return fit, await call(fit)
        except Exception as error:
            if not await planner.offload(fit.overflowed, error) or retried:
                raise
        retried = True
