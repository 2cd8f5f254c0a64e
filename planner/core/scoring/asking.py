"""Asking a model for gated JSON: parts side by side, two retries each, and a deadline that always holds."""

import json
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel

from eviction_planner.core import telemetry
from eviction_planner.core.gate import InvalidPlan
from eviction_planner.core.models.client import Failure, Reply, complete
from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.models.scrub import scrub
from eviction_planner.core.models.usage import cost_usd
from eviction_planner.core.scoring.threads import NO_TURN, in_background, seconds_until, start_request
from eviction_planner.core.scoring.window import Window
from eviction_planner.schemas.calls import Usage
from eviction_planner.schemas.plan import Attempt
from eviction_planner.schemas.settings import Settings

MAX_SIDE_BY_SIDE = 32
_TRIES = 3
_BACK_OFF_SECONDS = 0.25
_MAX_REPLY_CHARACTERS = 200_000
_UNFINISHED = {
    "length": "The reply was cut off at the output limit. Be briefer.",
    "content_filter": "The model refused.",
}


@dataclass(frozen=True, slots=True)
class Question[T]:
    prompt: str
    reply_type: type[BaseModel]
    reply_tokens: int
    """What the prompt leaves free for the reply, at least."""
    gate: Callable[[object], T]
    """Turns the parsed reply into the answer, or raises `InvalidPlan`."""


@dataclass(frozen=True, slots=True)
class Answers[T]:
    values: Sequence[T] = ()
    """One for each question, or none at all if any failed."""
    attempts: tuple[Attempt, ...] = ()
    failure: str | None = None


def ask[T](questions: Sequence[Question[T]], window: Window, settings: Settings, deadline: float) -> Answers[T]:
    """Returns by `deadline`, whatever the server does. Once one part has failed, the others send nothing more."""
    given_up = threading.Event()
    parts = [_Part(n, question, window, settings, deadline, given_up) for n, question in enumerate(questions, 1)]
    running: set[Future[None]] = set()
    for part in parts:
        if len(running) == MAX_SIDE_BY_SIDE:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            _join(done)
        if not given_up.is_set():
            running.add(in_background(part.run))
    _join(running)
    attempts = tuple(attempt for part in parts for attempt in part.attempts)
    if given_up.is_set():
        return Answers(attempts=attempts, failure=next(part.failure for part in parts if part.failure))
    return Answers([part.answer for part in parts], attempts)


