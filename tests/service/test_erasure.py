"""A purge erases what its caller meant, or says that it did not."""

import pytest
from typer.testing import CliRunner

from eviction_planner import NotFound, Planner
from eviction_planner.cli.main import app
from support.histories import prose, talk, tool_round, user
from support.service import eventually, long_history

TOKENS = {"billing": "billing-0123456789abcdef", "search": "search-0123456789abcdef"}


def history_with(word):
    opening, *rest = long_history()
    return [opening, *tool_round("chat", 99, f"patient {word}"), *rest]


def ask(service, history, **options):
    """Returns once the call is recorded, which would else race with the purge."""
    count = len(service.planner.store.calls(None))
    reply = service.call("chat", history, **options).raise_for_status()
    eventually(lambda: len(service.planner.store.calls(None)) > count)
    return reply.headers.get("x-task-id")


@pytest.fixture
def on_disk(tmp_path):
    return lambda word: any(word.encode() in file.read_bytes() for file in tmp_path.glob("store.db*"))


@pytest.mark.parametrize("door", ["library", "terminal"])
def test_a_name_is_purged_under_every_credential_and_no_other_name_with_it(service, sqlite_url, on_disk, door):
    for name, key in [("run-42", "first"), ("run-42", "second"), ("run-421", "third"), ("RUN-42", "fourth")]:
        ask(service, history_with(f"{key}word"), task_id=name, headers={"x-api-key": key})
    if door == "library":
        Planner(store=sqlite_url).purge("run-42")
    else:
        assert CliRunner().invoke(app, ["purge", "run-42", "--store", sqlite_url]).exit_code == 0
    assert [on_disk(f"{key}word") for key in ("first", "second", "third", "fourth")] == [False, False, True, True]


def test_a_name_that_two_harnesses_use_is_purged_only_for_the_one_that_is_named(start, store_url):
    service = start(harness_tokens=TOKENS, store=store_url)
    for name, token in TOKENS.items():
        ask(service, history_with(name), task_id="run", headers={"x-evict-token": token, "x-api-key": "key"})
    with pytest.raises(NotFound, match="'run~billing', 'run~search'"):
        service.planner.purge("run")
    service.planner.purge("run~billing")
    assert [task.task_id.partition(".")[0] for task in service.planner.store.tasks()] == ["run~search"]


def test_an_unknown_name_is_an_error_but_an_uncut_or_a_purged_task_is_not(store_url):
    with Planner("gpt-4o", store=store_url, context_limit=4000) as planner:
        planner.fit([user("Hello.")], task_id="uncut")
        planner.fit(long_history(), task_id="cut")
        for task_id in ("uncut", "cut", "cut"):
            planner.purge(task_id)
        with pytest.raises(NotFound, match="'cu'"):
            planner.purge("cu")


@pytest.mark.parametrize("edited_turn", [0, 1, 6, 13])
@pytest.mark.parametrize("purged", [0, 1], ids=["by the former id", "by the new id"])
def test_an_edited_conversation_is_purged_in_all_its_versions(start, on_disk, edited_turn, purged):
    """The user changes one turn, and the harness sends what followed it too."""
    service = start(context_limit=2000)

    def chat(word, turns):
        return [user("Hello.")] + [m for n in range(turns) for m in talk("chat", n, prose(f"{word}{n}", 10), "Go on.")]

    for turns in range(16):
        former_id = ask(service, chat("privateword", turns))
        ask(service, chat("strangerword", turns))
    edited = chat("privateword", 15)
    edited[2 * edited_turn] = user("I meant something else.")
    task_ids = [former_id, ask(service, edited)]
    assert len({*task_ids, None}) == 3

    service.planner.purge(task_ids[purged])
    assert (on_disk("privateword"), on_disk("strangerword")) == (False, True)


def test_a_conversation_that_was_rewound_and_went_on_is_purged_with_what_it_dropped(start, on_disk):
    service = start(context_limit=2000)
    for word, first in (("privateword", 0), ("laterword", 3)):
        history = long_history(rounds=first)
        for number in range(first, 15):
            task_id = ask(service, history)
            history += tool_round("chat", number, prose(f"{word if number >= 3 else 'tool'}{number}", 10))
    assert on_disk("privateword")
    service.planner.purge(task_id)
    assert not on_disk("privateword")


def test_a_message_that_was_edited_many_times_is_purged_in_every_wording(service, on_disk):
    for number in range(7):
        task_id = ask(service, [*long_history(), *talk("chat", 50, prose("answer", 3), f"privateword{number}")])
    assert on_disk("privateword0")
    service.planner.purge(task_id)
    assert not on_disk("privateword")


def test_conversations_that_began_with_one_canned_exchange_are_purged_apart(start, on_disk):
    service, task_ids = start(context_limit=2000), {}
    for word in ("privateword", "strangerword"):
        history = long_history(rounds=0)
        for number in range(12):
            task_ids[word] = ask(service, history)
            history += tool_round("chat", number, prose(f"{word if number else 'canned'}{number}", 10))
    service.planner.purge(task_ids["privateword"])
    assert (on_disk("privateword"), on_disk("strangerword")) == (False, True)
