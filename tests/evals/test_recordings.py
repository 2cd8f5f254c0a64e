import gzip
import json
import re
from compression import zstd

import pytest

from eviction_planner.evals.recordings.loading import load, read_file
from eviction_planner.schemas.errors import InvalidHistory
from support import validity

TASK = {"role": "user", "content": "List the files."}
REPLY = {"role": "assistant", "content": "There are two."}
CALL = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
USE = {"type": "tool_use", "id": "c1", "name": "ls", "input": {}}
FUNCTION_CALL = {"type": "function_call", "call_id": "c1", "name": "ls", "arguments": "{}"}
FUNCTION_OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "a.txt"}
CHAT = [TASK, {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c1", "content": "a.txt"}]


def result(call_id):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "a.txt"}


def line(kind, content, reply_id=None, **fields):
    return {"type": kind, "message": {"role": kind, "content": content, "id": reply_id}, **fields}


def atif(*steps):
    return {"schema_version": "ATIF-v1.6", "steps": [{"source": "user", "message": "List the files."}, *steps]}


def atif_call(call_id):
    return {"tool_call_id": call_id, "function_name": "ls", "arguments": {}}


ONE_RUN_IN_EACH_FORM = {
    "a bare list": ("chat", [*CHAT, REPLY]),
    "an Anthropic request": (
        "anthropic",
        {
            "messages": [
                TASK,
                {"role": "assistant", "content": [USE]},
                {"role": "user", "content": [result("c1")]},
                REPLY,
            ]
        },
    ),
    "a Responses request": ("responses", {"input": [TASK, FUNCTION_CALL, FUNCTION_OUTPUT, REPLY]}),
    "a rollout": (
        "responses",
        {
            "responses_create_params": {"input": "List the files."},
            "response": {"output": [FUNCTION_CALL, FUNCTION_OUTPUT, REPLY]},
        },
    ),
    "ATIF": (
        "chat",
        atif(
            {"source": "agent", "tool_calls": [atif_call("c1")], "observation": {"results": [{"content": "a.txt"}]}},
            {"source": "agent", "message": "There are two."},
        ),
    ),
    "SWE-agent": (
        "chat",
        {
            "trajectory": [],
            "history": [*CHAT[:2], {"role": "tool", "content": "a.txt", "tool_call_ids": ["c1"]}, REPLY],
        },
    ),
    "mini-swe-agent": (
        "chat",
        {"trajectory_format": "mini-swe-agent-1.1", "messages": [*CHAT, REPLY | {"extra": {}}, {"role": "exit"}]},
    ),
    "a Claude Code transcript": (
        "anthropic",
        [
            {"type": "summary", "summary": "Files"},
            line("user", "List the files."),
            line("assistant", [USE], "r1"),
            line("user", [result("c1")]),
            line("assistant", [{"type": "text", "text": "There are two."}], "r2"),
        ],
    ),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(document):
        (tmp_path / "run.json").write_text(json.dumps(document))
        (recording,) = read_file(tmp_path / "run.json")
        return recording

    return write_and_read


@pytest.mark.parametrize("form", ONE_RUN_IN_EACH_FORM)
def test_the_same_run_is_read_from_every_form(read, form):
    format, document = ONE_RUN_IN_EACH_FORM[form]
    recording = read(document)
    assert (recording.format, recording.call_positions, recording.notes) == (format, [1, 3], ())
    task, call, answer, reply = recording.read
    assert (task.text, call.calls[0].name) == ("List the files.", "ls")
    assert (answer.results[0].call_id, answer.results[0].text, reply.text) == ("c1", "a.txt", "There are two.")


def test_only_fields_that_shape_the_prompt_are_replayed_and_old_markers_are_not(read):
    marked = {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]}
    recording = read({"model": "old", "max_tokens": 64_000, "system": "Be brief.", "messages": [marked, REPLY]})
    assert recording.fields == {"system": "Be brief."}
    assert recording.messages[0]["content"] == [{"type": "text", "text": "Hi"}]


def test_atif_results_find_their_calls_and_a_step_without_calls_is_answered_by_the_user(read):
    results = [{"source_call_id": "c2", "content": "second"}, {"source_call_id": "c1", "content": "first"}]
    recording = read(
        atif(
            {
                "source": "agent",
                "tool_calls": [*map(atif_call, ("c1", "c2", "c3"))],
                "observation": {"results": results},
            },
            {"source": "agent", "message": "oops", "observation": {"results": [{"content": "Not valid JSON."}]}},
            {"source": "system", "message": [{"type": "text", "text": "Restarted."}, {"type": "image"}]},
        )
    )
    heard = [(message["role"], message["content"]) for message in recording.messages[2:]]
    assert heard[:3] == [("tool", "first"), ("tool", "second"), ("tool", "")]
    assert heard[4:] == [("user", "Not valid JSON."), ("user", "Restarted.")]
    assert "images" in recording.notes[0]


def test_a_claude_code_stream_is_joined_into_valid_turns_and_says_what_it_left_out(read):
    recording = read(
        [
            {"type": "system", "subtype": "init"},
            line("assistant", [USE], "r1", uuid="u1"),
            line("assistant", [USE], "r1", uuid="u1"),
            line("user", [result("c1")]),
            line("assistant", [USE | {"id": "c2"}], "r1"),
            line("assistant", "a sub-agent at work", "r9", parent_tool_use_id="c2"),
            line("user", "Please hurry."),
            line("user", [result("c2")]),
            line("user", "A summary of the above.", isCompactSummary=True),
        ]
    )
    assert validity.problems("anthropic", {"messages": recording.messages}, "claude-sonnet-4-5") == []
    assert [len(message.calls) + len(message.results) for message in recording.read] == [0, 2, 2]
    assert [word in note for word, note in zip(("sub-agents", "summaries", "task"), recording.notes, strict=True)] == [
        True
    ] * 3


def test_a_folder_is_read_at_any_depth_and_the_files_passed_over_are_told_of(tmp_path):
    (tmp_path / "team").mkdir()
    two_runs = "\n".join([json.dumps({"messages": [TASK, REPLY]})] * 2)
    (tmp_path / "team" / "runs.jsonl.gz").write_bytes(gzip.compress(two_runs.encode()))
    (tmp_path / "index.json").write_text('{"version": 1}')
    (tmp_path / "README.txt").write_text("Runs.")
    (tmp_path / "team" / "._runs.jsonl.gz").write_bytes(b"\0\5\x16\7")
    loaded = load([tmp_path])
    assert [(each.source, each.name[-10:]) for each in loaded.recordings] == [
        ("team", "jsonl.gz#1"),
        ("team", "jsonl.gz#2"),
    ]
    assert [skipped.split(": ")[0] for skipped in loaded.skipped] == [
        f"{tmp_path / 'README.txt'} and 1 more",
        str(tmp_path / "index.json"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"messages": [', "not JSON"),
        (json.dumps([TASK, {"role": "robot"}]), r"messages\[1\] has the role 'robot'"),
        (json.dumps([TASK, 7]), r"messages\[1\] is not an object"),
        (json.dumps(atif({"message": "from nobody"})), "lacks the field 'source'"),
        (json.dumps(atif({"source": "Agent"})), "the source 'Agent'"),
        (json.dumps(atif("a step")), "wrong type"),
        (json.dumps([CHAT[2], TASK, REPLY]), r"messages\[0\] holds a result for 'c1'"),
        (json.dumps([line("user", [result("c1")]), line("assistant", "Yes.")]), "holds a result for 'c1'"),
        (json.dumps({"input": [FUNCTION_OUTPUT], "previous_response_id": "resp_1"}), "Log the responses too"),
        (json.dumps({"messages": [TASK], "questions": [{"question": "Why?"}]}), "answer: Field required"),
    ],
)
def test_a_damaged_file_is_named_and_passed_over_in_a_folder_and_is_an_error_when_asked_for(tmp_path, text, cause):
    (tmp_path / "good.json").write_text(json.dumps([TASK, REPLY]))
    (tmp_path / "damaged.json").write_text(text)
    loaded = load([tmp_path])
    assert [each.name for each in loaded.recordings] == [str(tmp_path / "good.json")]
    assert re.search(rf"damaged\.json.*{cause}", *loaded.skipped)
    with pytest.raises(InvalidHistory, match=rf"damaged\.json.*{cause}"):
        load([tmp_path / "damaged.json"])


def test_a_damaged_entry_does_not_stop_the_other_runs_of_its_file(tmp_path):
    entries = [{"messages": [TASK, {"role": "robot"}]}, {"messages": [TASK, REPLY]}, {"score": 1}]
    (file := tmp_path / "runs.jsonl.zst").write_bytes(zstd.compress("\n".join(map(json.dumps, entries)).encode()))
    loaded = load([tmp_path])
    assert [each.messages for each in loaded.recordings] == [[TASK, REPLY]]
    assert re.match(rf"{file}, entry 1: .*'robot'.* 1 more", *loaded.skipped)


def test_a_path_that_was_asked_for_must_hold_a_run(tmp_path):
    (tmp_path / "unanswered.json").write_text(json.dumps([TASK]))
    with pytest.raises(InvalidHistory, match="no call to replay"):
        load([tmp_path / "unanswered.json"])
    with pytest.raises(InvalidHistory, match="holds no recording"):
        load([tmp_path])


def test_turns_that_were_rewound_in_a_transcript_are_left_out(tmp_path):
    parents = {"task": None, "plan": "task", "old": "plan", "lost": "old", "older": "lost", "gone": "older"}
    parents |= {"new": "plan", "done": "new"}
    lines = [
        {"type": ("user", "assistant")[number % 2], "uuid": text, "parentUuid": parent, "message": {"content": text}}
        for number, (text, parent) in enumerate(parents.items())
    ]
    (file := tmp_path / "session.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (recording,) = load([file]).recordings
    assert [message["content"][0]["text"] for message in recording.messages] == ["task", "plan", "new", "done"]
