"""Whose a task is, as its calls say: the task that started it, and its end users."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from eviction_planner.schemas.errors import InvalidSettings, StoreUnavailable
from eviction_planner.store.database import Store


class Owner(NamedTuple):
    parent_task_id: str | None
    user_ids: frozenset[str]


def users_named_in(request: Mapping[str, Any]) -> Iterator[str]:
    """By OpenAI's two fields, and by Anthropic's."""
    metadata = request.get("metadata")
    named = (
        request.get("safety_identifier"),
        request.get("user"),
        isinstance(metadata, dict) and metadata.get("user_id"),
    )
    return (str(each) for each in named if each and type(each) in (str, int))


class Owners:
    """They are written when this process first hears of them, and before any text of the task is."""

    def __init__(self, task_id: str, store: Store) -> None:
        self._task_id, self._store = task_id, store
        self._parent_task_id: str | None = None
        self._user_ids: set[str] = set()
        self._is_saved = True

    def note(self, owner: Owner, *, has_row: bool) -> bool:
        """Whether the store was written to. A task without a row may have been purged, and is owned afresh."""
        parent_task_id, user_ids = owner
        if self._is_saved and not has_row:
            self._parent_task_id, self._user_ids = None, set()
        if parent_task_id not in (None, self._parent_task_id) or not user_ids <= self._user_ids:
            self._parent_task_id, self._is_saved = parent_task_id or self._parent_task_id, False
            self._user_ids |= user_ids
        if self._is_saved:
            return False
        with suppress(StoreUnavailable):  # no reason to stop a call that fits
            self.save()
        return self._is_saved

    def forget_saving(self) -> None:
        """After a purge, which erased them."""
        self._is_saved = not (self._parent_task_id or self._user_ids)

    def save(self) -> None:
        if not self._is_saved:
            try:
                self._store.link(self._task_id, self._parent_task_id, self._user_ids)
            except InvalidSettings:
                self._parent_task_id = None
                raise
            self._is_saved = True
