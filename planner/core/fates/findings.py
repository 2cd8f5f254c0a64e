"""`why`: which cut took a text from the agent, for which calls, and for what reason."""

import json
import re
from collections.abc import Iterator

from eviction_planner.core.fates.losses import Source, Watch
from eviction_planner.core.fates.shown import loses_text
from eviction_planner.core.fates.trail import Stage, Trail
from eviction_planner.core.formats.plain import canonical
from eviction_planner.schemas.audit import Finding
from eviction_planner.schemas.digest import Digest, position_of
from eviction_planner.schemas.errors import InvalidSettings, NotFound
from eviction_planner.store.database import Store
from eviction_planner.store.words import joined

_MARGIN_CHARACTERS = 80


def why(store: Store, task_id: str, text: str) -> list[Finding]:
    """Each time that the agent lost `text`, oldest first. If it never did, one finding that says so.

    For an item's id, each cut that took lines of the item. Case and spacing are ignored. It follows the latest call's
    branch, with the task's plans and continuations. If those never held the text, it goes through the task's other
    branches, newest first.
    """
    if not (text := text.strip()):
        raise InvalidSettings("Give some text to look for.")
    task = store.task(task_id)
    if task is None:
        raise NotFound(f"There is no task {task_id!r} in the store.")
    cut_ids = store.branch(task_id, task.head_cut_id)
    findings = [*_on_trail(Trail(store, task_id, cut_ids), text), *_requested(store, task_id, cut_ids, text)]
    return sorted(findings or _on_other_branches(store, task_id, {*cut_ids}, text), key=lambda each: each.cut_id)


def _on_other_branches(store: Store, task_id: str, searched: set[int], text: str) -> list[Finding]:
    for cut_id in reversed(store.cuts_with_history(task_id)):
        if cut_id not in searched:
            searched.update(cut_ids := store.branch(task_id, cut_id))
            if findings := _on_trail(Trail(store, task_id, cut_ids), text):
                return [each.model_copy(update={"on_branch": False}) for each in findings]
    return []


def _on_trail(trail: Trail, text: str) -> list[Finding]:
    if not trail.stages:
        return []
    of_item = [*_of_item(trail, text)] if re.fullmatch(r"m[0-9]{1,9}", text) else []
    return of_item or [*_of_text(trail, pattern_for(text))]


def _of_text(trail: Trail, pattern: re.Pattern[str]) -> Iterator[Finding]:
    texts = (text for each in reversed(trail.originals.values()) for text in each.own_texts)
    excerpt = next(filter(None, (_around(pattern, text) for text in texts)), "")
    if not excerpt:
        return
    watch, last = Watch(trail, pattern.search), trail.stages[-1]
    request = trail.store.request(last.cut_id)
    losses = [] if pattern.search(canonical([request.system, request.tools])) else watch.losses()
    facts = {"excerpt": excerpt, "in_digest": watch.is_quoted(last)}
    for stage, first_call, last_call in losses:
        if source := watch.source(stage):
            yield _finding(stage, source, first_call=first_call, last_call=last_call, **facts)
    sources = (watch.source(stage) for stage in ([] if losses else reversed(trail.stages)))
    if source := next(filter(None, sources), None):
        yield _finding(source.stage, source, is_lost=False, **facts)


def _of_item(trail: Trail, item_id: str) -> Iterator[Finding]:
    stages = {stage.cut_id: stage for stage in trail.stages}
    events = {each.cut_id: each.event for each in trail.store.removals(trail.task_id, [item_id])}
    blocks = trail.store.blocks([*stages], position_of(item_id))
    in_digest = any(each.item_id == item_id for each in trail.stages[-1].layout.digest.excerpts)
    source = None
    for stage in trail.stages:
        source = Source(stage, events[stage.cut_id]) if stage.cut_id in events else source
        if source and (source.stage is stage or any(each.item_id == item_id for each in stage.quoted_before)):
            pieces = stage.pieces(blocks)
            lost = next((each.passage.text.strip() for each in pieces if loses_text([each])), "")
            if lost or source.stage is stage:
                excerpt = lost[: 2 * _MARGIN_CHARACTERS] or source.event.content_summary
                is_lost = bool(lost) or not any(fate == "quoted" for _, fate in pieces)  # as with an image
                first_call = stage.first_call if is_lost else None
                yield _finding(
                    stage, source, excerpt=excerpt, in_digest=in_digest, is_lost=is_lost, first_call=first_call
                )


