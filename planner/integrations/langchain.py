"""LangChain and LangGraph: `create_agent(model, tools, middleware=[EvictionMiddleware(planner)])`."""

import hashlib
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from eviction_planner.core.fit import Fit
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.planner import Planner
from eviction_planner.core.recall import RECALL_DESCRIPTION, RECALL_TOOL
from eviction_planner.integrations import calls, chat, shadow
from eviction_planner.integrations.extras import needs_extra
from eviction_planner.integrations.mirror import Mirror
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.errors import PlannerError, ReviewPending

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.tools import ToolRuntime
    from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage
    from langchain_core.tools import BaseTool, StructuredTool
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.errors import GraphBubbleUp
    from langgraph.runtime import ExecutionInfo
    from langgraph.types import interrupt

    from eviction_planner.integrations import langchain_messages


RECEIPT_KEY = "eviction_receipt"
"""In each reply's `response_metadata`. It is how a history without a thread of its own names its task."""
_CHAINED = "use_previous_response_id"
"""With this the provider holds the history, and there is nothing to cut."""
_MARKER = {"type": "ephemeral"}
_MAX_MARKERS = 4


class EvictionMiddleware(AgentMiddleware[Any, Any, Any]):
    """Fits each model request, records its usage and gives the agent the recall tool. The agent's state stays whole."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.tools = [_recall_tool(planner)] if shadow.may_enforce(planner) else []
        self._messages = Mirror(planner, langchain_messages.fields, langchain_messages.to_dict)
        self._schemas = Mirror(planner, _tool_fields, _tool_schema)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        if shadow.is_shadow(self.planner, lambda: self._described(request)[0]):
            with self._shown(request := self._without_recall(request)) as call:
                return _recorded(call, handler(request))
        if _option(request, _CHAINED):
            return handler(request)
        arguments = self._fit_arguments(request)

        def make_fit() -> Fit:
            while True:
                with _pausing_for_review(request):
                    return self.planner.fit(**arguments)

        with _stopping_the_run():
            fit, response = calls.send(make_fit, lambda fit: handler(self._fitted(request, arguments, fit)))
        calls.record(self.planner, fit.receipt, *_bill(response))
        return _with_receipt(response, fit.receipt)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        if shadow.is_shadow(self.planner, lambda: self._described(request)[0]):
            with await self.planner.offload(self._shown, request := self._without_recall(request)) as call:
                return _recorded(call, await handler(request))
        if _option(request, _CHAINED):
            return await handler(request)
        arguments = self._fit_arguments(request)

        async def make_fit() -> Fit:
            while True:
                with _pausing_for_review(request):
                    return await self.planner.afit(**arguments)

        with _stopping_the_run():
            fit, response = await calls.asend(
                self.planner, make_fit, lambda fit: handler(self._fitted(request, arguments, fit))
            )
        await self.planner.offload(calls.record, self.planner, fit.receipt, *_bill(response))
        return _with_receipt(response, fit.receipt)

    def _without_recall(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        return request.override(tools=[tool for tool in request.tools if all(tool is not own for own in self.tools)])

    def _shown(self, request: ModelRequest[Any]) -> shadow.ShadowCall:
        call = shadow.ShadowCall(self.planner)
        return call if _option(request, _CHAINED) else call.show(lambda: self._fit_arguments(request))

    def _described(self, request: ModelRequest[Any]) -> tuple[str | None, int | None]:
        """The model, and its output limit."""
        # No public method gives every chat model's name, provider and output limit under the same keys.
        described = request.model._get_ls_params(**request.model_settings)
        model = calls.model_name(self.planner, described.get("ls_model_name"), described.get("ls_provider"))
        return model, described.get("ls_max_tokens")

    def _fit_arguments(self, request: ModelRequest[Any]) -> Json:
        execution = _execution(request)
        task_id, thread_id = _task_id(execution, request.messages), execution.thread_id and str(execution.thread_id)
        model, max_tokens = self._described(request)
        # ChatAnthropic's default is the most that the model can write, which may be more than the whole context_limit.
        profile = self.planner.profiles.of(model or "", self.planner.harness)
        if profile.settings.context_limit and max_tokens == facts_for(profile.model).max_output_tokens:
            max_tokens = None
        prompt = {"system": request.system_prompt, "tools": self._schemas.reflect(task_id, request.tools)}
        return prompt | {
            "messages": self._messages.reflect(task_id, request.messages),
            "task_id": task_id,
            "parent_task_id": thread_id if thread_id and thread_id != task_id else None,
            "user_id": calls.user_named_in(request.model_settings, getattr(request.model, "model_kwargs", None)),
            "format": "chat",
            "cache_markers": False,
            "model": model,
            "max_tokens": max_tokens,
            "thinking": _option(request, "thinking"),
            "sent_as": calls.sent_as(self.planner, lambda: _settings(request) | prompt),
        }

    def _fitted(self, request: ModelRequest[Any], arguments: Json, fit: Fit) -> ModelRequest[Any]:
        fitted = request.override(messages=langchain_messages.from_fit(fit, request.messages, arguments["messages"]))
        return _with_cache_markers(fitted) if calls.wants_markers(self.planner, arguments["model"]) else fitted


def _option(request: ModelRequest[Any], name: str) -> Any:
    """One of a provider's own settings, which can be given for the call or in two places on the model."""
    model_kwargs = getattr(request.model, "model_kwargs", None) or {}
    return request.model_settings.get(name) or getattr(request.model, name, None) or model_kwargs.get(name)


