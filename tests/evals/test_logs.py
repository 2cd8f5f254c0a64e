"""The logs of real programs, each against what the provider received. logs/README.md says how they were made."""

import functools
import gzip
import json
from pathlib import Path

import pytest

from eviction_planner.core.formats.documents import read_json
from eviction_planner.evals.evaluation import Share, evaluate
from eviction_planner.evals.recordings.loading import load
from eviction_planner.evals.recordings.recording import LACKS_PROMPT
from eviction_planner.schemas.errors import InvalidHistory
from eviction_planner.schemas.settings import Settings

LOGS = Path(__file__).parent / "logs"
SAMPLES = sorted(
    each.name for each in LOGS.glob("*.gz") if "requests" not in each.name and "compacted" not in each.name
)


def requests_of(name):
    return LOGS / f"{name.partition('-')[0]}-requests.jsonl.gz"


def figures(path, prompt_from=None):
    (recording,) = load([path], prompt_from).recordings
    return evaluate([recording], Settings(), [Share(0.5)]).summary


@functools.cache
def true_figures(path):
    rows = figures(path)
    assert (rows[0].tally.calls, rows[0].tally.needs) == (8, 3)
    assert all(row.tally.cuts for row in rows[:-1])
    return rows


def entries(name):
    return read_json(LOGS / f"{name}.jsonl.gz")


@pytest.fixture
def write(tmp_path):
    def to_file(lines):
        (file := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return file

    return to_file


@pytest.mark.parametrize("name", SAMPLES)
def test_every_kind_of_log_gives_the_figures_of_the_requests_that_were_sent(name):
    lacks_prompt = LACKS_PROMPT in load([LOGS / name]).recordings[0].notes
    assert lacks_prompt == any(word in name for word in ("chat-lang", "session"))
    assert figures(LOGS / name, requests_of(name) if lacks_prompt else None) == true_figures(requests_of(name))


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "codex", "gemini"])
def test_requests_without_their_responses_give_the_same_bill(write, name):
    rows = figures(write(entry["request"] for entry in entries(f"{name}-requests")))
    for row, true in zip(rows, true_figures(requests_of(name)), strict=True):
        assert (row.tally.calls, row.tally.cost_usd) == (true.tally.calls, true.tally.cost_usd)


def test_a_folder_of_every_kind_holds_one_whole_run_for_each_file():
    recordings = load([LOGS]).recordings
    assert [each.name for each in recordings] == sorted(map(str, LOGS.glob("*.gz")))
    assert {len(each.call_positions) for each in recordings} == {8}


def actions(recording):
    return [(each.text if each.role == "assistant" else each.role, len(each.calls)) for each in recording.read]


@pytest.mark.parametrize("program", ["codex", "gemini"])
def test_a_session_that_its_program_summarised_is_replayed_whole(program):
    (compacted,) = load([LOGS / f"compacted-{program}.jsonl.gz"]).recordings
    (whole,) = load([LOGS / f"{program}-session.jsonl.gz"]).recordings
    assert actions(compacted) == actions(whole)
    assert "summaries" in compacted.notes[-1]


def test_turns_that_were_taken_back_are_left_out_of_a_session(write):
    rolled_back = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    second_turn = next(line for line in entries("gemini-session") if "Check 16" in str(line))
    for name, line in (("codex", rolled_back), ("gemini", {"$rewindTo": second_turn["id"]})):
        (recording,) = load([write([*entries(f"{name}-session"), line])]).recordings
        assert recording.read[-1].text == "Orders 13 to 15 were lost in transit."


def test_a_codex_call_that_was_killed_gets_the_result_that_codex_gives_it(write):
    lines = [line for line in entries("codex-session") if "No such file" not in str(line)]
    (recording,) = load([write(lines)]).recordings
    assert [result.call_id for each in recording.read for result in each.results if result.text == "aborted"] == [
        "call_20"
    ]


