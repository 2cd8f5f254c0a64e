"""Printing users' text so that it stays text."""

import json
import logging
import sys
from io import TextIOWrapper
from typing import TYPE_CHECKING

from eviction_planner.core.printable import printable as printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_PIPE_COLUMNS = 160


def set_up() -> None:
    """A character that the locale lacks, as in a pipe on Windows, is printed as an escape."""
    logging.basicConfig(format="evict: %(message)s")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_COLUMNS
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(*headers: str) -> Table:
    from rich import box
    from rich.table import Column, Table

    columns = (Column(header, overflow="fold") for header in headers)  # an ellipsis would spoil a figure or an id
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    """ASCII only, so that any pipe and any terminal takes it."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=str))
