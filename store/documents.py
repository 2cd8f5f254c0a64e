"""The JSON documents that hold dumps of our classes, and how old ones become readable.

The classes forbid extra fields, so renaming or removing a field needs a step in `UPGRADES`. A document is upgraded
each time it is read. Its stored bytes are never rewritten, since the chain holds their hash.
"""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import StoreUnavailable

Kind = Literal["layout", "link", "recall_link", "attempt", "calibration", "draft", "proposal", "preparation"]


def _name_the_loops_parts(kind: Kind, document: Json) -> Json:
    """Version 2 renames parts of drafts and proposals, and has a scorer's guidance beside its strategy."""
    if kind == "proposal":
        _rename(document["record"], link="fingerprint")
    elif kind == "draft":
        draft = document["draft"]
        _rename(draft, findings="results", situation="cut_input", lineage="delta")
        if "cut_input" in draft:
            _rename(draft["cut_input"]["conditions"], marks="limits")
        scoring = draft["results"]["scoring"]
        failed = scoring["fallback_reason"] is not None
        guidance = {"model": {"line_leverage": 16.0}, "local": {"lines_first_tokens": 8_000}}
        scoring["guidance"] = guidance.get(scoring["strategy"], {"by_age": failed, "wants_review": failed})
    return document


def _rename(holder: Json, **new_names: str) -> None:
    holder.update({new: holder.pop(old) for old, new in new_names.items() if old in holder})


UPGRADES: list[Callable[[Kind, Json], Json]] = [_name_the_loops_parts]
"""The first step turns version 1 into version 2, and so on. Append only.

All kinds share one version, since they hold copies of each other: a proposal has a layout, a link and attempts in it.
So one step mends a class everywhere, and returns the other kinds as they came.
"""

_STAMP = "document_version"


def stamped(document: Json | BaseModel) -> Json:
    """What to store. An empty document, such as the draft of a review after the fact, has no shape to version."""
    fields = _plain(document) if isinstance(document, BaseModel) else document
    return {_STAMP: len(UPGRADES) + 1, **fields} if fields else {}


def upgraded(kind: Kind, stored: object) -> Json:
    """Parsed JSON in this release's shape, without its stamp. A document that has no stamp is version 1."""
    if not isinstance(stored, dict) or type(version := stored.get(_STAMP, 1)) is not int or version < 1:
        raise StoreUnavailable(f"The store has a damaged {kind}. `evict verify` names the rows that were changed.")
    if version > len(UPGRADES) + 1:
        raise StoreUnavailable(
            f"A stored {kind} was written by a newer release (document version {version}, "
            f"and this one knows {len(UPGRADES) + 1}). Upgrade eviction-planner."
        )
    document = {name: value for name, value in stored.items() if name != _STAMP}
    for step in UPGRADES[version - 1 :] if document else ():
        document = step(kind, document)
    return document


def _plain(value: Any) -> Any:
    """Models as dicts of their fields. A model's own serialiser would alter infinities and odd keys in a message."""
    if isinstance(value, BaseModel):
        return {name: _plain(field) for name, field in vars(value).items()}
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if type(value) in (list, tuple):  # not a Passage: a digest has hundreds, and they hold nothing to convert
        return [_plain(each) for each in value]
    return value
