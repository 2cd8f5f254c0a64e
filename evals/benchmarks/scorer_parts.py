"""How much sooner a plan comes in parts than in one request, from a scripted model that writes at a fixed speed.

Run `python -m eviction_planner.evals.benchmarks.scorer_parts`. It takes about a minute and a half, mostly asleep.
"""

import statistics
import time
from collections.abc import Callable, Sequence

from eviction_planner.core.gate import check_plan, plan_of
from eviction_planner.core.scoring.asking import Question, ask
from eviction_planner.core.scoring.oldest import oldest_first_scores
from eviction_planner.core.scoring.session import score_inventory, start_deadline
from eviction_planner.core.scoring.window import Window
from eviction_planner.evals.benchmarks.slow_scorer import MODEL, slow_scorer
from eviction_planner.prompts.scoring import ScoringPrompt
from eviction_planner.schemas.plan import Attempt, EvictionPlan, InventoryItem
from eviction_planner.schemas.settings import Settings

GOAL = "Reconcile the March ledger with the bank statement."
ITEMS = 200
GATE_ITEMS = 500
TOKENS_PER_SECOND = 100
TARGET_SHARE = 0.25


def _inventory(size: int) -> list[InventoryItem]:
    return [
        InventoryItem(
            item_id=f"m{2 * number}",
            content_summary=f'read_ledger {{"month": "March", "page": {number}, "accounts": ["receivable", "cash"]}} '
            f"-> page {number}: 40 entries, opening balance {number * 137}.50, two unmatched transfers, closing",
            tokens=500,
            age_in_turns=size - number,
            source_type="tool_round",
            depends_on=(f"m{number // 3 * 2}",) if number else (),
        )
        for number in range(size)
    ]


def _in_parts(inventory: list[InventoryItem], settings: Settings) -> Sequence[Attempt]:
    return score_inventory("benchmark", None, settings, inventory, goal=GOAL, latest="", keep_tokens=0).scoring.attempts


def _in_one(inventory: list[InventoryItem], settings: Settings) -> Sequence[Attempt]:
    rows = [item.model_dump(mode="json") for item in inventory]
    prompt = ScoringPrompt.load(settings).render(rows, [item.item_id for item in inventory], goal=GOAL, latest="")
    window = Window.of(MODEL, settings)
    question = Question(prompt, EvictionPlan, window.max_reply_tokens, lambda r: check_plan(r, inventory, settings))
    return ask([question], window, settings, start_deadline(settings)).attempts


def _seconds(
    label: str, way: Callable[[list[InventoryItem], Settings], Sequence[Attempt]], settings: Settings
) -> float:
    started = time.perf_counter()
    attempts = way(_inventory(ITEMS), settings)
    seconds = time.perf_counter() - started
    if errors := [attempt.error for attempt in attempts if attempt.error]:
        raise SystemExit(f"A request failed: {errors[0]}")
    input_tokens, output_tokens = sum(a.input_tokens for a in attempts), sum(a.output_tokens for a in attempts)
    print(f"{label}: {seconds:.1f} s, {len(attempts)} requests, {input_tokens:,} tokens in, {output_tokens:,} out")
    return seconds


def _gate_milliseconds(settings: Settings) -> float:
    inventory = _inventory(GATE_ITEMS)
    reply = plan_of(oldest_first_scores(inventory))
    times = []
    for _ in range(51):
        started = time.process_time()
        check_plan(reply, inventory, settings)
        times.append(time.process_time() - started)
    return statistics.median(times) * 1000


def main() -> None:
    with slow_scorer(seconds_a_token=1 / TOKENS_PER_SECOND) as scorer:
        settings = Settings.load(**scorer, scorer_deadline_seconds=600)
        print(f"The gate, {GATE_ITEMS} items: {_gate_milliseconds(settings):.1f} ms of CPU (median)")
        _in_parts(_inventory(1), settings)  # Loads LiteLLM and the tokenizer, which neither side should pay for.
        share = _seconds("In parts", _in_parts, settings) / _seconds("In one", _in_one, settings)
    print(f"{ITEMS} items at {TOKENS_PER_SECOND} tokens a second: parts take {share:.2f} of one request's time")
    if share > TARGET_SHARE:
        raise SystemExit(f"That is above the target of {TARGET_SHARE}.")


if __name__ == "__main__":
    main()
