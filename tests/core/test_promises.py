"""The nine promises, each as a property of synthetic runs in every dialect and history style, replayed call by call.

`PROMISE_RUNS=20 PROMISE_SEED=7 pytest tests/core/test_promises.py` searches further: 20 runs of each kind, with the
seeds from 7 on. A test's id ends in the seed of its run.
"""

import json
import os
import random
import re
import socket
import sqlite3
import stat
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import cycle, repeat
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from eviction_planner import CannotFit, Planner, PlannerError, StoreUnavailable
from support import histories, validity, wire
from support.harness import Harness
from support.histories import DIALECTS, KINDS_OF_RUN, STYLES, random_run
from support.native import Translator

RUNS = int(os.environ.get("PROMISE_RUNS", 1))
SEED = int(os.environ.get("PROMISE_SEED", 0))
AUTHOR = re.compile(r"\b(?:tool|agent|person|thought|grant)\d+\w*x\d+\b")
TOOL_TEXT = re.compile(r"\btool\d+n\d+x\d+\b")
CALLS = ("tool_use", "server_tool_use", "function", "function_call", "computer_call", "web_search_call")
SEALED = (*wire.THINKING, "reasoning", "web_search_tool_result")
CASES = [
    pytest.param(random_run(dialect, style, number), id="-".join(filter(None, [*dialect, style, str(number)])))
    for number in range(SEED, SEED + RUNS)
    for dialect, style in KINDS_OF_RUN
]
in_every_run = pytest.mark.parametrize("run", CASES)
"""These properties share their replays."""


def is_replayed_both_ways(run):
    """By default each dialect and each style meets a harness that replaces its history. With more runs, all do."""
    return RUNS > 1 or run.style == STYLES[DIALECTS.index(run.dialect) % len(STYLES)]


def in_every_seventh_run(first):
    """For a property that needs replays of its own. Each such share holds every format and every style."""
    share = CASES[first::7]
    gemini = [case for case in CASES if case.values[0].dialect.native == "gemini"]  # too few to reach every share
    return pytest.mark.parametrize("run", share if any(case in share for case in gemini) else [*share, gemini[0]])


@pytest.fixture
def choose(request):
    return random.Random(request.node.name)


class Bench:
    """Planners on one SQLite file."""

    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "store.db"
        self.stack = ExitStack()
        self._planners = {}
        self._replays = {}

    def start(self, run):
        return Planner(store=f"sqlite:///{self.path}", **run.settings)

    def planner(self, run, replica=0):
        key = (json.dumps(run.settings), replica)
        if key not in self._planners:
            self._planners[key] = self.stack.enter_context(self.start(run))
        return self._planners[key]

    def restarting(self, run):
        """A new planner for every third call."""
        while True:
            with self.start(run) as planner:
                yield from repeat(planner, 3)

    def replay(self, run, *, replaces=False):
        if (run, replaces) not in self._replays:
            harness = Harness(run, repeat(self.planner(run)), replaces=replaces)
            harness.play()
            self._replays[run, replaces] = harness
        return self._replays[run, replaces]

    def harnesses(self, run):
        """One that keeps its whole history, then one that replaces it with the planner's."""
        return [self.replay(run), *([self.replay(run, replaces=True)] if is_replayed_both_ways(run) else [])]

    def exchanges(self, run):
        return [exchange for harness in self.harnesses(run) for exchange in harness.exchanges]

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.folder.iterdir())


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("promises"))
    with bench.stack:
        yield bench


def plain(value):
    """Without the two things that validity may change in any message: cache markers and thinking."""
    if isinstance(value, list):
        return [plain(child) for child in value if not (isinstance(child, dict) and child.get("type") in wire.THINKING)]
    if isinstance(value, dict):
        return {key: wire.unmarked(plain(child)) for key, child in value.items() if key not in wire.MARKERS}
    return value


def of_type(value, kinds):
    return [wire.unmarked(node) for node in wire.nodes(value) if node.get("type") in kinds]


def in_order(wanted, available):
    remaining = iter(available)
    return all(one in remaining for one in wanted)


def spoken(messages, *roles):
    """The texts that these roles say in their own voice, which leaves out tool results."""
    blocks = [block for message in messages if message.get("role") in roles for block in wire.blocks_of(message)]
    return [block["text"] for block in blocks if "text" in block]


def sent_by(harness):
    return [json.dumps(wire.unmarked(exchange.sent)) for exchange in harness.exchanges]


def authors(value):
    return {author for text in wire.strings(value) for author in AUTHOR.findall(text)}


