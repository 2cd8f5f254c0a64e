"""LiteLLM: `completion` and `acompletion` for its SDK, and `EvictionCallback` for its router and proxy."""

import functools
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import Any

import litellm
from cachetools import LRUCache
from litellm.exceptions import BadRequestError, ServiceUnavailableError
from litellm.integrations.custom_logger import CustomLogger
from litellm.types.utils import CallTypes, all_litellm_params

from eviction_planner.core.fit import Fit
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.models.usage import StreamUsage
from eviction_planner.core.planner import Planner
from eviction_planner.core.task.conversations import Conversations
from eviction_planner.integrations import calls, shadow
from eviction_planner.schemas.base import FormatName, Json
from eviction_planner.schemas.calls import Receipt
from eviction_planner.schemas.errors import PlannerError, StoreUnavailable

# All that the planner is shown of a call, which also holds keys and clients.
_FIELDS = (
    *("tools", "functions", "system", "instructions", "tool_choice", "cache_control"),
    *("response_format", "text", "output_config", "output_format"),
    *("thinking", "reasoning_effort", "user", "safety_identifier"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
)
_OWN_ARGUMENTS = frozenset(all_litellm_params)
_ROUTES: dict[CallTypes | None, FormatName] = {
    CallTypes.acompletion: "chat",
    CallTypes.anthropic_messages: "anthropic",
    CallTypes.aresponses: "responses",
}
_FORMAT_KEY, _RECEIPT_KEY = "eviction_format", "eviction_receipt"
_SHADOW_KEY = "eviction_shadow"
_MAX_OPEN_CALLS = 10_000


def completion(planner: Planner, *, task_id: str, parent_task_id: str | None = None, **call: Any) -> Any:
    """`litellm.completion`, with the request fitted and its usage recorded. A stream comes as a plain iterator."""
    call = _asking_for_usage(planner, call)
    make_fit = functools.partial(
        planner.fit, parent_task_id=parent_task_id, **_fit_arguments(planner, task_id, call, "chat")
    )
    fit, response = calls.send(make_fit, lambda fit: litellm.completion(**_fitted(call, fit)))
    if call.get("stream"):
        return _recording(planner, fit, response)
    calls.record(planner, fit.receipt, response)
    return response


async def acompletion(planner: Planner, *, task_id: str, parent_task_id: str | None = None, **call: Any) -> Any:
    """`completion`, for `litellm.acompletion`."""
    call = _asking_for_usage(planner, call)
    make_fit = functools.partial(
        planner.afit, parent_task_id=parent_task_id, **_fit_arguments(planner, task_id, call, "chat")
    )
    fit, response = await calls.asend(planner, make_fit, lambda fit: litellm.acompletion(**_fitted(call, fit)))
    if call.get("stream"):
        return _arecording(planner, fit, response)
    await planner.offload(calls.record, planner, fit.receipt, response)
    return response


class EvictionCallback(CustomLogger):
    """Fits each request once its deployment is chosen, so that an alias or a fallback gets its own model's window."""

    def __init__(self, planner: Planner) -> None:
        super().__init__()
        self.planner = planner
        self._conversations = Conversations(planner.store, hands_out_ids=False)
        self._shadow_calls = LRUCache[object, shadow.ShadowCall](_MAX_OPEN_CALLS)

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: CallTypes | None) -> Json | None:
        format_name, details = _ROUTES.get(call_type), _details(kwargs)
        # LiteLLM serves some routes by an inner call in another format, which is already fitted.
        if format_name is None or details.setdefault(_FORMAT_KEY, format_name) != format_name:
            return None
        messages = kwargs.get(FORMATS[format_name].messages_field)
        if not isinstance(messages, list) or kwargs.get("previous_response_id") or kwargs.get("conversation"):
            return None
        if _is_shadow(self.planner, kwargs):
            key = details[_SHADOW_KEY] = secrets.token_hex(8)
            self._shadow_calls[key] = await self.planner.offload(self._shown, kwargs, format_name)
            return None
        try:
            fit = await self.planner.offload(self._fit, kwargs, format_name)
        except PlannerError as error:
            refusal = ServiceUnavailableError if isinstance(error, StoreUnavailable) else BadRequestError
            message = f"{type(error).__name__}: {error}"
            raise refusal(message=message, model=str(kwargs.get("model")), llm_provider="eviction-planner") from error
        details[_RECEIPT_KEY] = fit.receipt.model_dump()
        return _fitted(kwargs, fit)

    def _fit(self, call: Json, format_name: FormatName) -> Fit:
        """The task is the session, or else the conversation that the history continues."""
        owner, task_id = _names(call, format_name)
        arguments = _fit_arguments(self.planner, task_id, call, format_name)
        return self.planner.fit(**arguments) if task_id else self._fit_unnamed(owner, arguments)

    def _fit_unnamed(self, owner: str, arguments: Json) -> Fit:
        conversation = self._conversations.recognise(
            f"litellm {owner}", arguments["format"], arguments["messages"], lambda name: owner + name
        )
        rest = {name: value for name, value in arguments.items() if name != "task_id"}
        return self._conversations.fit(conversation, lambda task_id: self.planner.fit(task_id=task_id, **rest))

    def _shown(self, call: Json, format_name: FormatName) -> shadow.ShadowCall:
        shown = shadow.ShadowCall(self.planner)
        with self.planner.shadow.backlog.excusing():
            owner, task_id = _names(call, format_name)
            arguments = functools.partial(_fit_arguments, self.planner, task_id, call, format_name)
            if task_id:
                return shown.show(arguments)
            return shown.show_unnamed(owner, arguments, functools.partial(self._fit_unnamed, owner))
        return shown

    async def async_log_success_event(self, kwargs: Json, response_obj: Any, start_time: Any, end_time: Any) -> None:
        if (call := self._shadow_calls.pop(kwargs.pop(_SHADOW_KEY, None), None)) and not kwargs.get("cache_hit"):
            call.record(response_obj)
        if (receipt := kwargs.pop(_RECEIPT_KEY, None)) and not kwargs.get("cache_hit"):
            await self.planner.offload(calls.record, self.planner, Receipt(**receipt), response_obj)

    async def async_post_call_failure_deployment_hook(
        self,
        request_data: Mapping[str, Any],
        exception: Exception,
        call_type: CallTypes | None,
        fallback_depth: int | None = None,
    ) -> None:
        if call := self._shadow_calls.pop(_details(request_data).pop(_SHADOW_KEY, None), None):
            call.failed(exception)
        if receipt := _details(request_data).pop(_RECEIPT_KEY, None):
            with suppress(StoreUnavailable):  # the client is owed the provider's own error
                await self.planner.offload(self.planner.overflowed, Receipt(**receipt), exception)


