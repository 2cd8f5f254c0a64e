"""Every number about models that LiteLLM's map lacks. Read from vendors' pages, and not tested against a live API."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from eviction_planner.core.models.bundled import Vocabulary

Version = tuple[int, int]


@dataclass(frozen=True, slots=True)
class CacheRules:
    style: Literal["prefix", "anthropic", "openai"] = "prefix"
    """Automatic by prefix; only at `cache_control` markers; or at the breakpoints of GPT-5.6 and later."""
    min_tokens: int = 0
    max_markers: int = 0
    """The most entries that a request may write, the provider's implicit or top-level one included."""
    lookback: int = 0
    """How many positions before a marker are searched for an earlier entry."""
    lifetime_seconds: int = 300
    step_tokens: int = 1
    """A hit is rounded down to a multiple of this."""
    top_level_marker: bool = False
    """Whether the route takes a top-level `cache_control`."""


@dataclass(frozen=True, slots=True)
class TextRule:
    vocabulary: Vocabulary
    percent: int = 100
    """The model's tokens for 100 of the vocabulary's."""
    digit_percent: int = 0
    """Extra tokens for 100 digits. Some tokenizers give each digit a token, where OpenAI's take three at a time."""
    message_tokens: int = 4
    call_tokens: int = 3
    result_tokens: int = 0
    tools_tokens: int = 0
    """The instructions that the provider adds to a request with tools."""
    builtin_tool_tokens: int = 0
    """The definition that the provider puts in place of a tool declared by its type alone."""


@dataclass(frozen=True, slots=True)
class Patches:
    """A token for each square of an image, which is first scaled down to the limits."""

    side_px: int
    max_patches: int
    max_edge_px: int | None = None
    multiplier: float = 1
    low_edge_px: int | None = None
    """The edge that `detail: low` scales to, where that is taken."""


@dataclass(frozen=True, slots=True)
class Tiles:
    """A base, and a price for each 512 px tile of the scaled image."""

    base_tokens: int
    tile_tokens: int


@dataclass(frozen=True, slots=True)
class Crops:
    """A price for each 768 px crop, and no less than a flat price."""

    crop_tokens: int
    min_tokens: int


@dataclass(frozen=True, slots=True)
class ManyImages:
    """In a request with more images than `count`, none may be larger than this."""

    count: int
    max_edge_px: int


@dataclass(frozen=True, slots=True)
class Rules:
    """The defaults are the cautious guesses for a model of no known family."""

    # cl100k spends more than later vocabularies on every script but Latin, so an estimate errs upwards on CJK.
    text: TextRule = TextRule("cl100k_base", percent=125, digit_percent=60, message_tokens=5, call_tokens=12)
    image: Patches | Tiles | Crops = Patches(28, 16_384)
    page_tokens: int = 4_000
    """A PDF page's text and its picture."""
    hidden_characters_per_token: int = 4
    """Of a signature or of encrypted reasoning."""
    envelope_characters: int = 0
    """The part of a signature that holds no reasoning."""
    cache: CacheRules = CacheRules()
    reply_shares_window: bool = True
    thinking_bound_to_prefix: bool = False
    signs_calls: bool = False
    """Whether every call since the last user turn must carry its signature."""
    lenient_roles: bool = False
    cuts_silently: bool = False
    """Whether the server drops the start of a request that is too long, where others refuse it."""
    reads_compactions: bool = False
    max_images: int | None = None
    many_images: ManyImages | None = None
    max_request_bytes: int | None = None


INPUT_OF_WINDOWS = {400_000: 272_000, 1_050_000: 922_000}
"""A GPT with such a window keeps 128,000 tokens of it for the reply. The map gives now one figure and now the other."""
OLLAMA_WINDOW_TOKENS = 4_096
"""Its default on a small machine, whatever the model could take."""
ROUTE_BYTES = {"bedrock": 20_000_000, "vertex": 30_000_000}
VIDEO_TOKENS_PER_SECOND = 300
COMPRESSED_VIDEO_BYTES_PER_SECOND = 30_000
LARGE_WINDOW_TOKENS, LARGE_WINDOW_CLAUDE_IMAGES = 1_000_000, 600
ORIGINAL_DETAIL_PATCHES = 10_000
AUDIO_TOKENS_PER_SECOND = 32
COMPRESSED_AUDIO_BYTES_PER_SECOND = 4_000
"""Low for speech, so that a length errs upwards."""
TEXT_FILE_BYTES_PER_TOKEN = 2.5

# What we assume of media that we cannot open: a URL, a file id or damaged data.
ASSUMED_SIZE_PX = (2_048, 1_536)
ASSUMED_PAGES = 5
ASSUMED_SECONDS = 60

_CLAUDE_TEXT = TextRule(
    "cl100k_base", percent=130, call_tokens=35, result_tokens=20, tools_tokens=550, builtin_tool_tokens=750
)
_CLAUDE_CACHE = CacheRules("anthropic", min_tokens=1_024, max_markers=4, lookback=20, top_level_marker=True)
_gpt_patches = partial(Patches, 32, low_edge_px=512)
_GPT_CACHE = CacheRules(min_tokens=1_024, step_tokens=128)
_GPT_BREAKPOINTS = CacheRules("openai", min_tokens=1_024, max_markers=4, lookback=20, lifetime_seconds=1_800)

