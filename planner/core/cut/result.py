"""Step 5: the one function that decides a cut, and the request and the events that it makes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from eviction_planner.core.cut import reshape
from eviction_planner.core.cut.allocation import Allocation, allocate
from eviction_planner.core.cut.edits import NO_EDITS, Edits
from eviction_planner.core.cut.room import Room
from eviction_planner.core.digest.selection import Selection
from eviction_planner.core.formats.gaps import holds_content
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.item import Item
from eviction_planner.core.scoring.session import ScorerResults
from eviction_planner.core.watch import Load, refusal
from eviction_planner.schemas.cuts import Action, Event, Standing, event_of
from eviction_planner.schemas.digest import Checkpoint, Digest, EntryKind, Passage

_SPINE_RULES: dict[EntryKind, str] = {
    "outcome": "the digest says how the request ended",
    "said": "the digest keeps a person's words from it",
    "instructions": "the digest keeps the instructions that it loaded",
    "open": "the digest keeps it as still open",
    "fetched_again": "the digest keeps its result, which the agent had to fetch again",
    "change": "the digest lists the change",
    "possible_change": "the digest lists it as a possible change",
}


def decide_cut(room: Room, results: ScorerResults, edits: Edits = NO_EDITS) -> CutResult:
    """Pure, so the loop and a reviewer's process reach the same cut. Nothing is written until step 6."""
    return CutResult(allocate(room, results.scoring, edits), results)


