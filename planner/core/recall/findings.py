"""`why`: which cut removed a text, and for what reason."""

import json
import re

from eviction_planner.prompts.checkpoint import checkpoint_text
from eviction_planner.schemas.audit import Finding
from eviction_planner.schemas.digest import Digest
from eviction_planner.schemas.errors import InvalidSettings, NotFound
from eviction_planner.store.database import Store
from eviction_planner.store.words import joined

_MARGIN_CHARACTERS = 80


def why(store: Store, task_id: str, text: str) -> list[Finding]:
    """Each time that an item which held `text`, or has it as its id, lost something. Oldest first.

    It follows the latest call's branch, with the task's plans and continuations. If those never removed the text,
    it goes through the task's other branches, newest first. Case and spacing are ignored.
    """
    if not text.strip():
        raise InvalidSettings("Give some text to look for.")
    task = store.task(task_id)
    if task is None:
        raise NotFound(f"There is no task {task_id!r} in the store.")
    cut_ids = store.branch(task_id, task.head_cut_id)
    findings = _on_branch(store, task_id, cut_ids, text, store.layout(cut_ids[-1]).digest if cut_ids else Digest())
    searched = set(cut_ids)
    for cut_id in [] if findings else reversed(store.cuts_with_history(task_id)):
        if cut_id not in searched:
            cut_ids = [each for each in store.branch(task_id, cut_id) if each not in searched]
            searched.update(cut_ids)
            if findings := _on_branch(store, task_id, cut_ids, text, Digest()):
                return [each.model_copy(update={"on_branch": False}) for each in findings]
    return findings


def _on_branch(store: Store, task_id: str, cut_ids: list[int], text: str, digest: Digest) -> list[Finding]:
    pattern = _pattern(text)
    held = {block.item_id: around for block in store.blocks(cut_ids) if (around := _around(pattern, block.text))}
    shown = [excerpt.text for excerpt in joined(digest.excerpts)]
    shown += [checkpoint_text(digest.checkpoint)] if digest.checkpoint else []
    in_digest = any(map(pattern.search, shown))
    results = []
    item_ids = {*held, text.strip(), *store.summarised(task_id, pattern.search)}
    for cut_id, timestamp, kind, event in store.removals(task_id, item_ids):
        applied = cut_id in cut_ids
        if kind == "cut" and not applied:
            continue
        if event.item_id == text.strip():
            excerpt, is_shown = event.content_summary, any(each.item_id == event.item_id for each in digest.excerpts)
        else:
            excerpt = held.get(event.item_id, "") if applied else _around(pattern, event.content_summary)
            is_shown = in_digest
        if excerpt:
            results.append(
                Finding(
                    cut_id=cut_id, timestamp=timestamp, event=event, excerpt=excerpt, in_digest=applied and is_shown
                )
            )
    return results


def _pattern(text: str) -> re.Pattern[str]:
    """The text as it is, or as it stands inside a JSON string, in any case and with any spacing."""
    words = []
    for word in text.split():
        forms = dict.fromkeys([word, json.dumps(word, ensure_ascii=False)[1:-1], json.dumps(word)[1:-1]])
        words.append(f"(?:{'|'.join(map(re.escape, forms))})")
    return re.compile(r"(?:\s|\\[nrt])+".join(words), re.IGNORECASE)


def _around(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return text[max(0, match.start() - _MARGIN_CHARACTERS) : match.end() + _MARGIN_CHARACTERS] if match else ""