class _Part[T]:
    """One question, through its tries."""

    answer: T

    def __init__(
        self,
        number: int,
        question: Question[T],
        window: Window,
        settings: Settings,
        deadline: float,
        given_up: threading.Event,
    ) -> None:
        self.attempts: list[Attempt] = []
        self.failure: str | None = None
        self._number = number
        self._question = question
        self._window = window
        self._settings = settings
        self._deadline = deadline
        self._given_up = given_up
        self._prompt = question.prompt
        self._schema: type[BaseModel] | None = question.reply_type
        self._pause_seconds = 0.0
        self._has_timed_out = False
        self._in_flight: set[Future[Reply | Failure]] = set()

    def run(self) -> None:
        from tenacity import Retrying, retry_if_result, stop_after_attempt  # Only a model-scored cut needs it.

        failure = Retrying(
            retry=retry_if_result(lambda failure: failure is not None and failure.retry),
            stop=stop_after_attempt(_TRIES),
            wait=lambda _: self._pause_seconds,
            sleep=self._pause,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(self._try)
        if failure and not self._given_up.is_set():
            self.failure = scrub(failure.message, self._settings)
            self._given_up.set()

    def _pause(self, seconds: float) -> None:
        self._given_up.wait(seconds)

    def _seconds_left(self) -> float:
        return seconds_until(self._deadline)

    def _try(self) -> Failure | None:
        if self._given_up.is_set() or self._seconds_left() <= 0:
            return Failure("The deadline passed. Raise scorer_deadline_seconds.", retry=False)
        started = time.monotonic()
        outcome = self._request()
        failure = self._accept(outcome) if isinstance(outcome, Reply) else self._back_off(outcome)
        self._record(outcome, failure, time.monotonic() - started)
        return failure

    def _request(self) -> Reply | Failure:
        send = partial(
            complete,
            self._window.model,
            self._prompt,
            self._schema,
            max_tokens=self._window.output_limit(self._question.prompt, self._question.reply_tokens),
            window_tokens=self._window.whole_tokens,
            settings=self._settings,
        )
        # A request that is slow, not lost, stays in flight beside its retry, and the first reply counts.
        sent = start_request(send, self._settings, self._deadline, queues=not self._in_flight)
        self._has_timed_out = False
        if sent:
            self._in_flight.add(sent)
        elif not self._in_flight:
            return Failure(NO_TURN, retry=False)
        patience_seconds = self._seconds_left() / (1 if len(self.attempts) == _TRIES - 1 else 2)
        done = wait(self._in_flight, patience_seconds, FIRST_COMPLETED).done
        self._has_timed_out = bool(sent and not done)
        for request in done:
            self._in_flight.remove(request)
            return request.result()
        return Failure(f"Timed out: no reply in {patience_seconds:.1f} seconds. See scorer_deadline_seconds.")

    def _accept(self, reply: Reply) -> Failure | None:
        try:
            self.answer = self._question.gate(_parse(reply))
        except InvalidPlan as error:
            self._prompt = self._window.retry_prompt(self._question.prompt, str(error))
            self._pause_seconds = 0.0
            return Failure(str(error))
        return None

    def _back_off(self, failure: Failure) -> Failure:
        if failure.rejected:
            self._schema = None  # The prompt describes the reply too.
        # The jitter keeps parts that were throttled together from coming back together.
        pause_seconds = _BACK_OFF_SECONDS * 2 ** len(self.attempts) * random.uniform(1, 1.5)
        asked_seconds, left_seconds = failure.retry_after_seconds, self._seconds_left()
        if failure.retry and asked_seconds > max(left_seconds, 0):  # an earlier try would only be refused again
            message = f"The provider asks for a wait of {asked_seconds:.0f} s, past scorer_deadline_seconds."
            return Failure(f"{message} {failure.message}", retry=False)
        self._pause_seconds = max(0, min(pause_seconds, left_seconds / 2), asked_seconds)
        return failure

    def _record(self, outcome: Reply | Failure, failure: Failure | None, latency_seconds: float) -> None:
        count = self._window.counter.text
        if isinstance(outcome, Failure):  # a request that timed out is still being served, and its prompt is billed
            usage = Usage(input_tokens=count(self._prompt) if self._has_timed_out else 0)
        else:
            text = outcome.text[:_MAX_REPLY_CHARACTERS]
            usage = outcome.usage or Usage(input_tokens=count(self._question.prompt), output_tokens=count(text))
        self.attempts.append(
            Attempt(
                model=self._window.model,
                part=self._number,
                number=len(self.attempts) + 1,
                error=scrub(failure.message, self._settings) if failure else None,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cost_usd=cost_usd(usage, facts_for(self._window.model)),
                latency_seconds=latency_seconds,
            )
        )
        telemetry.observer.get().asked_scorer(self.attempts[-1])


def _parse(reply: Reply) -> object:
    if len(reply.text) > _MAX_REPLY_CHARACTERS:
        raise InvalidPlan(f"The reply has {len(reply.text):,} characters, and the limit is {_MAX_REPLY_CHARACTERS:,}.")
    if reply.finish_reason in _UNFINISHED:
        raise InvalidPlan(_UNFINISHED[reply.finish_reason])
    if "{" not in reply.text:
        raise InvalidPlan("The reply holds no JSON object.")
    try:
        # Without a schema to hold them, models put a code fence or a sentence around the object.
        return json.JSONDecoder().raw_decode(reply.text, reply.text.index("{"))[0]
    except (ValueError, RecursionError) as error:
        raise InvalidPlan(f"The reply is not valid JSON: {error}.") from None


def _join(futures: set[Future[None]]) -> None:
    for future in futures:
        future.result()
