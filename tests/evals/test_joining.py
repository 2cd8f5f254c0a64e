import json
import random

import pytest

from eviction_planner.evals.recordings.loading import load

SYSTEM = {"role": "system", "content": "You handle refunds."}
ROUNDS = 6


def run(name, task="Refund the lost orders.", *, counted_ids=False):
    messages = [SYSTEM, {"role": "user", "content": task}]
    for number in range(ROUNDS):
        call_id = f"call_{number}" if counted_ids else f"call_{name}_round_{number}"
        call = {"id": call_id, "type": "function", "function": {"name": "order", "arguments": f'{{"n": {number}}}'}}
        result = {"role": "tool", "tool_call_id": call_id, "content": f"order {number} of {name}"}
        messages += [{"role": "assistant", "tool_calls": [call]}, result]
    return [*messages, {"role": "assistant", "content": f"Done with {name}."}]


def calls(messages, edit=list, *, responses=True):
    return [
        {"request": {"model": "gpt-4o", "messages": edit(messages[:length])}}
        | ({"response": {"choices": [{"message": messages[length]}]}} if responses else {})
        for length in range(2, len(messages), 2)
    ]


@pytest.fixture
def read(tmp_path):
    def write_and_load(entries):
        (file := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, entries)))
        return load([file]).recordings

    return write_and_load


def histories(recordings):
    return sorted((each.messages for each in recordings), key=str)


@pytest.mark.parametrize("responses", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_conversations_that_begin_alike_stay_apart_in_a_log_of_any_order(read, seed, responses):
    runs = [run(name, counted_ids=seed % 2) for name in "abc"]
    entries = [call for each in runs for call in calls(each, responses=responses)]
    random.Random(seed).shuffle(entries)
    recordings = read(entries)
    assert histories(recordings) == sorted((each if responses else each[:-1] for each in runs), key=str)
    assert {len(each.call_positions) for each in recordings} == {ROUNDS + 1}


def masked(sent):
    return [each | {"content": "[gone]"} if each["role"] == "tool" else each for each in sent[:-1]] + sent[-1:]


EDITS = {
    "masks old results": masked,
    "keeps the task and two rounds": lambda sent: sent[:2] + sent[2:][-4:],
    "keeps only two rounds": lambda sent: sent[:1] + sent[1:][-4:],
}


@pytest.mark.parametrize("responses", [True, False])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("edit", EDITS)
def test_a_run_whose_harness_edits_old_messages_is_replayed_whole(read, edit, order, responses):
    runs = [run("a", "Refund order 1."), run("b", "Refund order 2.")]
    pairs = zip(*(calls(each, EDITS[edit], responses=responses) for each in runs), strict=True)
    recordings = read([call for pair in pairs for call in pair][::order])
    assert histories(recordings) == [each if responses else each[:-1] for each in runs]
    assert all("replayed whole" in each.notes[0] for each in recordings)


def test_a_clock_in_the_system_prompt_and_a_moving_status_block_do_not_part_a_run(read):
    def edit(sent):
        clock = {"role": "system", "content": f"It is {len(sent)} past noon."}
        return [clock, *sent[1:], {"role": "user", "content": f"<status>{len(sent)} steps</status>"}]

    (recording,) = read(calls(run("a"), edit))
    assert [each for each in recording.messages[1:] if "<status>" not in str(each)] == run("a")[1:]
    assert str(recording.messages).count("<status>") == 1
    assert "system prompt or tools changed" in recording.notes[-1]


def test_retries_and_side_calls_are_not_billed_as_runs(read):
    entries = calls(whole := run("a"))
    side = {"request": {"messages": [*whole[:6], {"role": "user", "content": "Suggest my next prompt."}]}}
    failed = {"request": entries[4]["request"], "response": {"error": {"message": "Overloaded"}}}
    (recording,) = read([*entries[:3], side, entries[3], failed, *entries[4:]])
    assert recording.messages == whole
    assert "left out: 2 of" in recording.notes[0]


def test_whole_runs_that_share_their_task_stay_runs_of_their_own(read):
    runs = [run("a"), run("b"), run("b"), run("c", counted_ids=True)[:-1], run("d", "Another.", counted_ids=True)[:4]]
    entries = [{"messages": each} for each in (run("a")[:2], *runs)]
    recordings = read(entries)
    assert histories(recordings) == sorted(runs, key=str)
    assert [str(each.notes).count("billed twice") for each in recordings] == [0, 0, 1, 0, 0]


WRAPPERS = {
    "bodies as strings": lambda call: [{"at": 1, "http": {name: json.dumps(body) for name, body in call.items()}}],
    "a response among the request's fields": lambda call: [call["request"] | {"response": call["response"]}],
    "a line for each": lambda call: [call["request"], call["response"]],
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_call_is_found_however_its_logger_wraps_it(read, wrapper):
    assert histories(read(line for call in calls(run("a")) for line in WRAPPERS[wrapper](call))) == [run("a")]


def test_calls_are_joined_across_the_files_of_a_folder(tmp_path):
    for number, call in enumerate(calls(run("a"))):
        (tmp_path / f"{number}.json").write_text(json.dumps(call))
    (title := tmp_path / "title.json").write_text(json.dumps(calls(run("b", "Give it a title."))[0]))
    for paths in ([tmp_path], sorted(tmp_path.iterdir())):
        loaded = load(paths)
        assert histories(loaded.recordings) == [run("a")]
        assert [each.split(": ")[0] for each in loaded.skipped] == [str(title)]


def test_responses_that_the_provider_chained_are_joined_by_their_ids(read):
    task = {"type": "message", "role": "user", "content": "Refund order 1."}
    call = {"type": "function_call", "call_id": "c", "name": "refund", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "Paid."}
    reply = {"type": "message", "role": "assistant", "content": "Done."}
    requests = [{"model": "m", "input": task["content"]}, {"input": [output], "previous_response_id": "r0"}]
    (recording,) = read(
        {"request": request, "response": {"object": "response", "id": f"r{number}", "output": [item]}}
        for number, (request, item) in enumerate(zip(requests, (call, reply), strict=True))
    )
    assert recording.messages == [task, call, output, reply]
