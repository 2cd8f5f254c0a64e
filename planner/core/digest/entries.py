"""What each live call would add to the spine, were it to leave."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eviction_planner.core.digest import quoting
from eviction_planner.core.formats.plain import canonical, hash_of
from eviction_planner.core.inventory.changes import Effect, command_in, effect_of
from eviction_planner.core.inventory.item import Item, Step
from eviction_planner.core.inventory.speakers import relays_a_person
from eviction_planner.core.inventory.tagging import stubs
from eviction_planner.schemas.digest import EntryKind, Passage, Spine, SpineEntry
from eviction_planner.schemas.settings import Settings

_FRAME_TOKENS = 8
"""An entry's label and marks."""
_SAID_CHARACTERS = 1_200
_WHOLE_CHARACTERS = 60_000
_CONFIRMATION_CHARACTERS = 250
_SAME_LENGTH_SHARE = 0.03
_LEAST_INSTRUCTION_CHARACTERS = 80

_INSTRUCTIONS = r"skill|polic(?:y|ies)|rules|instruction|guideline|playbook|runbook|handbook|procedure|convention"
_INSTRUCTION_TOOL = re.compile(_INSTRUCTIONS, re.IGNORECASE)
_INSTRUCTION_FILE = re.compile(
    rf"(?:(?i:{_INSTRUCTIONS})[\w/.-]{{0,60}}|\b(?:AGENTS|CLAUDE|GEMINI|CONTRIBUTING))\.(?:mdc?|txt|rst)\b|\.\w{{1,20}}rules\b"
)
_PLANNING_TOOL = re.compile(
    r"to_?do|(?<![a-z])plan(?![a-z])|Plan(?![a-z])|task_?(?:create|update)|(?:create|update|add)_?task", re.I
)
_IN_BACKGROUND = [*map(re.compile, (r"""background["']: ?[tT]rue""", "nohup ", r"""&(?<!&&)["']\s*[,}]"""))]
"""Apart, since a pattern that starts with fixed text is found many times faster."""
_CLOSED = re.compile(r"""["'](?:status|state|action)["']: ?["'](?:complete|done|closed?|cancel|delete|resolved)""")
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_OWN_ID = re.compile(r"""["']\w*(?:id|Id|ID|number)["']: ?["']?([\w-]+)|#(\d+)""")
_QUOTATION = re.compile(r"said:|<(?:feedback|answer|user_message)>")


