"""`evict run`, with small programs in the place of agents."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
from starlette.requests import Request
from typer.testing import CliRunner

from eviction_planner.cli.main import app
from eviction_planner.schemas.settings import Settings
from eviction_planner.service.errors import Refusal
from eviction_planner.service.run.addresses import APIS, Addresses
from eviction_planner.service.run.clients import point_at_proxy
from eviction_planner.service.run.launch import Launch
from support.provider import ScriptedProvider
from support.service import long_history, request

PROXY = "http://127.0.0.1:1"
AGENT = """
import os, sys, urllib.request
for variable, path, file in zip(*[iter(sys.argv[1:])] * 3):
    headers = {"authorization": f"Bearer key-of-{variable}", "content-type": "application/json", "session-id": file}
    urllib.request.urlopen(urllib.request.Request(os.environ[variable] + path, open(file, "rb").read(), headers)).read()
sys.exit(3)
"""


@pytest.fixture(autouse=True)
def own_world(tmp_path, monkeypatch):
    for name in [*os.environ]:
        if name.lower().endswith("_proxy") or name.startswith(("CODEX", "CLAUDE", "OPENCODE")):
            monkeypatch.delenv(name)
    for name in (name for api in APIS for name in api.variables):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    switch_seconds = sys.getswitchinterval()
    yield
    sys.setswitchinterval(switch_seconds)


@pytest.fixture
def evict_run(sqlite_url):
    return lambda *arguments: CliRunner().invoke(app, ["run", "--store", sqlite_url, *arguments])


def agent(tmp_path, *calls):
    """A command that makes each call, given as a variable, a path and a body."""
    command = [sys.executable, "-IS", "-c", AGENT]
    for number, (variable, path, body) in enumerate(calls):
        (tmp_path / f"call{number}").write_text(json.dumps(body, indent=1))
        command += [variable, path, f"call{number}"]
    return command


def test_each_call_is_cut_and_reaches_the_users_own_provider_with_its_key(evict_run, tmp_path, monkeypatch):
    with ScriptedProvider(window_tokens=4000) as openai, ScriptedProvider() as anthropic:
        monkeypatch.setenv("OPENAI_API_BASE", f"{openai.url}/v1/")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", anthropic.url)
        monkeypatch.setenv("EVICT_HARNESS_TOKENS__FLEET", "fleet-token-0123456789")
        calls = [
            ("OPENAI_BASE_URL", "/chat/completions", request("chat", long_history())),
            ("ANTHROPIC_BASE_URL", "/v1/messages", request("anthropic", long_history("anthropic", 1))),
        ]
        done = evict_run("--context-limit", "4000", "--", *agent(tmp_path, *calls))

    (cut,), (short,) = openai.requests, anthropic.requests
    assert (done.exit_code, done.stdout, openai.refused) == (3, "", [])
    assert cut.headers["authorization"] == "Bearer key-of-OPENAI_BASE_URL" and b"Record of earlier" in cut.raw
    assert short.headers["authorization"] == "Bearer key-of-ANTHROPIC_BASE_URL"
    assert f"2 model calls in 2 tasks: {cut.tokens + short.tokens:,} input tokens" in done.stderr
    assert "1 cut took out" in done.stderr and "evict log 'call0~key." in done.stderr


def test_in_shadow_mode_the_provider_gets_the_commands_own_bytes(evict_run, tmp_path):
    call = "OPENAI_BASE_URL", "/chat/completions", request("chat", long_history())
    with ScriptedProvider() as provider:
        done = evict_run("--shadow", "--upstream", provider.url, "--context-limit", "4000", *agent(tmp_path, call))
    assert [each.raw for each in provider.requests] == [(tmp_path / "call0").read_bytes()]
    assert "Enforcing would have made 1 cut" in done.stderr and "took out" not in done.stderr


def test_it_says_when_nothing_came_through_or_nothing_was_answered(evict_run, tmp_path):
    silent, missing = evict_run("true"), evict_run("no-such-command")
    assert (silent.exit_code, missing.exit_code) == (0, 127)
    assert "No model call came through" in silent.stderr and "no command 'no-such-command'" in missing.stderr

    with ScriptedProvider() as provider:
        lost = evict_run("--upstream", provider.url, *agent(tmp_path, ("OPENAI_BASE_URL", "/elsewhere", {})))
    assert "No model call was logged, of 1 request" in lost.stderr and "HTTP 404 (1)" in lost.stderr


def test_the_command_has_the_terminal_its_signals_and_the_last_word(sqlite_url):
    script = """
