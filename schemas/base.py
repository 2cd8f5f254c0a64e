"""What every shared type builds on."""

from functools import cache
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

Json = dict[str, Any]
MAX_COUNT = 10**12
"""Of tokens or turns. Sums of such counts still fit a database's integers."""
_MOST_SHARED_KEYS = 30

FormatName = Literal["chat", "anthropic", "responses", "gemini", "bedrock"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class _AllFields(set[str]):
    def __copy__(self) -> Self:
        return self


class PerItem(Frozen):
    """A cut makes several for each item. They share their fields' names, which are most of a model's size."""

    def model_post_init(self, context: object, /) -> None:
        object.__setattr__(self, "__pydantic_fields_set__", _all_fields(type(self)))
        fields = _blank_fields(type(self)).copy()
        fields.update(vars(self))
        object.__setattr__(self, "__dict__", fields)


@cache
def _blank_fields(model: type[BaseModel]) -> Json:
    """The dict of a plain object, whose copies share its keys (PEP 412)."""
    holder = type("Holder", (), {})
    for _ in range(_MOST_SHARED_KEYS):  # each new object has less spare room than the last
        blank = holder()
        for name in model.model_fields:
            setattr(blank, name, None)
    fields: Json = vars(blank)
    return fields


@cache
def _all_fields(model: type[BaseModel]) -> _AllFields:
    return _AllFields(model.model_fields)


def first_problem(error: ValidationError) -> str:
    """One line for a person. The offending value is left out, since it may be a key."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {reason}" if place else reason
