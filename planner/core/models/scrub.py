"""Makes a provider's error safe to store and to log."""

import os
import re

from eviction_planner.core.models.credentials import masked
from eviction_planner.schemas.settings import Settings

_MAX_ERROR_CHARACTERS = 1_000
_MIN_SECRET_CHARACTERS = 6
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
# What looks like a key, for those that we were not told: a known prefix, a header, a query field, a URL's password.
_KEY_LIKE = re.compile(r"\b(?:sk-|AIza)[\w*-]{6,}|(?<=Bearer )\S+|(?<=key=)[^\s&]+|(?<=://)[^\s/@]+(?=@)")


def scrub(error: str, settings: Settings) -> str:
    """One bounded, printable line without any key."""
    secrets = [v for name, v in os.environ.items() if _SECRET_NAME.search(name) and len(v) >= _MIN_SECRET_CHARACTERS]
    if settings.scorer_api_key:
        secrets.append(settings.scorer_api_key.get_secret_value())
    for secret in sorted(map(str.strip, secrets), key=len, reverse=True):
        # Whole words only, or a local server's stand-in key "x" would blank every x.
        edge = r"\b" if len(secret) < _MIN_SECRET_CHARACTERS else ""
        error = re.sub(edge + re.escape(secret) + edge, "[key]", error) if secret else error
    error = _KEY_LIKE.sub("[key]", masked(error)[: 2 * _MAX_ERROR_CHARACTERS])[:_MAX_ERROR_CHARACTERS]
    return " ".join("".join(character if character.isprintable() else " " for character in error).split())
