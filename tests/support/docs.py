"""Runs the Python examples of a Markdown page against the scripted provider."""

import os
import re
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]

# These libraries would otherwise send traces or fetch tables from their makers.
OFFLINE = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


def examples(page):
    """The page's Python blocks, as {heading: code}. Those under one heading are joined, and keep their line numbers."""
    text, heading, found = (ROOT / page).read_text(encoding="utf-8"), "", {}
    for match in re.finditer(r"^#+ ([^\n]+)|^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        heading = match[1] or heading
        if match[2] == "python":
            code = found.get(heading, "")
            found[heading] = code + "\n" * (text.count("\n", 0, match.start(3)) - code.count("\n")) + match[3]
    return found


def run_examples(page, provider, folder, *, headings=None, names=None, settings=None):
    """Runs the blocks under `headings`, or all of them, in one namespace that starts with `names`, and returns it.

    Every SDK's default client reaches `provider`. Every planner gets `settings`, and a store in `folder`.
    """
    environment = OFFLINE | {
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "ANTHROPIC_BASE_URL": provider.url,
        "OPENAI_API_KEY": "none",
        "ANTHROPIC_API_KEY": "none",
        "GOOGLE_GEMINI_BASE_URL": provider.url,
        "GOOGLE_API_KEY": "none",
        "GOOGLE_GENAI_USE_VERTEXAI": "false",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": provider.url,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "none",
        "AWS_SECRET_ACCESS_KEY": "none",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "EVICT_STORE": f"sqlite:///{folder}/examples.db",
        **{f"EVICT_{name.upper()}": str(value) for name, value in (settings or {}).items()},
    }
    blocks, namespace = examples(page), dict(names or {})
    with mock.patch.dict(os.environ, environment):
        for heading in headings or blocks:
            exec(compile(blocks[heading], ROOT / page, "exec"), namespace)
    return namespace
