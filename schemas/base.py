"""What every shared type builds on."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

Json = dict[str, Any]
MAX_COUNT = 10**12
"""Of tokens or turns. Sums of such counts still fit a database's integers."""

FormatName = Literal["chat", "anthropic", "responses", "gemini", "bedrock"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def first_problem(error: ValidationError) -> str:
    """One line for a person. The offending value is left out, since it may be a key."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {reason}" if place else reason
