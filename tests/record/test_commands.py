"""`evict show`, and whole runs from the store for `export`, `eval` and `advise`."""

import json
import re

import pytest

from eviction_planner import NotFound
from eviction_planner.evals.recordings.loading import load
from eviction_planner.evals.recordings.stored import load_stored
from support.harness import fit_each_call
from support.histories import FORMATS, talk, tool, tool_loop, user

TOOLS = [tool("chat", "read")]
HISTORY = [user("Audit the ledger."), *tool_loop("chat", 16)]


def test_show_prints_the_request_and_lists_the_calls(planner, evict):
    fits = fit_each_call(planner, HISTORY, tools=TOOLS, temperature=0)
    assert fits[-1].receipt.cut_id
    for number in (1, len(fits)):
        printed = evict("show", "task", "--call", number)
        assert (printed.stdout, printed.stderr) == (json.dumps(fits[number - 1].request) + "\n", "")
    assert [each["step"] for each in json.loads(evict("show", "task", "--json").stdout)] == [*range(1, 18)]
    planner.purge("task")
    with pytest.raises(NotFound, match="was purged"):
        evict("show", "task", "--call", 1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("keeps_ours", [False, True])
def test_export_is_the_whole_run_as_it_would_have_been_with_no_cut(planner, evict, format, keeps_ours):
    original, history = [user("Audit the ledger.")], [user("Audit the ledger.")]
    for number in range(24):
        added = tool_loop(format, 1, start=number)
        fit = planner.fit(history, task_id="task", format=format)
        history, original = [*(fit.messages if keeps_ours else history), *added], original + added
    planner.fit(history, task_id="task", format=format)
    assert len(planner.store.cuts()) > 1
    field = "input" if format == "responses" else "messages"
    assert json.loads(evict("export", "task").stdout) == {"model": "gpt-4o", field: original, "is_open": True}


def test_retries_side_calls_and_masked_results_leave_one_run(planner):
    for end in range(1, 12, 2):
        masked = [each | {"content": "[masked]"} if each["role"] == "tool" else each for each in HISTORY[: end - 1]]
        for history in ([*masked, HISTORY[end - 1]], [*masked, HISTORY[end - 1]], [user("Write a title.")]):
            planner.fit(history, task_id="task")
    assert [run.messages for run in load_stored(planner.store, ["task"]).recordings] == [HISTORY[:11]]


def test_a_history_that_the_harness_compacted_is_a_second_run(planner, evict, tmp_path):
    second = [user("Go on from this summary."), *tool_loop("chat", 2, start=50)]
    for history in (HISTORY[:5], second):
        fit_each_call(planner, history)
    (path := tmp_path / "runs.jsonl").write_text(evict("export", "task").stdout)
    assert [(each.messages, each.is_open) for each in load([path]).recordings] == [(HISTORY[:5], True), (second, True)]


def test_a_cut_after_recording_was_switched_off_is_exported_too(start, evict):
    fit_each_call(start(), HISTORY[:5])
    start(record=False).fit(HISTORY, task_id="task")
    assert json.loads(evict("export", "task").stdout)["messages"] == HISTORY


def test_eval_and_advise_give_the_same_figures_from_the_store_a_log_and_the_export(planner, evict, tmp_path):
    history = [*HISTORY[:13], *talk("chat", "end", "Done.", "And tool2x3?"), *tool_loop("chat", 4, start=20)]
    ends = [end for end, each in enumerate(history) if each["role"] == "assistant"]
    requests = [{"messages": history[:end], "tools": TOOLS} for end in ends]
    for request in requests:
        planner.fit(**request, task_id="run-1")
    planner.fit(HISTORY[:3], task_id="other")
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, requests)))
    (export := tmp_path / "export.json").write_text(evict("export", "run-1").stdout)
    sources = [((log,), False), ((export,), False), (("--task", "run-*"), True)]

    def figures(command, *options):
        printed = (evict(command, *source, "--model", "gpt-4o", *options, store=store) for source, store in sources)
        return [json.loads(each.stdout) for each in printed]

    from_log, *others = (each["summary"] for each in figures("eval", "--share", 0.5, "--json"))
    assert others == [from_log] * 2
    assert from_log[0]["tally"]["calls"] == len(requests)
    from_log, *others = (re.sub(r"'recording': '.*?'", "", str(each)) for each in figures("advise", "--json"))
    assert others == [from_log] * 2


def test_a_task_that_is_not_recorded_is_named(planner, evict):
    planner.fit(HISTORY[:3], task_id="run-1~team")
    with pytest.raises(NotFound, match="Did you mean 'run-1~team'"):
        evict("eval", "--task", "run-1", "--model", "gpt-4o")
