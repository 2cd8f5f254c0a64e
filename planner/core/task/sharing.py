"""A task whose id more than one caller knows takes no more text, since each of them can read its archive."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_shared = ContextVar("is_shared", default=False)


class TaskIsShared(Exception):
    """Caught by whoever said so, who goes on under a new id."""


@contextmanager
def shared(is_shared: bool) -> Iterator[None]:
    token = _is_shared.set(is_shared)
    try:
        yield
    finally:
        _is_shared.reset(token)


def check_may_store_text() -> None:
    if _is_shared.get():
        raise TaskIsShared
