"""Groups messages into the smallest units that can leave, and says which neighbours each one needs."""

from itertools import dropwhile, pairwise, takewhile

from eviction_planner.core.formats.parsed import PositionedMessage
from eviction_planner.core.inventory.item import Item, SourceType
from eviction_planner.core.inventory.speakers import is_harness_text
from eviction_planner.core.inventory.ties import with_late_outputs


def group(messages: list[PositionedMessage], observations: set[int]) -> list[Item]:
    """A model turn with all its results and observations is one unit."""
    groups: list[list[PositionedMessage]] = []
    server_calls: dict[str, int] = {}
    open_calls = 0
    for each in messages:
        message = each.message
        if open_calls > 0 or (groups and _continues(groups[-1], each, observations)):
            groups[-1].append(each)
        else:
            groups.append([each])
        server_calls.update((call.id, len(groups) - 1) for call in message.calls if call.by_server)
        for result in message.results:
            # The result of a provider's own tool can arrive several turns after the call.
            if result.by_server and (first := server_calls.get(result.call_id, len(groups))) < len(groups) - 1:
                groups[first:] = [[member for later in groups[first:] for member in later]]
                server_calls = {call_id: min(index, first) for call_id, index in server_calls.items()}
        made = sum(not (call.by_server or call.is_async) for call in message.calls)
        open_calls = max(open_calls + made - sum(not result.by_server for result in message.results), 0)

    items = [Item(members, _source_type(members)) for members in with_late_outputs(groups)]
    if task := _task(items):
        task.source_type = "task"
    return items


def _task(items: list[Item]) -> Item | None:
    """The first user turn, unless that is a harness's block and a person's words come next."""
    turns = dropwhile(lambda item: item.source_type != "user", items)
    opening = [item for item in takewhile(lambda item: not item.by_model, turns) if item.source_type == "user"]
    typed = (item for item in opening if not is_harness_text(item.messages[0].message.text))
    return next(typed, opening[0] if opening else None)


def _continues(members: list[PositionedMessage], each: PositionedMessage, observations: set[int]) -> bool:
    last, role = members[-1], each.message.role
    if role == "tool":  # after a person's turn it is a late result, or one whose call the provider holds
        return members[0].message.role in ("assistant", "tool")
    if members[0].message.role != "assistant" or each.position != last.position + 1:
        return False
    if role == "assistant":
        return each.turn == last.turn and not _closes_a_reply(members, each)
    return each.position in observations or (each.change == "inserted" and last.change == "carrier")


def _closes_a_reply(members: list[PositionedMessage], each: PositionedMessage) -> bool:
    """Responses has no mark between two replies in a row, but a message is whole unless reasoning is tied to it."""
    if not members[-1].message.texts or each.message.calls:
        return False
    return bool(each.message.reasoning) or not any(member.message.reasoning for member in members)


def _source_type(members: list[PositionedMessage]) -> SourceType:
    first = members[0]
    if first.change == "inserted":
        return "digest"
    if first.message.role == "system":
        return "system"
    if any(member.message.calls or member.message.results for member in members):
        return "tool_round"
    if first.message.role == "user":
        return "user"
    return "observation_round" if members[-1].message.role == "user" else "assistant"


def link_neighbours(items: list[Item], strict_alternation: bool) -> None:
    """With these kept, no cut brings two messages together that a provider would refuse side by side."""
    previous: Item | None = None
    for item, following in zip(items, [*items[1:], None], strict=True):
        if item.source_type == "digest":
            continue
        if item.source_type == "system":
            # Two of Responses' configuration updates may not meet.
            if following and following.source_type != "digest" and item.messages[0].message.fixed:
                item.needs.append(following)
            if previous and strict_alternation:
                item.needs.append(previous)
            continue
        if previous and item.source_type == "user":
            if previous.messages[-1].message.role == "assistant":
                previous.needs.append(item)  # or else a model turn would follow a model turn
            if strict_alternation:
                item.needs.append(previous)
        previous = item


def hold_system_places(items: list[Item]) -> None:
    """A run of system messages must follow a user's turn and precede the model's. All between two of them may leave."""
    reply: Item | None = None
    for before, item in pairwise(items):
        if before.source_type == "system" and item.by_model:
            reply = item
        elif before.messages[-1].message.role == "assistant" and item.by_model:
            before.needs.append(item)
        elif reply and item.source_type == "user":
            item.needs.append(reply)
    last = next(item for item in reversed(items) if item.source_type == "system" or item is items[0])
    if reply and reply.position > last.position:  # the caller may add a user's turn next
        last.needs.append(reply)


def hold_thinking(items: list[Item]) -> None:
    """With manual thinking, the tool loop under way must still open with the round that holds its thinking."""
    # A person's text beside tool results may or may not open a turn, so both readings are served.
    plain = [n for n, item in enumerate(items) if item.source_type in ("task", "user")]
    mixed = [n for n, item in enumerate(items) if "person" in item.tags]
    for opener in sorted({max(plain, default=-1), max(plain + mixed, default=-1)}):
        rounds = [item for item in items[opener + 1 :] if item.by_model]
        if rounds and rounds[0].messages[0].message.reasoning:
            for item in rounds[1:]:
                item.needs.append(rounds[0])
            rounds[0].needs += items[max(opener, 0) : opener + 1]


def hold_turn_ends(items: list[Item]) -> None:
    """Gemini wants a signature on every call since the last user turn, so an unsigned one keeps the turn after it."""
    following: Item | None = None
    for item in reversed(items):
        first = item.messages[0].message
        if item.source_type == "user":
            following = item
        elif following and first.calls and not any(each.hidden_length for each in first.reasoning):
            item.needs.append(following)