def _settings(request: ModelRequest[Any]) -> Json:
    """The model's own, and then the call's."""
    choices = {"tool_choice": request.tool_choice, "response_format": getattr(request.response_format, "schema", None)}
    return request.model.asdict() | request.model_settings | {name: each for name, each in choices.items() if each}


def _execution(request: ModelRequest[Any]) -> ExecutionInfo:
    """A request made outside a graph has no place in one, and gets a namespace that no other has."""
    return getattr(request.runtime, "execution_info", None) or ExecutionInfo("", uuid.uuid4().hex, "")


def _task_id(execution: ExecutionInfo, messages: Sequence[AnyMessage]) -> str:
    """The thread, for its top-level agent. Any other agent starts a task, and finds it again in its own replies.

    A namespace reads `node:id|node:id`, down to the model's node. Its ids are new at each invocation: they tell
    parallel sub-agents apart, but would also part the turns of an agent that is a node of a larger graph.
    """
    # LangGraph has no public function that parses a namespace.
    parents = [step.partition(":")[0] for step in execution.checkpoint_ns.split("|")[:-1]]
    if execution.thread_id and not parents:
        return str(execution.thread_id)
    scope = "/".join([str(execution.thread_id or "langchain"), *parents]) + "#"
    for receipt in _receipts(messages):
        if receipt["task_id"].startswith(scope):
            return str(receipt["task_id"])
    return scope + hashlib.sha256(execution.checkpoint_ns.encode()).hexdigest()[:24]


def _receipts(messages: Sequence[AnyMessage]) -> Iterator[Json]:
    """Newest first."""
    return filter(None, (message.response_metadata.get(RECEIPT_KEY) for message in reversed(messages)))


def _with_receipt(response: ModelResponse[Any], receipt: Receipt) -> ModelResponse[Any]:
    stamp = {RECEIPT_KEY: receipt.model_dump()}
    result = [
        message.model_copy(update={"response_metadata": message.response_metadata | stamp})
        if isinstance(message, AIMessage)
        else message
        for message in response.result
    ]
    return replace(response, result=result)


def _recorded(call: shadow.ShadowCall, response: ModelResponse[Any]) -> ModelResponse[Any]:
    call.record(*_bill(response))
    return _with_receipt(response, call.receipt) if call.receipt else response


def _bill(response: ModelResponse[Any]) -> tuple[object, str | None]:
    """The usage, and the model that answered, which later middleware may have chosen."""
    reply = next((message for message in response.result if isinstance(message, AIMessage)), None)
    return (reply.usage_metadata, reply.response_metadata.get("model_name")) if reply else (None, None)


