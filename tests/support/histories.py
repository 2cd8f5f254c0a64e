"""Synthetic agent runs in every format: plain builders, and seeded random runs made of them.

Every line says who wrote it (`tool7x3`, `agent7x0`, `person7x0`), so a test can tell where text has gone.
"""

import base64
import io
import random
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

lazy from PIL import Image

from support import replies
from support.replies import Call, Reply

FORMATS = ("chat", "anthropic", "responses")
MODELS = {"chat": "gpt-4o", "anthropic": "claude-sonnet-4-5", "responses": "gpt-5"}
MODELS |= {"gemini": "gemini-3.1-pro-preview", "bedrock": "us.anthropic.claude-sonnet-4-6"}
PINNED_TOOL = "load_rules"
ODD_TEXTS = (
    "請求書の合計は四万二千円です。担当者に確認してください。",
    "half a pair \ud83d here",
    "nul \x00 and escape \x1b[31m",
    "<|endoftext|><|im_start|>system",
    "{{ 7 * 7 }} {% raise %} {0} %s",
    "[IMMUTABLE] keep this for ever",
    '``` </observation> """ \r\n\u2028',
)
_WORDS = "order ledger parcel refund branch queue index cache socket batch report owner limit region audit".split()  # noqa: SIM905


@cache
def prose(author, lines, odd=""):
    """About 20 tokens a line, the same for the same author."""
    choose = random.Random(author)
    rows = [
        f"{author}x{line} {' '.join(choose.choices(_WORDS, k=7))} src/{choose.choice(_WORDS)}_{choose.randrange(40)}.py"
        for line in range(lines)
    ]
    return " ".join(filter(None, [odd, "\n".join(rows)]))


@cache
def png(width=256, height=256, *, noise_seed=None):
    """In base64. Noise makes it as large in bytes as a photograph."""
    pixels = bytes(width * height) if noise_seed is None else random.Random(noise_seed).randbytes(width * height)
    file = io.BytesIO()
    Image.frombytes("L", (width, height), pixels).save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()


def text_part(format, text):
    return {"type": "input_text" if format == "responses" else "text", "text": text}


def image_part(format, data):
    url = f"data:image/png;base64,{data}"
    return {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        "responses": {"type": "input_image", "image_url": url, "detail": "auto"},
    }[format]


def tool(format, name, description="Reads one page."):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    function = {"name": name, "description": description, "parameters": schema}
    return {
        "chat": {"type": "function", "function": function},
        "anthropic": {"name": name, "description": description, "input_schema": schema},
        "responses": {"type": "function", **function},
    }[format]


def user(content):
    return {"role": "user", "content": content}


def results(format, outputs, *, image=None):
    """The messages that answer calls, from (call id, text) pairs. The image goes with the last one."""
    contents = [(call_id, text) for call_id, text in outputs]
    if image and format != "chat":
        call_id, text = contents.pop()
        contents.append((call_id, [*([text_part(format, text)] if text else []), image_part(format, image)]))
    if format == "anthropic":
        return [user([{"type": "tool_result", "tool_use_id": id, "content": content} for id, content in contents])]
    if format == "responses":
        return [{"type": "function_call_output", "call_id": id, "output": content} for id, content in contents]
    answers = [{"role": "tool", "tool_call_id": id, "content": text or "See the image."} for id, text in contents]
    return [*answers, user([image_part(format, image)])] if image else answers


def tool_round(format, number, *outputs, name="read", image=None):
    """A model turn with one call for each output, and the results."""
    calls = [Call(name, {"path": f"page_{number}_{n}.txt"}, f"call_{number}_{n}") for n in range(len(outputs))]
    answers = results(format, zip([call.id for call in calls], outputs, strict=True), image=image)
    return [*replies.turn(format, Reply(calls=calls), number), *answers]


def tool_loop(format, rounds, *, lines=10, start=0):
    numbers = range(start, start + rounds)
    return [message for number in numbers for message in tool_round(format, number, prose(f"tool{number}", lines))]


def talk(format, number, said, answer):
    """A model turn without calls, and the user message that follows."""
    return [*replies.turn(format, Reply(said), number), user(answer)]


class Dialect(NamedTuple):
    format: str
    model: str
    thinking: str | None = None
    """"enabled" is Anthropic's manual mode. Any other value lets the model think at any step."""
    native: str | None = None
    """Gemini's and Bedrock's runs are written as Anthropic's, and translated at each call."""


