"""Promise 10: what the agent must go on knowing, whatever the scores. It stays bounded in a run of any length."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from eviction_planner.core.digest.entries import Entries, closes
from eviction_planner.core.digest.rendering import OTHER_TOOLS, counted_as
from eviction_planner.core.inventory.conversation import exchanges, opening_characters
from eviction_planner.core.inventory.item import Item
from eviction_planner.schemas.digest import EntryKind, Spine, SpineEntry

_SHARES: dict[EntryKind, float] = {
    "outcome": 0.3,
    "said": 0.25,
    "instructions": 0.35,
    "open": 0.25,
    "change": 0.6,
    "fetched_again": 0.25,
    "possible_change": 0.1,
}
"""In the order in which they are served, the most of the digest that each kind takes."""
_TOTAL_SHARE = 0.75
_SMALL_DIGEST_TOKENS = 2_500
"""Shares are of at least this, so that in a small window the spine can take all of the digest."""
_NOTICE_TOKENS = 25
_LASTING_TOKENS = 400
"""A larger result that was fetched again stays for one cut. After that its lines are ranked like any others."""
_MOST_TOOLS = 8
_REMEMBERED_LOOK_UPS = 1_000
_CALL_KINDS = ("change", "possible_change", "said")


@dataclass(frozen=True)
class SpineDraft:
    """All that could be in the spine after a cut, before it is held to a budget."""

    whole: Spine
    fresh: frozenset[str]
    """The keys of the entries that this cut adds."""

    @classmethod
    def of(
        cls,
        items: Sequence[Item],
        entries: Entries,
        previous: Spine,
        *,
        leaving: Sequence[Item],
        standing: Collection[Item],
        keep_tokens: int,
    ) -> SpineDraft:
        """`leaving` lose their results at least. `standing` still have a message in the request."""
        added = [entry for item in leaving for entry in entries.of_item.get(item, ())]
        turns = {item.item_id for item in standing}
        earlier = [entry for entry in previous.entries if entry.kind != "outcome" or entry.target in turns]
        answered = {entry.target for entry in earlier if entry.kind == "outcome"}
        asked, gone = exchanges(items), {item for item in leaving if item not in standing}
        for turn, reply in asked:
            if reply and turn in standing and reply in gone and turn.item_id not in answered:
                added += filter(None, [entries.outcome(turn, reply, opening_characters(asked, keep_tokens))])
        fetched = dict(previous.fetched)
        for item in leaving:
            for key, length in entries.look_ups.get(item, {}).items():
                fetched.pop(key, None)
                fetched[key] = length
        entered = {*previous.entered, *(item.position for item in leaving if item.steps)}
        # A list or a text that stands whole in a newer copy needs no older one.
        staying = {*standing}.difference(leaving)
        renewed = {
            entry.key: entry.block_id for item in items if item in staying for entry in entries.of_item.get(item, ())
        }
        listed = (
            entry
            for entry in (*earlier, *added)
            if entry.kind in _CALL_KINDS or renewed.get(entry.key, entry.block_id) <= entry.block_id
        )
        whole = Spine.model_construct(
            entries=_settled(sorted(listed, key=lambda entry: entry.block_id)),
            unlisted_calls=previous.unlisted_calls,
            counted=previous.counted,
            unlisted_turns=previous.unlisted_turns
            + sum("person" in item.tags for item in items if item not in standing),
            entered=tuple(sorted(entered.intersection(item.position for item in standing))),
            fetched=dict([*fetched.items()][-_REMEMBERED_LOOK_UPS:]),
        )
        return cls(whole, frozenset(entry.key for entry in added))

    @property
    def wanted_tokens(self) -> int:
        """For all that is known to matter."""
        return sum(each.tokens for each in self.whole.entries if each.kind not in ("possible_change", "fetched_again"))

    def within(self, digest_tokens: int, less_tokens: int = 0) -> Spine:
        """The newest of each kind. Changes that have no room are counted instead."""
        scale_tokens = max(digest_tokens, _SMALL_DIGEST_TOKENS)
        free_tokens = min(_TOTAL_SHARE * scale_tokens, digest_tokens - _NOTICE_TOKENS) - less_tokens
        kept: list[SpineEntry] = []
        unlisted, counted = Counter(self.whole.unlisted_calls), [*self.whole.counted]
        newest_first = sorted(reversed(self.whole.entries), key=lambda entry: entry.is_guess)
        for kind, share in _SHARES.items():
            share_tokens = share * (digest_tokens if kind in ("possible_change", "fetched_again") else scale_tokens)
            for entry in (each for each in newest_first if each.kind == kind):
                has_lapsed = kind == "fetched_again" and entry.tokens > _LASTING_TOKENS and entry.key not in self.fresh
                if entry.tokens <= min(share_tokens, free_tokens) and not has_lapsed:
                    kept.append(entry)
                    share_tokens, free_tokens = share_tokens - entry.tokens, free_tokens - entry.tokens
                elif kind in _CALL_KINDS:
                    unlisted[counted_as(entry.passages[0])] += entry.times
                    counted.append((entry.passages[0].position, counted_as(entry.passages[0])))
                    share_tokens = 0  # or an older change would stand without the later one that undid it
        entries = tuple(sorted(kept, key=lambda entry: entry.block_id))
        folded = {"unlisted_calls": _bounded(unlisted), "counted": tuple(counted)}
        return self.whole.model_copy(update={"entries": entries, **folded})


def _settled(entries: Iterable[SpineEntry]) -> tuple[SpineEntry, ...]:
    """Repeats become one entry, and what a later entry has ticked off or changed no longer binds."""
    latest: dict[str, SpineEntry] = {}
    for entry in entries:
        if earlier := latest.pop(entry.key, None):
            entry = entry.model_copy(update={"times": earlier.times + entry.times})
        latest[entry.key] = entry
    settled: list[SpineEntry] = []
    closed: set[str] = set()
    changed: set[str] = set()
    for entry in reversed(latest.values()):
        if entry.kind == "open" and entry.target in closed:
            entry = entry.model_copy(update={"kind": "possible_change"})
        if entry.kind == "fetched_again" and entry.target in changed:
            continue
        if entry.target and (entry.kind == "change" or closes(entry)):
            (changed if entry.kind == "change" else closed).add(entry.target)
        settled.append(entry)
    return tuple(reversed(settled))


def _bounded(counts: Counter[str]) -> dict[str, int]:
    named = Counter(
        dict(Counter({tool: n for tool, n in counts.items() if tool != OTHER_TOOLS}).most_common(_MOST_TOOLS))
    )
    rest = counts.total() - named.total()
    return dict(named) | ({OTHER_TOOLS: rest} if rest else {})