@contextmanager
def _pausing_for_review(request: ModelRequest[Any]) -> Iterator[None]:
    """Turns a pending review into an interrupt, where there is a thread to resume.

    On resuming it swallows the error, and the caller asks the planner again. So no resume value approves anything.
    """
    try:
        yield
    except ReviewPending as pending:
        if not _execution(request).thread_id:
            raise
        interrupt({"type": "eviction_review", "review_id": pending.review_id, "url": pending.url})


@contextmanager
def _stopping_the_run() -> Iterator[None]:
    """Makes the planner's error also the one kind that retry and fallback middleware never turn into an answer."""
    try:
        yield
    except PlannerError as error:
        if isinstance(error, GraphBubbleUp):
            raise
        # LangChain has no public way for one middleware to exempt an error from another's retries.
        kind = type(error)
        bubbling = type(kind.__name__, (kind, GraphBubbleUp), {"__module__": kind.__module__})
        raise bubbling(*error.args) from error.__cause__


def _with_cache_markers(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """On the system prompt and the tail. `AnthropicPromptCachingMiddleware` uses the same places, so none add up."""
    model: Any = request.model
    model_type = model.asdict()["_type"]
    # No public method says which API ChatOpenAI will call. Its `use_responses_api` is None unless the user sets it.
    by_gateway = model_type == "openai-chat" and not model._use_responses_api(request.model_settings)
    if not (by_gateway or model_type.startswith("anthropic")):
        return request
    if _option(request, "cache_control") or "cache_control" in (_option(request, "extra_body") or ()):
        return request
    system = request.system_message
    history = [system, *request.messages] if system else request.messages
    blocks = [block for message in history if not isinstance(message.content, str) for block in message.content]
    blocks += [tool if isinstance(tool, dict) else tool.extras or {} for tool in request.tools]
    own_markers = sum(map(_is_marked, blocks))
    if own_markers >= _MAX_MARKERS or any(map(_is_marked, langchain_messages.blocks_of(history[-1]))):
        return request
    if system and system.content and not own_markers:  # ours may not stand before one that lives for an hour
        request = request.override(system_message=_marked(system))
    if by_gateway:
        return request.override(messages=_with_user_turn_marked(request.messages))
    return request.override(model_settings=request.model_settings | {"cache_control": _MARKER})


def _with_user_turn_marked(messages: list[AnyMessage]) -> list[AnyMessage]:
    """`ChatOpenAI` strips a marker from a reply or a result, and not every route takes a top-level one."""
    for index, message in reversed([*enumerate(messages)]):
        if any(map(_is_marked, langchain_messages.blocks_of(message))):
            break
        if message.content and isinstance(message, HumanMessage):
            last = _last_block(message)
            if last.get("type") == "text" and last["text"].strip():
                return [*messages[:index], _marked(message), *messages[index + 1 :]]
    return messages


def _last_block(message: BaseMessage) -> Json:
    last = langchain_messages.blocks_of(message)[-1]
    return chat.text(last) if isinstance(last, str) else last


def _marked[Message: BaseMessage](message: Message) -> Message:
    content = [*langchain_messages.blocks_of(message)[:-1], _last_block(message) | {"cache_control": _MARKER}]
    return message.model_copy(update={"content": content})


def _is_marked(block: str | Json) -> bool:
    return isinstance(block, dict) and "cache_control" in block


def _tool_fields(tool: BaseTool | Json) -> object:
    return tool if isinstance(tool, dict) else (tool.name, tool.description, tool.args_schema)


def _tool_schema(tool: BaseTool | Json) -> Json:
    return tool if isinstance(tool, dict) else convert_to_openai_tool(tool)


def _recall_tool(planner: Planner) -> BaseTool:
    def recall(query: calls.Query, runtime: ToolRuntime[Any, Any]) -> str:
        receipt = next(_receipts(runtime.state["messages"]), None)
        return calls.recall(planner, Receipt(**receipt) if receipt else None, query)

    return StructuredTool.from_function(recall, name=RECALL_TOOL, description=RECALL_DESCRIPTION)
