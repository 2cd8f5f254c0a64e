"""Pointing a command at the proxy.

The rule is the SDKs' variables. A few programs keep their provider in settings of their own, which outrank those, and
take an MCP server for one run.
"""

from pathlib import Path

from eviction_planner.service.run import claude, codex, opencode
from eviction_planner.service.run.addresses import APIS
from eviction_planner.service.run.launch import Launch

_OWN_WAYS = {"codex": codex.point, "opencode": opencode.point, "claude": claude.point}


def point_at_proxy(launch: Launch) -> None:
    _OWN_WAYS.get(Path(launch.program).stem.lower(), _any_command)(launch)
    environment = launch.environment
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):  # which could not reach ours
        for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
            hosts = environment.get(name) or environment.get(other)
            environment[name] = hosts if hosts == "*" else ",".join(filter(None, (hosts, "127.0.0.1")))


def _any_command(launch: Launch) -> None:
    for api in APIS:
        launch.point_variables(api)
