"""Strict, sandboxed Jinja, loaded only once a prompt is wanted."""

from functools import cache, lru_cache
from importlib.resources import files
from typing import TYPE_CHECKING

from eviction_planner.prompts.fence import fence

if TYPE_CHECKING:
    from jinja2 import Template


@cache
def built_in(name: str) -> str:
    """The text of one of the files beside this one."""
    return files("eviction_planner.prompts").joinpath(name).read_text(encoding="utf-8")


@lru_cache(maxsize=16)
def compiled(source: str) -> Template:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source, globals={"fence": fence})
