"""The account of a task in shadow mode agrees with enforcing, and with `evict eval`."""

import json
from itertools import repeat

import pytest
from typer.testing import CliRunner

from eviction_planner import Planner
from eviction_planner.cli.main import app
from eviction_planner.evals.evaluation import Limit, evaluate
from eviction_planner.evals.recordings.recording import Recording
from eviction_planner.evals.shadow.account import shadow_account
from eviction_planner.service.pages.keys import key_of
from support import histories, replies
from support.harness import Harness, fit_each_call
from support.pages import TOKENS, Page
from support.provider import Reply, ScriptedProvider
from support.service import OPENING, long_history, running

SETTINGS = {"model": "gpt-4o", "context_limit": 3000}
FORGOTTEN = "<b>" + histories.prose("tool1", 10).splitlines()[1]
ONE_OF_EACH_FORMAT = {each.native or each.format: each for each in histories.DIALECTS}


def forgetful_run():
    """Late in it, the agent repeats every line of an early page."""
    page = histories.prose("tool1", 10).replace(FORGOTTEN[3:], FORGOTTEN)
    early = histories.tool_round("chat", 99, page)
    late = histories.talk("chat", 100, page, "Go on.")
    return [
        OPENING,
        *early,
        *histories.tool_loop("chat", 26, start=2),
        *late,
        *replies.turn("chat", Reply("Done."), 101),
    ]


@pytest.fixture
def planner(sqlite_url):
    with Planner(store=sqlite_url, mode="shadow", **SETTINGS) as planner:
        yield planner


def account_of(planner, task_id="task"):
    planner.catch_up()
    return shadow_account(planner.store, task_id, planner.settings)


def test_its_figures_are_those_of_evict_eval(planner):
    recording = Recording("run", forgetful_run())
    fit_each_call(planner, recording.messages[:-1])
    account = account_of(planner)
    runs = {run.policy: run for run in evaluate([recording], planner.settings, [Limit(3000)]).runs}

    for bill, tally in ((account.enforced, runs["planner"].tally), (account.sent, runs["never evict"].tally)):
        assert (bill.input_tokens, bill.cache_read_tokens) == (tally.input_tokens, tally.cache_read_tokens)
        assert bill.cost_usd == pytest.approx(tally.cost_usd)
    misses = runs["planner"].misses
    assert [(each.call, each.text, each.event) for each in account.lacks] == [
        (each.call, each.text, each.cause.event) for each in misses
    ]
    assert account.lacking_calls == runs["planner"].tally.broken_calls == 1


@pytest.mark.parametrize("dialect", ONE_OF_EACH_FORMAT.values(), ids=ONE_OF_EACH_FORMAT)
def test_in_every_format_the_shadow_cuts_are_those_of_enforcing(sqlite_url, dialect):
    run = histories.random_run(dialect, "tools", giants=False)
    with Planner(store=sqlite_url, mode="shadow", **run.settings) as planner:
        harness = Harness(run, repeat(planner), task_id="task")
        exchanges = harness.play()
        assert all(each.sent == each.given for each in exchanges)
        account = account_of(planner)
        with Planner(store="sqlite://", **run.settings) as enforcing:
            Harness(run, repeat(enforcing)).play()
            sizes = [
                [(cut.tokens_before, cut.tokens_after) for cut in each.store.cuts()] for each in (planner, enforcing)
            ]
    assert sizes[0] == sizes[1] != []
    assert (account.calls, account.passed_over_calls) == (len(exchanges), 0)
    assert account.saved_tokens > 0


