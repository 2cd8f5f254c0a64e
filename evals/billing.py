"""The cost model of `evict eval` and `evict advise`: what a provider's cache would serve of each request.

Recordings have no clock, so no entry expires. A marker counts as standing at the end of its message.
The agent's output is the same under every policy, so it is left out.
"""

from collections.abc import Collection, Sequence
from itertools import compress, count
from operator import attrgetter
from typing import NamedTuple

from eviction_planner.core.formats.message import Role
from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.models.facts import CacheRules
from eviction_planner.core.models.tokens import TokenCounter
from eviction_planner.schemas.calls import Usage
from eviction_planner.store.packing import shared_start


class Segment(NamedTuple):
    """One message, or the tools and separate system prompt that come before them all."""

    hash: str
    tokens: int
    role: Role
    blocks: int = 1
    marked: bool = False


def segment_of(entry: ParsedMessage, counter: TokenCounter) -> Segment:
    message = entry.message
    blocks = [*message.texts, *message.media, *message.calls, *message.results, *message.reasoning, *message.unknown]
    return Segment(entry.hash, entry.tokens(counter), message.role, max(len(blocks), 1))


def usual_markers(length: int, opening_count: int, newest_count: int) -> set[int]:
    """On the tools, the opening, the previous tail and the tail of a request of `length` messages."""
    return {end - 1 for end in (0, opening_count, length - newest_count, length) if end >= 0}


def with_markers(segments: list[Segment], marked: Collection[int]) -> list[Segment]:
    """`marked` holds indexes of messages, and -1 for a marker on the tools or the separate system prompt."""
    for index in marked:
        segments[index + 1] = segments[index + 1]._replace(marked=True)
    return segments


def shared_length[T](old: list[T], new: list[T]) -> int:
    """`shared_start`, for lists that mostly differ near the end. Slices compare far quicker than a loop."""
    end, step = min(len(old), len(new)), 8
    while old[:end] != new[:end]:
        end, step = max(end - step, 0), step * 4
    return end + shared_start(old[end:], new[end:])


class PromptCache:
    """One provider's cache, through one run."""

    def __init__(self, rules: CacheRules) -> None:
        self._rules = rules
        self._entries: set[int] = set()
        self._last: list[Segment] = []
        self._prefixes: list[int] = []
        self._ends_tokens: list[int] = []

    def bill(self, request: Sequence[Segment]) -> Usage:
        """The input side of the bill for this request, which also leaves its entries in the cache."""
        known = self._take_in([*request])
        prefixes, ends_tokens = self._prefixes, self._ends_tokens
        written, searched = self._reach(request, known)
        written = [index for index in written if ends_tokens[index] >= self._rules.min_tokens]

        hit_tokens = max((ends_tokens[index] for index in searched if prefixes[index] in self._entries), default=0)
        read_tokens = hit_tokens - hit_tokens % self._rules.step_tokens
        self._entries.update(prefixes[index] for index in written)
        surcharged = written and self._rules.style != "prefix"
        return Usage(
            input_tokens=ends_tokens[-1],
            cache_read_tokens=read_tokens,
            cache_write_tokens=max(ends_tokens[max(written)] - read_tokens, 0) if surcharged else 0,
        )

    def _take_in(self, request: list[Segment]) -> int:
        """Works out what the last request did not start with, and returns how much it did."""
        known, self._last = shared_length(self._last, request), request
        del self._prefixes[known:], self._ends_tokens[known:]
        prefix, tokens = (self._prefixes[-1], self._ends_tokens[-1]) if known else (0, 0)
        for segment in request[known:]:
            self._prefixes.append(prefix := hash((prefix, segment.hash)))
            self._ends_tokens.append(tokens := tokens + segment.tokens)
        return known

    def _reach(self, request: Sequence[Segment], known: int) -> tuple[Sequence[int], Sequence[int]]:
        """The segments after which the provider writes an entry, and those after which it looks for one."""
        if self._rules.style == "prefix":  # everywhere, but the last request has written those that it shares
            return (new := range(max(known - 1, 0), len(request))), new
        markers = [*compress(count(), map(attrgetter("marked"), request))]
        if self._rules.style == "anthropic":
            markers = markers[-self._rules.max_markers :]
            return markers, [index for marker in markers for index in self._looked_back(request, marker)]
        ends = _eligible_ends(request)
        explicit = [index for index in markers if index not in ends[-1:]][1 - self._rules.max_markers :]
        return [*explicit, *ends[-1:]], [*markers, *ends[:1], *ends[-1 - self._rules.lookback :]]

    def _looked_back(self, request: Sequence[Segment], marker: int) -> range:
        """Anthropic counts its lookback in content blocks, the marked one included."""
        first, blocks = marker, request[marker].blocks
        while first > 0 and blocks < self._rules.lookback:
            first -= 1
            blocks += request[first].blocks
        return range(first, marker + 1)


def _eligible_ends(request: Sequence[Segment]) -> list[int]:
    """Where OpenAI may put its own breakpoint: after a user message, a run of results, or a run of instructions."""
    following = [*(segment.role for segment in request[1:]), None]
    return [
        index
        for index, (segment, next_role) in enumerate(zip(request, following, strict=True))
        if segment.role == "user" or segment.role not in ("assistant", next_role)
    ]
