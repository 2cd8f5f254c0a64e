"""Step 5: the one function that decides a cut, and the request and the events that it makes."""

from collections import Counter
from functools import cached_property

from eviction_planner.core.cut.allocation import Allocation, allocate
from eviction_planner.core.cut.edits import NO_EDITS, Edits
from eviction_planner.core.cut.room import Room
from eviction_planner.core.digest.candidates import CandidateLines
from eviction_planner.core.digest.rendering import render
from eviction_planner.core.digest.selection import Selection
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.item import Item
from eviction_planner.core.scoring.session import ScorerResults
from eviction_planner.core.watch import Load, refusal
from eviction_planner.schemas.cuts import Action, Event, event_of
from eviction_planner.schemas.digest import Digest


def decide_cut(room: Room, results: ScorerResults, edits: Edits = NO_EDITS) -> "CutResult":
    """Pure, so the loop and a reviewer's process reach the same cut. Nothing is written until step 6."""
    return CutResult(allocate(room, results.scoring, edits), results)


class CutResult:
    def __init__(self, allocation: Allocation, results: ScorerResults) -> None:
        self.allocation, self.results, self._scoring = allocation, results, results.scoring
        self.cut_input, self._kept, self._carrier = allocation.room.cut_input, allocation.kept, allocation.carrier
        self._fenced = self._carrier is not None and self._carrier.fenced

    @cached_property
    def digest(self) -> Digest:
        old = self.cut_input.conditions.digest
        if not self.allocation.room.moves_digest:
            return old
        if (
            self._scoring.guidance.by_age
            and self.cut_input.counter.text(self._render(old)) <= self.allocation.digest_tokens
        ):
            return old
        sent = self._within(self.allocation.digest_tokens)
        if self.allocation.carried_tokens == self.allocation.digest_tokens:
            return sent
        return sent.model_copy(update={"unsqueezed": self._within(self.allocation.carried_tokens), "memory": {}})

    def _within(self, budget_tokens: int) -> Digest:
        cut_input = self.cut_input
        if budget_tokens <= 0:
            return Digest()
        checkpoint = self.results.checkpoint or cut_input.conditions.digest.carried.checkpoint
        if checkpoint and cut_input.counter.text(self._render(Digest(checkpoint=checkpoint))) > budget_tokens:
            checkpoint = None
        return self._selection.within(budget_tokens, checkpoint)

    @cached_property
    def candidates(self) -> CandidateLines:
        return CandidateLines(
            self.cut_input.evidence,
            () if self._scoring.guidance.by_age else {item.position for item in self.allocation.leaving},
            # Nothing that a tool returned may enter a user message, although the archive holds it.
            [passage for passage in self.results.recalled if not (self._fenced and passage.tool)],
            emptied={item.position for item in (*self._kept.stays, self._carrier and self._carrier.item) if item},
        )

    @cached_property
    def _selection(self) -> Selection:
        count, recall_tool = self.cut_input.counter.text, self.cut_input.conditions.recall_tool
        return Selection(self.candidates, self._scoring, count, recall_tool=recall_tool, fenced=self._fenced)

    def _render(self, digest: Digest) -> str:
        return render(digest, recall_tool=self.cut_input.conditions.recall_tool, fenced=self._fenced)

    @cached_property
    def messages(self) -> list[PositionedMessage]:
        """The request after the cut."""
        stays, carrier = dict(self._kept.stays), self._carrier
        loose = [] if self.allocation.room.moves_digest else self.cut_input.lone_digest
        if carrier and (self.digest.excerpts or self.digest.checkpoint):
            loose = carrier.bearing(self._render(self.digest))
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
        return Load(conditions.fixed_tokens + self.cut_input.tokens(self.messages), size_bytes, image_count, {})

    def check_fits(self) -> None:
        """Promise 1."""
        if not self.messages:
            raise self._kept.cannot_fit("not one message has room", self.cut_input.items)
        if cause := refusal(self.load, self.cut_input.conditions.limits, self.cut_input.facts):
            raise self._kept.cannot_fit(f"after the cut {cause}", self._kept.stays)

    @cached_property
    def events(self) -> tuple[Event, ...]:
        cut_input, kept = self.cut_input, self._kept
        quoted = Counter[int]()
        for excerpt in self.digest.excerpts:
            quoted[excerpt.position] += len(excerpt.text)
        events = []
        for item, entry in zip(cut_input.items, cut_input.inventory, strict=True):
            action = self._action(item, quoted[item.position] > 0)
            tokens_kept = cut_input.tokens(kept.stays.get(item, []))
            if action == "excerpted":  # by its share of the text, since counting each excerpt again would be slow
                characters = sum(len(passage.text) for passage in item.passages)
                tokens_kept += entry.tokens * min(quoted[item.position], characters) // max(characters, 1)
            score = self._scoring.scores[item.item_id]
            events.append(event_of(entry, score, action, self._rule(item, action), min(tokens_kept, entry.tokens)))
        return tuple(events)

    def _action(self, item: Item, quoted: bool) -> Action:
        stays = self._kept.stays.get(item)
        before = {each.position: each.parsed for each in item.messages}
        changes = {each.change for each in stays or () if each.parsed is not before[each.position]} - {"restated"}
        if stays and not changes:
            return "kept"
        if stays and ("emptied" not in changes or item.immutable or "person" in item.tags):
            return "shortened"
        return "excerpted" if quoted and not item.carries_digest else "evicted"

    def _rule(self, item: Item, action: Action) -> str:
        kept = self._kept
        rule = kept.rules.get(item) or ("oldest first" if self._scoring.guidance.by_age else "no room for it")
        if item.carries_digest and action != "kept":
            rule = "it only carried the last digest"
        elif action != "kept" and item not in kept.edited:
            rule = kept.batch.rules.get(item, rule)
        had, has = (
            sum(len(each.message.reasoning) for each in form) for form in (item.messages, kept.stays.get(item, []))
        )
        return f"{rule}; its thinking was bound to the old prefix, and went" if action == "kept" and has < had else rule
