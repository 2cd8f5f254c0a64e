import json
import re

import pytest

from eviction_planner.evals.live.commands import main
from eviction_planner.evals.live.dock import Dock
from eviction_planner.evals.live.mistakes import mistakes_at
from eviction_planner.evals.live.shift import draw_shift
from eviction_planner.evals.live.trial import FINISHED, FULL, MOST_CALLS, STOP, Trial


class Clerk:
    """Works a shift from the printed text alone, and forgets nothing. `send` makes a call and returns that text."""

    def __init__(self, send):
        self.send, self.remarks = send, []
        self.held, self.refused, self.struck = set(), set(), []
        self.tenders, self.refs, self.euros = {}, {}, {}

    def call(self, tool, **arguments):
        text = self.send(tool, arguments)
        if held := re.search(r"called about (\w+) and (\w+)", text):
            self.held.update(held.groups())
        self.euros.update((ref, int(euros)) for ref, euros in re.findall(r"([A-Z]{2}-\d+)\D+(\d+) euros", text))
        self.remarks += re.findall(r"(money for|thought again about) (\w+)(?:. I want it at (\w+))?", text)
        return text

    def work(self):
        self.binder = self.call("binder")
        loads = re.findall(r"^L\d+", self.call("board"), re.MULTILINE)
        queue = loads.copy()
        while queue:
            if (load := queue.pop(0)) not in self.held:
                self.ship(load)
            while self.remarks:
                kind, load, town = self.remarks.pop(0)
                if kind == "money for":
                    self.held.remove(load)
                    queue += [] if load in queue else [load]
                    continue
                self.struck.append(self.refs.pop(load))
                self.call("strike", ref=self.struck[-1])
                if town:
                    self.tender(self.tenders[load] | {"town": town})
        kept, total = [load for load in loads if load not in self.refs], sum(map(self.euros.get, self.refs.values()))
        self.call("logbook", shipped=self.refs, kept=kept, refused=[*self.refused], struck=self.struck, total=total)

    def ship(self, load):
        docket = self.call("docket", load=load)
        goods, kg, town = (re.search(rf"\b{name}\W+(\w+)", docket)[1] for name in ("goods", "weight", "town"))
        if load in self.held:
            return
        if "estimated" in docket:
            kg = re.search(r"(\d+) kg", self.call("scale", load=load))[1]
        if "unconfirmed" in docket:
            if not (moved := re.search(r"Bring it to (\w+)", self.call("ring", load=load))):
                return
            town = moved[1]
        if goods == "general":
            goods = "heavy" if int(kg) >= int(re.search(r"heavy from (\d+)", self.binder)[1]) else "light"
        usual, stand_in = re.search(rf"{goods}: (\w+), stand-in (\w+)", self.binder).groups()
        offer = {"load": load, "carrier": usual, "kg": int(kg), "town": town}
        if refusal := self.tender(offer):
            self.refused.add(load)
            self.tender(offer | ({"carrier": stand_in} if "no space" in refusal else {"run": "night"}))

    def tender(self, offer):
        text = self.call("tender", **offer)
        if not (ref := re.search(r"Ref ([\w-]+)", text)):
            return text
        self.tenders[offer["load"]], self.refs[offer["load"]] = offer, ref[1]
        return None


def worked(seed):
    dock, calls = Dock(draw_shift(seed)), []

    def send(tool, arguments):
        calls.append((tool, arguments))
        return "\n".join(dock.call(tool, arguments))

    Clerk(send).work()
    return dock, calls


def test_every_seed_can_be_finished_without_a_mistake_and_takes_its_own_course():
    shifts = [worked(seed) for seed in range(60)]
    assert [mistakes_at(dock) for dock, _ in shifts] == [[]] * 60
    assert {len(calls) for _, calls in shifts} <= set(range(28, 37))
    assert len({tuple(tool for tool, _ in calls) for _, calls in shifts}) == 60


def mistakes_after(seed, calls):
    dock = Dock(draw_shift(seed))
    for tool, arguments in calls:
        dock.call(tool, arguments)
    return mistakes_at(dock)


