"""What a cut does whatever the scores: batches of images and results, and thinking that the edit would break."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from eviction_planner.core.cut import reshape
from eviction_planner.core.formats import gaps
from eviction_planner.core.formats.message import Media
from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.cut_input import CutInput
from eviction_planner.core.inventory.item import Item, Output
from eviction_planner.core.watch import most_bytes, most_images

_BYTES_KEPT_SHARE = 0.5


@dataclass
class Batched:
    whole: dict[Item, list[PositionedMessage]]
    """The most of each unit that can stay."""
    rules: dict[Item, str] = field(default_factory=dict)
    leaving: set[Item] = field(default_factory=set)
    """Rounds whose media cannot be taken out of them, as with a computer call's screenshot."""


class _Held(NamedTuple):
    item: Item
    position: int
    media: Media


def batched(cut_input: CutInput) -> Batched:
    batch = Batched(
        {item: reshape.severed(cut_input, item) if item.severed else item.messages for item in cut_input.items}
    )
    for item in cut_input.items:
        if item.source_type == "ignored":
            batch.leaving.add(item)
            batch.rules[item] = "the provider no longer shows it to the model"
    triggers = cut_input.conditions.triggers
    if "images" in triggers:
        _drop(cut_input, batch, _surplus_images(cut_input, batch), "its images are older than the batch that stays")
    if "bytes" in triggers:
        _drop(cut_input, batch, _surplus_bytes(cut_input, batch), "the request neared the provider's limit in bytes")
    if "results" in triggers:
        _empty_old_results(cut_input, batch)
    return batch


def strip_bound_thinking(cut_input: CutInput, batch: Batched, first_edit: int) -> None:
    """Some models sign thinking against all that precedes it, and refuse it once any of that has changed."""
    if cut_input.facts.thinking_bound_to_prefix:
        for item, messages in batch.whole.items():
            if item.messages[-1].position >= first_edit:
                split = sum(each.position < first_edit for each in messages)
                batch.whole[item] = messages[:split] + reshape.without_thinking(cut_input, messages[split:])


def _removable_media(batch: Batched) -> list[_Held]:
    """In the order in which it goes: oldest first, then what is protected, then the newest round's."""
    held = [
        _Held(item, each.position, media)
        for item, messages in batch.whole.items()
        if item not in batch.leaving
        for each in messages
        if not item.immutable or any(output.position == each.position for output in item.outputs)
        for media in each.message.all_media
    ]
    return sorted(held, key=lambda each: ("newest" in each.item.tags, each.item.protected))


def _surplus_images(cut_input: CutInput, batch: Batched) -> list[_Held]:
    longest_edge_px = max(each.parsed.longest_edge_px for each in cut_input.messages)
    most = most_images(cut_input.facts, cut_input.settings, longest_edge_px) or 0
    keep = cut_input.settings.keep_images if cut_input.settings.max_images == most else most // 2
    images = [each for each in _removable_media(batch) if each.media.kind == "image"]
    newest_first = sorted(images, key=lambda each: each.position, reverse=True)
    unprotected = sum(not each.item.protected for each in newest_first[keep:])
    over_the_most = sum(each.parsed.image_count for each in cut_input.messages) - most
    return images[: max(unprotected, over_the_most)]


def _surplus_bytes(cut_input: CutInput, batch: Batched) -> list[_Held]:
    limit_bytes = most_bytes(cut_input.facts, cut_input.conditions.limits) or 0
    staying = (each for item, messages in batch.whole.items() if item not in batch.leaving for each in messages)
    size_bytes = cut_input.conditions.fixed_bytes + sum(each.parsed.size_bytes for each in staying)
    surplus = []
    for each in _removable_media(batch):
        if size_bytes <= limit_bytes * (1 if each.item.protected else _BYTES_KEPT_SHARE):
            break
        size_bytes -= len(each.media.source)
        surplus.append(each)
    return surplus


def _drop(cut_input: CutInput, batch: Batched, surplus: list[_Held], rule: str) -> None:
    by_item: dict[Item, list[tuple[int, Media]]] = defaultdict(list)
    for each in surplus:
        by_item[each.item].append((each.position, each.media))
    for item, media in by_item.items():
        batch.rules[item] = rule
        if all(one.path for _, one in media):
            batch.whole[item] = reshape.without_media(cut_input, item, batch.whole[item], media)
        else:
            batch.leaving.add(item)


def _empty_old_results(cut_input: CutInput, batch: Batched) -> None:
    settings = cut_input.settings
    by_tool: dict[str, list[tuple[Item, Output]]] = defaultdict(list)
    for item, messages in batch.whole.items():
        full = {
            (each.position, result.path)
            for each in messages
            for result in each.message.results
            if gaps.holds_content(result) and each.change != "carrier"
        }
        for output in item.outputs:
            if output.tool in settings.max_results and (output.position, output.path) in full:
                by_tool[output.tool].append((item, output))
    for tool, results in by_tool.items():
        for item, output in results[: -settings.keep_results] if len(results) > settings.max_results[tool] else ():
            if "newest" not in item.tags:
                batch.whole[item] = reshape.emptied(cut_input, item, batch.whole[item], [output])
                batch.rules[item] = f"its result is older than the batch of {tool} results that stays"