import os, signal, sys
signal.alarm(60)
wanted = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("terminal", all(map(os.isatty, (0, 1, 2))), flush=True)
for _ in range(2):
    print("got", signal.sigwait(wanted).name, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    ours, theirs = pty.openpty()
    main = "import os; os.login_tty(os.dup(0)); from eviction_planner.cli.main import main; main()"
    command = [sys.executable, "-c", main, "run", "--store", sqlite_url, "--", sys.executable, "-IS", "-c", script]
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process,
        os.fdopen(ours, "rb") as screen,
    ):
        os.close(theirs)
        assert screen.readline().strip() == b"terminal True"
        os.write(ours, b"\x03")
        assert screen.readline().strip().endswith(b"got SIGINT")
        process.terminate()
        assert screen.readline().strip() == b"got SIGTERM"
        assert screen.readline().startswith(b"evict: No model call")
        assert process.wait() == 128 + signal.SIGKILL


def launched(tmp_path, name, *arguments, answers=(), recall_url=f"{PROXY}/mcp", environment=(), **settings):
    """`answers` holds what the program prints, by its first argument."""
    program = tmp_path / name
    cases = "".join(f"{first}) cat <<'END'\n{text}\nEND\n;;\n" for first, text in dict(answers).items())
    program.write_text(f'#!/bin/sh\ncase "$1" in\n{cases}*) echo broken >&2; exit 1;;\nesac\n')
    program.chmod(0o700)
    environment = os.environ | dict(environment)
    launch = Launch(str(program), [*arguments], environment, Addresses(PROXY, []), Settings(**settings), recall_url)
    point_at_proxy(launch)
    return launch


def destination(launch, url, **headers):
    """Where the proxy would send a request. Nothing is sent."""
    assert url.startswith(PROXY)
    path, _, query = url.removeprefix(PROXY).partition("?")
    raw = [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "path": path, "raw_path": path.encode(), "query_string": query.encode(), "headers": raw}
    return str(launch.addresses.url_for(Request(scope), launch.settings))


def test_with_no_address_of_the_users_a_call_goes_where_it_would_have_gone(tmp_path):
    launch = launched(
        tmp_path, "agent", environment={"HTTP_PROXY": "http://corporate.example", "no_proxy": "a.example"}
    )
    openai, anthropic = (launch.environment[f"{name}_BASE_URL"] for name in ("OPENAI", "ANTHROPIC"))

    assert destination(launch, f"{openai}/responses?a=b") == "https://api.openai.com/v1/responses?a=b"
    subscription = destination(launch, f"{openai}/responses", chatgpt_account_id="1")
    assert subscription == "https://chatgpt.com/backend-api/codex/responses"
    for path in ("/messages", "/v1/messages"):
        assert destination(launch, anthropic + path) == "https://api.anthropic.com/v1/messages"
    assert launch.environment["NO_PROXY"].startswith("a.example,127.0.0.1")
    for url in (f"{PROXY}/to/https.elsewhere.example/v1", f"{PROXY}/v1/responses", f"{openai}/../admin"):
        with pytest.raises(Refusal):
            destination(launch, url)


CATALOG = {"debug": json.dumps({"models": [{"slug": "gpt-4o", "context_window": 64_000}, {"slug": "gpt-4"}]})}


@pytest.mark.parametrize(
    ("arguments", "key", "upstream"),
    [
        ([], "model_providers.mine.base_url", "https://mine.example/api"),
        (["-p", "work"], "model_providers.mine.base_url", "https://work.example/v1"),
        (["-cmodel_providers.mine.base_url=http://[::1]:9/v1"], "model_providers.mine.base_url", "http://[::1]:9/v1"),
        (['--config=model_provider="openai"'], "openai_base_url", "https://api.openai.com/v1"),
        (["--ignore-user-config"], "openai_base_url", "https://api.openai.com/v1"),
    ],
)
def test_codex_is_pointed_at_the_provider_that_its_settings_choose(tmp_path, arguments, key, upstream):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/work.config.toml").write_text('model_providers.mine.base_url = "https://work.example/v1"')
    (tmp_path / ".codex/config.toml").write_text(
        'model_provider = "mine"\nmodel_providers.mine.base_url = "https://mine.example/api"'
    )
    launch = launched(tmp_path, "codex", "exec", *arguments, "--", "-p", answers=CATALOG)
    ours = dict(each.removeprefix("--config=").split("=", 1) for each in launch.arguments[1 + len(arguments) : -2])

    assert destination(launch, f"{json.loads(ours[key])}/responses") == f"{upstream}/responses"
    assert json.loads(ours["mcp_servers.evict.url"]) == f"{PROXY}/mcp"
    assert launch.arguments[-2:] == ["--", "-p"] and launch.environment == dict(os.environ)