@pytest.mark.parametrize(("format", "fields"), [("chat", {}), ("anthropic", {"cache_control": {"type": "ephemeral"}})])
def test_the_bill_that_it_foretells_is_near_the_one_that_enforcing_gets(sqlite_url, format, fields):
    """This provider counts a digest unlike other text, which no bill for an uncut request can tell."""
    messages, spent = long_history(format, 36), {}
    for mode in ("enforce", "shadow"):
        with (
            ScriptedProvider(token_scale=1.2) as provider,
            running(store=sqlite_url, upstream=provider.url, mode=mode, context_limit=8000) as service,
        ):
            for length in range(1, len(messages) + 1, 2):
                service.call(format, messages[:length], task_id=mode, **fields).raise_for_status()
        with service.planner as planner:
            bills = planner.store.calls(mode)
            spent[mode] = sum(each.usage.input_tokens for each in bills), sum(each.cost_usd for each in bills)
            account = account_of(planner, mode)

    assert (account.sent.input_tokens, account.billed_calls) == (spent["shadow"][0], 37)
    assert account.enforced.input_tokens == pytest.approx(spent["enforce"][0], rel=0.06)
    assert account.saved_usd == pytest.approx(spent["shadow"][1] - spent["enforce"][1], abs=0.08 * spent["shadow"][1])


def test_a_cache_that_served_nothing_is_not_credited_to_enforcing(planner):
    for fit in fit_each_call(planner, long_history("anthropic"), model="claude-sonnet-4-5"):
        fit.record_usage({"input_tokens": fit.tokens})
    account = account_of(planner)
    assert account.enforced.cache_read_tokens == 0
    assert account.saved_usd / account.sent.cost_usd == pytest.approx(account.saved_tokens / account.sent.input_tokens)
    assert "also adds cache markers" in account.lines()[-1]


def test_it_tells_of_calls_passed_over_and_refusals_and_bills_a_retry_once(planner):
    messages = long_history(rounds=8)
    for length in (1, 3, 3, 11, 13):
        planner.fit(messages[:length], task_id="task")
    planner.fit(messages[:15], task_id="task", system="word " * 4000)
    account = account_of(planner)
    assert (account.calls, account.passed_over_calls, [*account.refusals]) == (5, 3, [6])
    assert "Left out: 3 calls, passed over" in "\n".join(account.lines())
    assert "would have stopped 1 call. At call 6: " in "\n".join(account.lines())


def test_what_the_harness_itself_masked_is_not_held_against_the_cuts(planner):
    messages = forgetful_run()[:-1]
    for length in range(1, len(messages) + 1, 2):
        masked = [*messages[:2], messages[2] | {"content": "[cleared]"}, *messages[3:]]
        planner.fit((masked if length > 9 else messages)[:length], task_id="task")
        planner.fit([histories.user("Write a title for this conversation.")], task_id="task")
    account = account_of(planner)
    assert FORGOTTEN not in [each.text for each in account.lacks]
    assert (account.lacking_calls, account.passed_over_calls) == (1, 0), "it also reused what other pages held"


def test_the_commands_and_the_pages_mark_shadow_cuts_and_give_the_account(planner, sqlite_url):
    def evict(*arguments):
        return CliRunner().invoke(app, [*arguments, "--store", sqlite_url], catch_exceptions=False).output

    fit_each_call(planner, forgetful_run()[:-1])
    account = account_of(planner)
    for shown in (evict("log"), evict("log", "task")):
        assert shown.startswith("Shadow cut 1 of task task")
        assert shown.endswith("\n".join(account.lines()) + "\n")
    assert json.loads(evict("log", "task", "--json"))["shadow"][0]["saved_tokens"] == account.saved_tokens
    assert "In shadow mode the agent lost nothing" in evict("why", "task", FORGOTTEN)

    with running(store=sqlite_url, reviewer_tokens=TOKENS) as service:
        page = Page(service, f"/tasks/{key_of('task')}")
        assert all(sentence in page.text for sentence in (*account.savings(), *account.losses()))
        place = [each.text for each in account.lacks].index(FORGOTTEN)
        page = Page(service, f"/tasks/{key_of('task')}?lacks={place // 10 + 1}")
        assert FORGOTTEN in page.text
        assert not page.all("b")
        assert "It was only logged." in page.follow("Shadow cut").text
        assert f"{len(account.cut_ids)} shadow" in Page(service, "/tasks").text
