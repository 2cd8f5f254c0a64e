"""What scoring does to a fresh process: the part that cannot be seen once LiteLLM has been imported."""

import json
import os
import subprocess
import sys

from support.provider import Raw
from support.scorer import TRICKLE, ScriptedScorer, plan

HOST = """
import atexit, gc, json, os, sys

gc.disable(), atexit.register(gc.freeze)  # collections over LiteLLM would take half the time
hosts, connecting = set(), set()
def only_loopback(event, arguments):
    if event == "socket.connect":
        connecting.add(os.getpid())
    if event == "socket.getaddrinfo":
        hosts.add(arguments[0])
        if arguments[0] != "127.0.0.1":
            raise OSError("This test has no network.")
sys.addaudithook(only_loopback)
environment = dict(os.environ)

from eviction_planner.core.scoring.session import score_inventory, start_deadline
from eviction_planner.schemas.plan import InventoryItem
from eviction_planner.schemas.settings import Settings

start_deadline(Settings())
early = sorted({"litellm", "jinja2", "jsonschema", "tenacity"} & sys.modules.keys())
items, strategies = [InventoryItem(item_id="a", content_summary="", tokens=1)], []
def strategy(settings):
    return score_inventory("run", None, settings, items, goal="", latest="", keep_tokens=1).scoring.strategy

for given in json.loads(sys.argv[1]):
    strategies.append(strategy(Settings(**given)))
    if len(strategies) == 1:
        if os.fork() == 0:
            os._exit(strategy(Settings(**given)) != "model" or os.getpid() not in connecting)
        assert os.wait()[1] == 0, "a forked child must score on a connection of its own"
changed = sorted(name for name, _ in os.environ.items() ^ environment.items())
print(json.dumps({"early": early, "hosts": sorted(hosts), "changed": changed, "strategies": strategies}))
"""


def without_usage(prompt):
    message = {"role": "assistant", "content": json.dumps(plan(prompt))}
    return Raw(200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


def test_scoring_is_lazy_private_and_silent_and_a_trickling_server_does_not_block_exit(tmp_path):
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LITELLM", "TIKTOKEN"))}
    with ScriptedScorer(500, without_usage, None, 500, None, then=TRICKLE) as server:
        runs = [server.settings(), server.settings("claude-sonnet-4-5")]
        runs.append(server.settings() | {"scorer_deadline_seconds": 0.3})
        command = [sys.executable, "-c", HOST, json.dumps(runs)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment, timeout=180)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "early": [],
        "hosts": ["127.0.0.1"],
        "changed": [],
        "strategies": ["model", "model", "oldest_first"],
    }
