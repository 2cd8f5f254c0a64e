"""The scoring prompt: the built-in template and criteria, or the user's own."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from eviction_planner.prompts.fence import fence
from eviction_planner.prompts.templates import built_in, compiled
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.settings import Settings

_MAX_TEMPLATE_CHARACTERS = 1_000_000


@dataclass(frozen=True, slots=True)
class ScoringPrompt:
    settings: Settings
    template: str
    criteria: str

    @classmethod
    def load(cls, settings: Settings) -> ScoringPrompt:
        return cls(settings, _template(settings), settings.scoring_criteria or built_in("criteria.jinja").strip())

    @property
    def version(self) -> str:
        """Changes whenever the wording does, so that the audit log tells cuts of different prompts apart."""
        return sha256(json.dumps([self.template, self.criteria, built_in("reply.jinja")]).encode()).hexdigest()[:12]

    def render(self, rows: Sequence[Json], item_ids: Sequence[str], *, goal: str, latest: str) -> str:
        """The form of the reply is the gate's business, so it is added to every template."""
        form = compiled(built_in("reply.jinja")).render(item_ids=item_ids)
        try:
            body = compiled(self.template).render(
                task=fence("task", goal),
                latest=fence("latest", latest) if latest else "",
                inventory=fence("inventory", "\n".join(map(row_text, rows))),
                items=rows,
                criteria=self.criteria,
                weights=self.settings.weights.model_dump(),
                preservation_threshold=self.settings.preservation_threshold,
                eviction_threshold=self.settings.eviction_threshold,
            )
        except Exception as error:  # A user's template can raise whatever its expressions do.
            line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
            raise InvalidSettings(f"Bad scoring_template {self.settings.scoring_template}{line}: {error}") from None
        return f"{body}\n\n{form}"


def row_text(row: Json) -> str:
    """One line of the inventory. As JSON, an item's text cannot pass for another item or for its own tags."""
    return json.dumps(
        {key: value for key, value in row.items() if value != []}, ensure_ascii=False, separators=(",", ":")
    )


def check_template(settings: Settings) -> None:
    """Raises `InvalidSettings` now for a user's template that would otherwise fail at the first cut."""
    if settings.scoring_template is None:
        return
    row: Json = {"item_id": "m2", "age_in_turns": 1, "source_type": "tool_round", "tokens": 90, "tags": ["PROTECTED"]}
    row |= {"depends_on": ["m1"], "used_by": ["m4"], "content_summary": "a sample item"}
    rendered = ScoringPrompt.load(settings).render([row], ["m2"], goal="a sample task", latest="a sample turn")
    if row["content_summary"] not in rendered:
        raise InvalidSettings(
            f"The scoring_template {settings.scoring_template} never shows the items. Add {{{{ inventory }}}} to it."
        )


def _template(settings: Settings) -> str:
    path = settings.scoring_template
    if path is None:
        return built_in("scoring.jinja")
    try:
        with path.open(encoding="utf-8-sig") as file:
            source = file.read(_MAX_TEMPLATE_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InvalidSettings(f"The scoring_template {path} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise InvalidSettings(f"Cannot read the scoring_template {path}: {error.strerror}.") from None
    if len(source) > _MAX_TEMPLATE_CHARACTERS:
        raise InvalidSettings(f"The scoring_template {path} is longer than {_MAX_TEMPLATE_CHARACTERS:,} characters.")
    return source
