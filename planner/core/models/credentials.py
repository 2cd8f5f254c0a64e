"""Masks credentials in text that goes to a scorer's provider or into the log. Mask first and clip afterwards.

The shapes are those of detect-secrets, and the few that it lacks. RE2 matches them in linear time, whatever the text.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

lazy import re2
lazy from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

MASK = "[credential]"

_DETECTORS = (
    *("AWSKeyDetector", "AzureStorageKeyDetector", "DiscordBotTokenDetector", "GitHubTokenDetector"),
    *("GitLabTokenDetector", "MailchimpDetector", "PypiTokenDetector", "SendGridDetector", "SlackDetector"),
    *("SquareOAuthDetector", "StripeDetector", "TelegramBotTokenDetector", "TwilioKeyDetector"),
)
"""The others match ordinary words, or only a part of the credential."""
_MORE_SHAPES = (
    r"sk-[\w-]{20}",  # OpenAI, Anthropic, OpenRouter, DeepSeek, LiteLLM
    r"AIza[\w-]{30}|ya29\.[\w.-]{20,}",  # Google
    r"(?:hf_|gsk_|xai-|pplx-|r8_|npm_|whsec_|dapi)[A-Za-z0-9]{30}|github_pat_\w{30}",
    r"eyJ[\w-]{10,}\.[\w-]+\.[\w-]*",  # a JWT, with its signature
)
_PRIVATE_KEY = r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----)(?:(?:\s|\\[nrt])*[A-Za-z0-9+/=:,]+(?:-\w+)*)+"
_URL_PASSWORD = r"(://[^\s:/@\"]*:)[^\s/@\"\[]+(?:@[^\s/@\"]+)*(?P<after>@)"
_VALUE = r"[^\s\"'\\<>\[\](){},;&]"
_VARIABLE = rf"([A-Z_]*(?:_KEY|SECRET|TOKEN|PASSWORD|PASSWD)=[\\\"']*){_VALUE}{{8,}}"
_FIELD = (
    r"((?i:(?:api|access|secret|private)[_-]?key|(?:api|access|auth|refresh|session)[_-]?token|secret|passw(?:or)?d)"
    r"[\\\"']* ?[:=] ?[\\\"']*|(?i:bearer |authorization[\\\"']*: ?[\\\"']*(?:basic|token) )|[?&](?:key|token|sig)=)"
    rf"(?:{_VALUE}{{7,}}\d|{_VALUE}*\d{_VALUE}{{7}}|{_VALUE}{{3,}}\d{_VALUE}{{3}}){_VALUE}*"
)
"""Only a value with a digit in it, or `password = settings.password` would be one."""
_WORD_END = re.compile(r"(,\d+)?\}\(\?!\\w\)")
"""A shape's greatest length and lookahead, which RE2 does not take. We mask to the end of the word instead."""
_WORD = re.compile(r"[^\W_]{6,}")


def masked(text: str) -> str:
    data = original = _encoded(text)
    for pattern in _patterns_for(data):
        pieces, position = [], 0
        for start, end in _spans(pattern, data):
            pieces += [data[position:start], MASK.encode()]
            position = end
        data = b"".join([*pieces, data[position:]]) if pieces else data
    return text if data is original else data.decode(errors="surrogatepass")


def quote_masker(sources: Iterable[str]) -> Callable[[str], str]:
    """`masked`, for a text that quotes `sources`. A quoted part of a credential has no shape to be known by."""
    data = _encoded("\n\0".join(sources))
    found = {data[start:end] for pattern in _patterns_for(data) for start, end in _spans(pattern, data)}
    credentials = b"\n".join(found).decode(errors="surrogatepass").casefold()

    @cache
    def mask_word(word: str) -> str:
        return MASK if word.casefold() in credentials else word

    @cache
    def mask(text: str) -> str:
        return _WORD.sub(lambda word: mask_word(word[0]), masked(text)) if credentials else masked(text)

    return mask


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _spans(pattern: Any, data: bytes) -> Iterator[tuple[int, int]]:
    """A pattern's first group is the context before the credential, and the group `after` that behind it."""
    after = pattern.groupindex.get(b"after")
    for match in pattern.finditer(data):
        yield match.end(1), match.start(after) if after else match.end()


def _patterns_for(data: bytes) -> list[Any]:
    """Nearly every text is clean, and one search shows that sooner than one for each pattern."""
    return _patterns() if _any_pattern().search(data) else []


@cache
def _any_pattern() -> Any:
    patterns = _patterns()
    return re2.compile(b"|".join(each.pattern for each in patterns), patterns[0].options)


@cache
def _patterns() -> list[Any]:
    """Loaded at the first cut, so that an ordinary call pays nothing for them."""

    by_type: dict[str, Any] = get_mapping_from_secret_type_to_class()
    detectors = {each.__name__: each for each in by_type.values()}
    shapes = [
        f"(?{'i' * bool(shape.flags & re.IGNORECASE)}:{_WORD_END.sub('}', shape.pattern)})"
        for name in _DETECTORS
        for shape in detectors[name].denylist
    ]
    # A tool's result is often JSON, where a line starts after a written `\n`.
    token = rf"(\\[nrt]|\b)(?:{'|'.join([*shapes, *_MORE_SHAPES])})[\w-]*"
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # bytes as they are, since a lone surrogate is not UTF-8
    return [re2.compile(each.encode(), options) for each in (_PRIVATE_KEY, token, _URL_PASSWORD, _VARIABLE, _FIELD)]
