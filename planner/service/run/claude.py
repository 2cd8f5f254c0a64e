"""Claude Code follows its SDK's variable, unless one of its settings files sets that."""

import json
from pathlib import Path

from eviction_planner.core.recall import RECALL_TOOL
from eviction_planner.service.mcp import SERVER_NAME
from eviction_planner.service.run.addresses import ANTHROPIC
from eviction_planner.service.run.configs import read_file, text_at
from eviction_planner.service.run.launch import Launch


def point(launch: Launch) -> None:
    variable = "ANTHROPIC_BASE_URL"
    home = Path(launch.environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    files = home / "settings.json", Path(".claude/settings.json"), Path(".claude/settings.local.json")
    own, *of_project = (text_at(read_file(path, json.loads), "env", variable) for path in files)
    launch.environment[variable] = url = launch.via_proxy(ANTHROPIC, own or launch.environment.get(variable))
    # A project's address is left to Claude Code, which first asks whether the folder can be trusted with the key.
    is_outranked = any(each and each != own for each in of_project)
    options = {"settings": json.dumps({"env": {variable: url}})} if own and not is_outranked else {}
    if launch.recall_url:
        options["mcp-config"] = json.dumps({"mcpServers": {SERVER_NAME: {"type": "http", "url": launch.recall_url}}})
        options["allowedTools"] = f"mcp__{SERVER_NAME}__{RECALL_TOOL}"
    launch.arguments[:0] = (f"--{name}={value}" for name, value in options.items())
