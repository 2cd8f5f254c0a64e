"""The settings of one call: the planner's own, then those of its model's table, then those of its harness's."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from eviction_planner.core.models.facts import facts_for, is_same_model, listed_name
from eviction_planner.core.watch import window_of
from eviction_planner.prompts.scoring import check_template
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.settings import Settings

_OF_THE_PROCESS = {
    *("store", "memory_megabytes", "review_url", "retain_days", "models", "harnesses"),
    *("reviewer_tokens", "harness_tokens", "allowed_hosts", "max_body_megabytes"),
}
_UPSTREAMS = {"upstream", "upstreams"}
_OF_A_SCORER = dict.fromkeys(("scorer_api_base", "scorer_api_key", "scorer_context_limit", "escalation_model"))
"""A table with a scorer of its own inherits none of these, so that no key goes to another provider."""


class Profile(NamedTuple):
    model: str
    """The one that the request's name stands for."""
    key: tuple[tuple[str, ...], str | None, str | None]
    """The arguments of `settings_of`."""
    settings: Settings
    label: str
    """For metrics: a name that no caller can make up."""


class Profiles:
    """Every table is checked at once, and not at some later call."""

    def __init__(self, settings: Settings) -> None:
        self._base = settings
        self.settings_of = lru_cache(maxsize=1_024)(self._settings_of)
        self.of = lru_cache(maxsize=1_024)(self._of)
        for kind, tables in (("models", settings.models), ("harnesses", settings.harnesses)):
            for name, table in tables.items():
                _check_names(f'[{kind}."{name}"]', table, _UPSTREAMS if kind == "models" else set())
        for harness in (None, *settings.harnesses):
            self._check(harness)
        self.has_record = any(each.record or each.mode == "shadow" for each in self.all())
        self.has_shadow = any(each.mode == "shadow" for each in self.all())

    def modes(self, harness: str | None) -> set[str]:
        """Those that a call of this harness may have, whatever its model."""
        own = self.settings_of((), harness, None)
        return {own.mode, *(self.of(name, harness).settings.mode for name in self._base.models)}

    def _check(self, harness: str | None) -> None:
        check_template(own := self.settings_of((), harness, None))
        for name, table in self._base.models.items():
            profile = self.of(name, harness)
            check_template(profile.settings)
            if table.get("model"):
                window_of(facts_for(profile.model), profile.settings)
        if own.model:
            profile = self.of(own.model, harness)
            window_of(facts_for(profile.model), profile.settings)

    def all(self) -> Iterator[Settings]:
        for harness in (None, *self._base.harnesses):
            yield self.settings_of((), harness, None)
            yield from (self.of(name, harness).settings for name in self._base.models)

    def _of(self, name: str, harness: str | None) -> Profile:
        table = self._table_of(name)
        model = (table and self._base.models[table].get("model")) or name
        tables = tuple(dict.fromkeys(filter(None, (self._table_of(model), table))))
        has_limit = any(self._base.models[each].get("context_limit") for each in tables)
        key = tables, harness, model if has_limit else None
        return Profile(model, key, self.settings_of(*key), table or listed_name(model) or "other")

    def _table_of(self, name: str) -> str | None:
        """Its own, or that of the same model by another route or release, or else the first pattern that it matches."""
        tables = self._base.models
        if name in tables:
            return name
        same = (each for each in tables if is_same_model(each, name))
        return next(same, None) or next((each for each in tables if fnmatchcase(name, each)), None)

    def _settings_of(self, models: tuple[str, ...], harness: str | None, limited_model: str | None) -> Settings:
        """`limited_model` is the one for which a table gives context_limit, which may then raise its window."""
        tables = {f'[models."{name}"]': _without(self._base.models[name], "model") for name in models}
        if (own := self._base.harnesses.get(harness or "")) is not None:
            limits = [each["context_limit"] for each in (*tables.values(), own) if each.get("context_limit")]
            is_limited = own.get("context_limit") and len(limits) > 1
            tables[f'[harnesses."{harness}"]'] = own | ({"context_limit": min(map(int, limits))} if is_limited else {})
        settings = self._base
        for title, table in tables.items():
            given = {name: None if value == "" else value for name, value in table.items()}  # TOML has no null
            try:
                settings = settings.with_values((_OF_A_SCORER if "scorer_model" in table else {}) | given)
            except InvalidSettings as error:
                raise InvalidSettings(f"In {title}: {error}") from None
        return settings.model_copy(update={"model": limited_model}) if limited_model else settings


def _check_names(title: str, table: Json, barred: set[str]) -> None:
    if misplaced := sorted(table.keys() & (_OF_THE_PROCESS | barred)):
        raise InvalidSettings(f"{misplaced[0]} cannot be set in {title}. Set it at the top of the file.")
    if not isinstance(table.get("model", ""), str) or not str(table.get("context_limit") or 1).isdigit():
        raise InvalidSettings(f"In {title}: `model` must be a name, and context_limit a number of tokens.")


def _without(table: Json, name: str) -> Json:
    return {key: value for key, value in table.items() if key != name}
