"""Codex takes each of its settings as an argument."""

import json
import tomllib
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

from eviction_planner.core.formats.base import objects
from eviction_planner.schemas.base import Json
from eviction_planner.service.mcp import SERVER_NAME
from eviction_planner.service.run.addresses import OPENAI
from eviction_planner.service.run.configs import merged, parsed, read_file, text_at
from eviction_planner.service.run.launch import Launch


def point(launch: Launch) -> None:
    config = reduce(merged, _layers(launch))
    provider = text_at(config, "model_provider") or "openai"
    values: Json = {}
    if provider == "openai":
        values["openai_base_url"] = launch.via_proxy(OPENAI, text_at(config, "openai_base_url"))
    elif base_url := text_at(config, "model_providers", provider, "base_url"):
        values[f"model_providers.{provider}.base_url"] = launch.addresses.via_proxy(base_url)
    if launch.recall_url:
        values[f"mcp_servers.{SERVER_NAME}.url"] = launch.recall_url
        values[f"mcp_servers.{SERVER_NAME}.omit_tools_from"] = ["deferred", "code_mode"]  # a plain tool, always there
    catalog = parsed(launch.ask("debug", "models", "--bundled"), json.loads, "what codex printed")
    own_tokens = config.get("model_context_window")
    for model in objects(catalog.get("models")):
        launch.note_window(text_at(model, "slug"), own_tokens or model.get("context_window"))
    launch.note_window([text_at(config, "model"), *launch.values_of("-m", "--model")][-1], own_tokens)
    end = len(launch.options)  # the last value of a key holds
    launch.arguments[end:end] = (f"--config={key}={json.dumps(value)}" for key, value in values.items())


def _layers(launch: Launch) -> Iterator[Json]:
    """Each outranks those before it."""
    home = Path(launch.environment.get("CODEX_HOME") or Path.home() / ".codex")
    own = [] if "--ignore-user-config" in launch.options else [home / "config.toml"]
    profiles = (home / f"{name}.config.toml" for name in launch.values_of("-p", "--profile"))
    for path in (Path("/etc/codex/config.toml"), *own, *profiles):
        yield read_file(path, tomllib.loads)
    for pair in launch.values_of("-c", "--config"):
        key, _, text = pair.partition("=")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text.strip()
        yield reduce(lambda inner, name: {name: inner}, reversed(key.strip().split(".")), value)
