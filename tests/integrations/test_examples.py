import importlib
import sys

import pytest

from support import audit
from support.docs import examples, run_examples

PAGE = "docs/integrations.md"
SET_UP, CALLBACK = "What they share", "LiteLLM proxy and router"
# The frameworks' own test files run them for sixty calls. For the rest, these examples are the agent.
PAGES = {"LiteLLM SDK": 60, **{f"The {name} client": 60 for name in ("openai", "anthropic", "google-genai", "boto3")}}


@pytest.mark.parametrize("heading", sorted(examples(PAGE).keys() - {SET_UP, CALLBACK}))
def test_each_example_finishes_an_audit_that_overflows_the_window(tmp_path, heading):
    names = {
        "read_page": audit.read_page,
        "read_page_schema": audit.PARAMETERS,
        "task": audit.task(pages=PAGES.get(heading, audit.SHORT_PAGES)),
    }
    with audit.provider() as provider:
        settings = {"context_limit": audit.WINDOW_TOKENS}
        found = run_examples(PAGE, provider, tmp_path, headings=[SET_UP, heading], names=names, settings=settings)
    with found["planner"] as planner:
        assert found["answer"] == audit.answer()
        audit.assert_well_run(provider, planner, *audit.task_ids(planner))


def test_the_proxys_example_defines_a_callback_that_litellm_accepts(tmp_path):
    from litellm.integrations.custom_logger import CustomLogger

    with audit.provider() as provider:
        callback = run_examples(PAGE, provider, tmp_path, headings=[CALLBACK])["callback"]
    with callback.planner:
        assert isinstance(callback, CustomLogger)


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("langchain", "langchain", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
    ],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, module, package, extra):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"eviction_planner.integrations.{module}", raising=False)
    with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]'"):
        importlib.import_module(f"eviction_planner.integrations.{module}")
