"""Which task a request belongs to, and who may see it."""

import hashlib
import re
from itertools import cycle

import pytest

from support.histories import prose, talk, tool_round, user
from support.provider import assert_stable, moved_prefixes
from support.service import OPENING, PATHS, eventually, long_history

KEY_A, KEY_B = {"authorization": "Bearer sk-1234"}, {"x-api-key": "sk-5678"}
TOKENS = {"billing": "billing-0123456789abcdef", "search": "search-0123456789abcdef"}
BILLING, SEARCH = ({"x-evict-token": token} for token in TOKENS.values())


def recall(service, task_id, query, headers=None, **fields):
    return service.http.post("/v1/recall", json={"task_id": task_id, "query": query, **fields}, headers=headers).text


@pytest.mark.parametrize(
    ("owner", "other", "tokens"),
    [
        (KEY_A, KEY_B, {}),
        (KEY_A, {}, {}),
        ({}, KEY_A, {}),
        (BILLING, SEARCH, TOKENS),
        (BILLING | KEY_A, BILLING | KEY_B, TOKENS),
        (BILLING | KEY_A, SEARCH | KEY_A, TOKENS),
    ],
)
def test_callers_with_different_credentials_never_see_each_others_content(start, owner, other, tokens):
    service = start(harness_tokens=tokens, review=True)
    review_id = service.call("chat", long_history(), task_id="run", headers=owner).json()["error"]["review_id"]
    service.planner.reviews.approve(review_id, reviewer="reviewer-a")
    headers = service.call("chat", long_history(), task_id="run", headers=owner).headers
    eventually(lambda: service.planner.store.calls(headers["x-task-id"]))

    def sights(caller, task_id):
        def get(path, **query):
            return service.http.get(path, params={"task_id": task_id, **query}, headers=caller).text

        return [
            "tool2x3" in recall(service, task_id, "tool2x3", caller),
            "tool2x3" in recall(service, task_id, "m5", caller, cut_id=int(headers["x-evict-cut"])),
            "tool2x3" in get("/v1/restore"),
            "item_id" in get("/v1/why", text="tool2x3"),
            "item_id" in get("/v1/cuts"),
            "item_id" in get(f"/v1/cuts/{headers['x-evict-cut']}"),
            "request_hash" in get("/v1/calls"),
            "approved" in get("/v1/reviews"),
            "approved" in get(f"/v1/reviews/{review_id}"),
        ]

    for task_id in ("run", headers["x-task-id"]):
        assert all(sights(owner, task_id))
        assert not any(sights(other, task_id))
    assert service.call("chat", long_history(), task_id="run", headers=other).status_code == 423


def test_recall_can_name_the_branch_of_one_call_where_agents_share_a_task(service):
    first, _ = (service.call("chat", long_history(start=start), task_id="run") for start in (0, 100))
    assert "tool2x3" not in recall(service, "run", "m5")
    assert "tool2x3" in recall(service, "run", "m5", cut_id=int(first.headers["x-evict-cut"]))


def test_a_receipt_works_only_for_its_owner_and_within_range(service):
    body = {"model": "gpt-4o", "task_id": "run", "messages": [OPENING]}
    receipt = service.http.post("/v1/fit", json=body, headers=KEY_A).json()["receipt"]
    for path, report in (("/v1/usage", {"usage": None}), ("/v1/overflow", {"error": "prompt is too long"})):
        assert service.http.post(path, json={"receipt": receipt, **report}, headers=KEY_B).status_code == 404
        assert service.http.post(path, json={"receipt": receipt, **report}, headers=KEY_A).status_code == 200
        changed = {"receipt": receipt | {"tokens": -(10**400)}, **report}
        assert service.http.post(path, json=changed, headers=KEY_A).status_code == 400


def test_a_key_is_the_same_caller_in_either_header_and_on_every_replica(start):
    task_id = (
        start().call("anthropic", long_history("anthropic"), headers={"x-api-key": "sk-1234"}).headers["x-task-id"]
    )
    assert "tool2x3" in recall(start(), task_id, "tool2x3", KEY_A)


def test_the_store_holds_no_credential_and_nothing_that_a_guess_could_be_checked_against(
    start, tmp_path, data_folder, monkeypatch
):
    first = start().call("chat", long_history(), task_id="run", headers=KEY_A).headers["x-task-id"]
    assert (data_folder / "eviction-planner/scope.key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another machine"))
    assert start().call("chat", long_history(), task_id="run", headers=KEY_A).headers["x-task-id"] != first

    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert first.encode() in stored
    assert b"sk-1234" not in stored
    assert hashlib.sha256(b"sk-1234").hexdigest()[:12].encode() not in stored


@pytest.mark.parametrize("format", PATHS)
def test_an_unnamed_conversation_keeps_its_cuts_across_replicas(start, provider, format):
    replicas = cycle([start(), start()])
    replies = [next(replicas).call(format, long_history(format, rounds)) for rounds in range(8, 22)]

    (task,) = next(replicas).planner.store.tasks()
    assert task.cuts == len(moved_prefixes(provider.bodies)) >= 1
    assert replies[-1].headers["x-task-id"] == task.task_id


@pytest.mark.parametrize("shared_rounds", [0, 3])
def test_two_conversations_with_the_same_opening_never_see_each_others_content(start, provider, shared_rounds):
    """Even their call ids are the same, as with a server that numbers them."""
    service = start(context_limit=2000)
    histories, task_ids = {"alpha": [OPENING], "beta": [OPENING]}, {}
    for number in range(14):
        for name, history in histories.items():
            task_ids[name] = service.call("chat", history).headers.get("x-task-id")
            history += tool_round("chat", number, prose(f"{name if number >= shared_rounds else 'both'}{number}", 10))

    for index, (name, other) in enumerate([("alpha", "beta"), ("beta", "alpha")]):
        assert other not in str(provider.bodies[index::2])
        assert f"{name}4x3" in recall(service, task_ids[name], f"{name}4x3")
        assert other not in recall(service, task_ids[name], f"{other}4x3")
        cuts = service.planner.store.cuts(task_id=task_ids[name])
        assert len(cuts) == len(moved_prefixes(provider.bodies[index::2]))


