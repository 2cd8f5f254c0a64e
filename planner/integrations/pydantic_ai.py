"""Pydantic AI: `Agent(model, capabilities=[Eviction(planner)])`."""

from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any, Self

from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.planner import Planner
from eviction_planner.core.recall import RECALL_DESCRIPTION, RECALL_TOOL
from eviction_planner.integrations import calls, chat, shadow
from eviction_planner.integrations.extras import needs_extra
from eviction_planner.integrations.mirror import Mirror
from eviction_planner.schemas.base import Json

with needs_extra("pydantic-ai"):
    from pydantic_ai import FunctionToolset, ModelResponse, RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import RetryModelRequest
    from pydantic_ai.models import Model, ModelRequestContext
    from pydantic_ai.models.fallback import FallbackModel

    from eviction_planner.integrations import pydantic_ai_messages

_OURS = {"eviction_planner": True}
_calling_conversation: ContextVar[str | None] = ContextVar("calling_conversation", default=None)
"""The conversation whose tool is running."""


class Eviction(AbstractCapability[Any]):
    """Fits each model request, records its usage and gives the agent the recall tool. The run's history stays whole."""

    def __init__(self, planner: Planner) -> None:
        super().__init__()
        self.planner = planner
        self._mirror = Mirror(planner, pydantic_ai_messages.fields, pydantic_ai_messages.to_dict)
        self._fit: Fit | None = None
        self._retried_step: int | None = None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_toolset(self) -> FunctionToolset[Any] | None:
        def recall(query: calls.Query) -> str:
            return calls.recall(self.planner, self._fit.receipt if self._fit else None, query)

        tool = Tool(recall, name=RECALL_TOOL, description=RECALL_DESCRIPTION, metadata=_OURS)
        return FunctionToolset([tool]) if shadow.may_enforce(self.planner) else None

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """This hook runs for each attempt, once its model is known, and its changes are not stored."""
        models = _chain(request_context.model)
        names = [calls.model_name(self.planner, model.model_name, model.system) for model in models]
        settings: Json = {**(models[0].settings or {}), **(request_context.model_settings or {})}
        is_chained = settings.get("openai_previous_response_id") or settings.get("openai_conversation_id")
        self._fit = None
        if self.planner.is_shadow(names[0]):
            parameters = request_context.model_request_parameters
            tools = [tool for tool in parameters.function_tools if not (tool.metadata or {}).keys() >= _OURS.keys()]
            request_context.model_request_parameters = replace(parameters, function_tools=tools)
            if not is_chained:
                with self.planner.shadow.backlog.excusing():
                    await self._ask_planner(ctx, request_context, names[0], settings)
        elif not is_chained:
            history, fit, dicts = await self._ask_planner(ctx, request_context, names[0], settings)
            request_context.messages = history.from_fit(fit, dicts)
            if "cache" not in settings and any(calls.wants_markers(self.planner, name) for name in names):
                request_context.model_settings = {**(request_context.model_settings or {}), "cache": True}
        return request_context

    async def _ask_planner(
        self, ctx: RunContext[Any], request_context: ModelRequestContext, model: str | None, settings: Json
    ) -> tuple[pydantic_ai_messages.Units, Fit, list[Json]]:
        # A delegate may have been given its caller's id.
        delegated = ctx.conversation_id == _calling_conversation.get()
        task_id = f"{ctx.conversation_id}/{ctx.run_id}" if delegated else str(ctx.conversation_id)
        parameters = request_context.model_request_parameters
        history = pydantic_ai_messages.Units(request_context.messages)
        dicts = self._mirror.reflect(task_id, history.units)
        prompt: Json = {
            "system": [chat.text(part.content) for part in parameters.instruction_parts or ()],
            "tools": [
                FORMATS["chat"].tool(tool.name, tool.description or "", tool.parameters_json_schema)
                for tool in parameters.declared_tool_defs.values()
            ],
        }
        self._fit = fit = await self.planner.afit(
            dicts,
            task_id=task_id,
            parent_task_id=str(ctx.conversation_id) if delegated else None,
            user_id=calls.user_named_in(
                {"user": settings.get("openai_user"), "metadata": settings.get("anthropic_metadata")}
            ),
            pinned=history.pinned,
            format="chat",
            cache_markers=False,
            model=model,
            max_tokens=settings.get("max_tokens"),
            thinking=settings.get("anthropic_thinking"),
            reasoning_effort=settings.get("thinking"),
            sent_as=calls.sent_as(
                self.planner, lambda: {"model": request_context.model.model_name} | settings | prompt
            ),
            **prompt,
        )
        return history, fit, dicts

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._fit:
            fallback = response.model_name if isinstance(request_context.model, FallbackModel) else None
            await self.planner.offload(calls.record, self.planner, self._fit.receipt, response.usage, fallback)
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        cause = error.exceptions[-1] if isinstance(error, ExceptionGroup) else error  # a FallbackModel's last word
        overflowed = self._fit is not None and await self.planner.offload(self._fit.overflowed, cause)
        if overflowed and self._retried_step != ctx.run_step:
            self._retried_step = ctx.run_step
            raise RetryModelRequest
        raise error

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any) -> Any:
        token = _calling_conversation.set(ctx.conversation_id)
        try:
            return await handler(args)
        finally:
            _calling_conversation.reset(token)


def _chain(model: Model) -> list[Model]:
    """A `FallbackModel` sends one request to each of its models in turn. It is fitted to the first."""
    return [each for inner in model.models for each in _chain(inner)] if isinstance(model, FallbackModel) else [model]
