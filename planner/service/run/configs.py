"""Reading another program's settings."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidSettings


def read_file(path: Path, parse: Callable[[str], Any]) -> Json:
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    return parsed(text, parse, str(path)) if text.strip() else {}


def parsed(text: str, parse: Callable[[str], Any], source: str) -> Json:
    try:
        found = parse(text)
    except (ValueError, RecursionError) as error:
        raise InvalidSettings(f"Cannot read {source}, and so cannot tell the command's provider: {error}.") from None
    return found if isinstance(found, dict) else {}


def text_at(settings: Any, *keys: str) -> str:
    """Empty unless there is a text. The program will say what is wrong with anything else."""
    found = reduce(lambda table, key: table.get(key) if isinstance(table, dict) else None, keys, settings)
    return found if isinstance(found, str) else ""


def merged(under: Json, over: Json) -> Json:
    tables = (key for key in over if isinstance(under.get(key), dict) and isinstance(over[key], dict))
    return under | over | {key: merged(under[key], over[key]) for key in tables}
