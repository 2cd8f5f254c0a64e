"""How the record holds a request without holding any text twice.

Every long JSON value is stored once for its task, under its hash, and stands as `"ref:HASH"` in whatever holds it. So a
message that only gains a cache marker shares its text with the unmarked one. A list of messages is stored as a *delta*:
runs `[start, stop]` of an earlier call's list, and references to the rest.
"""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from hashlib import sha256
from itertools import chain, compress, count
from operator import ne
from typing import Any

from eviction_planner.store.columns import to_json

_REFERENCE = "ref:"
MESSAGES = f"{_REFERENCE}messages"
"""Stands where a request has its list of messages."""
_LEAST_STORED_CHARACTERS = 300
"""A shorter value costs less to repeat than a row and its hashes do."""

Delta = list[str | list[int]]


class Packer:
    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        """By hash, the JSON of all that was packed."""

    def stored(self, value: Any) -> str:
        """A reference to it, however short it is."""
        return self.reference_to(self._with_references(value))

    def reference_to(self, packed: Any) -> str:
        return self._reference(to_json(packed))

    def packed(self, value: Any) -> Any:
        """A reference if it is long, or if it could be taken for one."""
        if isinstance(value, str):
            is_stored = len(value) >= _LEAST_STORED_CHARACTERS or value.startswith(_REFERENCE)
            return self.stored(value) if is_stored else value
        if not isinstance(value, dict | list):
            return value
        text = to_json(inner := self._with_references(value))
        return self._reference(text) if len(text) >= _LEAST_STORED_CHARACTERS else inner

    def _with_references(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.packed(each) for name, each in value.items()}
        return [*map(self.packed, value)] if isinstance(value, list) else value

    def _reference(self, text: str) -> str:
        key = sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
        self.texts[key] = text
        return _REFERENCE + key


class Unpacker:
    """`read` gives the stored JSON for some hashes. Each is read once, so equal values come back as one object."""

    def __init__(self, read: Callable[[list[str]], Mapping[str, str]]) -> None:
        self._read = read
        self._stored: dict[str, Any] = {}
        self._values: dict[str, Any] = {MESSAGES: MESSAGES}

    def unpacked(self, references: Sequence[str]) -> list[Any]:
        wanted = {*references}.difference(self._values)
        while wanted:
            texts = self._read([each.removeprefix(_REFERENCE) for each in wanted])
            found = {each: json.loads(texts[each.removeprefix(_REFERENCE)]) for each in wanted}
            self._stored |= found
            held = (value for value in found.values() if not isinstance(value, str))
            wanted = {*_references_in([*held])}.difference(self._values, self._stored)
        return [self._values[each] if each in self._values else self._value(each) for each in references]

    def _value(self, packed: Any) -> Any:
        if isinstance(packed, dict):
            return {name: self._value(each) for name, each in packed.items()}
        if isinstance(packed, list):
            return [*map(self._value, packed)]
        if not (isinstance(packed, str) and packed.startswith(_REFERENCE)):
            return packed
        if packed not in self._values:
            stored = self._stored.pop(packed)
            self._values[packed] = stored if isinstance(stored, str) else self._value(stored)
        return self._values[packed]


def _references_in(packed: Any) -> list[str]:
    if isinstance(packed, dict | list):
        return [
            each
            for inner in (packed.values() if isinstance(packed, dict) else packed)
            for each in _references_in(inner)
        ]
    return [packed] if isinstance(packed, str) and packed.startswith(_REFERENCE) else []


def shared_start(keys: Sequence[object], base: Sequence[object]) -> int:
    """How many items both start with."""
    return next(compress(count(), map(ne, keys, base, strict=False)), min(len(keys), len(base)))


def delta_of(keys: Sequence[Hashable], base: Sequence[Hashable], reference: Callable[[int], str]) -> Delta:
    """Equal keys stand for equal messages. `reference` is asked for the index of each message that `base` lacks."""
    start = shared_start(keys, base)
    delta: Delta = [[0, start]] if start else []
    places = dict(zip(base[start:], count(start)))
    for index in range(start, len(keys)):
        key, last = keys[index], delta[-1] if delta else None
        if isinstance(last, list) and last[1] < len(base) and base[last[1]] == key:
            last[1] += 1
        else:
            delta.append([places[key], places[key] + 1] if key in places else reference(index))
    return delta


def apply(delta: Delta, messages: list[Any], resolve: Callable[[str], Any]) -> None:
    """In place, so that a call which only adds to its base takes no longer for a long history."""
    match delta:
        case [[0, int(kept)], *rest]:
            pass
        case _:
            kept, rest = 0, delta
    pieces = ([resolve(piece)] if isinstance(piece, str) else messages[slice(*piece)] for piece in rest)
    messages[kept:] = [*chain.from_iterable(pieces)]