class Entries:
    def __init__(self, items: Sequence[Item], previous: Spine, settings: Settings, count: Callable[[str], int]) -> None:
        self._previous, self._settings, self._count = previous, settings, count
        self._stubs = dict(stubs([*items]))
        self._pointed_to = {*self._stubs.values()}
        self.look_ups: dict[Item, dict[str, int]] = {}
        """As `Spine.fetched` has them."""
        self.of_item = {item: [*self._entries(item)] for item in items if item.position not in previous.entered}

    def outcome(self, turn: Item, reply: Item, characters: int) -> SpineEntry | None:
        """For a reply that cannot stand in its place."""
        said = [each for each in reply.passages if each.voice == "agent" and each.text.strip()]
        if not said:
            return None
        return self._entry("outcome", turn.item_id, quoting.gist(said[-1], characters), target=turn.item_id)

    def _entries(self, item: Item) -> Iterator[SpineEntry]:
        for step in item.steps:
            effect = effect_of(step.call.tool, step.call.text, self._settings)
            if effect < Effect.WRITES and item not in self._stubs:
                self.look_ups.setdefault(item, {})[_key(step.call.tool, step.call.text)] = len(step.result.text)
            failed = step.failed
            if kind := self._kind(item, step, effect, failed=failed):
                yield self._of_step(kind, step, failed=failed, is_guess=kind == "change" and effect == Effect.UNKNOWN)

    def _kind(self, item: Item, step: Step, effect: Effect, *, failed: bool) -> EntryKind | None:
        call, result = step.call, step.result
        if relays_a_person(call.tool, result.text):
            return "said"
        if effect < Effect.WRITES and not failed and item not in self._stubs and len(result.text) <= _WHOLE_CHARACTERS:
            names_rules = _INSTRUCTION_TOOL.search(call.tool) or _INSTRUCTION_FILE.search(call.text[:300])
            if names_rules and len(result.text) >= _LEAST_INSTRUCTION_CHARACTERS:
                return "instructions"
            if item in self._pointed_to or self._was_fetched(step):
                return "fetched_again"
        if (
            not failed
            and effect > Effect.READS
            and (_PLANNING_TOOL.search(call.tool) or any(each.search(call.text) for each in _IN_BACKGROUND))
        ):
            return "open"
        if effect == Effect.READS:
            return None
        # A tool that only confirms has most likely done something. A command with little output is often a check.
        confirms = len(result.text) <= _CONFIRMATION_CHARACTERS and not command_in(call.tool, call.text)
        return "change" if effect == Effect.WRITES or confirms else "possible_change"

    def _was_fetched(self, step: Step) -> bool:
        """Whether the same call gave much the same before, and that result has left."""
        length = self._previous.fetched.get(_key(step.call.tool, step.call.text))
        return bool(length and abs(length - len(step.result.text)) <= _SAME_LENGTH_SHARE * length)

    def _of_step(self, kind: EntryKind, step: Step, *, failed: bool, is_guess: bool) -> SpineEntry:
        call, result = step.call, step.result
        shown, target = quoting.identity(call)
        shown = shown or [call]
        # Short arguments are all of the identity: two payments to one order are two entries. Bulk goes by its target.
        identity = [each.text for each in shown] if shown == [call] or not target else [shown[0].text]
        if kind == "said":
            ending, identity = _persons_words(result), [*identity, result.text]
        elif kind in ("instructions", "fetched_again"):
            ending, identity = [result], [call.text]
        else:
            ending = quoting.ending(result, target)
            failed = failed or any(quoting.failure_flag(each.text) for each in ending)
        if kind == "open" and _PLANNING_TOOL.search(call.tool):
            target = _own_id(call.text) or _own_id(result.text)
            if _LIST_OF_OBJECTS.search(call.text) or '"plan"' in call.text:  # each call gives all of the list anew
                shown, identity, target, ending = [call], [], "", []
            elif _CLOSED.search(call.text):
                kind = "possible_change"
        key = _key(call.tool, identity, failed)
        note = "failed" if step.is_error else "" if result.text.strip() else "no output"
        return self._entry(kind, key, [*shown, *ending], target=target, ending=note, is_guess=is_guess)

    def _entry(self, kind: EntryKind, key: str, passages: list[Passage], **fields: Any) -> SpineEntry:
        tokens = _FRAME_TOKENS + self._count("…".join([passages[0].tool, *(each.text for each in passages)]))
        return SpineEntry.model_construct(None, kind=kind, key=key, passages=tuple(passages), tokens=tokens, **fields)


def closes(entry: SpineEntry) -> bool:
    """Whether it ticks off the to-do item that is its target."""
    call = entry.passages[0]
    return entry.kind == "possible_change" and bool(_PLANNING_TOOL.search(call.tool) and _CLOSED.search(call.text))


def _persons_words(result: Passage) -> list[Passage]:
    """A harness puts its own explanation before them, of which the first sentence is enough."""
    quotation = _QUOTATION.search(result.text)
    start = max(0, result.text.rfind(" ", 0, max(0, quotation.start() - 6))) if quotation else 0
    spans = [
        (0, quoting.opening_end(result.text, 50)),
        (start, quoting.opening_end(result.text, _SAID_CHARACTERS, start)),
    ]
    return quoting.parts(result, spans)


def _own_id(text: str) -> str:
    found = _OWN_ID.search(text[:300])
    return found[1] or found[2] if found else ""


def _key(*parts: object) -> str:
    return hash_of(canonical(parts))[:12]
