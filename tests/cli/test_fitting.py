import gzip
import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from eviction_planner.cli import demo
from eviction_planner.cli.main import app
from eviction_planner.cli.options import settings_from
from eviction_planner.schemas.settings import Settings
from support.histories import ODD_TEXTS, tool_loop, user
from support.scorer import ScriptedScorer

HISTORY = [user(f"Audit the ledger. {ODD_TEXTS[0]}"), *tool_loop("chat", 20)]
WINDOW = ["--model", "gpt-4o", "--context-limit", "3000"]
TEXT = json.dumps(HISTORY, ensure_ascii=False)


def evict(*arguments, input=None):
    result = CliRunner().invoke(app, [*map(str, arguments)], input=input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def evict_process(*arguments, **options):
    command = [sys.executable, "-c", "from eviction_planner.cli.main import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, check=False, **options)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        gzip.compress(TEXT.encode()),
        json.dumps({"messages": HISTORY, "task_id": 7, "format": "other"}).encode(),
        json.dumps({"input": HISTORY}).encode(),
        "\r\n\r\n".join(map(json.dumps, HISTORY)).encode(),
        json.dumps({"trajectory_format": "mini-swe-agent-1", "messages": [*HISTORY, {"role": "exit"}]}).encode(),
    ],
    ids=["list", "bom", "utf-16", "gzip", "messages", "input", "json-lines", "trajectory"],
)
def test_fit_reads_a_history_however_it_was_saved(tmp_path, data):
    (tmp_path / "run.json").write_bytes(data)
    from_file, from_pipe = evict("fit", tmp_path / "run.json", *WINDOW), evict("fit", "-", *WINDOW, input=TEXT)
    printed = json.loads(from_file.stdout)
    assert printed["messages"] == json.loads(from_pipe.stdout)["messages"]
    assert printed["messages"][0] == HISTORY[0]
    assert printed["tokens"] < 2400
    assert "Cut 1 of task run" in from_file.stderr


def test_fit_reads_claude_codes_lines_as_the_turns_that_they_hold():
    turns = tool_loop("anthropic", 2)
    lines = [{"type": "system", "subtype": "init"}, *({"type": turn["role"], "message": turn} for turn in turns)]
    result = evict("fit", "-", *WINDOW, input="\n".join(map(json.dumps, lines)))
    printed = json.loads(result.stdout)
    assert (printed["format"], printed["messages"][1:]) == ("anthropic", turns)
    assert printed["request"] == {"model": "gpt-4o"}
    assert "does not hold the task" in result.stderr


def test_fit_says_when_an_earlier_cut_of_the_task_still_holds():
    evict("fit", "-", *WINDOW, input=TEXT)
    assert "Cut 1 of this task still holds" in evict("fit", "-", "--model", "gpt-4o", input=TEXT).stderr
    afresh = evict("fit", "-", "--model", "gpt-4o", "--task-id", "other", input=TEXT)
    assert json.loads(afresh.stdout)["messages"] == HISTORY


def test_fit_takes_pins_and_any_setting():
    result = evict("fit", "-", *WINDOW, "--pin", 4, "--set", "low-watermark=0.2", input=TEXT)
    printed = json.loads(result.stdout)
    assert HISTORY[4] in printed["messages"]
    assert printed["tokens"] < 900


def test_fit_asks_for_the_flag_when_nothing_names_the_model():
    assert "--model" in CliRunner().invoke(app, ["fit", "-"], input=TEXT).stderr
    assert json.loads(evict("fit", "-", "--set", "model=gpt-5", input=TEXT).stdout)["request"]["model"] == "gpt-5"


@pytest.mark.parametrize("name", ["pin_tools", "allowed_hosts"])
@pytest.mark.parametrize("text", ["one, two", '["one", "two"]'])
def test_a_list_of_names_can_be_a_flag_or_a_variable(monkeypatch, name, text):
    assert getattr(Settings.load(**settings_from(None, [f"{name}={text}"])), name) == ("one", "two")
    monkeypatch.setenv(f"EVICT_{name.upper()}", text)
    assert getattr(Settings.load(), name) == ("one", "two")


def test_continue_prints_the_payload():
    payload = json.loads(evict("continue", "-", *WINDOW, "--max-output-tokens", 1000, input=TEXT).stdout)
    assert payload["preserved_elements"][0]["content"] == HISTORY[0]["content"]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"[{]", "line 1 column 3"),
        (b"", "is empty"),
        (b'[{"type": "human"}]', "standard input: not a recording. Expected a list"),
        (b"[" * 10**5, "too deeply"),
        (json.dumps({"messages": HISTORY}).encode() * 2, "holds 2 runs"),
    ],
    ids=["broken", "empty", "other", "deep", "several"],
)
def test_bad_input_gets_one_line_and_no_traceback(data, complaint):
    result = evict_process("fit", "-", *WINDOW, input=data)
    [line] = result.stderr.decode().splitlines()
    assert (result.returncode, result.stdout) == (1, b"")
    assert complaint in line


def test_a_character_that_the_locale_lacks_is_printed_as_an_escape():
    evict("fit", "-", *WINDOW, "--task-id", "監査", input=TEXT)
    result = evict_process("log", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (result.returncode, result.stderr) == (0, b"")
    assert rb"of task \u76e3\u67fb" in result.stdout


def test_help_loads_none_of_the_heavy_libraries():
    code = "import sys, eviction_planner.cli.main; print({'pydantic', 'sqlalchemy', 'litellm'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_demo_shows_a_request_and_audit_rows_on_one_screen_and_says_which_scorer_ran(capsys, monkeypatch):
    demo.main()
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("holds a lock", "eviction_events", "(local scores)", "chain verifies"))
    assert len(shown.splitlines()) <= 36
    assert max(map(len, shown.splitlines())) <= 100
    with ScriptedScorer() as scorer:
        for name, value in scorer.settings().items():
            monkeypatch.setenv(f"EVICT_{name.upper()}", value)
        demo.main()
    assert "(model scores)" in capsys.readouterr().out
