"""What is wrong with one part of a log is noted, and the reading goes on."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from eviction_planner.schemas.base import first_problem
from eviction_planner.schemas.errors import PlannerError


@contextmanager
def noting(part: str, problems: list[str]) -> Iterator[None]:
    """`part` names the file, entry or run. Readers take a format's fields for granted, and fail into this."""
    try:
        yield
    except PlannerError as error:
        problems.append(f"{part}: {error}")
    except ValidationError as error:
        problems.append(f"{part}: bad question. {first_problem(error)}.")
    except KeyError as error:
        problems.append(f"{part}: it lacks the field {error}, which its format requires.")
    except (TypeError, AttributeError, IndexError, ValueError) as error:
        problems.append(f"{part}: a field has the wrong type for its format ({error}).")
    except RecursionError:
        problems.append(f"{part} is nested too deeply.")