# Family, first version, a pattern in the name, and what holds from there on. A later row overrides an earlier one.
_TABLE: tuple[tuple[str, Version, str, dict[str, Any]], ...] = (
    ("claude", (0, 0), "", {"text": _CLAUDE_TEXT, "cache": _CLAUDE_CACHE, "lenient_roles": True}),
    ("claude", (0, 0), "", {"image": Patches(28, 1_568, 1_568), "page_tokens": 4_600}),
    ("claude", (0, 0), "", {"max_images": 100, "max_request_bytes": 32_000_000, "envelope_characters": 250}),
    ("claude", (0, 0), "", {"many_images": ManyImages(20, 2_000), "reads_compactions": True}),
    ("claude", (0, 0), "haiku", {"cache": replace(_CLAUDE_CACHE, min_tokens=2_048)}),
    ("claude", (4, 5), "haiku|opus", {"cache": replace(_CLAUDE_CACHE, min_tokens=4_096)}),
    ("claude", (4, 7), "opus", {"cache": replace(_CLAUDE_CACHE, min_tokens=2_048)}),
    ("claude", (4, 7), "", {"text": replace(_CLAUDE_TEXT, percent=169), "hidden_characters_per_token": 3}),
    ("claude", (4, 7), "", {"image": Patches(28, 4_784, 2_576), "page_tokens": 6_000}),
    ("claude", (4, 8), "", {"cache": _CLAUDE_CACHE}),
    ("claude", (5, 0), "opus|fable|mythos", {"cache": replace(_CLAUDE_CACHE, min_tokens=512)}),
    ("claude", (5, 1), "", {"cache": replace(_CLAUDE_CACHE, min_tokens=512), "thinking_bound_to_prefix": True}),
    ("gpt", (0, 0), "", {"text": TextRule("o200k_base"), "cache": _GPT_CACHE, "lenient_roles": True}),
    ("gpt", (0, 0), "", {"image": Tiles(85, 170), "page_tokens": 3_000}),
    ("gpt", (0, 0), r"gpt-(3|4(?![o.]))", {"text": TextRule("cl100k_base")}),
    ("gpt", (0, 0), "4o-mini", {"image": Tiles(2_833, 5_667)}),
    ("gpt", (5, 0), "", {"image": Tiles(70, 140)}),
    ("gpt", (5, 0), r"\bo[13]\b", {"image": Tiles(75, 150)}),
    ("gpt", (5, 2), "", {"image": _gpt_patches(1_536)}),
    ("gpt", (5, 4), "", {"image": _gpt_patches(2_500)}),
    ("gpt", (5, 5), "", {"image": _gpt_patches(10_000), "cache": replace(_GPT_CACHE, step_tokens=2_048)}),
    ("gpt", (4, 1), "-mini", {"image": _gpt_patches(1_536, multiplier=1.62)}),
    ("gpt", (4, 1), "-nano", {"image": _gpt_patches(1_536, multiplier=2.46)}),
    ("gpt", (4, 1), "o4-mini", {"image": _gpt_patches(1_536, multiplier=1.72)}),
    ("gpt", (5, 6), "", {"image": _gpt_patches(1_000_000), "cache": _GPT_BREAKPOINTS}),
    ("gemini", (0, 0), "", {"reply_shares_window": False, "cache": CacheRules(min_tokens=2_048)}),
    ("gemini", (0, 0), "", {"image": Crops(258, 258), "page_tokens": 1_500}),
    ("gemini", (3, 0), "", {"image": Crops(0, 1_120), "cache": CacheRules(min_tokens=4_096), "signs_calls": True}),
    ("", (0, 0), "gpt-oss", {"text": TextRule("o200k_base", call_tokens=12, result_tokens=8)}),
)

_NEWEST: Version = (99, 0)
# Family, what marks a name as one of it, where its version stands, and the version to assume without one.
_FAMILIES: tuple[tuple[str, str, str, Version], ...] = (
    ("claude", r"claude|\b(opus|sonnet|haiku)-\d", r"-v?(\d{1,2})(?:[-.](\d{1,2}))?(?![\d:])", _NEWEST),
    (
        "gpt",
        r"gpt-(?!oss|j|neo|2)|(^|[/:.])(o[134]|codex|chat-latest|computer-use)\b",
        r"gpt-(\d)(?:[.-](\d)\b)?",
        (5, 0),
    ),
    ("gemini", "gemini", r"gemini-(\d{1,2})(?:[.-](\d)\b)?", _NEWEST),
)


def family_of(name: str) -> tuple[str, Version]:
    """The family and version in a lower-case model name. The family is empty where there is none that we know."""
    for family, mark, version_pattern, assumed in _FAMILIES:
        if marked := re.search(mark, name):
            version = re.compile(version_pattern).search(name, marked.start())
            return family, (int(version[1]), int(version[2] or 0)) if version else assumed
    return "", (0, 0)


def rules_for(name: str) -> Rules:
    family, version = family_of(name)
    rules = Rules()
    for row_family, since, pattern, changes in _TABLE:
        if row_family == family and version >= since and re.search(pattern, name):
            rules = replace(rules, **changes)
    return rules
