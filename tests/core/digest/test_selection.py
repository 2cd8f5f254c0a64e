import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eviction_planner.core.digest.picker import Picker
from eviction_planner.schemas.digest import Digest
from support.items import count, digest_of, history, log, step, text_of

ORDERS = [
    {"status": "shipped", "note": "left with a neighbour " * 9, "order_id": f"ORD-{n}", "parcel": f"PKG-{7000 + n}"}
    | {f"field_{k}": f"the usual handling applies to it, variant {k}" for k in range(4)}
    | {"refund": f"{100 + n}.45"}
    for n in range(20)
]
BUDGETS = range(30, 260, 10)


def shown(items, budget_tokens, **options):
    return text_of(digest_of(items, budget_tokens, **options))


PIECES = [
    '{"id": "A-1", ',
    '"k": [1, 2]}, ',
    "\\n",
    "\n",
    "some plain words. ",
    "注文は遅れた。",
    "\ud83d",
    "\0",
    "}",
    " ",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=30), max_size=60).map("".join)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), max_size=5), st.integers(0, 400), st.booleans())
def test_excerpts_are_verbatim_in_order_and_within_budget_over_two_cuts(texts, budget_tokens, fenced):
    items = history(*(step(*each) for each in texts))
    blocks = {passage[:2]: passage for item in items for passage in item.passages}
    first = digest_of(items[:3], budget_tokens, fenced=fenced)
    recalled = [block for block in blocks.values() if block.position == 1]
    second = digest_of(items[:1] + items[3:], budget_tokens, previous=first, recalled=recalled, fenced=fenced)

    for digest in (first, second):
        assert not digest.excerpts or count(text_of(digest, fenced)) <= budget_tokens
        reached = (0, 0, 0)
        for excerpt in digest.excerpts:
            block, end = blocks[excerpt[:2]], excerpt.start + len(excerpt.text)
            assert excerpt == block._replace(start=excerpt.start, text=block.text[excerpt.start : end])
            assert excerpt[:3] > reached
            reached = (*excerpt[:2], end)


def test_the_budget_is_used():
    assert count(shown(history(step("jobs", log(400)), step("retry job-worker1007")), 2000)) > 1850


def test_rows_of_ids_that_the_agent_never_drew_on_leave_their_room_empty():
    assert count(shown(history(step("jobs", log(400))), 2000)) < 60


def test_the_agents_remarks_leave_and_its_findings_stay():
    remark, finding = "Let me have a look at the pump first.", "The pump will fail within a week."
    text = shown(history(step(said=remark), step(said=finding)), 500)
    assert finding in text
    assert remark not in text


def test_a_remark_that_only_announces_its_call_leaves_and_one_that_adds_to_it_stays():
    steps = (
        step("open T-105", "late", said="Opening T-105."),
        step("open T-107", "lost", said="Skipping T-106 for T-107."),
    )
    text = shown(history(*steps), 500)
    assert "Opening" not in text
    assert "Skipping T-106" in text


def test_a_result_comes_with_its_call():
    items = history(step("balance of savings", f"{log(30)}The overdraft stands at 4130.25 today.\n"), task="Overdraft?")
    texts = [text for budget in BUDGETS if "4130.25" in (text := shown(items, budget))]
    assert texts
    assert all("balance of savings" in text for text in texts)


@pytest.mark.parametrize("separator", [",", "\t", " | ", "    "])
def test_a_row_comes_with_its_header(separator):
    header = separator.join(["ward", "patient name", "dose given", "dose due", "signed by", "remark"])
    rows = [
        separator.join([f"W{n}", f"patient P-{700 + n}", str(n), str(2 * n), "nurse", "as usual"]) for n in range(40)
    ]
    items = history(step("chart", "\n".join([header, *rows])), task="What is due for P-731?")
    texts = [text for budget in BUDGETS if "P-731" in (text := shown(items, budget))]
    assert texts
    assert all(header in text for text in texts)


def test_a_line_that_opens_one_record_inside_another_brings_the_outer_ones_identity():
    def line(n):
        parts = [
            {"tracking": f"TRK-{n}{k}771", "note": "left with a neighbour " * 7, "code": f"ZX-{n}{k}"} for k in (1, 2)
        ]
        return {"name": f"article {n}", "sku_id": f"SKU-{n}", "note": "boxed " * 25, "price": f"{n}.95", "parts": parts}

    items = history(step("order", json.dumps([*map(line, range(10, 20))])), task="Where is ZX-141?")
    texts = [text for budget in range(100, 400, 20) if "14.95" in (text := shown(items, budget))]
    assert texts
    assert all("SKU-14" in text for text in texts)