def test_the_commands_own_window_holds_unless_the_user_has_set_one(tmp_path):
    def tables(*arguments, **settings):
        return launched(tmp_path, "codex", *arguments, answers=CATALOG, **settings).model_tables()

    assert tables() == {"gpt-4o": {"context_limit": 64_000}}
    own = tables("-c", "model_context_window=200000", "-m", "unlisted")
    assert own == {"unlisted": {"context_limit": 200_000}}
    assert tables(context_limit=100_000) == {}
    assert tables(models={"gpt-*": {"review": True}}) == {"gpt-*": {"review": True}}


def test_each_of_opencodes_providers_keeps_its_own_address(tmp_path):
    def model(provider, url, package="@ai-sdk/openai-compatible"):
        listed = {
            "providerID": provider,
            "api": {"id": "small", "url": url, "npm": package},
            "limit": {"context": 9000},
        }
        return f"{provider}/small\n{json.dumps(listed, indent=2)}"

    models = [
        model("mine", ""),
        model("listed", "https://listed.example/api/v1"),
        model("anthropic", "", "@ai-sdk/anthropic"),
        model("unknown", ""),
        model("templated", "https://${REGION}.example"),
        *(model("split", f"https://{host}.example") for host in "ab"),
    ]
    config = {"provider": {"mine": {"options": {"baseURL": "https://mine.example/v1"}}}}
    answers = {"debug": json.dumps(config, indent=2), "models": "\n".join(models)}
    given = {"OPENCODE_CONFIG_CONTENT": '{"mcp": {"theirs": {"enabled": false}}}'}
    launch = launched(tmp_path, "opencode", "run", answers=answers, environment=given)
    ours = json.loads(launch.environment["OPENCODE_CONFIG_CONTENT"])

    assert {name: destination(launch, each["options"]["baseURL"]) for name, each in ours["provider"].items()} == {
        "mine": "https://mine.example/v1",
        "listed": "https://listed.example/api/v1",
        "anthropic": "https://api.anthropic.com/v1",
    }
    assert ours["mcp"] == {"theirs": {"enabled": False}, "evict": {"type": "remote", "url": f"{PROXY}/mcp"}}
    assert launch.model_tables() == {"small": {"context_limit": 9000}}


def test_claude_codes_settings_files_are_outranked_and_left_alone(tmp_path):
    (tmp_path / ".claude").mkdir()
    (file := tmp_path / ".claude/settings.json").write_text(
        text := '{"env": {"ANTHROPIC_BASE_URL": "https://a.example"}}'
    )
    launch = launched(tmp_path, "claude", "-p", "Hello", environment={"ANTHROPIC_BASE_URL": "https://b.example"})
    options = dict(each.split("=", 1) for each in launch.arguments[:-2])

    url = json.loads(options["--settings"])["env"]["ANTHROPIC_BASE_URL"]
    assert destination(launch, f"{url}/v1/messages") == "https://a.example/v1/messages"
    assert f"{PROXY}/mcp" in options["--mcp-config"] and file.read_text() == text
    assert "mcp" not in " ".join(launched(tmp_path, "claude", recall_url=None).arguments).replace(str(tmp_path), "")


def test_an_address_in_a_projects_files_is_left_to_claude_code(tmp_path):
    (tmp_path / ".claude").mkdir()
    for name, host in (("settings.json", "own"), ("settings.local.json", "project")):
        (tmp_path / ".claude" / name).write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": f"https://{host}.example"}}))
    launch = launched(tmp_path, "claude", recall_url=None)
    assert launch.arguments == []
    assert destination(launch, launch.environment["ANTHROPIC_BASE_URL"]) == "https://own.example/"


def test_settings_that_cannot_be_read_are_named_and_nothing_is_started(evict_run, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text("model = ")
    for name in ("codex", "opencode"):
        (tmp_path / name).write_text("#!/bin/sh\necho no such option >&2; exit 2\n")
        (tmp_path / name).chmod(0o700)
    assert "config.toml" in str(evict_run("./codex").exception)
    assert "`opencode debug config` failed" in str(evict_run("./opencode").exception)