def _names(call: Json, format_name: FormatName) -> tuple[str, str]:
    """How the caller's task ids start, and the whole id if the call names a session."""
    # The proxy writes to one of the two, by route. The other is the client's to fill.
    metadata = call.get("metadata" if format_name == "chat" else "litellm_metadata") or {}
    # The hash of the caller's key comes first, so no caller reaches another's task.
    owner = f"{key}/" if (key := metadata.get("user_api_key_hash")) else ""
    session = call.get("litellm_session_id") or metadata.get("session_id")
    return owner, f"{owner}{session}" if session else ""


def _details(call: Mapping[str, Any]) -> Json:
    """What LiteLLM hands to its success callbacks. A client cannot write to it, as it can to the metadata."""
    # LiteLLM has no documented way to pass private state from one hook of a call to the next.
    details: Json = call["litellm_logging_obj"].model_call_details
    return details


def _fit_arguments(planner: Planner, task_id: str, call: Json, format_name: FormatName) -> Json:
    return {name: call[name] for name in _FIELDS if call.get(name) is not None} | {
        "messages": call.get(FORMATS[format_name].messages_field),
        "task_id": task_id,
        "format": format_name,
        "user_id": calls.user_named_in({"metadata": call.get("metadata")}),
        "model": _model_name(planner, call),
        "cache_markers": not call.get("cache_control_injection_points"),
        "sent_as": calls.sent_as(planner, lambda: _for_the_provider(call, format_name)),
    }


def _for_the_provider(call: Json, format_name: FormatName) -> Json:
    """Without LiteLLM's own arguments, which hold keys, clients and the proxy's copy of the request."""
    own = _OWN_ARGUMENTS if format_name == "chat" else _OWN_ARGUMENTS - {"metadata"}
    return {name: value for name, value in call.items() if name not in own}


def _fitted(call: Json, fit: Fit) -> Json:
    """The planner's name for the model need not be one that routes."""
    if fit.receipt.shadow:
        return call
    return call | {name: value for name, value in fit.request.items() if name != "model"}


def _asking_for_usage(planner: Planner, call: Json) -> Json:
    asks = call.get("stream") and not _is_shadow(planner, call)
    return {"stream_options": {"include_usage": True}} | call if asks else call


def _is_shadow(planner: Planner, call: Json) -> bool:
    return shadow.is_shadow(planner, lambda: _model_name(planner, call))


def _model_name(planner: Planner, call: Json) -> str | None:
    return calls.model_name(planner, call.get("model"), call.get("custom_llm_provider"))


def _recording(planner: Planner, fit: Fit, chunks: Any) -> Iterator[Any]:
    """A stream that the caller leaves early has been paid for too."""
    stream = StreamUsage()
    try:
        for chunk in chunks:
            with suppress(PlannerError):
                stream.add(chunk)
            yield chunk
    finally:
        calls.record(planner, fit.receipt, stream.usage)


async def _arecording(planner: Planner, fit: Fit, chunks: Any) -> AsyncIterator[Any]:
    stream = StreamUsage()
    try:
        async for chunk in chunks:
            with suppress(PlannerError):
                stream.add(chunk)
            yield chunk
    finally:
        await planner.offload(calls.record, planner, fit.receipt, stream.usage)
