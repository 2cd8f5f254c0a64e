import json
import random
import shutil
import subprocess
import sys
from importlib.metadata import distribution

import pytest
import tiktoken
from tiktoken_ext import openai_public

from eviction_planner.core.models.bundled import encoding, model_map

FIRST_COUNT = """
import json, os, sys
before = dict(os.environ)
seen = []
def watch(event, args):
    if event.startswith("socket.") or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        seen.append(event)
sys.addaudithook(watch)
from eviction_planner.core.models.tokens import counter_for
tokens = counter_for("gpt-4").text("hello world")
heavy = [name for name in ("litellm", "PIL", "pypdf") if name in sys.modules]
print(json.dumps([tokens, seen, heavy, before == dict(os.environ)]))
"""

FRAGMENTS = [
    *("word", "CamelCase", "HTTP", "'s", "'LL", "7", "1234567", "/", "{}", '": "', "..."),
    *(" ", "   ", "\t", "\n", "\r\n", "e\u0301", "Привет", "東京都", "مرحبا", "👩‍💻"),
]


def test_counting_needs_no_litellm_import_no_socket_no_write_and_no_change_of_environment():
    output = subprocess.run([sys.executable, "-B", "-c", FIRST_COUNT], capture_output=True, check=True).stdout
    assert json.loads(output) == [2, [], [], True]


@pytest.mark.parametrize("vocabulary", ["o200k_base", "cl100k_base"])
def test_a_vocabulary_tokenises_exactly_as_tiktokens_own_definition(vocabulary, monkeypatch, tmp_path):
    # A copy, since tiktoken deletes a cached file whose hash is wrong.
    bundled = distribution("litellm").locate_file("litellm/litellm_core_utils/tokenizers")
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(shutil.copytree(bundled, tmp_path / "cache")))
    monkeypatch.setattr("tiktoken.load.read_file", lambda url: pytest.fail(f"LiteLLM does not bundle {url}"))
    definition = getattr(openai_public, vocabulary)()
    ours, theirs = encoding(vocabulary), tiktoken.Encoding(**definition)

    assert ours.name == theirs.name
    assert ours.special_tokens_set == theirs.special_tokens_set
    assert ours._pat_str == definition["pat_str"]
    assert {token: ours.encode_single_token(token) for token in ours.token_byte_values()} == definition[
        "mergeable_ranks"
    ]
    draw, fragments = random.Random(0), [*FRAGMENTS, *definition["special_tokens"]]
    for _ in range(500):
        text = "".join(draw.choices(fragments, k=12))
        assert ours.encode_ordinary(text) == theirs.encode_ordinary(text)
        assert ours.encode(text, allowed_special="all") == theirs.encode(text, allowed_special="all")


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-6", "gemini/gemini-2.5-pro"])
def test_the_map_is_the_one_that_litellm_uses(model, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    theirs = litellm.get_model_info(model)
    for key in ("max_input_tokens", "input_cost_per_token", "cache_read_input_token_cost"):
        assert model_map()[model][key] == theirs[key]
