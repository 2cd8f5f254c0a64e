"""The one settings model behind keyword arguments, `EVICT_*` variables, a TOML file and flags."""

import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from eviction_planner.schemas.base import FormatName, Frozen, Json, first_problem
from eviction_planner.schemas.errors import InvalidSettings


class Weights(Frozen):
    """How much each mark counts. Only the proportions matter."""

    recency: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    relevance: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    dependency: float = Field(default=1.0, ge=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _one_counts(self) -> Self:
        if not self.recency + self.relevance + self.dependency:
            raise ValueError("at least one weight must be above 0")
        return self

    def composite(self, recency: float, relevance: float, dependency: float) -> float:
        """The weighted sum of three marks, from 3 to 15."""
        weighted = self.recency * recency + self.relevance * relevance + self.dependency * dependency
        return 3 * weighted / (self.recency + self.relevance + self.dependency)

    def score(self, recency: float, relevance: float, dependency: float) -> float:
        """The composite, scaled to 0-1."""
        return round((self.composite(recency, relevance, dependency) - 3) / 12, 4)


class _Variables(EnvSettingsSource):
    def __call__(self) -> Json:
        """Looking for every field's variables takes milliseconds, and most processes set none."""
        return super().__call__() if any(name.startswith("evict_") for name in self.env_vars) else {}


class Settings(BaseSettings):
    """Each field's docstring is its entry in docs/settings.md."""

    model_config = SettingsConfigDict(
        env_prefix="EVICT_",
        env_ignore_empty=True,
        env_nested_delimiter="__",
        frozen=True,
        use_attribute_docstrings=True,
    )

    model: str | None = None
    """The agent's model, by its LiteLLM name. A request's own `model` overrides it."""
    mode: Literal["enforce", "shadow"] = "enforce"
    """With [`shadow`](shadow.md), every request goes out as it came, and cuts are only logged."""
    context_limit: int | None = Field(default=None, gt=0)
    """The window in tokens. Required for a `model` that LiteLLM does not know. Only `model`'s can be raised by it."""
    high_watermark: float = Field(default=0.8, gt=0, le=1)
    """The share of the window at which a cut is made."""
    low_watermark: float = Field(default=0.5, gt=0, lt=1)
    """The share of the room, what IMMUTABLE content leaves under the high mark, that stays full after a cut."""
    store: str | None = Field(default=None, repr=False)
    """A SQLAlchemy URL for SQLite or PostgreSQL. By default, SQLite in the user's data folder."""

    scorer_model: str | None = None
    """Any LiteLLM model. Without one, items are scored locally, with no key and no network."""
    scorer_api_base: str | None = None
    """The address of the scorer's API, if it is not the provider's usual one."""
    scorer_api_key: SecretStr | None = None
    """The scorer's key, if it is not in the provider's usual variable."""
    scorer_context_limit: int | None = Field(default=None, gt=0)
    """The scorer's window in tokens, for a model that LiteLLM does not know."""
    scorer_deadline_seconds: float = Field(default=90, gt=0)
    """How long scoring and the checkpoint may take together, from the call that starts them, retries included."""
    score_ahead: bool = True
    """Whether a scorer starts before the high mark, in the background. If not, the call at the mark waits."""
    scorer_concurrency: int = Field(default=128, gt=0)
    """The most requests that one process has in flight to a scorer. Others wait their turn."""
    escalation_model: str | None = None
    """A stronger model that rescores only the items too close to the cut line to call."""
    scoring_criteria: str | None = None
    """Your own scoring criteria, in place of the built-in ones."""
    scoring_template: Path | None = None
    """A Jinja file in place of the built-in scoring prompt."""
    weights: Weights = Weights()
    """The weights of `recency`, `relevance` and `dependency`."""
    preservation_threshold: float = Field(default=10, ge=3, le=15)
    """Items above this composite (3 to 15) are the first to stay whole."""
    eviction_threshold: float = Field(default=0.3, ge=0, le=1)
    """Items under this score (0 to 1) are the first to go."""
    checkpoint: bool = True
    """Whether the scorer model also writes a checkpoint of what leaves."""
    checkpoint_share: float = Field(default=0.4, gt=0, le=1)
    """The most of the digest's room that the checkpoint may take."""

    pin_tools: Annotated[tuple[str, ...], NoDecode] = ()
    """Tools whose results are IMMUTABLE. In a variable or a flag, separated by commas."""
    write_tools: Annotated[tuple[str, ...], NoDecode] = ()
    """Tools whose calls change something, whatever their names suggest. `*` matches any part of a name."""
    read_tools: Annotated[tuple[str, ...], NoDecode] = ()
    """Tools whose calls only look something up, so that a digest need not list them. `write_tools` outranks it."""
    user_messages: Literal["auto", "people", "observations"] = "auto"
    """Who writes the user messages that follow the task: a person, or a harness that reports observations."""
    strict_alternation: bool | None = None
    """Whether user and assistant must take turns. By default, for every model not known to be lenient."""
    recall_tokens: int = Field(default=1_500, ge=0)
    """The most that is brought back from the archive for one turn of a person. 0 switches it off."""

    cache_markers: bool = True
    """Whether to place cache breakpoints for models that cache only at them."""
    max_images: int | None = Field(default=None, gt=0)
    """The most images that a request holds. One more starts a cut."""
    keep_images: int = Field(default=1, ge=0)
    """How many of the newest images stay after such a cut."""
    max_results: dict[str, Annotated[int, Field(gt=0)]] = {}
    """For each named tool, the most results that a request holds. One more starts a cut."""
    keep_results: int = Field(default=1, ge=1)
    """How many of that tool's newest results stay after such a cut."""

    max_steps: int | None = Field(default=None, gt=0)
    """The most model turns in a task and its sub-agents."""
    max_run_tokens: int | None = Field(default=None, gt=0)
    """The most input and output tokens in a task and its sub-agents."""
    max_run_cost: float | None = Field(default=None, gt=0)
    """The most US dollars in a task and its sub-agents, the scorer's share included."""

    record: bool = False
    """Whether [every call is stored](record.md), and not only the cuts."""
    review: bool = False
    """Whether a person must approve each cut before it applies."""
    watch_words: Annotated[tuple[str, ...], NoDecode] = ()
    """A review opens with the leaving lines that hold one of these, such as `allerg` or `refund`, in any case."""
    review_url: str = "http://127.0.0.1:8787"
    """Where reviewers reach `evict serve`, for the links to reviews."""
    memory_megabytes: int = Field(default=256, gt=0)
    """How much history text stays in memory. Tasks idle the longest are dropped first, and reload when called."""

    models: dict[str, Json] = Field(default={}, repr=False)
    """[A table of settings](deployment.md#settings-for-each-model-and-harness) for each model or deployment name."""
    harnesses: dict[str, Json] = Field(default={}, repr=False)
    """The same for each harness, by its name in `harness_tokens`."""

    upstream: str | None = Field(default=None, repr=False)
    """For `evict serve`: the provider's root URL. A request's path is appended to it. Without one there is no proxy."""
    upstreams: dict[FormatName, str] = Field(default={}, repr=False)
    """For `evict serve`: a root URL for each format that does not go to `upstream`."""
    retain_days: float | None = Field(default=None, gt=0, le=36_500)
    """For `evict serve`: it purges every task that has been idle for this long."""
    reviewer_tokens: dict[str, SecretStr] = {}
    """For `evict serve`: each reviewer's token, by name. Without any, a sign-in link is printed at start."""
    harness_tokens: dict[str, SecretStr] = {}
    """For `evict serve`: each harness's token, by name. Without any, only a loopback address serves harnesses."""
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    """For `evict serve`: its host names, beside loopback, its own address and `review_url`'s. Commas separate them."""
    max_body_megabytes: int = Field(default=128, gt=0)
    """For `evict serve`: the largest request body."""

    @property
    def has_cap(self) -> bool:
        return bool(self.max_steps or self.max_run_tokens or self.max_run_cost) and self.mode == "enforce"

    @field_validator("pin_tools", "write_tools", "read_tools", "watch_words", "allowed_hosts", mode="before")
    @classmethod
    def _split_names(cls, value: object) -> object:
        if isinstance(value, str):
            return tuple(filter(None, (name.strip("[]\"' ") for name in value.split(","))))
        return value

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.max_images is not None and self.keep_images > self.max_images:
            raise ValueError("keep_images cannot be above max_images")
        if any(self.keep_results > most for most in self.max_results.values()):
            raise ValueError("keep_results cannot be above a count in max_results")
        if self.escalation_model and not self.scorer_model:
            raise ValueError("escalation_model needs a scorer_model")
        return self

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, **_: object
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _Variables(cls)

    @classmethod
    def load(cls, config: str | Path | None = None, **given: Any) -> Self:
        """Arguments outrank variables, which outrank the TOML file at `config` or `EVICT_CONFIG`."""
        path = config or os.environ.get("EVICT_CONFIG")
        try:
            return cls._checked((_read_toml(Path(path)) if path else {}) | _Variables(cls)() | given)
        except SettingsError as error:
            raise InvalidSettings(f"Bad EVICT_* variable, JSON was expected: {error}.") from None

    def with_values(self, values: Json) -> Self:
        return self._checked(dict(self) | values)

    @classmethod
    def _checked(cls, values: Json) -> Self:
        for name in values.keys() - cls.model_fields.keys():
            hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, cls.model_fields, n=1))
            raise InvalidSettings(f"There is no setting called {name!r}.{hint}")
        try:
            return cls(**values)
        except ValidationError as error:
            raise InvalidSettings(f"Bad setting. {first_problem(error)}.") from None


def _read_toml(path: Path) -> Json:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidSettings(f"{path} is not UTF-8, which TOML requires. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InvalidSettings(f"Cannot read the settings in {path}: {error}.") from None