def test_conversations_with_the_same_opening_do_not_share_a_run_cap(start):
    service = start(max_run_tokens=1200)
    opening = [user(prose("task", 10))]
    assert {service.call("chat", opening).status_code for _ in range(10)} == {200}

    statuses = [service.call("chat", [*opening, *long_history(rounds=n)[1:]]).status_code for n in range(1, 5)]
    assert (statuses[0], statuses[-1]) == (200, 402)


def test_conversations_with_the_same_opening_do_not_share_a_review(start):
    service = start(review=True)
    histories = [long_history(), long_history(start=100), long_history()]
    first, second, retry = (service.call("chat", history).json()["error"]["review_id"] for history in histories)
    service.planner.reviews.approve(first, reviewer="reviewer-a")
    assert first == retry != second
    assert [service.call("chat", history).status_code for history in histories] == [200, 423, 200]


def test_a_note_that_the_harness_drops_at_each_call_does_not_hide_the_conversation(service):
    for rounds in range(1, 5):
        service.call("chat", [*long_history(rounds=rounds), user(f"It is minute {rounds}.")])
    assert len(service.planner.store.tasks()) == 1


def test_a_side_request_does_not_take_a_conversations_cuts_away(service, provider):
    service.call("chat", long_history())
    service.call("chat", [*long_history(rounds=26), user("Suggest a title.")])
    service.call("chat", long_history(rounds=26))
    service.call("chat", long_history(rounds=27))
    assert len(service.planner.store.cuts()) == 1
    assert_stable([provider.bodies[0], *provider.bodies[2:]])


def inbox(code):
    """The second call of an agent whose observations are user messages."""
    observation = f"Observation:\n{prose(code, 200)}\nreset code RESET-{code}\n{prose(code + 'b', 200)}"
    return [OPENING, *talk("chat", 0, "Action: read_inbox", observation)]


@pytest.mark.parametrize("first_calls_are_seen", [False, True])
def test_two_users_whose_histories_differ_only_in_the_newest_message_get_a_task_each(service, first_calls_are_seen):
    for _ in range(2 * first_calls_are_seen):
        service.call("chat", [OPENING], headers=KEY_A)
    task_ids = {code: service.call("chat", inbox(code), headers=KEY_A).headers["x-task-id"] for code in ("a", "b")}
    for code, task_id in task_ids.items():
        restored = service.http.get("/v1/restore", params={"task_id": task_id}, headers=KEY_A).text
        assert re.findall(r"RESET-\w", restored) == [f"RESET-{code}"]
        assert re.findall(r"RESET-\w", recall(service, task_id, "reset code", KEY_A)) == [f"RESET-{code}"]


@pytest.mark.parametrize("lead", [1, 12], ids=["in step", "one runs ahead"])
def test_an_id_that_two_users_were_given_never_leads_to_what_only_one_wrote(start, provider, store_url, lead):
    """Their histories are the same through two cuts, and then part."""
    service = start(context_limit=2000, store=store_url)
    given = {"alpha": set(), "beta": set()}

    def call(name, rounds):
        own = [m for n in range(22, rounds) for m in tool_round("chat", n, prose(f"{name}{n}", 10))]
        given[name].add(service.call("chat", [*long_history(rounds=min(rounds, 22)), *own]).headers.get("x-task-id"))

    for rounds in range(1, 23):
        call("alpha", rounds), call("beta", rounds)
    assert len(moved_prefixes(provider.bodies)) == len(service.planner.store.cuts()) >= 2
    for first in range(23, 35, lead):
        for name in given:
            for rounds in range(first, first + lead):
                call(name, rounds)

    for name, other in [("alpha", "beta"), ("beta", "alpha")]:
        readable = str([service.planner.restore(task_id) for task_id in given[name] - {None}])
        assert f"{name}25x3" in readable
        assert other not in readable


def test_a_reply_asked_for_twice_costs_no_extra_cut_and_no_fresh_cap(start, provider):
    service = start(context_limit=2000, max_run_tokens=25_000)
    replies = [service.call("chat", long_history(rounds=rounds)) for rounds in [*range(1, 10), *range(9, 30)]]
    assert len(service.planner.store.tasks()) == 2
    assert replies[9].headers["x-evict-cut"] == replies[10].headers["x-evict-cut"]
    assert replies[-1].status_code == 402
    assert sum(received.tokens for received in provider.requests) < 28_000


@pytest.mark.parametrize("path", ["proxy", "/v1/fit"])
def test_a_named_run_keeps_its_cap_when_its_credential_rotates_and_shares_it_with_nobody(start, path):
    service = start(max_run_tokens=6000)

    def is_served(key, history):
        headers = {"authorization": f"Bearer {key}"}
        if path == "proxy":
            return service.call("chat", history, task_id="run", headers=headers).is_success
        body = {"model": "gpt-4o", "task_id": "run", "messages": history}
        return service.http.post(path, json=body, headers=headers).is_success

    rotated = [is_served(f"token-{rounds // 2}", long_history(rounds=rounds)) for rounds in range(12)]
    stranger = [is_served("a lasting key", long_history(rounds=rounds, start=100)) for rounds in range(12)]
    assert rotated == stranger == [True] * 8 + [False] * 4
