"""Times the store as it fills with large cuts. The text is the source of Python's own library.

Run `python -m eviction_planner.evals.benchmarks.store [--cuts N] [--store URL]`. A URL must name an empty database.
"""

import argparse
import random
import statistics
import sysconfig
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from eviction_planner.schemas.cuts import Cut, CutFingerprint, CutRecord, Event, Layout, Prefix
from eviction_planner.schemas.digest import Digest, Passage, item_id_at
from eviction_planner.store.database import Store
from eviction_planner.store.words import pieces_of, words_of

ITEMS = 200
ITEM_CHARACTERS = 1750
DIGEST_ITEMS = 60
CUTS_A_TASK = 10
QUERY_WORDS = 30


def _event(passage: Passage) -> Event:
    return Event(
        item_id=item_id_at(passage.position),
        action="evicted",
        score=0.25,
        recency=1,
        relevance=2,
        dependency=3,
        reasoning="No later step used anything that it showed.",
        rule="under_threshold",
        tokens=ITEM_CHARACTERS // 4,
        tokens_kept=0,
        age_in_turns=ITEMS,
        source_type="tool_round",
        tags=(),
        content_summary=passage.text[:200],
    )


def _record(text: str, task_id: str, parent_id: int | None, first_position: int) -> CutRecord:
    texts = [text[start : start + ITEM_CHARACTERS] for start in range(0, len(text), ITEM_CHARACTERS)]
    passages = [Passage(at, 0, 0, len(each), "result", "read", each) for at, each in enumerate(texts, first_position)]
    excerpts = [piece for passage in passages[:DIGEST_ITEMS] for piece in pieces_of(passage, 120)]
    seen = Prefix(length=first_position + ITEMS, hash="0" * 32)
    return CutRecord(
        cut=Cut(
            task_id=task_id,
            timestamp=datetime.now(UTC),
            kind="cut",
            trigger="watermark",
            strategy="local",
            model="gpt-4o",
            format="chat",
            window_tokens=200_000,
            tokens_before=160_000,
            tokens_after=80_000,
            events=tuple(map(_event, passages)),
        ),
        fingerprint=CutFingerprint(parent_id=parent_id, seen=seen, anchor=seen, replaces=seen, sent=seen),
        layout=Layout(digest=Digest(excerpts=tuple(excerpts))),
        messages={each.position: {"role": "tool", "tool_call_id": "call", "content": each.text} for each in passages},
        passages=tuple(passages),
    )


def _milliseconds(work: Callable[[], object]) -> tuple[float, float]:
    """By the clock, and of this process's CPU."""
    started, started_cpu = time.perf_counter(), time.process_time()
    work()
    return 1000 * (time.perf_counter() - started), 1000 * (time.process_time() - started_cpu)


def measure(store: Store, cuts: int) -> dict[str, list[tuple[float, float]]]:
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    corpus, size = "".join(path.read_text(encoding="utf-8") for path in library), ITEMS * ITEM_CHARACTERS
    chance, writes = random.Random(0), []
    for number in range(cuts):
        task_id, start = f"task-{number // CUTS_A_TASK}", chance.randrange(len(corpus) - size)
        row = store.task(task_id)
        version, head = (row.version, row.head_cut_id) if row else (None, None)
        record = _record(corpus[start : start + size], task_id, head, number * ITEMS)
        writes.append(_milliseconds(partial(store.add_cut, record, version=version)))
    head = store.cuts(limit=1)[0].id
    words = sorted(words_of(corpus[start : start + size]))
    queries = [" ".join(chance.sample(words, QUERY_WORDS)) for _ in range(50)]
    return {
        "write a cut": writes,
        "read a task's row": [_milliseconds(partial(store.task, task_id)) for _ in range(2000)],
        "search": [_milliseconds(partial(store.search, task_id, head, query, 24)) for query in queries],
        "verify": [_milliseconds(store.verify)],
        "purge a task": [_milliseconds(partial(store.purge, [task_id]))],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", type=int, default=500)
    parser.add_argument("--store")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Store(arguments.store or f"sqlite:///{folder}/store.db") as store:
        if store.tasks(limit=1):
            raise SystemExit("That store is in use. Give an empty one.")
        for name, times in measure(store, arguments.cuts).items():
            clock, cpu = map(statistics.median, zip(*times, strict=True))
            print(f"{name:<20}{clock:12.3f} ms{cpu:12.3f} ms of CPU (median of {len(times)})")
        if not arguments.store:
            kept = sum(task.cuts for task in store.tasks()) * ITEMS * ITEM_CHARACTERS
            print(f"{Path(folder, 'store.db').stat().st_size / max(kept, 1):.1f} bytes of file for each of text")


if __name__ == "__main__":
    main()