def test_what_the_agent_keeps_using_outlives_newer_noise():
    uses = [step(f"pytest tests/billing/test_refunds.py -k case{n} --quiet", "ok") for n in range(3)]
    assert "tests/billing/test_refunds.py" in shown(history(*uses, step("jobs", log(200))), 100)


def test_what_the_staying_messages_show_is_not_repeated():
    line = "the ledger is kept in /srv/books/ledger_2031.db on the host\n"
    items = history(step("first", line + log(3)), step("second", line))
    assert "ledger_2031" in shown(items, 500)
    assert "ledger_2031" not in shown(items, 500, staying=[2])


def test_the_plans_scores_decide_between_like_items():
    items = history(step("a", log(30, "alpha")), step("b", log(30, "omega")), step("retry job-gamma1000"))
    for best, other, scores in (("alpha", "omega", {"m1": 0.9, "m2": 0.2}), ("omega", "alpha", {"m1": 0.2, "m2": 0.9})):
        text = shown(items, 300, scores=scores)
        assert text.count(f"job-{best}") > 4 * text.count(f"job-{other}")


@pytest.mark.parametrize(
    "dump",
    [json.dumps, repr, lambda data: json.dumps(data, indent=2), lambda data: json.dumps({"body": json.dumps(data)})],
    ids=["one line", "python repr", "indented", "escaped in a string"],
)
def test_a_value_of_a_long_record_keeps_its_key_and_its_records_id(dump):
    items = history(step("orders", dump(ORDERS)), task="Was the refund of 113.45 right?")
    text = shown(items, 260)
    assert "refund" in text.partition("113.45")[0][-20:]
    assert text.partition("113.45")[0].rpartition("ORD-")[2].startswith("13")


def test_a_file_read_twice_is_kept_once_as_it_last_stood():
    file = "the service reads its settings from this file\nTIMEOUT_SECONDS = {}  # for each upstream request\n"
    text = shown(history(step("cat app.cfg", file.format(300)), step("cat app.cfg", file.format(600))), 500)
    assert text.count("the service reads") == 1
    assert "= 600" in text
    assert "= 300" not in text


def test_a_failure_is_never_shown_without_the_outcome_of_its_rerun():
    failed = step("make check", "FAILED test_totals.py::test_rounding expected 10.05 got 10.04")
    fix = step("edit test_totals.py::test_rounding so that it expects 10.04", "saved")
    items = history(failed, fix, step("jobs", log(20)), step("make check", "all green"))
    texts = [text for budget in BUDGETS if "FAILED" in (text := shown(items, budget))]
    assert texts
    assert all("all green" in text for text in texts)


@pytest.mark.parametrize(
    ("stale", "fresh"),
    [
        ("The landlord set the deposit at 4130.00 for the flat.", "The deposit is now 3975.50, says the landlord."),
        ("The meeting will be held in Lisbon this spring.", "Correction: the meeting has moved to Porto instead."),
        ("Арендодатель назначил залог 4130.00 за квартиру.", "Арендодатель снизил залог до 3975.50 вчера."),
    ],
)
def test_a_stale_value_never_outlives_its_correction(stale, fresh):
    # The agent has written the stale value, which would put it first.
    items = history(step("mail 1", f"{stale}\n{log(9)}"), step(said=stale), step("mail 2", f"{log(9, 'b')}{fresh}\n"))
    texts = [text for budget in BUDGETS if stale in (text := shown(items, budget))]
    assert texts
    assert all(fresh in text for text in texts)


@pytest.mark.parametrize(
    ("task", "filler", "fact"),
    [
        (
            "Plan the menu; mind any allergy.",
            "Guest {} sat down and ordered the usual. ",
            "One has a nut allergy, I hear. ",
        ),
        (
            "ワクチンの保管を確認して。",
            "第{}便は予定どおり倉庫を出発し、問題なく到着しました。",
            "ワクチンは北側の冷蔵室に移されました。",
        ),
        (
            "Узнай про парковку.",
            "Гость {} приехал вовремя и остался доволен. ",
            "Ключ от ворот на парковку лежит у сторожа. ",
        ),
    ],
)
def test_a_sentence_of_plain_prose_that_bears_on_the_task_is_kept_whole(task, filler, fact):
    prose = "".join(fact if n == 30 else filler.format(n) for n in range(80))
    assert fact.strip() in shown(history(step("read", prose), task=task), 120)


def test_the_odd_row_of_a_listing_is_kept():
    odd = "worker stalled on job-worker77 awaiting a quota approval\n"
    assert odd in shown(history(step("jobs", log(60) + odd + log(60, "other"))), 120)