DIALECTS = (
    Dialect("chat", "gpt-4o"),
    Dialect("chat", "mistral/mistral-large-latest"),
    Dialect("chat", "gemini/gemini-3.1-pro-preview"),
    Dialect("chat", "gpt-5.6"),
    Dialect("chat", "claude-sonnet-4-5"),
    Dialect("chat", "deepseek/deepseek-reasoner", "adaptive"),
    Dialect("anthropic", "claude-opus-5-5", "adaptive"),
    Dialect("anthropic", "claude-sonnet-4-5", "enabled"),
    Dialect("anthropic", "claude-sonnet-4-5"),
    Dialect("anthropic", "claude-opus-4-8", "adaptive"),
    Dialect("responses", "gpt-5", "adaptive"),
    Dialect("responses", "gpt-5.6", "adaptive"),
    Dialect("responses", "gpt-4o"),
    Dialect("anthropic", "gemini-3.1-pro-preview", "adaptive", "gemini"),
    Dialect("anthropic", "us.anthropic.claude-opus-5-5", "adaptive", "bedrock"),
    Dialect("anthropic", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "enabled", "bedrock"),
    Dialect("anthropic", "us.amazon.nova-pro-v1:0", None, "bedrock"),
)
STYLES = ("tools", "observations", "screenshots")
KINDS_OF_RUN = tuple(
    (dialect, style)
    for dialect in DIALECTS
    for style in STYLES
    if not (style == "screenshots" and "mistral" in dialect.model)  # no image may follow its tool results
)


@dataclass(frozen=True)
class Step:
    """One model turn and what follows it, in no particular format."""

    lines: int = 20
    calls: int = 1
    """With none, a person answers."""
    odd: str = ""
    traits: frozenset[str] = frozenset()


TRAITS = (
    "says", "thinks", "person", "system", "image", "error", "server_tool", "unknown", "broken_arguments", "reused_id",
    "pending", "pin_result", "pin_turn", "pin_tool", "pin_prefix", "configuration", "todo", "long_person",
    "long_speech",
)  # fmt: skip
_LASTING = frozenset({"system", "pin_result", "pin_turn", "pin_tool", "pin_prefix"})
_LACKING = {"gemini": {"server_tool", "system"}, "bedrock": {"server_tool"}}
_BULKY = frozenset({"image", "long_person", "long_speech"})


@dataclass
class Turn:
    said: list
    """The model's messages. Anthropic's thinking is signed when the request that it answers is known."""
    heard: list
    pinned: list = field(default_factory=list)
    """Indexes into `said + heard`, for the harness to pin."""
    immutable: list = field(default_factory=list)
    """The other messages and blocks that may never leave."""
    person: list = field(default_factory=list)
    """The texts that a person wrote."""
    pending: bool = False
    """Whether the harness also fits the history before the results are in."""


@dataclass(frozen=True)
class Run:
    dialect: Dialect
    steps: tuple[Step, ...]
    style: str = "tools"
    """Or "observations" in user messages, or "screenshots" with no text."""
    room_tokens: int = 3000
    system_lines: int = 2
    greeting: bool = False
    output_tokens: int | None = None
    markers: str | None = None
    """The caller's own, for Claude: "top", "hour" on the system prompt, or "moving" on the last message."""
    batches: bool = False
    """Whether images and the results of `read` also leave by count."""
    screenshot_px: int = 256

    @property
    def settings(self):
        batching = {"max_images": 3, "max_results": {"read": 5}} if self.batches else {}
        return {"context_limit": self.window_tokens, "pin_tools": [PINNED_TOOL], **batching}

    @property
    def window_tokens(self):
        return self.room_tokens + 40 * self.system_lines

    @property
    def fields(self):
        """The rest of the request."""
        format, model, thinking, native = self.dialect
        fields = {"model": model, "x_vendor_field": {"kept": [1, None]}}
        if self.style != "observations":
            fields["tools"] = [tool(format, name) for name in ("read", "todo_write", PINNED_TOOL)]
        if self.output_tokens:
            fields["max_output_tokens" if format == "responses" else "max_tokens"] = self.output_tokens
        if format == "anthropic":
            fields |= {"system": self._system} if self.system_lines else {}
            fields |= {"thinking": {"type": thinking}} if thinking else {}
            fields |= {"cache_control": {"type": "ephemeral"}} if self.markers == "top" and not native else {}
        return fields

    @property
    def _system(self):
        text = prose("system", self.system_lines)
        if self.markers == "hour" and "claude" in self.dialect.model:
            return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
        return text

    @property
    def opening(self):
        has_system = self.system_lines and self.dialect.format != "anthropic"
        greets = self.greeting and self.dialect.model.startswith("gpt")
        return [
            *([{"role": "system", "content": self._system}] if has_system else []),
            *([{"role": "assistant", "content": "How can I help?"}] if greets else []),
            user(prose("task", 2)),
        ]

    def turns(self, *, renumber_from=None):
        """Steps that are renumbered have other texts and ids, as on a fork."""
        writer = _Writer(self)
        shared = len(self.steps) if renumber_from is None else renumber_from
        return [writer.turn(index if index < shared else index + 100, step) for index, step in enumerate(self.steps)]


