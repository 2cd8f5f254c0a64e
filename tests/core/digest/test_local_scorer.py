from eviction_planner.core.digest.evidence import Evidence
from eviction_planner.core.scoring.local import inventory_scores, local_scores
from eviction_planner.schemas.digest import Digest
from eviction_planner.schemas.plan import IMMUTABLE, InventoryItem
from eviction_planner.schemas.settings import Weights
from support.items import history, log, step


def scored(items):
    return local_scores(items, Evidence(items, Digest()), Weights())


def test_an_item_whose_value_later_steps_reused_is_depended_on():
    found = step("find", '{"order_id": "ORD-55120"}')
    items = history(
        found, step("list", "nothing of note"), *(step(f'{{"order_id": "ORD-55120", "n": {n}}}') for n in (1, 2))
    )
    scores = scored(items)
    assert (scores[1].dependency, scores[2].dependency) == (3, 1)
    assert 'm4 reused "ORD-55120" from it' in scores[1].reasoning
    assert Evidence(items, Digest()).depends_on[4] == ("m1",)


def test_an_arguments_name_is_no_evidence():
    assert scored(history(step('{"order_id": 1}'), step('{"order_id": 2}')))[1].dependency == 1


def test_a_repeated_call_supersedes_a_result_only_if_it_shows_much_the_same():
    assert "superseded by m2" in scored(history(step("cat", log(9)), step("cat", log(10))))[1].reasoning
    assert "superseded" not in scored(history(step("poll", log(9)), step("poll", log(9, "other"))))[1].reasoning


def test_a_reason_quotes_an_id_that_is_shared_and_never_a_plain_word():
    steps = [step("a", "something about unit TB-2291"), step("b", "something about lunch"), *[step()] * 3]
    _, unit, lunch, *_ = scored(history(*steps, task="Tell me something about TB-2291."))
    assert 'names "TB-2291"' in unit.reasoning
    assert '"' not in lunch.reasoning


def test_relevance_follows_the_task_and_recency_the_turns():
    steps = [step("a", "the turbine bearing is worn"), step("b", "lunch is at noon"), *[step()] * 3, step("c", "ok")]
    task, turbine, lunch, *_, newest = scored(history(*steps, task="Inspect the turbine."))
    assert turbine.relevance > lunch.relevance
    assert turbine.recency < newest.recency == 5
    assert task.score == 1


def test_the_archive_is_asked_about_what_has_just_come_up():
    items = history(step("open old_report.txt"), step(), step(), step("compare old_report.txt with INV-2291"))
    terms = Evidence(items, Digest()).lookup_terms()
    assert terms[0] == "INV-2291"
    assert "old_report.txt" not in terms


def test_a_harnesss_inventory_is_scored_by_its_summaries_ages_and_dependencies():
    inventory = [
        InventoryItem(item_id="rules", content_summary="Rules", tokens=9, age_in_turns=9, tags=(IMMUTABLE,)),
        InventoryItem(item_id="lease", content_summary="Warehouse lease", tokens=9, age_in_turns=8),
        InventoryItem(item_id="menu", content_summary="Canteen menu", tokens=9, age_in_turns=8),
        InventoryItem(item_id="draft", content_summary="Draft", tokens=9, depends_on=("lease",)),
    ]
    rules, lease, menu, draft = inventory_scores(inventory, "Renew the warehouse lease", Weights())
    assert rules.score == 1
    assert lease.score > menu.score
    assert "needed by draft" in lease.reasoning
    assert draft.recency > lease.recency


def test_a_word_with_accents_counts_whole():
    summaries = {"booking": "Größe Müller", "menu": "Speisekarte"}
    inventory = [InventoryItem(item_id=name, content_summary=text, tokens=9) for name, text in summaries.items()]
    booking, menu = inventory_scores(inventory, "réservation Müller Größe", Weights())
    assert booking.relevance > menu.relevance
