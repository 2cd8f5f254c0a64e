"""A run, told to the person who started it."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from eviction_planner.core.printable import counted
from eviction_planner.service.run.tally import Tally, counts_of

_MOST_TASKS = 3


def account_of(tally: Tally, of_task: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """`of_task` says more of each main task. The lines hold a client's names, which the caller makes printable."""
    replies, refusals = counts_of(tally.upstream_replies), counts_of(tally.errors)
    del refusals["no_websockets"]  # on which a client goes over to HTTP
    if tally.calls:
        yield from _bill(tally)
        yield from _cuts(tally)
    elif replies or refusals:
        yield f"No model call was logged, of {counted(replies.total() + refusals.total(), 'request')} that came."
    else:
        yield "No model call came through the proxy. If the command made any, it does not take the address we gave it."
    if failures := Counter({f"HTTP {status}": count for status, count in replies.items() if int(status) >= 400}):
        yield f"Errors from the provider: {_listed(failures)}."
    if refusals:
        yield f"Errors from the proxy: {_listed(refusals)}."
    task_ids = _main_tasks(tally)
    for task_id in task_ids[:_MOST_TASKS]:
        yield from of_task(task_id)
        yield f"To see more: evict log {shlex.quote(task_id)}"
    if others := len(task_ids[_MOST_TASKS:]):
        yield f"`evict log` also shows the cuts of {counted(others, 'smaller task')}."


def _main_tasks(tally: Tally) -> list[str]:
    """Those that were cut, or else the largest."""
    tokens = Counter[str]()
    for call in tally.calls:
        tokens[call.task_id] += call.usage.input_tokens
    by_size = [task_id for task_id, _ in tokens.most_common()]
    return [each for each in by_size if each in tally.cut_task_ids] or by_size[:1]


def _bill(tally: Tally) -> Iterator[str]:
    calls = tally.calls
    input_tokens = sum(call.usage.input_tokens for call in calls)
    cached = sum(call.usage.cache_read_tokens for call in calls) / max(input_tokens, 1)
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    price = f", ${sum(costs):,.2f} at list prices" if len(costs) == len(calls) else ""
    yield (
        f"{counted(len(calls), 'model call')} in {counted(len({call.task_id for call in calls}), 'task')}: "
        f"{input_tokens:,} input tokens ({cached:.0%} from the cache), "
        f"{sum(call.usage.output_tokens for call in calls):,} output tokens{price}."
    )
    if unreported := sum(not call.reported for call in calls):
        yield f"For {counted(unreported, 'call')} the provider reported no usage, so the input is estimated."


def _cuts(tally: Tally) -> Iterator[str]:
    sizes = (call.usage.context_tokens or call.counted_tokens for call in tally.calls)
    largest = f"The largest request held {max(sizes):,} tokens."
    if cuts := counts_of(tally.cuts).total():
        yield f"{counted(cuts, 'cut')} took out {counts_of(tally.freed_tokens).total():,} tokens. {largest}"
    elif not counts_of(tally.shadow_cuts):
        yield f"No cut was made. {largest}"
    if recalls := counts_of(tally.recalls):
        failed = f", of which {recalls['error']:,} failed" if recalls["error"] else ""
        yield f"The agent made {counted(recalls.total(), 'call')} to recall evicted text{failed}."


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())