def has_ample_room(run, exchange):
    """Even for a model that counts twice the tokens, and with a round kept beside each thing that must stay."""
    older = [*exchange.immutable, *exchange.person]
    has_tied_rounds = of_type(exchange.sent, ["web_search_tool_result"])
    is_dear = run.batches or "gemini" in run.dialect.model or has_tied_rounds
    images_are_tight = of_type(exchange.original, wire.IMAGES) and is_dear
    return not images_are_tight and wire.tokens([*exchange.newest, *older]) + 100 * len(older) < run.room_tokens / 3


def is_tied_to_the_round_before(exchange):
    """A late result of a provider's own tool makes one item of two rounds, which may be too large together."""
    return bool(of_type(exchange.newest, ["web_search_tool_result"]))


@in_every_run
def test_each_run_puts_the_promises_to_the_test(bench, run):
    """A run that is never cut, or that lacks what its style and its dialect are about, would keep them all."""
    exchanges = bench.replay(run).exchanges
    original = exchanges[-1].original
    assert any(exchange.fit.cut for exchange in exchanges)
    assert of_type(original, CALLS) or run.style == "observations"
    assert of_type(original, wire.IMAGES) or run.style != "screenshots"
    assert any(author.startswith("thought") for author in authors(original)) == bool(run.dialect.thinking)