def test_a_gemini_session_in_one_object_with_results_only_beside_their_calls(write):
    header, *lines = entries("gemini-session")
    records = {line["id"]: line for line in lines if "id" in line and "functionResponse" not in str(line["content"])}
    notices = [{"id": "i", "type": "info", "content": "Saved."}, {"id": "h", "type": "user", "content": "/stats model"}]
    (recording,) = load([write([header | {"messages": [*records.values(), *notices]}])]).recordings
    assert recording.messages == load([LOGS / "gemini-session.jsonl.gz"]).recordings[0].messages


def spans_of(name):
    exports = entries(name)
    exports = exports if isinstance(exports, list) else [exports]
    resources = [resource for export in exports for resource in export["resourceSpans"]]
    return [span for resource in resources for scope in resource["scopeSpans"] for span in scope["spans"]]


def exported(spans, without=()):
    kept = [span | {"attributes": [a for a in span["attributes"] if a["key"] not in without]} for span in spans]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": kept}]}]}]


@pytest.mark.parametrize("name", ["chat-openinference", "anthropic-openinference", "chat-openinference-langchain"])
def test_openinference_spans_are_read_from_their_messages_when_they_have_no_bodies(write, name):
    log = write(exported(spans_of(name), without=("input.value", "output.value")))
    assert figures(log) == true_figures(requests_of(name))


@pytest.mark.parametrize("api", ["chat", "anthropic", "responses"])
def test_a_reply_that_left_no_body_is_read_from_the_spans_messages(write, api):
    log = write(exported(spans_of(f"{api}-openinference"), without=("output.value",)))
    assert load([log]).recordings[0].read[-1].text == "I refunded PAY-87678, and not PAY-87955."


def test_a_call_that_two_instrumentations_recorded_counts_once_and_a_failed_one_not_at_all(write):
    spans = spans_of("chat-genai")
    times = [{name: span[name] for name in ("startTimeUnixNano", "endTimeUnixNano")} for span in spans]
    twins = [span | time for span, time in zip(spans_of("chat-openinference"), times, strict=True)]
    failed = spans[3] | {"status": {"code": 2}, "startTimeUnixNano": "1", "endTimeUnixNano": "2"}
    (recording,) = load([write(exported([*twins, failed, *spans]))]).recordings
    assert (len(recording.call_positions), recording.notes) == (8, ())


def test_one_damaged_span_is_named_and_the_run_is_read_from_the_others(write):
    spans = spans_of("chat-genai")
    spans[3] = json.loads(json.dumps(spans[3]).replace('"parts"', '"pieces"'))
    loaded = load([write(exported(spans))])
    assert "span 4: it lacks the field 'parts'" in loaded.skipped[0]
    assert [each.messages for each in loaded.recordings] == [
        load([LOGS / "chat-genai.jsonl.gz"]).recordings[0].messages
    ]


def test_genai_events_are_read_like_spans(write):
    records = [
        {"timeUnixNano": span["endTimeUnixNano"], "attributes": span["attributes"]} for span in spans_of("chat-genai")
    ]
    log = write([{"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}])
    assert figures(log) == true_figures(requests_of("chat"))


def test_spans_that_lack_their_messages_name_the_setting(write, tmp_path):
    with pytest.raises(InvalidHistory, match="CAPTURE_MESSAGE_CONTENT"):
        load([write(exported(spans_of("chat-genai"), without=("gen_ai.input.messages",)))])
    clipped = load([write(exported(spans_of("chat-openinference-clipped"), without=("input.value",)))])
    assert "OTEL_ATTRIBUTE_COUNT_LIMIT" in clipped.skipped[0]
    text = gzip.decompress((LOGS / "chat-openllmetry.jsonl.gz").read_bytes()).decode()
    (tmp_path / "short.jsonl").write_text(text.replace('}]}]"', '"'))
    with pytest.raises(InvalidHistory, match="OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"):
        load([tmp_path / "short.jsonl"])


def test_a_prompt_is_taken_only_from_a_request_that_has_one_in_a_fitting_format():
    with pytest.raises(InvalidHistory, match="gemini format"):
        load([LOGS / "gemini-session.jsonl.gz"], requests_of("codex"))
    with pytest.raises(InvalidHistory, match="no tools and no system prompt"):
        load([LOGS / "gemini-session.jsonl.gz"], LOGS / "compacted-gemini.jsonl.gz")
