"""Recognising a conversation that has no X-Task-Id, on any replica.

The store holds two hashes of each conversation's latest request. A request that extends it takes the conversation over,
so of two that part ways only the first goes on under its id, and the other becomes a task of its own.
"""

import re
import secrets
from hashlib import sha256
from typing import NamedTuple

from eviction_planner.core.formats.base import Format
from eviction_planner.core.formats.message import Message
from eviction_planner.schemas.base import Json
from eviction_planner.service.scope import Scope
from eviction_planner.service.wire import serialise
from eviction_planner.store.database import Store

_LOOKBACK_TURNS = 3
"""How many model turns a harness may add between two calls that we see."""
_BLOCK_MESSAGES = 32
_MAX_BLOCKS = 20_000
_DIGEST_BYTES = 16


class _Outline(NamedTuple):
    voices: str
    """For each message, "m" if it is the model's and else a dot."""
    digests: bytes


class Conversations:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Reading every message again costs more than the rest of a call, so blocks are known by their bytes' hash.
        self._blocks: dict[tuple[str, bytes], _Outline] = {}

    def recognise(self, scope: Scope, format: Format, messages: list[Json]) -> str:
        """The id of the task that this request repeats or continues, or else of a new one."""
        requests, turns = _latest_hashes(scope, self._outline(format, messages))
        request_hash, turn_hash = requests[0], turns[0] if turns else requests[0]
        store = self._store
        while found := store.conversation([*requests, *turns[1:]]):
            task_id, latest_hash = found
            if latest_hash != request_hash:
                if store.move_conversation(task_id, latest_hash, request_hash, turn_hash):
                    return task_id
            elif turns or self._has_decisions(task_id):
                return task_id
            else:
                break  # The same opening again is another conversation, with run caps of its own.
        if turns and (found := store.conversation([turn_hash])) and self._has_decisions(found[0]):
            # Alike through a cut and up to the latest model turn: an edit or a side request, which keeps the cuts.
            store.move_conversation(*found, request_hash, turn_hash)
            return found[0]
        task_id = scope.task_id(f"auto-{secrets.token_hex(8)}")
        store.move_conversation(task_id, None, request_hash, turn_hash)
        return task_id

    def _has_decisions(self, task_id: str) -> bool:
        state = self._store.state(task_id)
        return bool(state.fingerprints or state.reviews)

    def _outline(self, format: Format, messages: list[Json]) -> _Outline:
        if len(self._blocks) > _MAX_BLOCKS:
            self._blocks.clear()
        outlines = []
        for start in range(0, len(messages), _BLOCK_MESSAGES):
            block = messages[start : start + _BLOCK_MESSAGES]
            key = format.name, sha256(serialise(block)).digest()
            outlines.append(self._blocks.get(key) or self._blocks.setdefault(key, _read(format, block)))
        return _Outline("".join(each.voices for each in outlines), b"".join(each.digests for each in outlines))


def _latest_hashes(scope: Scope, outline: _Outline) -> tuple[list[str], list[str]]:
    """Newest first: of this request and those before it, and of the history through each model turn.

    The second kind still match when a harness ends each request with a note that it then drops.
    """

    def hashed(kind: str, length: int) -> str:
        return sha256(f"{kind} {scope.owner} ".encode() + outline.digests[: length * _DIGEST_BYTES]).hexdigest()[:32]

    voices = outline.voices.rstrip("m")  # a prefill, which the next request will not hold
    turns = [*re.finditer("m+", voices)][::-1]
    request_lengths = [len(voices), *(turn.start() for turn in turns[:_LOOKBACK_TURNS])]
    return (
        [hashed("request", length) for length in request_lengths],
        [hashed("turn", turn.end()) for turn in turns[: _LOOKBACK_TURNS + 1]],
    )


def _read(format: Format, block: list[Json]) -> _Outline:
    messages = [format.read(message) for message in block if isinstance(message, dict)]
    voices = "".join("m" if message.role == "assistant" else "." for message in messages)
    return _Outline(voices, b"".join(map(_digest, messages)))


def _digest(message: Message) -> bytes:
    """Of what a message says, without the cache markers and the thinking that harnesses move or drop."""
    calls = [(call.id, call.name, call.arguments) for call in message.calls]
    results = [(result.call_id, result.text) for result in message.results]
    media = [each.source for each in message.all_media]
    return sha256(serialise([message.role, message.text, calls, results, media])).digest()[:_DIGEST_BYTES]
