"""Column types that give back exactly what they were given, on both databases."""

import json
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import pydantic_core
from sqlalchemy import Column, ColumnElement, DateTime, Dialect, Row, Select, Text, TypeDecorator
from sqlalchemy.types import TypeEngine

if TYPE_CHECKING:  # SQLAlchemy 2.0 cannot evaluate these
    AnyRow = Row[*tuple[Any, ...]]
    AnySelect = Select[*tuple[Any, ...]]
else:
    AnyRow, AnySelect = Row, Select

KEYS_A_QUERY = 10_000  # both databases limit the parameters of a statement

# PostgreSQL refuses NUL, and neither driver can encode a lone surrogate. Each is stored as the noncharacter
# U+FFFF and four hex digits, so all other text stays as it is for people who query the tables.
_UNSTORABLE = "[\0\ud800-\udfff\uffff]"
_ESCAPED = "\uffff([0-9a-f]{4})"


def escape(text: str) -> str:
    if "\0" not in text and (text.isascii() or ("\uffff" not in text and _encodes(text))):
        return text
    return re.sub(_UNSTORABLE, lambda match: f"\uffff{ord(match[0]):04x}", text)


def unescape(text: str) -> str:
    return re.sub(_ESCAPED, lambda match: chr(int(match[1], 16)), text) if "\uffff" in text else text


def _encodes(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def to_json(value: object) -> str:
    """JSON is kept as text: PostgreSQL's own type would reorder keys, and so move a cached prefix."""
    try:
        return pydantic_core.to_json(value).decode()
    except pydantic_core.PydanticSerializationError:  # it is much the faster, but takes no lone surrogate
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=pydantic_core.to_jsonable_python)


def utc_text(moment: datetime) -> str:
    """In a form that both databases read, and that sorts with the results of SQLite's date functions."""
    return moment.astimezone(UTC).isoformat(" ", "microseconds")


def between(column: Column[datetime], since: datetime | None, until: datetime | None) -> list[ColumnElement[bool]]:
    return ([column >= since] if since else []) + ([column < until] if until else [])


class AnyText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and escape(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and unescape(value)


class Timestamp(TypeDecorator[datetime]):
    impl = DateTime
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return Text() if dialect.name == "sqlite" else DateTime(timezone=True)

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> str | datetime | None:
        return value and (utc_text(value) if dialect.name == "sqlite" else value.astimezone(UTC))

    def process_result_value(self, value: str | datetime | None, dialect: Dialect) -> datetime | None:
        if isinstance(value, str):
            return datetime.fromisoformat(value)
        return value and value.astimezone(UTC)
