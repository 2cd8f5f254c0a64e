"""What a reviewer has entered on a review's page. It travels with the form, so the service keeps nothing."""

import hashlib
from dataclasses import dataclass, field
from typing import Annotated, TypedDict
from urllib.parse import parse_qsl

from fastapi import Depends, Request

from eviction_planner.schemas.reviews import Preview
from eviction_planner.service.errors import Refusal
from eviction_planner.service.pages.keys import name_of

_CHOICE = "item."
_MAX_FIELDS = 100_000


class FormEdits(TypedDict):
    keep: tuple[str, ...]
    evict: tuple[str, ...]


@dataclass(frozen=True)
class Form:
    choices: dict[str, str] = field(default_factory=dict)
    """"keep" or "evict", by item id."""
    note: str = ""
    find: str = ""
    previewed: str = ""
    """The fingerprint of the preview that the page showed."""
    button: str = ""

    @property
    def edits(self) -> FormEdits:
        return FormEdits(keep=self._chosen("keep"), evict=self._chosen("evict"))

    def _chosen(self, choice: str) -> tuple[str, ...]:
        return tuple(sorted(item_id for item_id, chosen in self.choices.items() if chosen == choice))


def fingerprint(preview: Preview) -> str:
    """Covers all that approving would send: what is done with each item, what stays of it, and the digest."""
    items = [(item.event.item_id, item.event.action, item.stays) for item in preview.items]
    sent = [items, preview.checkpoint, preview.earlier_lines, preview.cut.tokens_after]
    return hashlib.sha256(ascii(sent).encode()).hexdigest()


async def _read(request: Request) -> Form:
    """Starlette's own reader stops at 1,000 fields, and there is one for each edit. A GET gives an empty form."""
    try:
        fields = dict(parse_qsl((await request.body()).decode(), max_num_fields=_MAX_FIELDS))
    except ValueError:
        raise Refusal(400, "invalid_form", f"The form is not UTF-8, or has over {_MAX_FIELDS:,} fields.") from None
    return Form(
        choices={
            name_of(name.removeprefix(_CHOICE)): value
            for name, value in fields.items()
            if name.startswith(_CHOICE) and value in ("keep", "evict")
        },
        note=fields.get("note", "").replace("\r\n", "\n"),
        find=fields.get("find", "").strip(),
        previewed=fields.get("previewed", ""),
        button=fields.get("button", ""),
    )


Entered = Annotated[Form, Depends(_read)]
