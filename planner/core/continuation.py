"""`planner.continuation`: a payload from which the task can go on in a fresh window."""

import json
from itertools import groupby

from pydantic import BaseModel

from eviction_planner.core.cut.edits import NO_EDITS, Edits
from eviction_planner.core.cut.record import ArchiveDelta
from eviction_planner.core.cut.room import KEPT_EARLIER
from eviction_planner.core.cut.standing import carried_by, edited
from eviction_planner.core.digest.candidates import merged
from eviction_planner.core.digest.rendering import Record, Turn
from eviction_planner.core.digest.selection import Selection
from eviction_planner.core.digest.spine import SpineDraft
from eviction_planner.core.inventory.conversation import current_task, exchanges
from eviction_planner.core.inventory.cut_input import CutInput, StoredCutInput
from eviction_planner.core.inventory.item import Item, by_item, labelled_text
from eviction_planner.core.review.proposal import Draft, Proposal
from eviction_planner.core.scoring.order import best_first, composite, may_stay_whole
from eviction_planner.core.scoring.session import HistorySession, ScorerResults
from eviction_planner.core.watch import too_many_tokens
from eviction_planner.schemas.continuation import Continuation, EvictedElement, PreservedElement, SummarizedElement
from eviction_planner.schemas.cuts import Layout, event_of
from eviction_planner.schemas.digest import Checkpoint, Digest, StateCheckpoint
from eviction_planner.schemas.plan import IMMUTABLE, Scoring
from eviction_planner.schemas.settings import Settings

LEAST_OUTPUT_TOKENS = 300
_FRAME_TOKENS = 220
"""The keys of the payload, an escalation's reason, and one entry for everything that was evicted."""
_PROTECTED_SHARE = 0.85
_SPINE_SHARE = 0.8
_JSON_GROWTH = 1.3
"""Of text that stands in a JSON string."""
_EVICTED = "a reviewer evicted it"
_WHOLE_SHARE = 0.25
_LIST_SHARE = 0.2
"""Of what is left after the preserved elements, the most that the summarised and the evicted lists each take."""


class _Preservation:
    """Which items are copied whole. Code copies them, so no model retypes a word."""

    def __init__(self, cut_input: CutInput, scoring: Scoring, max_tokens: int, edits: Edits) -> None:
        self._cut_input, self._scores = cut_input, scoring.scores
        self._max_tokens, self._struck = max_tokens, edits.evict
        self.elements: dict[str, PreservedElement] = {}
        self.free_tokens = max_tokens - _FRAME_TOKENS
        items, settings = cut_input.items, cut_input.settings
        for item in sorted((item for item in items if item.immutable), key=lambda item: item.source_type != "task"):
            self._add(item, f"IMMUTABLE ({item.source_type})", 0)
        standing = cut_input.conditions.standing
        self.free_tokens -= int(_JSON_GROWTH * sum(cut_input.counter.text(each.text) for each in standing.lines))
        for item in (item for item in reversed(items) if item.item_id in standing.keep):
            self._add(item, KEPT_EARLIER, 0)
        spare_tokens = (1 - _PROTECTED_SHARE) * self.free_tokens
        # Newest first and with no gaps, so that no instruction is carried over without the turn that withdrew it.
        for item in (item for item in reversed(items) if "person" in item.tags and item.passages):
            self._add(item, _protection(item), spare_tokens)
            if item.item_id not in self.elements:
                break
        spare_tokens = max(spare_tokens, min(self.spine.wanted_tokens * _JSON_GROWTH, _SPINE_SHARE * self.free_tokens))
        for item in reversed(items):
            if item.protected and "person" not in item.tags:
                self._add(item, _protection(item), spare_tokens)
        spare_tokens = max(spare_tokens, (1 - _WHOLE_SHARE) * self.free_tokens)
        for item in best_first(items, self._scores):
            if may_stay_whole(self._scores[item.item_id], settings) and "person" not in item.tags:
                self._add(item, self._scores[item.item_id].reasoning, spare_tokens)
        for item in items:
            if item.item_id in edits.keep:
                self._add(item, "a reviewer kept it", float("-inf"))
            elif item.item_id in edits.evict and item.item_id in self.elements:
                self.free_tokens += _tokens(cut_input, self.elements.pop(item.item_id))

    @property
    def leaving(self) -> list[Item]:
        return [item for item in self._cut_input.items if item.item_id not in self.elements]

    @property
    def quotable(self) -> list[Item]:
        return [item for item in self.leaving if item.item_id not in self._struck]

    @property
    def spine(self) -> SpineDraft:
        standing = {item for item in self._cut_input.items if item.item_id in self.elements}
        return self._cut_input.spine_draft(self.quotable, standing, self._max_tokens)

    def _add(self, item: Item, reason: str, spare_tokens: float) -> None:
        if item.item_id in self.elements or not item.passages:
            return
        one_voice = len(item.passages) == 1 and item.passages[0].voice in ("system", "user")
        content = item.passages[0].text if one_voice else labelled_text(item.passages)
        score = round(composite(self._scores[item.item_id], self._cut_input.settings), 2)
        element = PreservedElement(
            element_id=item.item_id, content=content, composite_score=score, preservation_reason=reason
        )
        if self.free_tokens - (tokens := _tokens(self._cut_input, element)) >= spare_tokens:
            self.elements[item.item_id] = element
            self.free_tokens -= tokens

    def escalation(self) -> str | None:
        """What could not be carried over safely."""
        items = [item for item in self._cut_input.items if item.immutable or "person" in item.tags]
        unkept = [each.item_id for each in self.quotable if each.item_id in self._cut_input.conditions.standing.keep]
        said = {item.item_id for item in self.leaving if item.passages}
        lost = [item.item_id for item in items if item.item_id in said]
        media = [
            item.item_id for item in items if item.immutable and any(each.message.all_media for each in item.messages)
        ]
        if lost:
            return f"No room for {len(lost)} IMMUTABLE or user-written items, such as {lost[0]}. Allow more tokens."
        if unkept:
            return f"No room for {len(unkept)} items that a reviewer kept, such as {unkept[0]}. Allow more tokens."
        if media:
            return f"IMMUTABLE items hold images or documents, which text cannot carry, such as {media[0]}."
        return None


