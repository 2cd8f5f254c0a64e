"""opencode takes settings in a variable. It has many providers, so it is asked for their addresses."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.service.mcp import SERVER_NAME
from eviction_planner.service.run.addresses import ANTHROPIC, GEMINI, OPENAI
from eviction_planner.service.run.configs import merged, parsed, text_at
from eviction_planner.service.run.launch import Launch


def point(launch: Launch) -> None:
    variable = "OPENCODE_CONFIG_CONTENT"
    given = parsed(launch.environment.get(variable) or "{}", json.loads, variable)
    config, models = _ask(launch)
    for model in models:
        limit = model.get("limit", {})
        launch.note_window(text_at(model, "api", "id"), limit.get("input") or limit.get("context"))
    providers = {name: {"options": {"baseURL": url}} for name, url in _addresses(launch, config, models)}
    servers = {SERVER_NAME: {"type": "remote", "url": launch.recall_url}} if launch.recall_url else {}
    launch.environment[variable] = json.dumps(merged(given, {"provider": providers, "mcp": servers}))


def _ask(launch: Launch) -> tuple[Json, list[Json]]:
    """Its settings in the folder where it will work, and the models of the providers that it is connected to."""
    folders = (Path(each) for each in (*launch.values_of("--dir"), *launch.options[:1]) if each != "run")
    folder = next(filter(Path.is_dir, folders), Path())
    with ThreadPoolExecutor() as pool:
        questions = ("debug", "config"), ("models", "--verbose")
        config, listing = pool.map(lambda question: _objects_in(launch.ask(*question, folder=folder)), questions)
    if not config:
        raise InvalidSettings("`opencode debug config` printed no settings, so its providers are not known.")
    return config[-1], listing


def _objects_in(output: str) -> list[Json]:
    """Indented JSON, among other lines."""
    texts = re.findall(r"^\{$.*?^\}$", output, re.MULTILINE | re.DOTALL)
    return [parsed(text, json.loads, "what opencode printed") for text in texts]


def _addresses(launch: Launch, config: Json, models: list[Json]) -> Iterator[tuple[str, str]]:
    """For each provider whose models share one address that we know."""
    packages = {
        "@ai-sdk/openai": launch.via_proxy(OPENAI, launch.environment.get("OPENAI_BASE_URL")),
        "@ai-sdk/anthropic": _with_v1(launch),
        "@ai-sdk/google": f"{launch.via_proxy(GEMINI, None)}/v1beta",
    }
    addresses = defaultdict[str, set[str | None]](set)
    for model in models:
        name = text_at(model, "providerID")
        url = text_at(config, "provider", name, "options", "baseURL") or text_at(model, "api", "url")
        addresses[name].add(launch.addresses.via_proxy(url) if url else packages.get(text_at(model, "api", "npm")))
    for name, (only, *others) in addresses.items():
        if only and only.startswith(launch.addresses.proxy_url) and not others:
            yield name, only


def _with_v1(launch: Launch) -> str:
    """The AI SDK's ANTHROPIC_BASE_URL holds the version, which that of Anthropic's own SDKs does not."""
    given = launch.environment.get("ANTHROPIC_BASE_URL")
    base_url = ANTHROPIC.base_url(launch.settings, given)
    return launch.addresses.via_proxy(base_url if base_url == given else f"{base_url}/v1")
