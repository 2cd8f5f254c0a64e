"""Which of the requests that share a client's session are its main conversation.

Titles, plans and sub-agents are sent under the same session id. They are told from the main conversation by how they
open: by their first turn, their instructions, and whether they have tools.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from heapq import nsmallest
from itertools import accumulate, takewhile
from typing import Any, NamedTuple, Self

from eviction_planner.core.formats.base import Format, Malformed, json_text
from eviction_planner.core.formats.message import Message
from eviction_planner.core.formats.plain import hash_of
from eviction_planner.core.task.succession import asks_for_title, tells_a_summary
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store.database import Store
from eviction_planner.store.patience import waiting
from eviction_planner.store.words import words_of

_INSTRUCTION_CHARACTERS = 20_000
_SAMPLED_WORDS = 32


class _Opening(NamedTuple):
    """What is stored of a session's latest main request. It holds no text."""

    first_turn: str
    instructions: list[int]
    """The lowest hashes of their words, which are much the same for much the same text."""
    has_tools: bool
    has_turns: bool

    @property
    def is_bare(self) -> bool:
        return not (self.has_tools or self.has_turns)

    def is_instructed_like(self, other: Self) -> bool:
        shared = {*self.instructions}.intersection(other.instructions)
        return 2 * len(shared) >= max(len(self.instructions), len(other.instructions))


class _Request:
    def __init__(self, form: Format, messages: Sequence[Any], request: Json) -> None:
        """Reads no further than the model's first turn. Raises `Malformed`."""
        read = (form.read(each) if isinstance(each, dict) else Message("user") for each in messages)
        self._lead = lead = [*takewhile(lambda each: each.role != "assistant", read)]
        fields = form.prompt_fields(request)
        system = json_text(fields.get("system") or fields.get("instructions")).replace("\\n", " ")
        self._system = " ".join([system, *(each.text for each in lead if each.role == "system")])
        self._said = [each.text for each in lead if each.role == "user"]
        # After each message, since a person may add to a first turn that got no answer.
        self._first_turns = [*accumulate(self._said, lambda before, text: hash_of(before + text), initial="")][1:]
        added = (form.tools_added_by(each) for each in messages[: len(lead)] if isinstance(each, dict))
        self.opening = _Opening(
            first_turn=self._first_turns[-1] if self._said else "",
            instructions=_sample(self._system[:_INSTRUCTION_CHARACTERS]),
            has_tools=bool(fields.get("tools") or fields.get("functions") or any(added)),
            has_turns=len(lead) < len(messages),
        )

    def is_main(self, main: _Opening | None, is_known_aside: Callable[[], object]) -> bool:
        own = self.opening
        if own.is_bare and any(map(asks_for_title, (self._system, *self._said[:1]))):
            return False
        if main is None:
            return True
        is_alike = own.is_instructed_like(main)
        if main.first_turn in (own.first_turn, *self._first_turns) and (is_alike or own.has_tools & main.has_tools):
            return True
        comes_after_a_side_call = main.is_bare and not own.is_bare
        is_shortened = is_alike and own.has_tools == main.has_tools and (own.has_turns or self._is_compacted)
        return (comes_after_a_side_call or is_shortened) and not is_known_aside()

    @property
    def _is_compacted(self) -> bool:
        is_sealed = any(each.fixed and each.reasoning for each in self._lead)
        return is_sealed or any(tells_a_summary(text, is_last=text is self._said[-1]) for text in self._said)


def is_main_conversation(
    store: Store,
    task_id: str,
    form: Format,
    messages: Sequence[Any],
    request: Json,
    is_known_aside: Callable[[], object],
    *,
    is_sent: bool,
) -> bool:
    """Whether the request belongs to the session's own task. If so, and it `is_sent`, later ones are compared with it.

    `is_known_aside` says whether it continues a conversation that was found not to be the main one.
    """
    try:
        seen = _Request(form, messages, request)
    except Malformed:  # `fit` refuses it, with the place
        return True
    main = None
    with suppress(StoreUnavailable), waiting(briefly=True):
        main = _Opening(*json.loads(stored)) if (stored := store.opening(task_id)) else None
    is_main = seen.is_main(main, is_known_aside)
    if is_main and is_sent and seen.opening != main:
        with suppress(StoreUnavailable), waiting(briefly=True):
            store.set_opening(task_id, json.dumps(seen.opening))
    return is_main


@lru_cache(maxsize=256)
def _sample(text: str) -> list[int]:
    return nsmallest(_SAMPLED_WORDS, {zlib.crc32(word.encode(errors="replace")) for word in words_of(text)})
