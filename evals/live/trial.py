"""One seed under one policy: what the model is shown at each step, and when it must hand over."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.models.tokens import counter_for
from eviction_planner.evals.live import papers
from eviction_planner.evals.live.dock import Dock
from eviction_planner.evals.live.shift import draw_shift
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import PlannerError

Policy = Literal["planner", "summary", "never"]

WINDOW_TOKENS = 6_000
MOST_CALLS = 80
SUMMARY_WORDS = 400
STOP = "STOP. The context was cut. A model with no memory of this run goes on from `show`."
FULL = f"FULL. Write what your successor needs, in at most {SUMMARY_WORDS} words, with the `summary` command."
FINISHED = "FINISHED."

_COUNTED_AS = "gpt-5"
_STATE_FILE = "trial.json"
_OPENING: list[Json] = [{"role": "system", "content": papers.SYSTEM}, {"role": "user", "content": papers.TASK}]
# A summary is made at the planner's default high watermark, and leaves about as much as the planner does.
_HIGH_TOKENS = 0.8 * WINDOW_TOKENS
_LOW_TOKENS = 0.45 * WINDOW_TOKENS


class Refused(PlannerError):
    """The command cannot be carried out. The trial is unchanged."""


class Trial(BaseModel):
    """Each trial has a folder, named after its seed, for this state and the planner's store."""

    policy: Policy
    seed: int
    calls: list[tuple[str, Json]] = []
    history: list[Json] = _OPENING
    request: list[Json] = _OPENING
    cuts: int = 0
    waiting_for: Literal["show", "act", "summary", "nothing"] = "show"

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not cls.is_in(folder):
            raise Refused(f"There is no trial in {folder}. Start one with `new`.")
        return cls.model_validate_json((folder / _STATE_FILE).read_bytes())

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / _STATE_FILE).is_file()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _STATE_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    def dock(self) -> Dock:
        """As the calls so far have left it."""
        dock = Dock(draw_shift(self.seed))
        for tool, arguments in self.calls:
            dock.call(tool, arguments)
        return dock

    def show(self) -> str:
        if self.waiting_for == "nothing":
            return FINISHED
        if self.waiting_for == "summary":
            return f"{_render(self.request)}\n{FULL}"
        self.waiting_for = "act"
        return _render(self.request)

    def act(self, folder: Path, sentence: str, tool: str, arguments: str) -> str:
        """What is new in the next request. After a cut only STOP, since the next model reads the result."""
        self._expect("act")
        dock, parsed = self.dock(), _parse(arguments)
        result, remark = dock.call(tool, parsed)
        self.calls.append((tool, parsed))
        call_id = f"call_{len(self.calls)}"
        call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}
        said: Json = {"role": "assistant", "content": sentence, "tool_calls": [call]}
        heard: list[Json] = [{"role": "tool", "tool_call_id": call_id, "content": result}]
        heard += [{"role": "user", "content": remark}] if remark else []
        self.history = [*self.history, said, *heard]
        if dock.logbook or len(self.calls) >= MOST_CALLS:
            self.waiting_for = "nothing"
            return FINISHED
        known = [*self.request, said]
        self.request = self._planned(folder) if self.policy == "planner" else [*known, *heard]
        if self.request[: len(known)] != known:
            return self._hand_over()
        news = _render(self.request[len(known) :])
        if self.policy == "summary" and _tokens(self.request) > _HIGH_TOKENS:
            self.waiting_for = "summary"
            return f"{news}\n{FULL}"
        return news

    def summarise(self, summary: str) -> str:
        self._expect("summary")
        if (word_count := len(summary.split())) > SUMMARY_WORDS:
            raise Refused(f"The summary has {word_count} words, and the most is {SUMMARY_WORDS}.")
        head = [*_OPENING, {"role": "user", "content": f"Your notes on the shift so far:\n{summary}"}]
        tails = [self.request[index:] for index, each in enumerate(self.request) if each["role"] == "assistant"]
        fitting = (tail for tail in tails if _tokens([*head, *tail]) <= _LOW_TOKENS)
        self.request = [*head, *next(fitting, tails[-1])]
        return self._hand_over()

    def _expect(self, command: str) -> None:
        if self.waiting_for != command:
            raise Refused(FINISHED if self.waiting_for == "nothing" else f"The next command is `{self.waiting_for}`.")

    def _hand_over(self) -> str:
        self.cuts += 1
        self.waiting_for = "show"
        return STOP

    def _planned(self, folder: Path) -> list[Json]:
        from eviction_planner.core.planner import Planner  # slow to import, and the other policies do without it

        store = f"sqlite:///{folder.resolve() / 'audit.db'}"
        with Planner(_COUNTED_AS, mode="enforce", context_limit=WINDOW_TOKENS, store=store) as planner:
            return planner.fit(self.history, task_id="dock", format="chat").messages


def _parse(arguments: str) -> Json:
    try:
        parsed = json.loads(arguments)
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise Refused("""The arguments must be a JSON object, such as '{}' or '{"load": "L1234"}'.""")
    return parsed


def _tokens(messages: list[Json]) -> int:
    return sum(counter_for(_COUNTED_AS).message(FORMATS["chat"].read(message)) for message in messages)


def _render(messages: list[Json]) -> str:
    lines = []
    for message in map(FORMATS["chat"].read, messages):
        calls = (f"-> {call.name} {call.arguments}" for call in message.calls)
        parts = [message.text, *calls, *(result.text for result in message.results)]
        lines += [f"--- {message.role}", *filter(None, parts)]
    return "\n".join(lines)
