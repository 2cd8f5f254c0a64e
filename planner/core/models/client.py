"""One request to a model. The only module that imports LiteLLM, and it leaves the host's process as it was."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from eviction_planner.core import telemetry
from eviction_planner.core.models.credentials import masked
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.models.usage import read_usage
from eviction_planner.core.models.waits import wait_seconds
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.calls import Usage
from eviction_planner.schemas.settings import Settings
from eviction_planner.schemas.strict import strict_schema
from eviction_planner.store.forks import after_fork

_IMPORT_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # Or it loads a .env file into the environment.
}
# Whatever the host has set up for its own calls, ours are not retried, cached or passed to its loggers.
_ON_OUR_OWN = {"num_retries": 0, "retry_policy": {"DefaultRetries": 0}, "caching": False, "no-log": True}
# Some providers report these as a 400, and LiteLLM reports a missing OpenAI key as a 500.
_BAD_KEY = re.compile(r"missing credentials|api.key.(?:not.valid|invalid)", re.IGNORECASE)
_BAD_NAME = re.compile(
    r"provider not provided|invalid model|not a valid model|model.not.(?:found|exist)", re.IGNORECASE
)
_PROVIDER_NAMES = {
    **{"azure": "azure.ai.openai", "azure_ai": "azure.ai.inference", "bedrock": "aws.bedrock"},
    **{"gemini": "gcp.gemini", "vertex_ai": "gcp.vertex_ai", "mistral": "mistral_ai", "xai": "x_ai"},
}
_MAX_TIMEOUT_SECONDS = 86_400
_REFUSALS = {
    "max_tokens": re.compile(r"max_tokens.{0,200}use\W+max_completion_tokens", re.IGNORECASE | re.DOTALL),
    "response_format": re.compile(
        r"(?:response_format|json_schema).{0,60}(?:unavailable|not supported|unsupported)", re.IGNORECASE
    ),
}
"""A name does not tell what a deployment takes, and the map can be wrong. The server's refusal says."""

_refused: set[tuple[str, str | None, str]] = set()
"""The model, its address and the parameter."""

_import_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # the import runs in the background, and a child could not finish it
    os.register_at_fork(
        before=_import_lock.acquire, after_in_parent=_import_lock.release, after_in_child=_import_lock.release
    )


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    finish_reason: str
    """As in Chat Completions, with every kind of refusal as `content_filter`."""
    usage: Usage | None


@dataclass(frozen=True, slots=True)
class Failure:
    """A request that brought no reply. The message is not yet scrubbed of keys."""

    message: str
    retry: bool = True
    rejected: bool = False
    """Whether the provider objected to the request itself, as it does to a schema that it cannot honour."""
    retry_after_seconds: float = 0.0
    kind: str = "_OTHER"
    """For a span, which may not hold the message."""


def load_litellm() -> Any:
    """Takes seconds the first time."""
    with _import_lock:
        return _import_litellm()