def _finding(stage: Stage, source: Source, **facts: object) -> Finding:
    item_cut_id = None if source.stage is stage else source.stage.cut_id
    return Finding.model_validate(
        {"cut_id": stage.cut_id, "timestamp": stage.cut.timestamp, "event": source.event, "item_cut_id": item_cut_id}
        | facts
        | {"shadow": stage.cut.shadow}
    )


def _requested(store: Store, task_id: str, cut_ids: list[int], text: str) -> Iterator[Finding]:
    """Plans and continuations. Only of a continuation that is the latest entry does the archive tell the full text."""
    pattern, head_id = pattern_for(text), max(cut_ids, default=None)
    is_continued = head_id is not None and store.cut(head_id).kind == "continuation"
    held = {
        each.item_id: found for each in store.blocks(cut_ids * is_continued) if (found := _around(pattern, each.text))
    }
    for cut_id, timestamp, kind, event in store.removals(
        task_id, {*held, text, *store.summarised(task_id, pattern.search)}
    ):
        excerpt = event.content_summary if event.item_id == text else _around(pattern, event.content_summary)
        excerpt = held.get(event.item_id, excerpt) if cut_id == head_id else excerpt
        if excerpt and kind != "cut":
            digest = store.layout(cut_id).digest if kind == "continuation" else Digest()
            shown = any(pattern.search(each.text) for each in joined(digest.excerpts))
            yield Finding(
                cut_id=cut_id,
                kind=kind,
                timestamp=timestamp,
                event=event,
                excerpt=excerpt,
                in_digest=shown,
                is_lost=not shown,
            )


def pattern_for(text: str) -> re.Pattern[str]:
    """The text as it is, or as it stands inside a JSON string, in any case and with any spacing."""
    words = []
    for word in text.split():
        forms = dict.fromkeys([word, json.dumps(word, ensure_ascii=False)[1:-1], json.dumps(word)[1:-1]])
        words.append(f"(?:{'|'.join(map(re.escape, forms))})")
    return re.compile(r"(?:\s|\\[nrt])+".join(words), re.IGNORECASE)


def _around(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return text[max(0, match.start() - _MARGIN_CHARACTERS) : match.end() + _MARGIN_CHARACTERS] if match else ""


def verdict(finding: Finding) -> str:
    """What happened, in a sentence or two, for a terminal and for a page."""
    elsewhere = "" if finding.on_branch else " That cut was made for another version of the task's history."
    shadow = "In shadow mode the agent lost nothing. Had it been enforced: " if finding.shadow else ""
    return shadow + _what_happened(finding) + elsewhere


def _what_happened(finding: Finding) -> str:
    event, cut = finding.event, f"{finding.kind} {finding.cut_id}"
    if not finding.is_lost:
        place = "the digest shows it" if finding.in_digest and event.action != "kept" else "the request still holds it"
        return f"Never lost. {event.item_id} was {event.action} by {cut}, and {place}."
    if finding.item_cut_id:
        cause = f"Lost at {cut}, which dropped it from the digest. "
        cause += f"{event.item_id} had been {event.action} by cut {finding.item_cut_id}."
    else:
        cause = f"Lost at {cut}, where {event.item_id} was {event.action}."
    first, last = finding.first_call, finding.last_call
    if first is None:
        return cause
    if last is None:
        return f"{cause} The agent lacked it from call {first:,} on."
    calls = f"call {first:,}" if first == last else f"calls {first:,} to {last:,}"
    return f"{cause} The agent lacked it in {calls}, and then had it again."