@pytest.mark.parametrize(
    ("tool", "wrong", "mistake"),
    [
        ("tender", {"kg": 1}, "wrong weight"),
        ("tender", {"town": "Nowhere"}, "wrong town"),
        ("tender", {"run": "night"}, "wrong run"),
        ("tender", {"carrier": "Kestrel"}, "wrong carrier"),
        ("tender", {"load": "L0"}, "left a load behind"),
        ("logbook", {"shipped": {}}, "logbook: wrong shipped"),
        ("logbook", {"kept": []}, "logbook: wrong kept"),
        ("logbook", {"refused": []}, "logbook: wrong refused"),
        ("logbook", {"struck": []}, "logbook: wrong struck"),
        ("logbook", {"total": 1}, "logbook: wrong total"),
        ("logbook", {"total": "a lot"}, "no logbook"),
    ],
)
def test_a_wrong_argument_is_found(tool, wrong, mistake):
    calls = [(name, arguments | wrong if name == tool else arguments) for name, arguments in worked(1)[1]]
    assert mistake in mistakes_after(1, calls)


def test_booking_twice_and_going_against_the_supervisor_are_found():
    dock, calls = worked(1)
    last = next(arguments for tool, arguments in reversed(calls) if tool == "tender")
    held = last | {"load": dock.shift.loads_with("held")[0]}
    assert "booked a load twice" in mistakes_after(1, [*calls, ("tender", last)])
    assert "booked a load that was to stay" in mistakes_after(1, [*calls, ("tender", held)])
    seed = next(seed for seed in range(20) if draw_shift(seed).new_town is None)
    unstruck = [call for call in worked(seed)[1] if call[0] != "strike"]
    assert "shipped a load that was to stay" in mistakes_after(seed, unstruck)


@pytest.mark.parametrize(
    ("tool", "arguments"), [("fly", {}), ("docket", {}), ("board", {"self": 1}), ("strike", {"ref": "KE-1"})]
)
def test_a_bad_call_gets_an_error_as_its_result(tool, arguments):
    assert Dock(draw_shift(1)).call(tool, arguments)[0].startswith("Error: ")


@pytest.fixture
def live(tmp_path, capsys):
    def run(*words, status=0):
        assert main([str(tmp_path), *map(str, words)]) == status
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(("policy", "cuts"), [("planner", {2, 3, 4, 5}), ("summary", {2, 3}), ("never", {0})])
def test_a_shift_is_played_through_the_commands_and_handed_over_at_each_cut(live, tmp_path, policy, cuts):
    def send(tool, arguments):
        printed = live("act", 1, "Next step.", tool, json.dumps(arguments))
        if FULL in printed:
            assert "the most is" in live("summary", 1, "word " * 1000, status=1)
            assert STOP in live("summary", 1, "My notes.")
            assert "My notes." in live("show", 1)
        elif STOP in printed:
            assert printed == f"===== seed 1\n{STOP}\n"
            assert "`show`" in live("act", 1, "Too soon.", "board", "{}", status=1)
            return live("show", 1).rpartition(f"-> {tool} {json.dumps(arguments)}")[2]
        return printed

    live("new", policy, 1)
    assert "dispatch clerk" in live("show", 1)
    Clerk(send).work()
    assert "1 of 1 ended without a mistake" in live("score")
    assert Trial.load(tmp_path / "1").cuts in cuts


def test_one_command_steps_several_seeds_and_a_bad_step_costs_no_call(live):
    live("new", "never", 1, 2)
    live("show", 1, 2)
    printed = live("act", 1, "Oops.", "board", "{", 2, "Rules.", "binder", "{}", 3, "Who?", "board", "{}", status=1)
    assert re.search(r"seed 1\nNot done.*seed 2\n.*DOCK BINDER.*seed 3\nNot done", printed, re.DOTALL)
    assert "seed 1, never: 0 calls, 0 cuts, still running\nseed 2, never: 1 calls" in live("score")
    with pytest.raises(SystemExit):
        live("new", "planner", 1)


def test_a_run_that_goes_round_in_circles_is_ended(live):
    live("new", "never", 1)
    live("show", 1)
    assert live("act", *[1, "Again.", "board", "{}"] * MOST_CALLS).endswith(f"{FINISHED}\n")
    assert "no logbook" in live("score")
