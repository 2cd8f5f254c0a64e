"""OpenAI Agents SDK: `agent = with_eviction(Agent(...), planner)`.

It wraps the agent's model. `call_model_input_filter` sees no tools, settings, usage or errors.
"""

import functools
import hashlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache

from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.planner import Planner
from eviction_planner.core.recall import RECALL_DESCRIPTION, RECALL_TOOL
from eviction_planner.core.task.conversations import Conversations
from eviction_planner.integrations import calls
from eviction_planner.integrations.extras import needs_extra
from eviction_planner.integrations.shadow import ShadowCall, may_enforce
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.errors import InvalidSettings, PlannerError

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        AgentHooks,
        FunctionTool,
        Model,
        ModelResponse,
        ModelRetryAdvice,
        ModelRetryAdviceRequest,
        ModelSettings,
        MultiProvider,
        function_tool,
    )
    from agents.items import TResponseStreamEvent
    from agents.tool_context import ToolContext


_GROUPING = "agents-sdk:"
"""How the SDK's own prompt cache key starts. It goes on with `session:`, `group:` or `run:`, and an id."""
_ONE_CONVERSATION = (f"{_GROUPING}session:", f"{_GROUPING}run:")
"""A group, or a key of the caller's own, may hold several."""
_OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress", "response.failed", "error")
_LITELLM_MARKERS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
_POSITIONAL = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
_MAX_OPEN_CALLS = 10_000


def with_eviction[Context](agent: Agent[Context], planner: Planner) -> Agent[Context]:
    """A copy of the agent that fits each request, records its usage and has the recall tool. Sessions stay whole."""
    model = EvictionModel(planner, agent.model)

    @function_tool(name_override=RECALL_TOOL, description_override=RECALL_DESCRIPTION)
    async def recall(context: ToolContext[Any], query: calls.Query) -> str:
        return await planner.offload(calls.recall, planner, model.receipt_of(context.tool_call), query)

    model.recall_tool = recall
    tools = [*agent.tools, recall] if may_enforce(planner) else agent.tools
    hooks = _Guard(planner, model, agent.hooks or AgentHooks())
    return agent.clone(model=model, model_settings=agent.model_settings, tools=tools, hooks=hooks)


def task_id_of(session_id: str) -> str:
    """The task of a session, for the log and for `purge`."""
    # The SDK has no public function for its prompt cache key, so this repeats the format.
    return f"{_GROUPING}session:{_hash(session_id.strip())}"


class _OpenRecall(NamedTuple):
    tool_call: object
    """Held so that no other object can take its `id`."""
    receipt: Receipt


