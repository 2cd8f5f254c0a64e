"""Fills the templates. Whatever users wrote stays text."""

from datetime import UTC, datetime
from functools import cache
from typing import Any

from fastapi import Request
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from eviction_planner.core.fates.findings import verdict
from eviction_planner.core.printable import printable
from eviction_planner.schemas.fates import line_id_of
from eviction_planner.service.pages import texts
from eviction_planner.service.pages.keys import key_of

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    reviewer = getattr(request.state, "reviewer", None)  # an error page must not need the store
    html = _environment().get_template(template).render(reviewer=reviewer, **values)
    return HTMLResponse(_shown(html), status)


def plain_text(text: str) -> Response:
    """For an item of any size. A browser shows and searches megabytes of it, and runs none of it."""
    return PlainTextResponse(_shown(text))


def _shown(text: str) -> str:
    return printable(text.replace("\r\n", "\n"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("eviction_planner.service.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        verdict=verdict,
        key=key_of,
        ago=_ago,
        number="{:,}".format,
        percent="{:.0%}".format,
        usd=_usd,
        marked=texts.marked,
        around=texts.around,
        blocks=texts.blocks_of,
        line_id=line_id_of,
    )
    environment.globals.update(SHOWN_CHARACTERS=texts.SHOWN_CHARACTERS)
    return environment


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return next((f"{seconds // size:.0f} {unit} ago" for unit, size in _UNITS if seconds >= size), "just now")


def _usd(amount: float | None) -> str:
    return "–" if amount is None else f"${amount:,.{4 if 0 < amount < 1 else 2}f}"