def complete(
    model: str,
    prompt: str,
    reply_type: type[BaseModel] | None,
    *,
    max_tokens: int,
    window_tokens: int,
    settings: Settings,
) -> Reply | Failure:
    """Asks for `reply_type` as a strict schema, if one is given and the model takes it. No credential is sent."""
    asked = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, "gen_ai.provider.name": _provider(model)}
    with telemetry.span(f"chat {model}", {**asked, "gen_ai.request.max_tokens": max_tokens}, is_client=True) as span:
        outcome = _complete(model, prompt, reply_type, max_tokens, window_tokens, settings)
        if isinstance(outcome, Failure):
            telemetry.fail(span, outcome.kind)
            return outcome
        span.set_attribute("gen_ai.response.finish_reasons", [outcome.finish_reason])
        if outcome.usage:
            span.set_attribute("gen_ai.usage.input_tokens", outcome.usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", outcome.usage.output_tokens)
        return outcome


@cache
def _provider(model: str) -> str:
    """By the name that OpenTelemetry's conventions have for it."""
    litellm = load_litellm()
    with _SHARED_GLOBALS.borrowed(litellm), suppress(Exception):  # a wrong name is reported by the request itself
        provider = litellm.get_llm_provider(model)[1]
        return str(_PROVIDER_NAMES.get(provider, provider))
    return "unknown"


def _complete(
    model: str, prompt: str, reply_type: type[BaseModel] | None, max_tokens: int, window_tokens: int, settings: Settings
) -> Reply | Failure:
    litellm, route = load_litellm(), (model, settings.scorer_api_base)
    refused = {name for name in _REFUSALS if (*route, name) in _refused}
    schema = None if "response_format" in refused else reply_type
    with _SHARED_GLOBALS.borrowed(litellm):
        try:
            response = litellm.completion(
                model=model,
                # A lone surrogate cannot be sent as UTF-8.
                messages=[{"role": "user", "content": masked(prompt).encode("utf-8", "replace").decode()}],
                # The caller holds the deadline. LiteLLM would build a new client for each different timeout.
                timeout=min(settings.scorer_deadline_seconds, _MAX_TIMEOUT_SECONDS),
                **{"max_completion_tokens" if "max_tokens" in refused else "max_tokens": max_tokens},
                **({"num_ctx": window_tokens} if facts_for(model).default_window_tokens else {}),
                **(_schema_option(litellm, model, schema) if schema else {}),
                **_credentials(litellm, model, settings),
                **_ON_OUR_OWN,
            )
            return _reply(response) if response.choices else Failure("The server's reply has no choices.")
        except Exception as error:  # LiteLLM lets its providers' own exceptions through as well.
            failure = replace(_failure(litellm, error, model), kind=type(error).__name__)
    learned = {name for name, words in _REFUSALS.items() if failure.rejected and words.search(failure.message)}
    if learned <= refused:
        return failure
    _refused.update((*route, name) for name in learned)
    return complete(model, prompt, reply_type, max_tokens=max_tokens, window_tokens=window_tokens, settings=settings)


@cache
def _import_litellm() -> Any:
    before = {name: os.environ.get(name) for name in (*_IMPORT_ENVIRONMENT, "TIKTOKEN_CACHE_DIR")}
    os.environ.update(_IMPORT_ENVIRONMENT)
    try:
        litellm = import_module("litellm")
        # Left to the first request, these would set TIKTOKEN_CACHE_DIR for good, and fetch a file from GitHub.
        import_module("litellm.litellm_core_utils.default_encoding")
        import_module("litellm.anthropic_beta_headers_manager").get_provider_name("anthropic")
        _renew_clients_after_forks(litellm)
        return litellm
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _renew_clients_after_forks(litellm: Any) -> None:
    """Or a child would share its parent's open connections, and could read its replies.

    The cache is replaced and not flushed, since another thread may have held its lock at the fork.
    """
    clients = litellm.in_memory_llm_clients_cache
    after_fork(lambda: setattr(litellm, "in_memory_llm_clients_cache", type(clients)()))


class _SharedGlobals:
    """Switches that LiteLLM has only as globals, held while any request of ours is in flight."""

    # Or it prints to stdout on every error, and downloads a tokenizer for some models.
    _SWITCHES = ("suppress_debug_info", "disable_hf_tokenizer_download")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._borrowers = 0
        self._before: Json = {}

    @contextmanager
    def borrowed(self, litellm: Any) -> Iterator[None]:
        with self._lock:
            if not self._borrowers:
                self._before = {name: getattr(litellm, name) for name in (*self._SWITCHES, "num_retries")}
                vars(litellm).update(dict.fromkeys(self._SWITCHES, True))
            self._borrowers += 1
        try:
            yield
        finally:
            with self._lock:
                self._borrowers -= 1
                if not self._borrowers:
                    # A failed request makes LiteLLM clear the host's num_retries.
                    retries = litellm.num_retries or self._before["num_retries"]
                    vars(litellm).update(self._before, num_retries=retries)


_SHARED_GLOBALS = _SharedGlobals()


def _schema_option(litellm: Any, model: str, reply_type: type[BaseModel]) -> Json:
    facts = facts_for(model)
    # A model that the map lacks is most often on a server that does take a schema.
    if facts.window_tokens and not facts.structured_output:
        return {}
    schema = {"name": reply_type.__name__, "strict": True, "schema": strict_schema(reply_type)}
    option = {"response_format": {"type": "json_schema", "json_schema": schema}}
    name, provider, *_ = litellm.get_llm_provider(model)
    try:
        sent = litellm.get_optional_params(model=name, custom_llm_provider=provider, **option)
    except litellm.UnsupportedParamsError:
        return {}
    # Where a route has no schemas LiteLLM forces a tool call instead, which some models refuse.
    return {} if "tools" in sent else option


def _credentials(litellm: Any, model: str, settings: Settings) -> Json:
    """The scorer's key and address are never sent to an escalation model at another provider."""
    if litellm.get_llm_provider(model)[1] != litellm.get_llm_provider(settings.scorer_model)[1]:
        return {}
    key = settings.scorer_api_key
    return {"api_base": settings.scorer_api_base, "api_key": key.get_secret_value() if key else None}


def _reply(response: Any) -> Reply:
    choice = response.choices[0]
    refused = getattr(choice.message, "refusal", None) or (choice.message.provider_specific_fields or {}).get("refusal")
    finish_reason = "content_filter" if refused else choice.finish_reason
    return Reply(choice.message.content or "", finish_reason, read_usage(getattr(response, "usage", None)))


def _failure(litellm: Any, error: Exception, model: str) -> Failure:
    status, text = getattr(error, "status_code", None), str(error)
    if status in (401, 403) or _BAD_KEY.search(text):
        advice = "Check scorer_api_key or the provider's variable"
        return Failure(f"The key for {model} is wrong or missing. {advice}. {text}", retry=False)
    if status == 404 or _BAD_NAME.search(text):
        return Failure(f"The model {model} was not found. Check its name and scorer_api_base. {text}", retry=False)
    if isinstance(error, litellm.ContextWindowExceededError):
        return Failure(f"The request is too long for {model}. Set scorer_context_limit. {text}", retry=False)
    headers = getattr(error, "litellm_response_headers", None) or {}
    return Failure(text, rejected=status in (400, 422), retry_after_seconds=wait_seconds(headers, text))