class EvictionModel(Model):
    """Any of the SDK's models, behind the planner."""

    def __init__(self, planner: Planner, model: Model | str | None) -> None:
        self._planner = planner
        self._given = model
        self._conversations = Conversations(planner.store, hands_out_ids=False)
        self._lock = threading.Lock()
        # By the call's identity, since some servers use the same call ids in every conversation.
        self._recalls: LRUCache[int, _OpenRecall] = LRUCache(_MAX_OPEN_CALLS)
        self.call_count = 0
        self.recall_tool: FunctionTool | None = None

    @functools.cached_property
    def _inner(self) -> Model:
        """Looked up at the first call, as the SDK does, so that an agent can be defined before its key is set."""
        return self._given if isinstance(self._given, Model) else MultiProvider().get_model(self._given)

    async def get_response(self, *positional: Any, **named: Any) -> ModelResponse:
        fit, response = await self._send(_bind(positional, named), lambda call: self._inner.get_response(**call))
        await self._record(fit, response.usage, response.output)
        return response

    async def stream_response(self, *positional: Any, **named: Any) -> AsyncIterator[TResponseStreamEvent]:
        async with AsyncExitStack() as streams:

            async def start(call: Json) -> AsyncIterator[TResponseStreamEvent]:
                stream: Any = self._inner.stream_response(**call)
                return await _past_opening(await streams.enter_async_context(aclosing(stream)))

            fit, events = await self._send(_bind(positional, named), start)
            async for event in events:
                if event.type == "response.completed":
                    await self._record(fit, event.response.usage, event.response.output)
                yield event

    async def _send[Reply](
        self, call: Json, ask: Callable[[Json], Awaitable[Reply]]
    ) -> tuple[Fit | ShadowCall | None, Reply]:
        with self._lock:
            self.call_count += 1
        settings: ModelSettings = call["model_settings"]
        extra_args = dict(settings.extra_args or {})
        key = str(extra_args.get("prompt_cache_key"))
        # No public method says whether the SDK would have sent its own key to this model.
        if key.startswith(_GROUPING) and not getattr(self._inner, "_supports_default_prompt_cache_key", bool)():
            del extra_args["prompt_cache_key"]
        call = call | {"model_settings": replace(settings, extra_args=extra_args)}
        is_chained = call.get("previous_response_id") or call.get("conversation_id")  # the provider holds the history
        name = calls.model_name(self._planner, getattr(self._inner, "model", None))
        if self._planner.is_shadow(name):
            call["tools"] = [tool for tool in call["tools"] if tool is not self.recall_tool]
            with ShadowCall(self._planner) as shown:
                if not is_chained:
                    await self._planner.offload(
                        self._show, shown, key, functools.partial(_fit_arguments, self._planner, call, name)
                    )
                return shown, await ask(call)
        if is_chained:
            return None, await ask(call)
        # By name, since importing the class would import LiteLLM, which takes seconds.
        if type(self._inner).__name__ == "LitellmModel" and calls.wants_markers(self._planner, name):
            markers = {"cache_control_injection_points": _LITELLM_MARKERS}
            call["model_settings"] = replace(settings, extra_args=markers | extra_args)
        make_fit = functools.partial(self._planner.offload, self._fit, key, _fit_arguments(self._planner, call, name))
        return await calls.asend(self._planner, make_fit, lambda fit: ask(call | {"input": fit.messages}))

    def _fit(self, key: str, arguments: Json) -> Fit:
        def fit(task_id: str) -> Fit:
            return self._planner.fit(task_id=task_id, **arguments)

        if key.startswith(_ONE_CONVERSATION):
            return fit(key)
        conversation = self._conversations.recognise(
            _GROUPING + key, "responses", arguments["messages"], lambda name: _GROUPING + name
        )
        return self._conversations.fit(conversation, fit)

    def _show(self, call: ShadowCall, key: str, arguments: Callable[[], Json]) -> None:
        if key.startswith(_ONE_CONVERSATION):
            call.show(lambda: arguments() | {"task_id": key})
        else:
            call.show_unnamed(key, arguments, functools.partial(self._fit, key))

    async def _record(self, fit: Fit | ShadowCall | None, usage: object, output: Iterable[object]) -> None:
        if isinstance(fit, ShadowCall):
            fit.record(usage)
        if not isinstance(fit, Fit):
            return
        with self._lock:
            for item in output:
                if getattr(item, "name", None) == RECALL_TOOL:
                    self._recalls[id(item)] = _OpenRecall(item, fit.receipt)
        await self._planner.offload(calls.record, self._planner, fit.receipt, usage)

    def receipt_of(self, tool_call: object) -> Receipt | None:
        """Of the model call that made this call to the recall tool."""
        with self._lock:
            recall = self._recalls.pop(id(tool_call), None)
        return recall.receipt if recall else None

    def _supports_default_prompt_cache_key(self) -> bool:
        """The key is all that the SDK tells a model about the session, so it is asked for whatever the provider."""
        # No public hook gives a model the session, or asks for this key.
        return True

    async def _cleanup_on_run_end(self, owner: object) -> None:
        # No public hook tells a model that one run has ended. `close` ends all of its runs.
        await self._inner._cleanup_on_run_end(owner)

    async def close(self) -> None:
        await self._inner.close()

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        if isinstance(request.error, PlannerError):
            return ModelRetryAdvice(suggested=False)
        return self._inner.get_retry_advice(request)

    def get_live_input_mode(self) -> Literal["steer", "queue", "defer"]:
        return self._inner.get_live_input_mode()