@in_every_run
def test_a_request_fits_its_window_with_room_for_the_reply(bench, run):
    limit_tokens = run.window_tokens - (run.output_tokens or run.window_tokens // 20)
    for exchange in bench.exchanges(run):
        assert wire.request_tokens(exchange.request) <= exchange.fit.tokens <= limit_tokens


@in_every_seventh_run(0)
def test_immutable_content_past_the_window_is_refused_and_not_cut(bench, run):
    run = replace(run, steps=run.steps[:4])
    harness = Harness(run, repeat(bench.planner(run)))
    harness.play()
    grant = f"[IMMUTABLE] {histories.prose('grant99', 500)}"
    harness.history += histories.talk(run.dialect.format, 99, "Next?", grant)
    with pytest.raises(CannotFit, match=r"\d"):
        harness.call()


@in_every_run
def test_a_provider_that_accepts_the_history_accepts_the_request(bench, run):
    format = run.dialect.native or run.dialect.format
    for exchange in bench.exchanges(run):
        key = "input" if format == "responses" else "messages"
        answered = Translator(format).request({**exchange.request, key: [*exchange.sent, *exchange.awaited]})
        assert validity.problems(format, answered, run.dialect.model) == []
        if format == "gemini" and not exchange.awaited:  # its signatures and names do not outlast the translation
            assert validity.problems(format, exchange.fit.request, run.dialect.model) == []


@in_every_run
def test_immutable_content_stays_verbatim_and_in_order(bench, run):
    for exchange in bench.exchanges(run):
        sent = [plain(node) for node in wire.nodes(exchange.sent)]
        for immutable in [*exchange.immutable, *(exchange.newest if exchange.awaited else ())]:
            assert plain(immutable) in sent
        instructions = spoken(exchange.original, "system", "developer")
        assert spoken(exchange.sent, "system", "developer") == instructions
        assert plain({name: exchange.request[name] for name in run.fields}) == plain(run.fields)


@in_every_run
def test_a_persons_turns_and_the_newest_round_stay_while_there_is_room(bench, run):
    for exchange in bench.exchanges(run):
        origins = [origin for origin in exchange.fit.origins if origin is not None]
        assert origins == sorted(set(origins))
        assert all(
            origin is None or message.get("role") == exchange.given[origin].get("role")
            for message, origin in zip(exchange.sent, exchange.fit.origins, strict=True)
        )
        if has_ample_room(run, exchange):
            assert in_order(exchange.person, spoken(exchange.sent, "user"))
            assert in_order(plain(exchange.newest), plain(exchange.sent)) or is_tied_to_the_round_before(exchange)


@in_every_run
def test_between_cuts_each_request_extends_the_last(bench, run):
    for exchanges in (harness.exchanges for harness in bench.harnesses(run)):
        cuts = [index for index, exchange in enumerate(exchanges) if exchange.fit.cut]
        wire.assert_stable([exchange.request for exchange in exchanges], cuts=cuts)


@pytest.mark.parametrize("run", [case for case in CASES if is_replayed_both_ways(*case.values)])
def test_a_harness_may_keep_its_whole_history_or_replace_it(bench, run):
    assert sent_by(bench.replay(run, replaces=True)) == sent_by(bench.replay(run))


@in_every_seventh_run(1)
def test_restarts_and_replicas_change_nothing_that_is_sent(bench, run, choose):
    replaces = choose.choice([False, True])
    with closing(bench.restarting(run)) as restarting:
        for planners in (restarting, cycle([bench.planner(run), bench.planner(run, replica=1)])):
            harness = Harness(run, planners, replaces=replaces)
            harness.play()
            assert sent_by(harness) == sent_by(bench.replay(run))


@in_every_seventh_run(2)
def test_a_retry_sends_the_same_request_and_makes_no_cut(bench, run, choose):
    harness = Harness(run, repeat(bench.planner(run)), replaces=choose.choice([False, True]))
    for turn in run.turns():
        first = harness.play([turn])[-1]
        retry = harness.call()
        assert retry.fit.cut is None
        assert wire.unmarked(retry.request) == wire.unmarked(first.request)


@in_every_seventh_run(3)
def test_a_fork_gets_nothing_from_the_branch_that_it_left(bench, run, choose):
    shared = choose.randrange(len(run.steps))
    planner = bench.planner(run)
    trunk = Harness(run, repeat(planner))
    trunk.play()
    fork = Harness(run, repeat(planner), task_id=trunk.task_id)
    fork.play(run.turns()[:shared])
    for exchange in fork.play(run.turns(renumber_from=shared)[shared:]):
        assert authors(exchange.sent) <= authors(exchange.original)
    for left_behind in sorted(authors(trunk.original) - authors(fork.original))[::40]:
        assert authors(planner.recall(trunk.task_id, left_behind)) - {left_behind} <= authors(fork.original)
    assert authors(planner.restore(trunk.task_id)) <= authors(fork.original)
    assert wire.extends(trunk.call().request, trunk.exchanges[-2].request)


@in_every_seventh_run(4)
def test_text_edited_in_place_is_never_sent_again(bench, run, choose):
    harness = Harness(run, repeat(bench.planner(run)))
    harness.play()
    editable = [
        (node, key)
        for node in wire.nodes(harness.history)
        for key, value in node.items()
        if isinstance(value, str) and AUTHOR.search(value) and node.get("type") not in SEALED
    ]
    node, key = choose.choice(editable)
    node[key] = "Withdrawn."
    assert authors(harness.call().sent) <= authors(harness.history)


def without_what_came_back(exchange):
    """It is a run of the planner's own messages, from the one with its notice on."""
    rest, is_back = [], False
    for message, origin in zip(exchange.sent, exchange.fit.origins, strict=True):
        is_back = origin is None and (is_back or "brought back automatically" in json.dumps(message))
        rest += [] if is_back else [message]
    return replace(exchange, request={"messages": rest})


@in_every_run
def test_a_tools_text_comes_back_in_no_other_voice(bench, run):
    roles = ("assistant", "user", "system", "developer") if run.style == "tools" else ("assistant",)
    for exchange in bench.exchanges(run):
        written = set(spoken(exchange.sent, *roles)) - set(spoken(exchange.original, *roles))
        assert not any(map(TOOL_TEXT.search, written))


@in_every_run
def test_a_tools_text_gains_no_authority(bench, run):
    for exchange in map(without_what_came_back, bench.exchanges(run)):
        own = set(spoken(exchange.original, "assistant"))
        for text in set(spoken(exchange.sent, "assistant")) - own:  # a reply may stand as some of its own lines
            pieces = [piece.strip() for piece in text.removesuffix("\n```").split("[…]")]
            assert any(all(piece in reply for piece in pieces) for reply in own)
        assert in_order(of_type(exchange.sent, CALLS), of_type(exchange.original, CALLS))
        if run.style == "tools":
            assert not any(map(TOOL_TEXT.search, spoken(exchange.sent, "user", "system", "developer")))
        for text in set(spoken(exchange.sent, "user")) - set(spoken(exchange.original, "user")):
            assert not text.startswith("[IMMUTABLE]") or run.style == "observations"


@in_every_run
def test_what_a_cut_does_not_shorten_passes_through_untouched(bench, run):
    """The harness checks at every call that its own objects are as they were."""
    for exchange in bench.exchanges(run):
        assert in_order(of_type(exchange.sent, SEALED), of_type(exchange.original, SEALED))
        for message, origin in zip(exchange.sent, exchange.fit.origins, strict=True):
            before = {} if origin is None else exchange.given[origin]
            if before.get("role") == "assistant" and "tool_calls" in before:
                assert wire.unmarked(message["tool_calls"]) == wire.unmarked(before["tool_calls"])
            for name in before.keys() - {"content", "output", *wire.MARKERS}:
                assert wire.unmarked(message[name]) == wire.unmarked(before[name])
    exchanges = bench.replay(run).exchanges
    for exchange in exchanges[: next((n for n, exchange in enumerate(exchanges) if exchange.fit.cut), None)]:
        assert wire.unmarked(exchange.sent) == wire.unmarked(exchange.given)


@in_every_run
def test_every_cut_is_logged_and_the_originals_can_be_restored(bench, run):
    planner = bench.planner(run)
    for harness in bench.harnesses(run):
        cutting = [exchange for exchange in harness.exchanges if exchange.fit.cut]
        logged = sorted(planner.store.cuts(task_id=harness.task_id, limit=100), key=lambda cut: cut.id)
        assert [(cut.id, cut.events) for cut in logged] == [(one.fit.cut.id, one.fit.cut.events) for one in cutting]
        for exchange in cutting[-1:]:
            restored = Translator(run.dialect.native).read_messages(planner.restore(harness.task_id))
            assert wire.unmarked(restored) == wire.unmarked(exchange.original)


@in_every_seventh_run(5)
def test_there_is_no_cut_while_the_log_cannot_be_written(tmp_path_factory, run):
    bench = Bench(tmp_path_factory.mktemp("unwritable"))
    with bench.stack, closing(sqlite3.connect(bench.path)) as database:
        harness = Harness(run, repeat(bench.planner(run)))
        harness.call()
        database.execute("CREATE TRIGGER broken BEFORE INSERT ON eviction_events BEGIN SELECT RAISE(FAIL, 'full'); END")
        with suppress(StoreUnavailable):
            harness.play()
        assert all(one.fit.tokens <= run.window_tokens for one in harness.exchanges)
        assert all(wire.unmarked(one.sent) == wire.unmarked(one.given) for one in harness.exchanges)
        assert not bench.planner(run).store.cuts(task_id=harness.task_id, limit=1)
        database.execute("DROP TRIGGER broken")
        assert harness.call().fit.tokens <= run.window_tokens


@in_every_seventh_run(6)
def test_a_purge_removes_all_text_and_the_chain_still_verifies(tmp_path_factory, run):
    bench = Bench(tmp_path_factory.mktemp("purged"))
    with bench.stack:
        harness = bench.replay(run)
        assert b"taskx0" in bench.stored_bytes()
        bench.planner(run).purge(harness.task_id)
        assert bench.planner(run).store.verify().problems == ()
    stored = bench.stored_bytes().decode("latin-1")
    assert not re.search(rf"taskx0|systemx0|\.py|{AUTHOR.pattern}", stored)


@in_every_seventh_run(0)
def test_nothing_is_shared_with_the_network_or_other_users_and_no_key_is_kept(tmp_path_factory, run):
    bench = Bench(tmp_path_factory.mktemp("private"))
    key = "sk-synthetic-0123456789"
    with (
        bench.stack,
        mock.patch.object(socket.socket, "connect") as connect,
        mock.patch("socket.getaddrinfo") as lookup,
    ):
        planner = bench.planner(run)
        translator = Translator(run.dialect.native)
        history = translator.messages([*run.opening, *histories.tool_loop(run.dialect.format, 40)])
        keys = {
            "api_key": key,
            "extra_headers": {"x-api-key": key},
            "config": {"http_options": {"headers": {"k": key}}},
        }
        fit = planner.fit(history, task_id="private", **keys, **translator.fields(run.fields))
        assert fit.cut
        assert {stat.S_IMODE(path.stat().st_mode) for path in bench.folder.iterdir()} == {0o600}
        assert key.encode() not in bench.stored_bytes()
    assert not connect.called
    assert not lookup.called


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(histories.ODD_TEXTS),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=8), children, max_size=3),
    max_leaves=6,
)


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.parametrize("format", ["chat", "anthropic", "responses", "gemini", "bedrock"])
@seed(SEED)
@settings(  # shrinking one takes minutes
    max_examples=12 * RUNS,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(data=st.data())
def test_any_json_anywhere_in_a_request_is_accepted_or_refused_with_our_own_error(bench, format, data):
    kinds = [(dialect, style) for dialect, style in KINDS_OF_RUN if (dialect.native or dialect.format) == format]
    run = random_run(*data.draw(st.sampled_from(kinds)), data.draw(st.integers(0, 1000)), giants=False)
    turns = run.turns()[:3]
    messages = [*run.opening, *(message for turn in turns for message in (*turn.said, *turn.heard))]
    messages += histories.tool_round(
        run.dialect.format, 99, histories.prose("tool99", data.draw(st.sampled_from([1, 300])))
    )
    messages, fields = Translator(format).messages(messages), Translator(format).fields(run.fields)
    request = json.loads(json.dumps({"messages": messages, "thinking": None, "max_tokens": None, **fields}))
    options = list(places(request))
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = options[data.draw(st.integers(0, len(options) - 1))]
        holder[key] = data.draw(json_values)
    with suppress(PlannerError):
        fit = bench.planner(run).fit(request.pop("messages"), task_id=wire.fingerprint(request), **request)
        assert fit.tokens <= run.window_tokens