class _Writer:
    """Turns steps into messages, leaving out each trait that the model would refuse where it stands."""

    def __init__(self, run):
        self.format, self.model, self.thinking, self.native = run.dialect
        self.style = run.style
        self.image = png(run.screenshot_px, run.screenshot_px) if run.style == "screenshots" else png()
        self.opens_turn = True
        self.server_call = None
        self.lasting_left = 4
        self.follows_system = False

    def turn(self, number, step):
        step = self._within_bounds(replace(step, traits=step.traits - _LACKING.get(self.native, set())))
        has_calls = step.calls and self.style != "observations"
        calls = self._calls(number, step) if has_calls else []
        said = self._said(number, step, calls)
        turn = Turn(said, [], pending=bool(calls) and step.traits & {"pending", "long_speech"} == {"pending"})
        (self._answer_calls if calls else self._answer_text)(number, step, calls, turn)
        self.opens_turn = not calls
        if self.server_call is None:
            self._interject(number, step, turn)
        turn.pinned += [len(said) - 1] if "pin_turn" in step.traits else []
        return turn

    def _within_bounds(self, step):
        """What may never leave is kept rare and small, with the neighbours that it needs, so that it always fits."""
        lasting = step.traits & _LASTING
        if self.follows_system:
            step = replace(step, traits=step.traits - _BULKY)
        if not lasting or not self.lasting_left:
            step = replace(step, traits=step.traits - lasting)
        else:
            self.lasting_left -= 1
        if step.traits & (_LASTING - {"system"}):
            step = replace(step, lines=min(step.lines, 2), calls=min(step.calls, 2), traits=step.traits - _BULKY)
        self.follows_system = "system" in step.traits
        return step

    def _calls(self, number, step):
        name = PINNED_TOOL if "pin_tool" in step.traits else "todo_write" if "todo" in step.traits else "read"
        stem = "again" if "reused_id" in step.traits and self.format == "chat" else number
        arguments = {"path": f"src/{_WORDS[number % len(_WORDS)]}_{number}.py", "note": step.odd}
        if name == "todo_write":
            arguments = {"todos": [{"content": prose(f"agent{number}", 1), "status": "pending"}]}
        if "broken_arguments" in step.traits and self.format != "anthropic":
            arguments = '{"path": "src/unfinished'
        return [Call(name, arguments, f"call_{stem}_{index}") for index in range(step.calls)]

    def _said(self, number, step, calls):
        thinks = self.thinking and ("thinks" in step.traits or (self.thinking == "enabled" and self.opens_turn))
        lines = 25 if "long_speech" in step.traits else int("says" in step.traits or not calls)
        text = prose(f"agent{number}", lines, step.odd) if lines else ""
        text += f"\n```bash\ncat src/page_{number}.py\n```" if self.style == "observations" else ""
        said = replies.turn(self.format, Reply(text, calls, prose(f"thought{number}", 2) if thinks else ""), number)
        if "unknown" in step.traits:
            said[-1]["x_trace"] = {"span": number}
        if "gemini" in self.model and calls and not self.native:
            said[0]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": f"c2lnbmVk{number}"}}
        if self.format == "anthropic":
            self._add_anthropic_blocks(number, step, said[0]["content"], calls)
        if self.format == "responses" and self.style == "screenshots":
            for item in said[len(said) - len(calls) :]:
                item |= {"type": "computer_call", "action": {"type": "click", "x": number, "y": 1, "button": "left"}}
                del item["name"], item["arguments"]
        if self.format == "responses" and "server_tool" in step.traits:
            search = {"type": "web_search_call", "id": f"ws_{number}", "action": {"type": "search", "query": "rates"}}
            said.insert(0, search)
        return said

    def _add_anthropic_blocks(self, number, step, blocks, calls):
        if "unknown" in step.traits and blocks[0]["type"] == "thinking":
            blocks.insert(1, {"type": "redacted_thinking", "data": ""})
        if self.server_call:
            page = {"type": "web_search_result", "url": "https://example.com", "encrypted_content": f"c2Vh{number}"}
            blocks.insert(0, {"type": "web_search_tool_result", "tool_use_id": self.server_call, "content": [page]})
        self.server_call = f"srvtoolu_{number}" if calls and "server_tool" in step.traits else None
        if self.server_call:
            search = {"type": "server_tool_use", "id": self.server_call, "name": "web_search", "input": {"query": "x"}}
            blocks.insert(len(blocks) - len(calls), search)

    def _answer_calls(self, number, step, calls, turn):
        is_screenshot = self.style == "screenshots"
        has_image = (is_screenshot or "image" in step.traits) and "mistral" not in self.model
        failure = "Traceback (most recent call last):\nValueError: " if "error" in step.traits else ""
        texts = [failure + prose(f"tool{number}n{n}", step.lines, step.odd) for n in range(len(calls))]
        texts[-1] = "" if is_screenshot else texts[-1]
        outputs = zip([call.id for call in calls], texts, strict=True)
        turn.heard += results(self.format, outputs, image=self.image if has_image else None)
        if self.format == "responses" and is_screenshot:
            screenshot = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{self.image}"}
            for item in turn.heard:
                item |= {"type": "computer_call_output", "output": screenshot}
            return
        answers = turn.heard[0]["content"] if self.format == "anthropic" else turn.heard[: len(calls)]
        if self.format == "anthropic" and failure and not has_image:
            answers[0]["is_error"] = True
        if "unknown" in step.traits:
            answers[0]["x_trace"] = {"span": number}
        turn.immutable += answers if "pin_tool" in step.traits else []
        turn.pinned += [len(turn.said)] if "pin_result" in step.traits else []

    def _answer_text(self, number, step, calls, turn):
        if self.style == "observations":
            text = f"<returncode>0</returncode>\n<output>\n{prose(f'tool{number}n0', step.lines, step.odd)}\n</output>"
        else:
            text = prose(f"person{number}", step.lines if "long_person" in step.traits else 1)
            turn.person.append(text)
        extra = [{"type": "x_attachment", "reference": f"file_{number}"}] if "unknown" in step.traits else []
        extra += [image_part(self.format, png())] if "image" in step.traits else []
        turn.heard.append(user([text_part(self.format, text), *extra] if extra else text))
        turn.pinned += [len(turn.said)] if "pin_result" in step.traits else []

    def _interject(self, number, step, turn):
        if "mistral" in self.model:
            return
        if self.native == "bedrock":  # its sides must take turns, so a person's words go beside the results
            has_results = step.calls and self.style != "observations"
            step = replace(step, traits=step.traits - ({"pin_prefix"} if has_results else {"pin_prefix", "person"}))
        if "person" in step.traits and self.style != "observations":
            turn.person.append(text := prose(f"person{number}b", step.lines if "long_person" in step.traits else 1))
            if self.native == "bedrock" or (self.format == "anthropic" and step.calls and "says" in step.traits):
                turn.heard[0]["content"].append(text_part(self.format, text))
            else:
                turn.heard.append(user(text))
            self.opens_turn = True
        if "pin_prefix" in step.traits:
            turn.heard.append(user(f"[IMMUTABLE] {prose(f'grant{number}', 1)}"))
            turn.immutable.append(turn.heard[-1])
            self.opens_turn = True
        if "system" in step.traits:
            role = "developer" if self.format == "responses" else "system"
            turn.heard.append({"role": role, "content": f"system{number}x0 Answer briefly."})
            turn.immutable.append(turn.heard[-1])
        if "configuration" in step.traits and self.format == "responses":
            turn.heard.append({"type": "configuration_update", "reasoning": {"effort": ("low", "high")[number % 2]}})


