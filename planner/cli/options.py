"""The options that commands share, and how they become settings."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from eviction_planner.schemas.errors import NotFound, StoreUnavailable
lazy from eviction_planner.schemas.settings import Settings
lazy from eviction_planner.store.database import Store
lazy from eviction_planner.store.engines import default_url, parse_url, place_of

_TASKS_SEARCHED = 1000

Model = Annotated[str | None, typer.Option("--model", help="The agent's model, by its LiteLLM name.")]
ContextLimit = Annotated[int | None, typer.Option("--context-limit", help="The window in tokens, if not the model's.")]
ScorerModel = Annotated[str | None, typer.Option("--scorer-model", help="The model that scores. By default, none.")]
StoreUrl = Annotated[
    str | None, typer.Option("--store", metavar="URL", help="The store, such as sqlite:///evictions.db.")
]
Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A TOML file of settings.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other setting. Repeatable.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def settings_from(config: Path | None, pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Keyword arguments for `Planner` or `Settings.load`. Flags that were not given are left out."""
    given: dict[str, Any] = {"config": config}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} is not NAME=VALUE.", param_hint="--set")
        given[name.strip().replace("-", "_")] = _value(text.strip())
    return given | {name: value for name, value in flags.items() if value is not None}


def _value(text: str) -> object:
    """Tables and null are JSON. The settings model reads everything else from its text."""
    if not text.startswith("{") and text != "null":
        return text
    try:
        return json.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r} is not JSON: {error}.", param_hint="--set") from None


def existing_store(config: Path | None, store: str | None) -> str | None:
    """The store's URL, once it is known to open."""
    open_store(config, store).close()
    return _target(config, store)


def open_store(config: Path | None, store: str | None, *, make_default: bool = True) -> Store:
    """Only the default store is ever made here. One made in place of a mistyped or an emptied file would verify."""

    target = _target(config, store)
    url = parse_url(target) if target else default_url()
    if url.get_backend_name() == "sqlite" and "uri" not in url.query:
        file = Path(place_of(url))
        if not file.exists() and make_default and not target:
            return Store()
        if not file.exists():
            raise StoreUnavailable(f"There is no store at {file}. An absolute path follows four slashes.")
        if not file.stat().st_size:  # before SQLite sees it, and deletes the WAL beside it
            raise StoreUnavailable(f"There is no store at {file}: the file is empty.")
    return Store(target, must_exist=True)


def _target(config: Path | None, store: str | None) -> str | None:

    return Settings.load(**settings_from(config, None, store=store)).store


def require_task(store: Store, task_id: str) -> None:
    """A purged task counts. Ids that only start alike are offered, since the service and the adapters extend them."""
    if store.task(task_id) is None and not store.purges(task_id):
        near = [task.task_id for task in store.tasks(limit=_TASKS_SEARCHED) if task.task_id.startswith(task_id)]
        hint = f" Did you mean {' or '.join(map(repr, near[:3]))}?" if near else ""
        raise NotFound(f"There is no task {task_id!r} in the store.{hint}")


def require_unpurged_task(store: Store, task_id: str) -> None:
    require_task(store, task_id)
    if store.task(task_id) is None:
        raise NotFound(f"Task {task_id!r} was purged.")