class CutResult:
    def __init__(self, allocation: Allocation, results: ScorerResults) -> None:
        self.allocation, self.results, self._scoring = allocation, results, results.scoring
        self.cut_input, self._kept, self._carriers = allocation.room.cut_input, allocation.kept, allocation.carriers

    @cached_property
    def digest(self) -> Digest:
        allocation = self.allocation
        checkpoint = self.results.checkpoint or self.cut_input.conditions.digest.carried.checkpoint
        if not allocation.room.moves_digest:
            return self.cut_input.conditions.digest
        has_place = allocation.digest_tokens > 0 or (self._carriers.all and self.standing.lines)
        sent = self._sendable(checkpoint) if has_place else Digest()
        if allocation.carried_tokens == allocation.digest_tokens:
            return sent
        unsqueezed = self.selection.within(allocation.carried_tokens, checkpoint)
        return sent.model_copy(update={"unsqueezed": unsqueezed, "memory": {}})

    def _sendable(self, checkpoint: Checkpoint | None) -> Digest:
        """Lines that were kept earlier sit out a cut that they would take over the limit. They return at the next."""
        room, budget_tokens = self.allocation.room, self.allocation.digest_tokens
        digest = self.selection.within(budget_tokens, checkpoint)
        if not self.standing.lines or self._kept.edited or self.cut_input.edits_digest:
            return digest
        free_tokens = room.limits.limit_tokens - self._kept.tokens + room.reserved_tokens
        if (over_tokens := self._carriers.tokens(digest) - free_tokens) > 0:
            digest = self.selection.within(max(budget_tokens - over_tokens, 0), checkpoint)
        fits = self._carriers.tokens(digest) <= free_tokens
        return digest if fits else replace(self.selection, kept=()).within(budget_tokens, checkpoint)

    @cached_property
    def standing(self) -> Standing:
        standing = self.cut_input.conditions.standing
        return standing.model_copy(update={"keep": tuple(sorted({*standing.keep, *self.allocation.edits.keep}))})

    @cached_property
    def selection(self) -> Selection:
        leaving, carriers = self.allocation.leaving, self._carriers

        def allowed(passages: Sequence[Passage]) -> list[Passage]:
            """Nothing that a tool returned may enter a user message, although the archive holds it."""
            return [each for each in passages if not (carriers.fenced and each.tool)]

        return Selection(
            self.cut_input.evidence,
            self._scoring,
            self.allocation.spine,
            leaving={item.position for item in leaving if item.item_id not in self.standing.evict},
            in_place=[
                *(passage for item in leaving if item in self._kept.stays for passage in self._kept.in_place(item)),
                *carriers.passages,
            ],
            recalled=allowed([each for each in self.results.recalled if each.item_id not in self.standing.evict]),
            count=self.cut_input.counter.text,
            measure=carriers.tokens,
            read_through=self.results.checkpoint_position,
            kept=allowed(self.standing.lines),
            proposed=allowed(self.allocation.edits.proposed),
        )

    @cached_property
    def _stays(self) -> dict[Item, list[PositionedMessage]]:
        whole, replies = self._kept.batch.whole, self._carriers.replies(self.digest)
        return self._kept.stays | {
            reply: reshape.excerpted(self.cut_input, whole[reply], excerpts) for reply, excerpts in replies.items()
        }

    @cached_property
    def messages(self) -> list[PositionedMessage]:
        """The request after the cut."""
        stays = dict(self._stays)
        loose = [] if self.allocation.room.moves_digest else self.cut_input.lone_digest
        for carrier, text in self._carriers.texts(self.digest):
            loose += carrier.bearing(text)
            if carrier.item:
                stays.pop(carrier.item, None)
        return sorted(
            [*loose, *(each for messages in stays.values() for each in messages)], key=lambda each: each.position
        )

    @cached_property
    def load(self) -> Load:
        conditions = self.cut_input.conditions
        size_bytes = conditions.fixed_bytes + sum(each.parsed.size_bytes for each in self.messages)
        image_count = sum(each.parsed.image_count for each in self.messages)
        edge_px = max((each.parsed.longest_edge_px for each in self.messages), default=0)
        tokens = conditions.fixed_tokens + self.cut_input.tokens(self.messages)
        return Load(tokens, size_bytes, image_count, {}, edge_px)

    def check_fits(self) -> None:
        """Promise 1."""
        if not self.messages:
            raise self._kept.cannot_fit("not one message has room", self.cut_input.items)
        if cause := refusal(self.load, self.cut_input.conditions.limits, self.cut_input.facts):
            raise self._kept.cannot_fit(f"after the cut {cause}", self._kept.stays)

    @cached_property
    def events(self) -> tuple[Event, ...]:
        cut_input = self.cut_input
        quoted = Counter[int]()
        for excerpt in self.digest.excerpts:
            quoted[excerpt.position] += len(excerpt.text)
        events = []
        for item, entry in zip(cut_input.items, cut_input.inventory, strict=True):
            action = self._action(item, quoted[item.position] > 0)
            tokens_kept = cut_input.tokens(self._stays.get(item, []))
            if action == "excerpted":  # by its share of the text, since counting each excerpt again would be slow
                characters = sum(len(passage.text) for passage in item.passages)
                tokens_kept += entry.tokens * min(quoted[item.position], characters) // max(characters, 1)
            score = self._scoring.scores[item.item_id]
            events.append(event_of(entry, score, action, self._rule(item, action), min(tokens_kept, entry.tokens)))
        return tuple(events)

    def _action(self, item: Item, quoted: bool) -> Action:
        stays = self._stays.get(item)
        before = {each.position: each.parsed for each in item.messages}
        changes = {each.change for each in stays or () if each.parsed is not before[each.position]} - {"restated"}
        if stays and not changes:
            return "kept"
        has_result = any(holds_content(result) for each in stays or () for result in each.message.results)
        if stays and (
            "emptied" not in changes
            or item.immutable
            or "person" in item.tags
            or (has_result and "newest" in item.tags)
        ):
            return "shortened"
        return "excerpted" if quoted and not item.carries_digest else "evicted"

    @cached_property
    def _in_spine(self) -> dict[int, EntryKind]:
        return {entry.passages[0].position: entry.kind for entry in self.digest.spine.entries}

    def _rule(self, item: Item, action: Action) -> str:
        kept = self._kept
        rule = kept.rules.get(item) or ("oldest first" if self._scoring.guidance.by_age else "no room for it")
        if action == "excerpted" and item not in kept.edited and (kind := self._in_spine.get(item.position)):
            rule = f"{rule}; {_SPINE_RULES[kind]}"
        if item.carries_digest and action != "kept" and item not in kept.edited:
            rule = "it only carried the last digest"
        elif action != "kept" and item not in kept.edited:
            rule = kept.batch.rules.get(item, rule)
        if action != "evicted" and any(line.position == item.position for line in self.standing.lines):
            rule = f"{rule}; a reviewer kept lines of it"
        had, has = (
            sum(len(each.message.reasoning) for each in form) for form in (item.messages, kept.stays.get(item, []))
        )
        return f"{rule}; its thinking was bound to the old prefix, and went" if action == "kept" and has < had else rule
