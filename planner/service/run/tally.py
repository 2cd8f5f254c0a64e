"""What one run did. The store cannot say, since other runs share it and a task may be resumed."""

from collections import Counter

import prometheus_client

from eviction_planner.schemas.calls import Call
from eviction_planner.schemas.cuts import Cut
from eviction_planner.service.metrics import CallMetrics, Metrics


class Tally(Metrics):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.cut_task_ids: set[str] = set()

    def observer(self, harness: str | None) -> CallMetrics:
        return _Noting(self, harness)


class _Noting(CallMetrics):
    _metrics: Tally

    def billed(self, call: Call) -> None:
        super().billed(call)
        self._metrics.calls.append(call)

    def logged(self, cut: Cut) -> None:
        super().logged(cut)
        self._metrics.cut_task_ids.add(cut.task_id)


def counts_of(counter: prometheus_client.Counter) -> Counter[str]:
    """By the value of its first label."""
    counts = Counter[str]()
    for sample in (each for metric in counter.collect() for each in metric.samples if each.name.endswith("_total")):
        counts[next(iter(sample.labels.values()))] += int(sample.value)
    return counts
