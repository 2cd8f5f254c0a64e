"""A command as it is to be started, and what it is pointed at."""

import math
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from eviction_planner.core.models.facts import facts_for
from eviction_planner.core.profiles import Profiles
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.settings import Settings
from eviction_planner.service.run.addresses import Addresses, Api

_ASKING_SECONDS = 120


@dataclass
class Launch:
    """What points a command at the proxy changes its arguments and its environment, and never a file."""

    program: str
    arguments: list[str]
    environment: dict[str, str]
    addresses: Addresses
    settings: Settings
    recall_url: str | None
    """None in shadow mode, where a tool of ours would change the requests."""
    windows: dict[str, int] = field(default_factory=dict)
    """By model, the window in tokens that the command keeps to by compacting its history."""

    def note_window(self, model: str, tokens: object) -> None:
        if model and type(tokens) is int and tokens > 0:
            self.windows[model] = min(tokens, self.windows.get(model, tokens))

    def model_tables(self) -> dict[str, Json]:
        """The user's, and the command's windows where they are below the listed ones, or it would compact first."""
        profiles, tables = Profiles(self.settings), {}
        for model, tokens in self.windows.items():
            profile = profiles.of(model, None)
            is_the_users_choice = profile.key[0] or profile.settings.context_limit
            if not is_the_users_choice and tokens < (facts_for(model).window_tokens or math.inf):
                tables[model] = {"context_limit": tokens}
        return self.settings.models | tables

    def via_proxy(self, api: Api, given: str | None) -> str:
        return self.addresses.via_proxy(api.base_url(self.settings, given))

    def point_variables(self, api: Api) -> None:
        """Each that is set keeps its own address, and the others take the first one's."""
        first = api.given_in(self.environment)
        for name in api.variables:
            self.environment[name] = self.via_proxy(api, self.environment.get(name) or first)

    @property
    def options(self) -> list[str]:
        """The arguments before a `--`."""
        return [*takewhile(lambda each: each != "--", self.arguments)]

    def values_of(self, *flags: str) -> Iterator[str]:
        """From `--flag value`, `--flag=value` and `-fvalue`, in order."""
        options = iter(self.options)
        for option in options:
            name, equals, value = option.partition("=")
            if option in flags:
                yield next(options, "")
            elif equals and name in flags:
                yield value
            elif option[:2] in flags:
                yield option[2:]

    def ask(self, *arguments: str, folder: Path = Path()) -> str:
        """What the program prints for other arguments."""
        asked = " ".join([Path(self.program).name, *arguments])
        try:
            done = subprocess.run(
                [self.program, *arguments],
                cwd=folder,
                env=self.environment | {"PWD": str(folder.absolute())},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_ASKING_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InvalidSettings(f"`{asked}` gave no answer, so its settings are not known.") from None
        if done.returncode:
            raise InvalidSettings(f"`{asked}` failed, so its settings are not known: {done.stderr[-500:]}")
        return done.stdout