class ContinuationDraft(Draft):
    cut_input: StoredCutInput
    delta: ArchiveDelta
    max_tokens: int

    def propose(self, settings: Settings, edits: Edits) -> Proposal:
        cut_input, results, edits = edited(CutInput.restored(self.cut_input, settings), self.results, edits)
        return _Payload(cut_input, results, self.max_tokens, edits).proposal(self.delta)


def draft_continuation(
    cut_input: CutInput, session: HistorySession, delta: ArchiveDelta, max_tokens: int
) -> ContinuationDraft:
    scoring = session.gated()
    preservation = _Preservation(cut_input, scoring, max_tokens, NO_EDITS)
    results = session.conclude(scoring, preservation.leaving, preservation.spine, preservation.free_tokens)
    return ContinuationDraft(results=results, cut_input=cut_input.stored(), delta=delta, max_tokens=max_tokens)


class _Payload:
    def __init__(self, cut_input: CutInput, results: ScorerResults, max_tokens: int, edits: Edits) -> None:
        self._cut_input, self._results, self._max_tokens = cut_input, results, max_tokens
        self._scores, self._struck = results.scoring.scores, edits.evict
        self._reasons = {
            item.item_id: "IMMUTABLE, but there was no room" if item.immutable else self._scores[item.item_id].reasoning
            for item in cut_input.items
        } | dict.fromkeys(edits.evict, _EVICTED)
        self._kept = _Preservation(cut_input, results.scoring, max_tokens, edits)
        self._checkpoint = results.checkpoint or cut_input.conditions.digest.carried.checkpoint
        self._digest = Digest()

    def proposal(self, delta: ArchiveDelta) -> Proposal:
        cut_input, kept = self._cut_input, self._kept.elements
        payload = self._with_context(self._without_context())
        tokens, quoted = _tokens(cut_input, payload), by_item(self._digest.excerpts)
        summarized = {each.element_id: each.summary for each in payload.summarized_elements}
        events = []
        for item in cut_input.inventory:
            item_id, score = item.item_id, self._scores[item.item_id]
            if item_id in kept:
                reason = kept[item_id].preservation_reason  # a scorer's may quote the run, and a rule must not
                rule = "among the best that fit" if reason == score.reasoning and IMMUTABLE not in item.tags else reason
                events.append(event_of(item, score, "kept", rule, item.tokens))
            else:
                rest = summarized.get(item_id, "") + "".join(each.text for each in quoted[item_id])
                tokens_kept = min(cut_input.counter.text(rest), item.tokens)
                rule = _EVICTED if item_id in self._struck else "no room for it"
                events.append(event_of(item, score, "excerpted" if rest else "evicted", rule, tokens_kept))
        cut = self._results.cut(
            kind="continuation",
            trigger="requested",
            model=cut_input.conditions.model,
            format=cut_input.conditions.format,
            window_tokens=self._max_tokens,
            tokens_before=cut_input.tokens(cut_input.messages),
            tokens_after=tokens,
            events=events,
        )
        problem = too_many_tokens(tokens, self._max_tokens) if tokens > self._max_tokens else None
        state = payload.state_checkpoint
        sent_checkpoint = Checkpoint(state_checkpoint=state) if state != StateCheckpoint() else None
        digest = Digest(checkpoint=sent_checkpoint, excerpts=self._digest.excerpts)
        record = delta.record(cut_input, cut, Layout(digest=digest), delta.seen, delta.seen, delta.seen)
        goal, plain = cut_input.conditions.goal or current_task(cut_input.items), payload.model_dump()
        return Proposal(
            record,
            self._max_tokens,
            problem,
            cut_input.texts,
            summarized.copy,
            digest,
            plain,
            goal,
            carried_by(cut_input),
        )

    def _without_context(self) -> Continuation:
        cut_input, kept = self._cut_input, self._kept
        state = self._state()
        free_tokens = kept.free_tokens - min(kept.spine.wanted_tokens * _JSON_GROWTH, _SPINE_SHARE * kept.free_tokens)
        if _tokens(cut_input, state) - _tokens(cut_input, StateCheckpoint()) > min(kept.free_tokens / 2, free_tokens):
            state = StateCheckpoint()
        list_tokens = _LIST_SHARE * (free_tokens - _tokens(cut_input, state))
        summarized = self._summarized(list_tokens)
        named = {*kept.elements, *(each.element_id for each in summarized)}
        reason = kept.escalation()
        return Continuation(
            preserved_elements=tuple(
                kept.elements[each.item_id] for each in cut_input.items if each.item_id in kept.elements
            ),
            summarized_elements=summarized,
            evicted_elements=self._evicted(named, list_tokens),
            continuation_context="",
            state_checkpoint=state,
            requires_escalation=reason is not None,
            escalation_reason=reason,
        )

    def _state(self) -> StateCheckpoint:
        """Without a model's, what the tags alone can tell."""
        if self._checkpoint:
            return self._checkpoint.state_checkpoint

        def tagged(*tags: str) -> tuple[str, ...]:
            items = (item for item in self._cut_input.inventory if not set(tags).isdisjoint(item.tags))
            return tuple(
                f"{item.item_id}: {item.content_summary}" for item in items if item.item_id not in self._struck
            )

        pending = tagged("pending_actions", "pending_call")
        return StateCheckpoint(pending_actions=pending, unresolved_dependencies=tagged("unresolved_error"))

    def _summarized(self, room_tokens: float) -> tuple[SummarizedElement, ...]:
        """The model's lines or, without any, the start of the items between the thresholds. The best come first."""
        cut_input = self._cut_input
        written = {each.item_id: each.summary for each in self._checkpoint.summaries} if self._checkpoint else {}
        candidates = [
            SummarizedElement(
                element_id=item.item_id, summary=written.get(item.item_id, item.content_summary), original_score=score
            )
            for item in cut_input.inventory
            for score in [self._scores[item.item_id].score]
            if item.item_id not in self._kept.elements and item.item_id not in self._struck
            if item.item_id in written or (not written and score >= cut_input.settings.eviction_threshold)
        ]
        chosen = set()
        for element in sorted(reversed(candidates), key=lambda each: -each.original_score):
            if (room_tokens := room_tokens - _tokens(cut_input, element)) < 0:
                break
            chosen.add(element.element_id)
        return tuple(each for each in candidates if each.element_id in chosen)

    def _evicted(self, named: set[str], room_tokens: float) -> tuple[EvictedElement, ...]:
        """One entry each if there is room. Else one for each run of neighbours, or one for them all."""
        ids = [item.item_id for item in self._cut_input.items]
        runs = [[*run] for is_named, run in groupby(ids, named.__contains__) if not is_named]
        gone = [item_id for run in runs for item_id in run]
        for groups in ([[item_id] for item_id in gone], runs, [gone]):
            elements = tuple(self._entry(group) for group in groups if group)
            if sum(_tokens(self._cut_input, each) for each in elements) <= room_tokens:
                break
        return elements

    def _entry(self, ids: list[str]) -> EvictedElement:
        if len(ids) == 1:
            return EvictedElement(element_id=ids[0], eviction_reason=self._reasons[ids[0]])
        reason = f"{len(ids)} items; see the audit log"
        return EvictedElement(element_id=f"{ids[0]}..{ids[-1]}", eviction_reason=reason)

    def _with_context(self, bare: Continuation) -> Continuation:
        cut_input = self._cut_input

        def count(text: str) -> int:
            return cut_input.counter.text(json.dumps(text, ensure_ascii=False))

        kept, standing = self._kept, cut_input.conditions.standing
        asked = (turn for turn, _ in exchanges(cut_input.items) if turn.item_id in kept.elements)
        record = Record(turns=[Turn(turn.position, turn.said) for turn in asked], fenced=True)
        selection = Selection(
            cut_input.evidence,
            self._results.scoring,
            kept.spine,
            leaving={item.position for item in kept.quotable},
            in_place=(),
            recalled=[each for each in self._results.recalled if each.item_id not in standing.evict],
            count=count,
            measure=lambda digest: count(record.text(digest)),
            kept=standing.lines,
        )
        kept_tokens = count(record.text(Digest(excerpts=tuple(merged(standing.lines))))) if standing.lines else 0
        self._digest = selection.within(self._max_tokens - _tokens(cut_input, bare) - kept_tokens - 4)
        return bare.model_copy(update={"continuation_context": record.text(self._digest)})


def _protection(item: Item) -> str:
    return f"protected ({', '.join(tag for tag in item.tags if tag.islower())})"


def _tokens(cut_input: CutInput, value: BaseModel) -> int:
    return cut_input.counter.text(json.dumps(value.model_dump(), ensure_ascii=False)) + 1
