"""The account of one task, as figures and as sentences."""

from collections.abc import Iterator, Sequence

from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.printable import counted
from eviction_planner.evals.report.tables import clipped, dollars
from eviction_planner.evals.shadow.bills import Bill, Bills
from eviction_planner.evals.shadow.lacks import Judge, Lack
from eviction_planner.evals.shadow.requests import pairs_of
from eviction_planner.schemas.base import Frozen
from eviction_planner.schemas.calls import Call
from eviction_planner.schemas.record import RecordedCall
from eviction_planner.schemas.settings import Settings
from eviction_planner.store.database import Store

_MOST_LACKS = 5


class ShadowAccount(Frozen):
    task_id: str
    calls: int
    """Those in shadow mode, less the failed attempts that were made again."""
    billed_calls: int
    """Those for which the provider reported usage."""
    passed_over_calls: int
    """Those that a later history shows, and that the planner never followed."""
    cut_ids: tuple[int, ...]
    sent: Bill
    enforced: Bill
    scorer_cost_usd: float
    enforced_tokens: dict[int, int]
    """By the number of each call, the size that its request would have had."""
    refusals: dict[int, str]
    """By the number of each call that enforcing would have stopped, the error."""
    is_unmarked: bool
    """Whether the model caches only at markers, and the provider reported no use of its cache."""
    judged_calls: int = 0
    """Those after a cut whose reply is known."""
    lacking_calls: int = 0
    lacks: tuple[Lack, ...] = ()
    lost_change_share: float | None = None
    unanswered_share: float | None = None
    """These two are as in `evict eval`."""

    @property
    def saved_tokens(self) -> int:
        return self.sent.input_tokens - self.enforced.input_tokens

    @property
    def saved_usd(self) -> float | None:
        """After paying the scorer. Negative if the cuts would have cost more than they saved."""
        if self.sent.cost_usd is None or self.enforced.cost_usd is None:
            return None
        return self.sent.cost_usd - self.enforced.cost_usd - self.scorer_cost_usd

    def lines(self) -> list[str]:
        """The whole account for a terminal. They hold users' text, which the caller makes printable."""
        lacks = [f"  Call {each.call}: {clipped(each.text)!r}, taken by cut {each.cut_id}" for each in self.lacks]
        more = [f"  and {len(lacks) - _MOST_LACKS:,} more"] if lacks[_MOST_LACKS:] else []
        heading = f"Shadow mode: {counted(self.calls, 'call')} of task {self.task_id} went out unchanged."
        return [heading, *self.savings(), *self.losses(), *lacks[:_MOST_LACKS], *more, *self.caveats()]

    def savings(self) -> Iterator[str]:
        sent, usd = self.sent, self.saved_usd
        if not self.cut_ids:
            yield f"Enforcing would have cut nothing. The largest request held {sent.largest_tokens:,} tokens."
            return
        change = f"{abs(self.saved_tokens) / sent.input_tokens:.0%} {'more' if self.saved_tokens < 0 else 'fewer'}"
        yield (
            f"Enforcing would have made {counted(len(self.cut_ids), 'cut')}, and sent {self.enforced.input_tokens:,} "
            f"input tokens in place of {sent.input_tokens:,} ({change})."
        )
        if usd is None or not sent.cost_usd:
            yield "The model has no list price, so the saving in money is not known."
        else:
            yield (
                f"With the prompt cache{' and the scorer' if self.scorer_cost_usd else ''} counted, it would have "
                f"{'saved' if usd >= 0 else 'added'} {dollars(abs(usd))} {'of' if usd >= 0 else 'to'} the "
                f"{dollars(sent.cost_usd)} that the input cost ({abs(usd) / sent.cost_usd:.0%})."
            )

    def losses(self) -> Iterator[str]:
        if self.lost_change_share:
            yield f"On average, {self.lost_change_share:.1%} of the agent's earlier changes would have left no trace."
        if self.unanswered_share:
            yield f"{self.unanswered_share:.1%} of a person's earlier requests would have stood without their answer."
        if self.judged_calls and not self.lacking_calls:
            yield f"In the {counted(self.judged_calls, 'call')} after a cut, the agent would have had all it reused."
        elif self.judged_calls:
            yield (
                f"In {self.lacking_calls:,} of the {counted(self.judged_calls, 'call')} after a cut, the agent would "
                "have lacked something that its next action reused."
            )

    def caveats(self) -> Iterator[str]:
        if self.refusals:
            call, error = next(iter(self.refusals.items()))
            yield f"Enforcing would have stopped {counted(len(self.refusals), 'call')}. At call {call}: {error}"
        if self.passed_over_calls:
            yield f"Left out: {counted(self.passed_over_calls, 'call')}, passed over or made before shadow mode was on."
        if self.cut_ids and self.is_unmarked:
            yield "These requests asked for no caching. Enforcing also adds cache markers, whose saving is not counted."
        if self.cut_ids and (unbilled := self.calls - self.billed_calls):
            yield f"For {counted(unbilled, 'call')} with no reported usage, the tokens and the cache are estimated."


def shadow_account(store: Store, task_id: str, settings: Settings) -> ShadowAccount | None:
    """None if the task has had no call in shadow mode. `settings` tell which tools change something."""
    recorded = [call for call in store.recorded_calls(task_id) if call.shadow]
    if not (calls := _answered(recorded)):
        return None
    cuts = [cut for cut in store.cuts(task_id=task_id, kind="cut") if cut.shadow]
    in_force = {call.shadow_cut_id for call in recorded if call.shadow_cut_id}
    bills, judge = Bills(), Judge(store, task_id, calls[-1].model, settings) if in_force else None
    enforced_tokens = {}
    for pair in pairs_of(store, task_id, calls):
        usage = bills.add(pair)
        enforced_tokens[pair.call.number] = usage.context_tokens or usage.input_tokens
        if judge:
            judge.add(pair)
    account = ShadowAccount(
        task_id=task_id,
        calls=len(calls),
        billed_calls=sum(call.bill is not None for call in calls),
        passed_over_calls=sum(call.calls_missing for call in recorded),
        cut_ids=tuple(sorted(in_force | {cut.id for cut in cuts})),
        sent=bills.sent,
        enforced=bills.enforced,
        scorer_cost_usd=sum(cut.scorer_cost_usd for cut in cuts),
        enforced_tokens=enforced_tokens,
        is_unmarked=_is_unmarked([call.bill for call in calls if call.bill]),
        refusals={call.number: call.shadow_refusal for call in calls if call.shadow_refusal},
    )
    return account.model_copy(update=_verdicts(judge)) if judge else account


def _answered(calls: Sequence[RecordedCall]) -> list[RecordedCall]:
    """An attempt that has no bill and was made again had failed, and cost nothing."""
    last = {call.request_hash: call for call in calls}
    return [call for call in calls if not call.is_lost and (call.bill or last[call.request_hash] is call)]


def _is_unmarked(bills: Sequence[Call]) -> bool:
    usages = [bill.usage for bill in bills if facts_for(bill.model).cache.style == "anthropic"]
    return bool(usages) and not any(each.cache_read_tokens or each.cache_write_tokens for each in usages)


def _verdicts(judge: Judge) -> dict[str, object]:
    tally = judge.tally
    return {
        "judged_calls": tally.pressed_calls,
        "lacking_calls": tally.broken_calls,
        "lacks": tuple(judge.lacks()),
        "lost_change_share": tally.lost_change_share,
        "unanswered_share": tally.unanswered_share,
    }
