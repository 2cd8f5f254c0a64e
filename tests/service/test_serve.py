"""`evict serve` as a process."""

import os
import socket
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from eviction_planner.cli.main import app
from eviction_planner.evals.benchmarks.proxy import evict_serve
from support.service import PATHS, long_history, request


def test_it_serves_with_no_model_and_no_tokens_and_logs_no_credential(provider, sqlite_url):
    arguments = ("--upstream", provider.url, "--store", sqlite_url, "--context-limit", "4000", "--review")
    with evict_serve(*arguments) as served, httpx.Client(base_url=served.url, verify=False) as http:
        greeting = served.log.read_text()
        call = {"json": request("chat", long_history()), "headers": {"authorization": "Bearer provider-key"}}
        pending = http.post(f"{PATHS['chat']}?key=query-key", **call).json()["error"]
        assert pending["review_url"].startswith(served.url)

        http.get(greeting.splitlines()[0].split()[-1])
        http.post(f"/v1/reviews/{pending['review_id']}/approve", json={}).raise_for_status()
        assert http.post(f"{PATHS['chat']}?key=query-key", **call).status_code == 200
        served.process.terminate()
        served.process.wait()
        assert served.log.read_text() == greeting


@pytest.mark.slow
def test_tokens_come_from_variables_and_the_settings_file(tmp_path):
    (tmp_path / "evict.toml").write_text('[reviewer_tokens]\nreviewer-a = "reviewer-a-0123456789"\n')
    env = os.environ | {"EVICT_HARNESS_TOKENS__BILLING": "billing-0123456789"}
    with evict_serve("--config", str(tmp_path / "evict.toml"), env=env) as served:
        statuses = [
            httpx.get(f"{served.url}/metrics", headers={"x-evict-token": token}, verify=False).status_code
            for token in ("reviewer-a-0123456789", "billing-0123456789", "a guess")
        ]
        assert (statuses, served.log.read_text()) == ([200, 200, 401], f"Listening on {served.url}\n")


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(app, ["serve", "--port", str(taken.getsockname()[1])])
    assert "Cannot listen on 127.0.0.1" in str(result.exception)


def test_without_the_extra_it_names_the_install_command():
    script = "import sys; sys.modules['uvicorn'] = None; from eviction_planner.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "serve"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "pip install '.[service]'" in done.stderr
