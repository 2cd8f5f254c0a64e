"""Whose task is whose. A task's stored id ends in its owner, so no replica has to remember one."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path

from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store.purges import harness_of

_MARK = "~"


@dataclass(frozen=True)
class Scope:
    """The tasks of one caller."""

    owner: str
    """Empty for a caller on loopback with no credential at all, whose tasks keep their plain names."""

    @property
    def harness(self) -> str | None:
        return harness_of(_MARK + self.owner)

    def owns(self, task_id: str) -> bool:
        _, mark, owner = task_id.rpartition(_MARK)
        return (owner if mark else "") == self.owner

    def may_use_handle_of(self, task_id: str) -> bool:
        """A handle stands in for the provider credential, which clients do not send with a tool call."""
        return self.owns(task_id) or ("." not in self.owner and harness_of(task_id) == self.harness)

    def task_id(self, name: str) -> str:
        """The stored id of this caller's task, from its name or from that id itself."""
        return name if self.owns(name) else f"{name}{_MARK}{self.owner}"

    def run_of(self, task_id: str) -> str | None:
        """What stays of a stored id when the provider credential changes. None if there is no credential in it."""
        return task_id.rpartition(".")[0] if "." in self.owner else None


class EveryTask(Scope):
    """What a reviewer may read, by stored id."""

    def owns(self, task_id: str) -> bool:
        return True


def fingerprint(credentials: Iterable[str], key: bytes) -> str:
    """Keyed with a secret that is not in the store, so that even a weak credential cannot be guessed from it."""
    return hmac.new(key, "\n".join(sorted(credentials)).encode(), "sha256").hexdigest()[:20]


def machine_key() -> bytes:
    """The key for callers who bring no harness token. Replicas on this machine share it, and it outlasts them."""
    path = user_data_path("eviction-planner", appauthor=False) / "scope.key"
    try:
        if not path.exists():
            _create(path)
        return path.read_bytes()
    except OSError as error:
        raise StoreUnavailable(f"Cannot use {path}: {error}. Mend that, or set harness_tokens.") from None


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
        draft.write(secrets.token_bytes(32))
        os.fsync(draft.fileno())
        os.link(draft.name, path)  # whole or not at all, and the first replica wins
