"""How long a provider that turned a request down asks us to wait."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_IN_THE_BODY = re.compile(r"""(?:retryDelay\W+|(?:try again|retry) (?:in|after) )(?:(\d+)m(?=\d))?([\d.]+) ?(ms|s)""")
"""Gemini's `retryDelay`, and the sentence of OpenAI, Azure and Groq."""


def wait_seconds(headers: Mapping[str, str], message: str) -> float:
    """0 without a hint that can be read."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    with suppress(ValueError):
        if hint := _IN_THE_BODY.search(message):
            return 60 * int(hint[1] or 0) + float(hint[2]) / (1000 if hint[3] == "ms" else 1)
    return 0.0