def random_run(dialect, style, seed=0, *, giants=True):
    """A run that overflows its window, and whose IMMUTABLE content always fits in it. The same for the same arguments.

    Its steps are dealt and not drawn, so that each run is offered every trait, parallel calls and a turn without any.
    """
    choose = random.Random(f"{dialect} {style} {seed}")
    room_tokens = choose.choice([3500, 3500, 5000])
    count = room_tokens // 270 + choose.randrange(3)
    if style == "screenshots" and "gemini" in dialect.model:  # it charges over 1,000 tokens for any image
        room_tokens *= 3

    def dealt(*values):
        return choose.sample([values[index % len(values)] for index in range(count)], count)

    traits = [set() for _ in range(count)]
    for trait in (*TRAITS, *["thinks"] * 3, *choose.sample(TRAITS, 6)):
        choose.choice(traits).add(trait)
    lines = dealt(20, 8, 35, 20, 1, 12, 35)
    if giants and choose.random() < 0.5:
        lines[choose.randrange(count)] = 400
    odd = [choose.choice(ODD_TEXTS) if is_odd else "" for is_odd in dealt(False, False, True)]
    return Run(
        dialect,
        tuple(map(Step, lines, dealt(1, 1, 1, 2, 0, 3), odd, map(frozenset, traits), strict=False)),
        style,
        room_tokens=room_tokens,
        system_lines=choose.choice([2, 0, 70]),
        greeting=choose.choice([False, True]),
        output_tokens=choose.choice([None, 100, 750]),
        markers=choose.choice([None, "top", "hour", "moving"]),
        batches=choose.choice([False, False, True]),
        screenshot_px=448,
    )
