"""What this process last recorded of a task, so that a call packs only what is new in it."""

import marshal
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from eviction_planner.core.formats.markers import unmarked
from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.formats.plain import Sealed, plain_copy, serialise
from eviction_planner.core.formats.request_fields import as_recorded, is_omitted
from eviction_planner.core.formats.tool_credentials import with_credentials_masked
from eviction_planner.schemas.base import Json
from eviction_planner.store.packing import MESSAGES, Packer, delta_of
from eviction_planner.store.recording import RECENT_CALLS, Packed

_BYTES_A_KEY = 48
_MARSHAL_VERSION = 2
"""Later ones write the same value in different ways, by what else refers to it."""


@dataclass(slots=True)
class Place:
    """Of a call in the store. Both are None until it is written."""

    id: int | None = None
    number: int | None = None


class Content(NamedTuple):
    request: Json
    messages_field: str
    history: Sequence[ParsedMessage]
    archived: int = 0
    """How many messages come before `history`, which only the archive of the cut in force still holds."""


class _Base(NamedTuple):
    place: Place
    sent: list[int]
    history: list[str]
    fields: dict[str, tuple[int, Any]]
    """By name, the signature and the packed value."""


class Trail:
    """It holds no message, only hashes."""

    def __init__(self) -> None:
        self._bases: deque[_Base] = deque(maxlen=RECENT_CALLS)

    @property
    def size_bytes(self) -> int:
        return _BYTES_A_KEY * sum(len(each.sent) + len(each.history) for each in self._bases)

    def forget(self) -> None:
        self._bases.clear()

    def pack(self, content: Content, place: Place) -> tuple[Packed, Place | None]:
        """With the call that it is a delta of. Later calls may be deltas of this one, at `place`."""
        request, messages_field, history, archived = content
        packer, messages = Packer(), request.get(messages_field)
        sent = messages if isinstance(messages, list | tuple) else ()
        new = _Base(place, [*map(signature, sent)], [*map(attrgetter("hash"), history)], {})
        base = self._base_for(new)
        fields = {
            name: MESSAGES if name == messages_field and value is sent else _field(name, value, packer, new, base)
            for name, value in request.items()
            if not is_omitted(value)
        }
        packed = Packed(
            packer.reference_to(fields),
            delta_of(new.sent, base.sent if base else (), lambda n: packer.stored(plain_copy(sent[n]))),
            delta_of(new.history, base.history if base else (), lambda n: packer.stored(unmarked(history[n].raw))),
            archived,
            packer.texts,
        )
        if base and 2 * sum(each[1] - each[0] for each in packed.history if isinstance(each, list)) > len(base.history):
            self._bases.remove(base)  # this call goes on from it, and is the better base for the next
        self._bases.appendleft(new)
        return packed, base.place if base else None

    def _base_for(self, new: _Base) -> _Base | None:
        """The one that shares the most messages, wherever they stand: a harness may rewrite the start at each call."""
        latest = next(iter(self._bases), None)
        if latest is None or len(self._bases) == 1 or new.history[: len(latest.history)] == latest.history:
            return latest
        held = {*new.history}
        return max(self._bases, key=lambda each: len(held.intersection(each.history)))


def _field(name: str, value: Any, packer: Packer, new: _Base, base: _Base | None) -> Any:
    new_signature, known = signature(value), base.fields.get(name) if base else None
    if known is None or known[0] != new_signature:
        known = new_signature, packer.packed(with_credentials_masked({name: as_recorded(value)})[name])
    new.fields[name] = known
    return known[1]


def signature(value: Any) -> int:
    """`==` sees no change in the order of keys, nor between 1, 1.0 and true. marshal takes a seventh of JSON's time."""
    try:
        return hash(marshal.dumps(dict(value) if type(value) is Sealed else value, _MARSHAL_VERSION))
    except ValueError:  # it holds an object of the caller's
        return hash(serialise(as_recorded(value)))