class _Guard(AgentHooks[Any]):
    """Stops a run whose replies come from another model. The SDK shows an agent nothing of its `RunConfig` sooner."""

    def __init__(self, planner: Planner, model: EvictionModel, own: AgentHooks[Any]) -> None:
        self._planner, self._model, self._own = planner, model, own
        self._lock = threading.Lock()
        self._counts_at_start: LRUCache[int, int] = LRUCache(_MAX_OPEN_CALLS)
        for name in dir(own):
            if name.startswith("on_") and name not in vars(_Guard):
                setattr(self, name, getattr(own, name))

    async def on_llm_start(self, context: Any, *rest: Any, **named: Any) -> None:
        with self._lock:
            self._counts_at_start[id(context)] = self._model.call_count
        await self._own.on_llm_start(context, *rest, **named)

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        with self._lock:
            bypassed = self._counts_at_start.pop(id(context), None) == self._model.call_count
        if bypassed:
            problem = (
                f"Agent {agent.name!r} was answered by a model that the planner does not see, so nothing would be "
                "evicted. Leave out RunConfig(model=...), and give the agent its model before with_eviction."
            )
            if may_enforce(self._planner):
                raise InvalidSettings(problem)
            self._planner.shadow.backlog.pass_over(problem)
        await self._own.on_llm_end(context, agent, response)


def _bind(positional: tuple[Any, ...], named: Json) -> Json:
    return dict(zip(_POSITIONAL, positional, strict=False)) | named


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _fit_arguments(planner: Planner, call: Json, model: str | None) -> Json:
    settings: ModelSettings = call["model_settings"]
    return {
        "messages": [{"role": "user", "content": call["input"]}] if isinstance(call["input"], str) else call["input"],
        "format": "responses",
        "cache_markers": False,
        "model": model,
        "user_id": calls.user_named_in(settings.extra_args, {"metadata": settings.metadata}),
        "instructions": call["system_instructions"],
        "max_output_tokens": settings.max_tokens,
        "reasoning_effort": settings.reasoning and settings.reasoning.effort,
        "tools": _tool_schemas(call),
        "sent_as": calls.sent_as(planner, lambda: {"model": model} | _fields(call)),
    }


def _fields(call: Json) -> Json:
    """A tool whose definition the SDK writes for the provider is only named."""
    schema, tools = call["output_schema"], call["tools"]
    named = [{"name": each.name} for each in tools if not isinstance(each, FunctionTool) or each.defer_loading]
    return vars(call["model_settings"]) | {
        "instructions": call["system_instructions"],
        "prompt": call.get("prompt"),
        "output_schema": schema.json_schema() if schema and not schema.is_plain_text() else None,
        "tools": _tool_schemas(call) + named,
    }


def _tool_schemas(call: Json) -> list[Json]:
    """Hosted tools have no schema that we can see. Reported usage makes up for them."""
    tool = FORMATS["responses"].tool
    functions = [each for each in call["tools"] if isinstance(each, FunctionTool) and not each.defer_loading]
    return [
        *(tool(each.name, each.description, each.params_json_schema) for each in functions),
        *(tool(each.tool_name, each.tool_description, each.input_json_schema) for each in call["handoffs"]),
    ]


async def _past_opening(stream: AsyncIterator[TResponseStreamEvent]) -> AsyncIterator[TResponseStreamEvent]:
    """Reads up to the first output, since an overflow can come as an event. Until then the call can be made again."""
    held = []
    async for event in stream:
        held.append(event)
        if event.type not in _OPENING_EVENTS:
            break

    async def events() -> AsyncIterator[TResponseStreamEvent]:
        for event in held:
            yield event
        async for event in stream:
            yield event

    return events()
