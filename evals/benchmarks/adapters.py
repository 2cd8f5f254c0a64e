"""What an ordinary call costs through each adapter, beside LangChain's `trim_messages`.

    python -m eviction_planner.evals.benchmarks.adapters

A synthetic tool loop grows by one round at each call, and the model answers at once. Until the model is called, an
adapter converts, fits and maps back, which is the job of `trim_messages` (with its fastest counter). Afterwards it also
logs the usage. Each is compared with `trim_messages` on input of its kind: the same objects at every call, or JSON that
a proxy has just parsed. It needs the `dev` extra.
"""

import asyncio
import json
import logging
import os
import random
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import takewhile
from types import SimpleNamespace
from typing import Any, NamedTuple

import typer
from pydantic import SecretStr

from eviction_planner.core.models.tokens import counter_for
from eviction_planner.core.planner import Planner
from eviction_planner.schemas.base import Json

MODEL = "gpt-4o"
TASK_ID = "benchmark"
TASK = "Find out why the nightly export fails."
INSTRUCTIONS = "You are an operations agent."
TIMED_CALLS = 40
WINDOWS = {"over the mark, so both cut": 0.85, "under the mark, so neither cuts": 1.7}
"""As multiples of the history."""
_WORDS = "export job row table batch retry queue worker lock commit index shard failed wrote read took waited".split()  # noqa: SIM905

Bill = Callable[[int], int]
"""Stands in for the model: the tokens that it reports for a request of so many messages."""


class Round(NamedTuple):
    call_id: str
    arguments: Json
    result: str
    history_tokens: int


class Timing(NamedTuple):
    until_model_ms: float
    whole_ms: float


class Subject(NamedTuple):
    add: Callable[[Round], None]
    """Appends a round to the framework's own history. It is not timed."""
    call: Callable[[], Awaitable[object]]


def read_log(path: str) -> str:
    """Read a log file."""
    return path


def rounds() -> Iterator[Round]:
    rng, count, tokens = random.Random(0), counter_for(MODEL).text, 0
    while True:
        arguments = {"path": f"logs/{rng.randrange(10**6)}.log"}
        lines = (f"{rng.randrange(10**6)} {' '.join(rng.choices(_WORDS, k=9))}" for _ in range(rng.randint(5, 60)))
        result = "\n".join(lines)
        tokens += count(result) + count(json.dumps(arguments))
        yield Round(f"call_{tokens}", arguments, result, tokens)


def _langchain_history() -> tuple[list[Any], Callable[[Round], None]]:
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    messages: list[Any] = [HumanMessage(TASK)]

    def add(step: Round) -> None:
        messages.append(AIMessage("", tool_calls=[{"name": "read_log", "args": step.arguments, "id": step.call_id}]))
        messages.append(ToolMessage(step.result, tool_call_id=step.call_id))

    return messages, add