def test_usage_is_remembered_after_the_steps_that_showed_it_have_left():
    often = [step("deploy the service to cluster eu_west_1a now")] * 12
    items = history(*often, step("deploy the service to cluster eu_west_2b now"), step("wait"))
    first = Digest.model_validate_json(digest_of(items[:-1], 200).model_dump_json())
    later = [items[0], items[-1]]
    assert "eu_west_1a" in shown(later, 45, previous=first, staying=[14])
    assert "eu_west_1a" not in shown(later, 45, previous=first.model_copy(update={"memory": {}}), staying=[14])


def test_memory_stops_growing():
    sizes = [len(json.dumps(digest_of(history(step(log(lines))), 100).memory)) for lines in (1500, 6000)]
    assert sizes[1] < 1.5 * sizes[0]


@pytest.mark.parametrize("unit", ["a", " ", "\\", "{", '{"k":', "},", "1.", "語", "[m1 "])
def test_a_giant_line_of_any_make_is_split_within_the_budget(unit):
    items = history(step("dump", unit * (100_000 // len(unit))), step("x", "the one useful line is in notes_2031.txt"))
    text = shown(items, 200)
    assert count(text) <= 200
    assert "notes_2031.txt" in text


def test_the_digest_is_the_same_under_any_hash_seed():
    script = (
        "import gc; gc.disable()\n"
        "from support.items import *\n"
        "steps = [step(f'get job-w{n % 3}100{n}', log(12, f'w{n % 3}'), 'Found it.') for n in range(9)]\n"
        "print(digest_of(history(*steps), 300).model_dump_json()); gc.freeze()"
    )
    tests = Path(__file__).parents[2]
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], cwd=tests, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


def test_a_long_chain_of_updates_does_not_keep_its_early_lines_out():
    pages = [step("more", f"cursor cur_{n}x, rows r{n}a r{n}b, next cur_{n + 1}x") for n in range(1500)]
    text = shown(history(*pages, task="What is in r700a?"), 300)
    assert "r700a" in text
    assert "r701a" in text
    assert "cur_1500x" in text


def test_a_long_text_in_a_spaced_script_offers_its_middle_too():
    half = "गाड़ी समय पर गोदाम से निकल गई और सब कुछ ठीक रहा\n" * 3_000
    text = shown(history(step("dump", f"{half}TCK-5005 रद्द\n{half}"), task="Follow TCK-5005."), 4000)
    assert "TCK-5005 रद्द" in text


def test_a_text_that_no_window_holds_offers_both_its_ends():
    giant = (
        "it began with ticket TCK-1001 at dawn\n" + ("x" * 99 + "\n") * 45_000 + "it ended with ticket TCK-9009 late\n"
    )
    text = shown(history(step("dump", giant), task="Follow TCK-1001 and TCK-9009."), 4000)
    assert "TCK-1001" in text
    assert "TCK-9009" in text


def test_an_id_in_a_record_outranks_the_small_talk_around_it():
    profile = json.dumps({"user": "mia", "cards": {"card_4421486": {"brand": "visa"}}, "tier": "gold"})
    talk = [step(said=f"I would be happy to help, please let me know what you need {n}.") for n in "abcdefgh"]
    assert "card_4421486" in shown(history(step(result=profile), *talk), 80)


@pytest.mark.parametrize(
    "results",
    [
        [f"{48210 + n}\tshipped by the usual carrier today" for n in range(3)],
        [json.dumps({f"build status of main {light}": "as shown"}) for light in "🟢🔴"],
    ],
    ids=["an id before a tab", "escaped emoji"],
)
def test_lines_that_differ_in_one_thing_are_no_repeats(results):
    text = shown(history(*(step(f"get {n}", result) for n, result in enumerate(results))), 500)
    assert all(result in text for result in results)


def test_a_line_that_one_result_repeats_is_kept_once():
    assert shown(history(step("connect", "WARNING retrying the connection to it\n" * 300)), 2000).count("WARNING") == 1


def test_lines_that_each_share_a_term_with_the_next_fill_the_budget_in_few_rounds(monkeypatch):
    rounds, losses = [], Picker._losses
    monkeypatch.setattr(Picker, "_losses", lambda *given: rounds.append(1) or losses(*given))
    jobs = "".join(f"job J{100_000 + n} runs after job J{100_001 + n} ok\n" for n in range(3000))
    assert count(shown(history(step("jobs", jobs), step("start J100000")), 20_000)) > 19_000
    assert len(rounds) < 300
