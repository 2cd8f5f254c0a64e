import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from eviction_planner import Planner
from eviction_planner.cli.main import app
from support.harness import fit_each_call
from support.scorer import ScriptedScorer

HOSTILE = "<img src=x onerror=alert(1)> [bold]{{ 7 * 7 }} \x1b[31m \ud83d"


def evict(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def run_file(tmp_path, forgetful_run):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(forgetful_run.messages))
    return path


def test_the_table_has_a_row_for_each_policy_and_misses_are_tied_to_cuts(run_file):
    result = evict("eval", run_file, "--share", 0.25)
    assert result.exit_code == 0
    for expected in ("25% fits", "planner", "oldest first", "mask results", "trim each call", "never evict"):
        assert expected in result.stdout
    assert "call 21: 'INV-0" in result.stdout
    assert ", score 0." in result.stdout


def test_settings_reach_the_replay_from_a_file_and_from_flags(run_file, tmp_path):
    (tmp_path / "evict.toml").write_text("context_limit = 3000\nlow_watermark = 0.2")

    def planner_row(*flags):
        return json.loads(evict("eval", run_file, "--json", "--config", tmp_path / "evict.toml", *flags).stdout)[
            "summary"
        ][0]

    deep, shallow = planner_row(), planner_row("--set", "low_watermark=0.8")
    assert (deep["budget"], deep["policy"]) == ("3,000 tokens", "planner")
    assert deep["tally"]["cuts"] < shallow["tally"]["cuts"]


@pytest.mark.parametrize(
    ("flags", "exit_code", "said"),
    [
        (["--max-broken", 1, "--max-cost", 9, "--min-cache-read", 0.01], 0, ""),
        (["--max-cost", 0.01], 3, "above 0.01"),
        (["--min-cache-read", 0.99], 3, "below 0.99"),
        (["--min-answered", 0.5], 3, "could not be measured"),
    ],
)
def test_a_threshold_that_is_not_met_fails_the_command(run_file, flags, exit_code, said):
    result = evict("eval", run_file, "--share", 0.9, *flags)
    assert result.exit_code == exit_code
    assert said in result.stderr


def test_a_stored_task_can_be_exported_and_replayed(forgetful_run, sqlite_url, tmp_path):
    with Planner("gpt-5", context_limit=5_000, store=sqlite_url) as planner:
        fit_each_call(planner, forgetful_run.messages)
    (tmp_path / "task.json").write_text(evict("export", "task", "--store", sqlite_url).stdout)
    report = json.loads(evict("eval", tmp_path / "task.json", "--share", 0.5, "--json").stdout)
    assert report["summary"][0]["tally"]["cuts"] > 0


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_page_has_charts_loads_nothing_and_shows_a_runs_text_as_text(run_file, tmp_path):
    run_file.write_text(json.dumps({"messages": json.loads(run_file.read_text()), "notes": [HOSTILE]}))
    result = evict("eval", run_file, "--share", 0.25, "--max-broken", 0, "--html", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert page.tags.count("figure") == 4
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    for shown in (page.text, result.stdout):
        assert r"<img src=x onerror=alert(1)> [bold]{{ 7 * 7 }} \x1b[31m \ud83d" in shown
    assert "Threshold not met" in page.text
    assert "INV-0" in page.text


def test_the_page_opens_with_a_conclusion_and_has_the_counts_and_a_view_of_each_run(run_file, tmp_path):
    (other := tmp_path / "other.json").write_text(json.dumps(json.loads(run_file.read_text())[:21]))
    result = evict("eval", run_file, other, "--share", 0.25, "--json", "--html", tmp_path / "report.html")
    tally = json.loads(result.stdout)["summary"][0]["tally"]
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    counts = f"{tally['broken_calls']} of {tally['pressed_calls']}"
    assert page.text.index(f"the planner broke {counts} calls") < page.text.index("at a glance")
    assert f"{tally['broken_share']:.1%}{counts}" in page.text
    assert page.tags.count("details") == 2


def test_where_no_run_reached_the_mark_nothing_is_claimed_and_a_threshold_fails(run_file, tmp_path):
    result = evict("eval", run_file, "--context-limit", 10**5, "--max-broken", 0.1, "--html", tmp_path / "report.html")
    assert (result.exit_code, "could not be measured" in result.stderr) == (3, True)
    text = " ".join(Page((tmp_path / "report.html").read_text(encoding="utf-8")).text.split())
    assert "Broken calls - " in text
    assert "says nothing about eviction" in text


def test_a_scorer_that_failed_at_every_cut_is_not_said_to_have_scored(run_file):
    with ScriptedScorer(then="not JSON") as scorer:
        pairs = [part for name, value in scorer.settings().items() for part in ("--set", f"{name}={value}")]
        said = evict("eval", run_file, "--share", 0.75, *pairs).stdout
    assert "failed at every cut" in said
    assert "Scored by" not in said


def test_the_page_is_written_although_the_reader_of_the_output_has_gone(run_file, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-c", "from eviction_planner.cli.main import main; main()", "eval", run_file]
    subprocess.run([*command, "--share", "0.9", "--html", tmp_path / "report.html"], stdout=writing, check=False)
    os.close(writing)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").endswith("</html>")


def test_advice_is_given_for_each_model(run_file):
    said = evict("advise", run_file, "--model", "gpt-5", "--model", "gpt-4").stdout
    wide, narrow = said.split("gpt-4: a window of 8,192 tokens")
    assert "evict nothing" in wide
    assert "Advice: evict, with low_watermark=" in narrow
