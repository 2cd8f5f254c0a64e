"""What a history is to a task's last cut, when no cut applies to it.

The store may hold the only copy of what that cut removed. A side call or a harness's own compaction must not put
it out of the agent's reach, and an edit or a deletion must. In doubt, it is an edit.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto

from eviction_planner.core.formats.base import Format, Malformed
from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.formats.plain import canonical
from eviction_planner.schemas.audit import OriginalRequest
from eviction_planner.schemas.cuts import Layout
from eviction_planner.store.database import Store
from eviction_planner.store.words import words_of

_SUMMARY = re.compile(
    r"^(?=.*(?:summar(?:y|i[sz]ed)|compacted|snapshot))"
    r"(?=.*(?:conversation|session|context|history|so far|previous|earlier|language model|<))",
    re.IGNORECASE | re.DOTALL,
)
"""How harnesses introduce a summary. These are their words, and so English whatever the user's language."""
_TITLE = re.compile(r"^(?=.*\btitle\b)(?=.*\b(?:chat|conversation|thread|session)\b)", re.IGNORECASE | re.DOTALL)
_CUE_CHARACTERS = 300
_OPENING_MESSAGES = 8
_NEW_MESSAGES_READ = 3


class Succession(Enum):
    SIDE_CALL = auto()
    """Another conversation under the same id, such as a request for a title."""
    COMPACTION = auto()
    """The same conversation, of which the harness has dropped the older part."""
    EDIT = auto()


def succession(store: Store, cut_id: int, entries: Sequence[ParsedMessage], system: object, form: Format) -> Succession:
    try:
        opening = store.request(cut_id, range(_OPENING_MESSAGES))
        if _is_side_call(opening, [ParsedMessage(raw, form) for raw in opening.messages], entries, system):
            return Succession.SIDE_CALL
        old = [ParsedMessage(raw, form) for raw in store.messages(cut_id).values()]
        is_compaction = _is_compaction(old, entries) or _holds_layout(store.layout(cut_id), entries, form)
    except Malformed:  # nobody edits a history into another format
        return Succession.SIDE_CALL
    return Succession.COMPACTION if is_compaction else Succession.EDIT


def _is_side_call(
    request: OriginalRequest, old: Sequence[ParsedMessage], new: Sequence[ParsedMessage], system: object
) -> bool:
    """It has another first turn, and either other instructions or nothing but a request for a title."""
    first_old, first_new = (next((each for each in side if each.message.role == "user"), None) for side in (old, new))
    if first_new is None or first_old is None or first_new.hash == first_old.hash:
        return False
    was, now = _instructions(request.system, old), _instructions(system, new)
    if 2 * len(was & now) < len(was) or (now and not was):
        return True
    return first_new is new[-1] and asks_for_title(first_new.message.text)


def asks_for_title(text: str) -> bool:
    return bool(_TITLE.search(f"{text[:_CUE_CHARACTERS]} {text[-_CUE_CHARACTERS:]}"))


def tells_a_summary(text: str, *, is_last: bool) -> bool:
    """A short last message is a person who asks for one."""
    return (not is_last or len(text) > _CUE_CHARACTERS) and bool(_SUMMARY.search(text[:_CUE_CHARACTERS]))


def _instructions(system: object, entries: Sequence[ParsedMessage]) -> set[str]:
    texts = [each.message.text for each in entries[:_OPENING_MESSAGES] if each.message.role == "system"]
    return words_of(" ".join([canonical(system).replace("\\n", " ") if system else "", *texts]))


def _is_compaction(old: Sequence[ParsedMessage], new: Sequence[ParsedMessage]) -> bool:
    """Most of the model's turns are gone, and either the last of them or a summary is there instead."""
    old_hashes, new_hashes = {each.hash for each in old}, {each.hash for each in new}
    stayed = [each.hash in new_hashes for each in old if each.message.role == "assistant"]
    if 2 * sum(stayed) >= len(stayed):
        return False
    if stayed[-1] and stayed == sorted(stayed):
        return True
    fresh = [each for each in new if each.hash not in old_hashes][:_NEW_MESSAGES_READ]
    return any(tells_a_summary(each.message.text, is_last=each is new[-1]) for each in fresh)


def _holds_layout(layout: Layout, entries: Sequence[ParsedMessage], form: Format) -> bool:
    """A harness that keeps our messages has only edited ones that stayed, and those are not searched."""
    ours = {ParsedMessage(slot.message, form).hash for slot in layout.slots if slot.message}
    has_digest = any(slot.change in ("carrier", "inserted") for slot in layout.slots)
    return has_digest and ours <= {each.hash for each in entries}
