"""What an image, a PDF, a sound or a video costs: by its dimensions, pages or length, and never as base64 text."""

import base64
import io
import math

lazy import pypdf
lazy from PIL import Image

from eviction_planner.core.formats.message import Media
from eviction_planner.core.models import rules as table
from eviction_planner.core.models.rules import Crops, Patches, Rules, Tiles

_HEADER_CHARACTERS = 8_192


def media_tokens(media: Media, rules: Rules) -> int:
    if media.kind == "image":
        return _image_tokens(*(size_px(media.source) or table.ASSUMED_SIZE_PX), media.detail, rules.image)
    content = _content(media.source)
    if media.kind == "audio":
        return math.ceil((_seconds(content) or table.ASSUMED_SECONDS) * table.AUDIO_TOKENS_PER_SECOND)
    if media.kind == "video":
        return math.ceil((_video_seconds(content) or table.ASSUMED_SECONDS) * table.VIDEO_TOKENS_PER_SECOND)
    if b"%PDF" in content[:1_024]:
        return (_pages(content) or table.ASSUMED_PAGES) * rules.page_tokens
    if content and b"\0" not in content:
        return math.ceil(len(content) / table.TEXT_FILE_BYTES_PER_TOKEN)
    return table.ASSUMED_PAGES * rules.page_tokens


def _image_tokens(width: int, height: int, detail: str | None, rule: Patches | Tiles | Crops) -> int:
    match rule:
        case Tiles() if detail == "low":
            return rule.base_tokens
        case Tiles():
            scale = min(1, 2_048 / max(width, height), 768 / min(width, height))
            return rule.base_tokens + rule.tile_tokens * _squares(width, height, scale, 512)
        case Crops():
            return max(rule.min_tokens, rule.crop_tokens * _squares(width, height, 1, 768))
        case Patches():
            edge_px = rule.low_edge_px if detail == "low" and rule.low_edge_px else rule.max_edge_px
            scale = min(1, edge_px / max(width, height)) if edge_px else 1
            limit = max(rule.max_patches, table.ORIGINAL_DETAIL_PATCHES) if detail == "original" else rule.max_patches
            return math.ceil(min(limit, _squares(width, height, scale, rule.side_px)) * rule.multiplier)


def _squares(width: int, height: int, scale: float, side_px: int) -> int:
    return math.prod(math.ceil(max(1, round(edge * scale)) / side_px) for edge in (width, height))


def _content(source: str, max_characters: int | None = None) -> bytes:
    """The bytes of base64 or of a data URL, or their start. Empty for anything else."""
    if "://" in source[:16]:
        return b""
    start = source.find(",") + 1 if source.startswith("data:") else 0
    encoded = "".join(source[start : max_characters and start + max_characters].split())
    try:
        return base64.b64decode(encoded[: len(encoded) // 4 * 4].replace("-", "+").replace("_", "/"))
    except ValueError:
        return b""


def size_px(source: str) -> tuple[int, int] | None:

    # A JPEG's dimensions can stand behind long metadata, and Pillow opens a WebP only whole.
    for characters in (_HEADER_CHARACTERS, None):
        try:
            with Image.open(io.BytesIO(_content(source, characters)), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
                return image.size
        except OSError, ValueError, Image.DecompressionBombError:
            continue
    return None


def _pages(content: bytes) -> int | None:

    try:
        return len(pypdf.PdfReader(io.BytesIO(content)).pages)
    except Exception:  # pypdf lets a damaged file raise nearly anything, and the provider may still read it
        return None


def _video_seconds(content: bytes) -> float:
    """An MP4 or a QuickTime file gives its length in its `mvhd` box."""
    if content[4:8] == b"ftyp" and (box := content.find(b"mvhd")) > 0:
        start, width = (box + 24, 8) if content[box + 4 : box + 5] == b"\1" else (box + 16, 4)
        ticks_per_second = int.from_bytes(content[start : start + 4])
        if ticks_per_second and (ticks := int.from_bytes(content[start + 4 : start + 4 + width])):
            return min(ticks / ticks_per_second, len(content))
    return len(content) / table.COMPRESSED_VIDEO_BYTES_PER_SECOND


def _seconds(content: bytes) -> float:
    wav_bytes_per_second = int.from_bytes(content[28:32], "little") if content[8:16] == b"WAVEfmt " else 0
    return len(content) / (wav_bytes_per_second or table.COMPRESSED_AUDIO_BYTES_PER_SECOND)
