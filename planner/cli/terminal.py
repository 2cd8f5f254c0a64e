"""Printing users' text so that it stays text."""

import json
import logging
import sys
from io import TextIOWrapper

lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Column, Table

from eviction_planner.core.printable import printable as printable

_PIPE_COLUMNS = 160


def set_up() -> None:
    """A character that the locale lacks, as in a pipe on Windows, is printed as an escape."""
    logging.basicConfig(format="evict: %(message)s")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def console(stderr: bool = False) -> Console:

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_COLUMNS
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(*headers: str) -> Table:

    columns = (Column(header, overflow="fold") for header in headers)  # an ellipsis would spoil a figure or an id
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    """ASCII only, so that any pipe and any terminal takes it."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=str))
