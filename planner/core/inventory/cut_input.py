"""Everything that a cut is decided from. It is plain data, so that a review can decide again without the harness."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from eviction_planner.core.digest.entries import Entries
from eviction_planner.core.digest.evidence import Evidence
from eviction_planner.core.digest.spine import SpineDraft
from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.context import Context
from eviction_planner.core.formats.parsed import ParsedMessage, PositionedMessage
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.inventory import chains, grouping, speakers, tagging, ties
from eviction_planner.core.inventory.item import Item, labelled_text
from eviction_planner.core.models.facts import ModelFacts, facts_for
from eviction_planner.core.models.tokens import TokenCounter, counter_for
from eviction_planner.core.watch import TokenLimits
from eviction_planner.schemas.base import FormatName, Frozen, Json
from eviction_planner.schemas.cuts import Slot, Standing, Trigger
from eviction_planner.schemas.digest import Digest, Passage
from eviction_planner.schemas.plan import InventoryItem
from eviction_planner.schemas.settings import Settings


class Conditions(Frozen):
    model: str
    format: FormatName
    goal: str | None
    triggers: tuple[Trigger, ...]
    limits: TokenLimits
    fixed_tokens: int
    """Tools and the separate system prompt, like `fixed_bytes`."""
    fixed_bytes: int
    pins: tuple[str, ...]
    declares_tools: bool
    recall_tool: str | None
    recall_handle: str | None = None
    """For a recall tool that must be told which conversation is asking."""
    thinks_manually: bool
    digest: Digest
    """The one that the cut in force left."""
    standing: Standing = Standing()
    recalled_tokens: int = 0
    """Of what was brought back since. It is not among the messages, and every cut takes it away."""
    first_recall: int | None = None
    """The position of the first turn for which anything was."""
    loaded_tokens: dict[str, int] = {}
    """The size of each deferred tool that a message loads."""


class StoredCutInput(Frozen):
    conditions: Conditions
    slots: tuple[Slot, ...]
    originals: dict[int, Json]


@dataclass
class CutInput:
    conditions: Conditions
    messages: list[PositionedMessage]
    settings: Settings
    originals: dict[int, Json]
    """By position, what the shortened messages were."""
    edits_digest: bool = False
    """Whether a reviewer's edits reach the digest's lines, so that even a batch must write it anew."""

    def __post_init__(self) -> None:
        self.form: Format = FORMATS[self.conditions.format]
        self.facts: ModelFacts = facts_for(self.conditions.model)
        self.counter: TokenCounter = counter_for(self.conditions.model)
        context = Context(self.facts, self.form, self.counter, lambda name: self.conditions.loaded_tokens.get(name, 0))
        for each in self.messages:
            context.add(each)
            if each.position in self.originals:
                each.original = self.form.read(self.originals[each.position])

    def stored(self) -> StoredCutInput:
        slots = tuple(
            Slot(position=each.position, turn=each.turn, change=each.change, message=each.parsed.raw)
            for each in self.messages
        )
        return StoredCutInput(conditions=self.conditions, slots=slots, originals=self.originals)

    @classmethod
    def restored(cls, stored: StoredCutInput, settings: Settings) -> Self:
        form = FORMATS[stored.conditions.format]
        messages = [
            PositionedMessage(ParsedMessage(slot.message or {}, form), slot.position, slot.turn, None, slot.change)
            for slot in stored.slots
        ]
        return cls(stored.conditions, messages, settings, stored.originals)

    @property
    def strict_alternation(self) -> bool:
        chosen = self.settings.strict_alternation
        return not self.facts.lenient_roles if chosen is None else chosen

    @property
    def is_token_cut(self) -> bool:
        return not {"watermark", "overflow"}.isdisjoint(self.conditions.triggers)

    @property
    def is_batch(self) -> bool:
        """Whether only a count of images, results or bytes is over. All else then stays in place."""
        return not self.is_token_cut and "requested" not in self.conditions.triggers

    def tokens(self, messages: list[PositionedMessage]) -> int:
        return sum(each.parsed.tokens(self.counter) for each in messages)

    @property
    def has_inner_system(self) -> bool:
        """Whether there is a system message that the provider takes only between a user's turn and the model's."""
        inner = (each for each in self.messages[1:] if not (each.message.expires and each.parsed.ignored))
        return self.form.system_precedes_a_turn and any(each.message.role == "system" for each in inner)

    @cached_property
    def items(self) -> list[Item]:
        """Oldest first, and tagged."""
        observed = speakers.observations(self.messages, self.settings.user_messages, self.conditions.declares_tools)
        items = grouping.group(self.messages, observed)
        pins = frozenset(self.conditions.pins)
        if self.is_token_cut and self.form.chains_server_calls:
            items = chains.broken_up(items, pins, self.settings.pin_tools)
        standing = [item for item in items if not item.has_expired]
        grouping.link_neighbours(standing, self.strict_alternation)
        if self.has_inner_system:
            grouping.hold_system_places(standing)
        tagging.tag_immutable(items, pins, self.settings.pin_tools, self.form)
        ties.set_ignored_aside(items)
        ties.hold_late_results(items)
        tagging.tag_protected(items)
        ties.hold_loaded_tools(items)
        if self.conditions.thinks_manually and self.facts.cache.style == "anthropic":
            grouping.hold_thinking(items)
        if self.facts.rules.signs_calls:
            grouping.hold_turn_ends(items)
        return [item for item in items if item.source_type != "digest"]

    @property
    def lone_digest(self) -> list[PositionedMessage]:
        """The digest's own message, if it is no part of a unit."""
        held = {each.position for item in self.items if item.carries_digest for each in item.messages}
        return [each for each in self.messages if each.change == "inserted" and each.position not in held]

    @property
    def passages_of_newest(self) -> list[Passage]:
        return [passage for item in self.items if "newest" in item.tags for passage in item.passages]

    def texts(self) -> dict[str, str]:
        return {item.item_id: labelled_text(item.passages) for item in self.items}

    @cached_property
    def evidence(self) -> Evidence:
        conditions = self.conditions
        return Evidence(self.items, conditions.digest.carried, conditions.goal or "", conditions.limits.high_tokens)

    @cached_property
    def entries(self) -> Entries:
        return Entries(self.items, self.conditions.digest.carried.spine, self.settings, self.counter.text)

    def spine_draft(self, leaving: Sequence[Item], standing: Collection[Item], keep_tokens: int) -> SpineDraft:
        previous = self.conditions.digest.carried.spine
        return SpineDraft.of(
            self.items, self.entries, previous, leaving=leaving, standing=standing, keep_tokens=keep_tokens
        )

    @cached_property
    def inventory(self) -> list[InventoryItem]:
        """The items as a scorer and the log see them."""
        turns = self.messages[-1].turn
        return [
            InventoryItem(
                item_id=item.item_id,
                content_summary=item.summary(),
                tokens=self.tokens(item.messages),
                age_in_turns=turns - item.turn,
                source_type=item.source_type,
                depends_on=self.evidence.depends_on[item.position],
                tags=(*item.tags, *dict.fromkeys(entry.kind for entry in self.entries.of_item.get(item, ()))),
            )
            for item in self.items
        ]
