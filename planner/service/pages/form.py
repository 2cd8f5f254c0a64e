"""What a reviewer has entered on a review's page. The store keeps it until the review is decided."""

import hashlib
from dataclasses import dataclass, field
from typing import Annotated, Self, TypedDict
from urllib.parse import parse_qsl, urlencode

from fastapi import Depends, Request

from eviction_planner.schemas.reviews import Preview
from eviction_planner.service.errors import Refusal
from eviction_planner.service.pages.keys import key_of, name_of

_CHOICE, _LIFT = "item.", "lift."
_MAX_FIELDS = 100_000


class FormEdits(TypedDict):
    keep: tuple[str, ...]
    evict: tuple[str, ...]
    lift: tuple[str, ...]


@dataclass(frozen=True)
class Form:
    choices: dict[str, str] = field(default_factory=dict)
    """"keep" or "evict", by the id of an item or of a line."""
    lifts: tuple[str, ...] = ()
    note: str = ""
    find: str = ""
    previewed: str = ""
    """The fingerprint of the preview that the page showed."""
    button: str = ""

    @classmethod
    def parsed(cls, body: bytes) -> Self:
        """Starlette's own reader stops at 1,000 fields, and there is one for each edit."""
        try:
            fields = dict(parse_qsl(body.decode(), max_num_fields=_MAX_FIELDS))
            if "entered" in fields:  # by way of the sign-in page, which never decides
                fields = dict(parse_qsl(fields["entered"], max_num_fields=_MAX_FIELDS)) | {"button": ""}
        except ValueError:
            raise Refusal(400, "invalid_form", f"The form is not UTF-8, or has over {_MAX_FIELDS:,} fields.") from None
        return cls(
            choices={
                name_of(name.removeprefix(_CHOICE)): value
                for name, value in fields.items()
                if name.startswith(_CHOICE) and value in ("keep", "evict")
            },
            lifts=tuple(sorted(name_of(name.removeprefix(_LIFT)) for name in fields if name.startswith(_LIFT))),
            note=fields.get("note", "").replace("\r\n", "\n"),
            find=fields.get("find", "").strip(),
            previewed=fields.get("previewed", ""),
            button=fields.get("button", ""),
        )

    @property
    def encoded(self) -> str:
        """The edits and the note, as `parsed` reads them."""
        fields = {_CHOICE + key_of(name): choice for name, choice in self.choices.items()}
        fields |= {_LIFT + key_of(name): "lift" for name in self.lifts}
        return urlencode(fields | {"note": self.note}) if fields or self.note else ""

    @property
    def edits(self) -> FormEdits:
        return FormEdits(keep=self._chosen("keep"), evict=self._chosen("evict"), lift=self.lifts)

    def _chosen(self, choice: str) -> tuple[str, ...]:
        return tuple(sorted(item_id for item_id, chosen in self.choices.items() if chosen == choice))


def fingerprint(preview: Preview) -> str:
    """Covers all that approving would send, and whether any agent would get it."""
    items = [(item.event.item_id, item.event.action, item.stays) for item in preview.items]
    sent = [items, preview.checkpoint, preview.earlier_lines, preview.cut.tokens_after, preview.review.stale]
    return hashlib.sha256(ascii(sent).encode()).hexdigest()


async def _read(request: Request) -> Form:
    return Form.parsed(await request.body())


Entered = Annotated[Form, Depends(_read)]
