import re

import pytest

from eviction_planner.cli import demo
from support import references
from support.docs import ROOT, run_examples
from support.histories import tool, tool_loop, user
from support.provider import Reply, ScriptedProvider

PAGES = sorted(path.relative_to(ROOT).as_posix() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def test_the_generated_references_are_current():
    stale = [path.name for path, text in references.pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `make docs`"


@pytest.mark.parametrize("page", PAGES)
def test_every_link_inside_the_project_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.+)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readmes_example_makes_a_call_and_logs_it(tmp_path):
    with ScriptedProvider(lambda received: Reply("Done.")) as provider:
        found = run_examples("README.md", provider, tmp_path)
    with found["planner"] as planner:
        assert [call.reported for call in planner.store.calls("run-42")] == [True]


def test_the_librarys_examples_recover_from_an_overflow_and_get_the_history_back(tmp_path):
    history = [user("Audit the ledger."), *tool_loop("chat", 30)]
    names = {"messages": history, "tools": [tool("chat", "read")]}
    with ScriptedProvider(lambda received: Reply("Done."), window_tokens=4000) as provider:
        found = run_examples("docs/library.md", provider, tmp_path, names=names)
        run_examples("docs/recall.md", provider, tmp_path, names=found)
        assert run_examples("docs/formats.md", provider, tmp_path, names=found)["fit"].request["system"] == "Be brief."
        for page in ("docs/caching.md", "docs/models.md"):
            run_examples(page, provider, tmp_path)["planner"].close()
    found["planner"].close()
    assert len(provider.refused) == 1
    assert found["fit"].cut.trigger == "overflow"
    assert found["original"] == history


def test_the_worked_cut_shows_what_its_code_gives(tmp_path):
    with ScriptedProvider(lambda received: Reply("Done.")) as provider:
        found = run_examples("docs/architecture.md", provider, tmp_path)
    found["planner"].close()
    fit, page = found["fit"], (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    assert "\n".join(["```text", *demo.request_lines(fit.messages), "```"]) in page
    rows = (f"{event.item_id:<4} {event.action:<10} {event.score:.2f}  {event.rule}" for event in fit.cut.events)
    assert "\n".join(["```text", *rows, "```"]) in page