def _chat_history(*, parsed: bool) -> tuple[list[Json], Callable[[Round], None]]:
    messages: list[Json] = [{"role": "user", "content": TASK}]

    def add(step: Round) -> None:
        function = {"name": "read_log", "arguments": json.dumps(step.arguments)}
        call = {"id": step.call_id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": step.call_id, "content": step.result})
        if parsed:
            messages[:] = json.loads(json.dumps(messages))

    return messages, add


def _trimming(planner: Planner, bill: Bill, messages: list[Any], add: Callable[[Round], None]) -> Subject:
    from langchain_core.messages import trim_messages as trim

    budget_tokens = int(planner.settings.high_watermark * (planner.settings.context_limit or 0))

    async def call() -> object:
        return bill(len(trim(messages, max_tokens=budget_tokens, token_counter="approximate", include_system=True)))

    return Subject(add, call)


def trim_messages(planner: Planner, bill: Bill) -> Subject:
    return _trimming(planner, bill, *_langchain_history())


def trim_parsed(planner: Planner, bill: Bill) -> Subject:
    return _trimming(planner, bill, *_chat_history(parsed=True))


def langchain(planner: Planner, bill: Bill) -> Subject:
    from langchain.agents.middleware import ModelRequest, ModelResponse
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.runtime import ExecutionInfo, Runtime

    from eviction_planner.integrations.langchain import EvictionMiddleware

    messages, add = _langchain_history()
    middleware = EvictionMiddleware(planner)
    request: ModelRequest[Any] = ModelRequest(
        model=ChatOpenAI(model=MODEL, api_key=SecretStr("none")),
        messages=messages,
        system_prompt=INSTRUCTIONS,
        tools=[tool(read_log), *middleware.tools],
        runtime=Runtime(execution_info=ExecutionInfo("checkpoint", "model:0", "node", thread_id=TASK_ID)),
    )

    def model(fitted: ModelRequest[Any]) -> ModelResponse[Any]:
        tokens = bill(len(fitted.messages))
        usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
        return ModelResponse([AIMessage("Done.", usage_metadata=usage)])

    async def call() -> object:
        return middleware.wrap_model_call(request, model)

    return Subject(add, call)


def pydantic_ai(planner: Planner, bill: Bill) -> Subject:
    import pydantic_ai as ai
    from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
    from pydantic_ai.models.test import TestModel

    from eviction_planner.integrations.pydantic_ai import Eviction

    messages: list[ai.ModelMessage] = [ai.ModelRequest([ai.UserPromptPart(TASK)])]
    model, eviction = TestModel(model_name=MODEL), Eviction(planner)
    run = ai.RunContext(deps=None, model=model, usage=ai.RunUsage(), conversation_id=TASK_ID)
    parameters = ModelRequestParameters(
        function_tools=[ai.Tool(read_log).tool_def], instruction_parts=[ai.InstructionPart(INSTRUCTIONS)]
    )

    def add(step: Round) -> None:
        messages.append(ai.ModelResponse([ai.ToolCallPart("read_log", step.arguments, step.call_id)]))
        messages.append(ai.ModelRequest([ai.ToolReturnPart("read_log", step.result, step.call_id)]))

    async def call() -> object:
        request = ModelRequestContext(
            model=model, messages=messages, model_settings=None, model_request_parameters=parameters
        )
        request = await eviction.prepare_model_request(run, request)
        response = ai.ModelResponse([], usage=ai.RequestUsage(input_tokens=bill(len(request.messages))))
        return await eviction.after_model_request(run, request_context=request, response=response)

    return Subject(add, call)


def openai_agents(planner: Planner, bill: Bill) -> Subject:
    from agents import ModelResponse, ModelSettings, OpenAIResponsesModel, Usage, function_tool
    from openai import AsyncOpenAI

    from eviction_planner.integrations.openai_agents import EvictionModel, task_id_of

    class Instant(OpenAIResponsesModel):
        async def get_response(self, *positional: Any, **named: Any) -> ModelResponse:
            return ModelResponse([], Usage(input_tokens=bill(len(named["input"]))), None)

    items: list[Json] = [{"role": "user", "content": TASK}]
    model = EvictionModel(planner, Instant(MODEL, AsyncOpenAI(api_key="none")))
    settings, tools = ModelSettings(extra_args={"prompt_cache_key": task_id_of(TASK_ID)}), [function_tool(read_log)]

    def add(step: Round) -> None:
        arguments = json.dumps(step.arguments)
        items.append({"type": "function_call", "call_id": step.call_id, "name": "read_log", "arguments": arguments})
        items.append({"type": "function_call_output", "call_id": step.call_id, "output": step.result})
        items[:] = map(dict, items)  # the SDK builds its input anew for each call

    return Subject(add, lambda: model.get_response(INSTRUCTIONS, items, settings, tools, None, [], None))


def litellm(planner: Planner, bill: Bill, *, parsed: bool = False) -> Subject:
    from litellm.types.utils import CallTypes

    from eviction_planner.integrations.litellm import EvictionCallback

    messages, add = _chat_history(parsed=parsed)
    callback, tools = EvictionCallback(planner), [planner.recall_tool()]

    async def call() -> None:
        details: Json = {}
        request: Json = {"model": MODEL, "messages": messages, "tools": tools, "litellm_session_id": TASK_ID}
        request["litellm_logging_obj"] = SimpleNamespace(model_call_details=details)
        fitted = await callback.async_pre_call_deployment_hook(request, CallTypes.acompletion) or request
        usage = {"prompt_tokens": bill(len(fitted["messages"]))}
        await callback.async_log_success_event(details, {"usage": usage}, None, None)

    return Subject(add, call)


def litellm_proxy(planner: Planner, bill: Bill) -> Subject:
    return litellm(planner, bill, parsed=True)


Make = Callable[[Planner, Bill], Subject]
GROUPS: list[list[Make]] = [
    [trim_messages, langchain, openai_agents, pydantic_ai, litellm],
    [trim_parsed, litellm_proxy],
]
"""The first of each is its baseline."""


async def measure(make: Make, steps: list[Round], window_tokens: int) -> Timing:
    """Medians of the run's last calls. The one before them reads the whole history, and is left out."""
    tokens_per_message = steps[-1].history_tokens // (2 * len(steps))
    arrivals, timings = [], []

    def bill(message_count: int) -> int:
        arrivals.append(time.perf_counter())
        return message_count * tokens_per_message

    with (
        tempfile.TemporaryDirectory() as folder,
        Planner(MODEL, context_limit=window_tokens, store=f"sqlite:///{folder}/store.db") as planner,
    ):
        subject = make(planner, bill)
        # Its own text, or it would find the others' counts in the tokenizer's cache.
        steps = [step._replace(result=f"{make.__name__} {step.result}") for step in steps]
        for step in steps[:-TIMED_CALLS]:
            subject.add(step)
        await subject.call()
        for step in steps[-TIMED_CALLS:]:
            subject.add(step)
            started = time.perf_counter()
            await subject.call()
            timings.append(Timing(1000 * (arrivals[-1] - started), 1000 * (time.perf_counter() - started)))
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def main(history_tokens: int = 150_000) -> None:
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    logging.getLogger("eviction_planner").setLevel(logging.ERROR)  # it warns that the stand-in model caches nothing
    steps = list(takewhile(lambda step: step.history_tokens <= history_tokens, rounds()))
    print(f"{steps[-1].history_tokens:,} tokens in {len(steps)} rounds; medians of the last {TIMED_CALLS} calls")
    for case, times in WINDOWS.items():
        print(f"\nA window of {int(times * history_tokens):,} tokens ({case})")
        print(f"{'':14}{'until the model is called':>28}{'with its usage logged':>28}")
        for group in GROUPS:
            timings = [asyncio.run(measure(make, steps, int(times * history_tokens))) for make in group]
            for make, timing in zip(group, timings, strict=True):
                cells = (f"{each:.2f} ms, {timings[0].until_model_ms / each:.1f}x as fast" for each in timing)
                print(f"{make.__name__:14}" + "".join(f"{cell:>28}" for cell in cells))


if __name__ == "__main__":
    typer.run(main)
