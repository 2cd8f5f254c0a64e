"""Turns a decided cut into the frozen data that is logged, and that applies it to later calls."""

from functools import partial

from eviction_planner.core.cut.edits import Edits
from eviction_planner.core.cut.result import CutResult, decide_cut
from eviction_planner.core.cut.room import Room
from eviction_planner.core.cut.standing import carried_by, edited
from eviction_planner.core.formats.parsed import PositionedMessage, chain
from eviction_planner.core.inventory.conversation import current_task
from eviction_planner.core.inventory.cut_input import CutInput, StoredCutInput
from eviction_planner.core.inventory.item import labelled_text
from eviction_planner.core.review.proposal import Draft, Proposal
from eviction_planner.core.task.tasks import Task
from eviction_planner.core.watch import refusal
from eviction_planner.schemas.base import Frozen, Json
from eviction_planner.schemas.cuts import Cut, CutFingerprint, CutRecord, Layout, Prefix, Slot
from eviction_planner.schemas.settings import Settings


class ArchiveDelta(Frozen):
    """Where a cut stands in its task's tree, and what it adds to the archive."""

    parent_id: int | None
    seen: Prefix
    hashes: dict[int, str]
    """Of the original history, by length, for each length at which the layout could end."""
    messages: dict[int, Json]
    tools: list[Json]
    system: str | list[Json] | None
    follows: int | None = None

    @classmethod
    def of(cls, task: Task) -> ArchiveDelta:
        branch, original = task.branch, task.branch.original
        settled = branch.fingerprint.replaces.length if branch.fingerprint else 0
        known = (branch.fingerprint.seen, branch.fingerprint.anchor) if branch.fingerprint else ()
        archived = max(
            settled, original.alignment.length, *(each.length for each in known if original.opens_with(each))
        )
        edits = original.alignment.edits
        # The opening system messages may have changed since, as no hash covers them.
        opening = next((each.position for each in branch.own_messages if each.message.role != "system"), 0)
        return cls.model_construct(
            parent_id=branch.cut_id,
            seen=original.prefix(len(original)),
            hashes={length: original.hash(length) for length in range(settled, len(original) + 1)},
            follows=task.follows,
            messages={position: {} for position in edits}
            | {
                each.position: each.parsed.raw
                for each in branch.own_messages
                if each.position in edits or not opening <= each.position < archived
            },
            tools=task.fields.tools_to_store,
            system=task.fields.system,
        )

    def record(
        self, cut_input: CutInput, cut: Cut, layout: Layout, anchor: Prefix, replaces: Prefix, sent: Prefix
    ) -> CutRecord:
        removed = (item for item, event in zip(cut_input.items, cut.events, strict=True) if event.action != "kept")
        return CutRecord.model_construct(
            cut=cut,
            fingerprint=CutFingerprint(
                parent_id=self.parent_id,
                seen=self.seen,
                anchor=anchor,
                replaces=replaces,
                sent=sent,
                follows=self.follows,
            ),
            layout=layout,
            messages=self.messages,
            passages=tuple(passage for item in removed for passage in item.passages),
            tools=self.tools,
            system=self.system,
        )


def proposal_of(result: CutResult, delta: ArchiveDelta) -> Proposal:
    cut_input = result.cut_input
    conditions, scale = cut_input.conditions, cut_input.conditions.limits.scale
    cut = result.results.cut(
        kind="cut",
        trigger=conditions.triggers[0],
        model=conditions.model,
        format=conditions.format,
        window_tokens=conditions.limits.window_tokens,
        tokens_before=scale.corrected(
            conditions.fixed_tokens + conditions.recalled_tokens + cut_input.tokens(cut_input.messages)
        ),
        tokens_after=scale.corrected(result.load.tokens),
        events=result.events,
    )
    settled, length = _settled(result.messages, delta)
    sent = Prefix(length=len(settled), hash=chain([each.parsed for each in settled], [""])[-1])
    replaces = Prefix(length=length, hash=delta.hashes[length])
    anchored = max([length, *(each.position + 1 for each in result.messages if each.message.role == "assistant")])
    anchor = Prefix(length=anchored, hash=delta.hashes[anchored])
    turns = [each.turn for each in settled[:-1]] + [_turns_before(cut_input.messages, length)]
    slots = tuple(
        Slot(position=each.position, turn=turn, change=each.change, message=each.parsed.raw if each.change else None)
        for each, turn in zip(settled, turns, strict=False)
    )
    layout = Layout(slots=slots, digest=result.digest, standing=result.standing)
    record = delta.record(cut_input, cut, layout, anchor, replaces, sent)
    record = record.model_copy(update={"preparation_id": result.results.preparation_id})
    problem = refusal(result.load, conditions.limits, cut_input.facts)
    limit_tokens = scale.corrected(conditions.limits.limit_tokens)
    goal, remnants = conditions.goal or current_task(cut_input.items), partial(_remnants, result)
    return Proposal(
        record, limit_tokens, problem, cut_input.texts, remnants, result.digest, None, goal, carried_by(cut_input)
    )


def _settled(messages: list[PositionedMessage], delta: ArchiveDelta) -> tuple[list[PositionedMessage], int]:
    """The messages through the last that was changed or follows a gap, and how much of the original they stand for.

    The rest is left out of the layout, so a harness that keeps our messages can still edit its latest ones.
    """
    if not messages or messages[-1].position + 1 < delta.seen.length:
        return messages, delta.seen.length
    end = len(messages)
    while end > 1 and messages[end - 1].position >= min(delta.hashes):
        last, before = messages[end - 1], messages[end - 2]
        if last.change or last.position != before.position + 1:
            break
        end -= 1
    return messages[:end], messages[end - 1].position + 1


def _turns_before(messages: list[PositionedMessage], length: int) -> int:
    return max((each.turn for each in messages if each.position < length), default=0)


def _remnants(result: CutResult) -> dict[str, str]:
    stays = result.allocation.kept.stays
    return {
        item.item_id: labelled_text(item.passages_in(messages))
        for item, messages in stays.items()
        if messages != item.messages
    }


class CutDraft(Draft):
    cut_input: StoredCutInput
    delta: ArchiveDelta

    def propose(self, settings: Settings, edits: Edits) -> Proposal:
        cut_input, results, edits = edited(CutInput.restored(self.cut_input, settings), self.results, edits)
        return proposal_of(decide_cut(Room(cut_input), results, edits), self.delta)
