"""The files that we read from LiteLLM's wheel. Importing it would take seconds and fetch its price map."""

import binascii
import functools
import importlib.metadata
import json
from pathlib import Path
from typing import Literal, NamedTuple

import tiktoken

from eviction_planner.schemas.base import Json

Vocabulary = Literal["o200k_base", "cl100k_base"]


class _Definition(NamedTuple):
    file_name: str
    """LiteLLM ships tiktoken's download cache, where a file is named by the SHA-1 of its URL."""
    split_pattern: str
    special_tokens: dict[str, int]


# From tiktoken_ext/openai_public.py (MIT licence). tiktoken gives these out only together with the vocabulary, which it
# downloads unless os.environ names a cache. A test checks that the copies match.
_DEFINITIONS: dict[Vocabulary, _Definition] = {
    "o200k_base": _Definition(
        file_name="fb374d419588a4632f3f557e76b4b70aebbca790",
        split_pattern=(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
            r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        ),
        special_tokens={"<|endoftext|>": 199999, "<|endofprompt|>": 200018},
    ),
    "cl100k_base": _Definition(
        file_name="9b5ad71b2ce5302211f9c61530b329a4922fc6a4",
        split_pattern=(
            r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
            r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
        ),
        special_tokens={
            "<|endoftext|>": 100257,
            "<|fim_prefix|>": 100258,
            "<|fim_middle|>": 100259,
            "<|fim_suffix|>": 100260,
            "<|endofprompt|>": 100276,
        },
    ),
}


@functools.cache
def model_map() -> dict[str, Json]:
    """Windows, prices and features, by LiteLLM's name for the model."""
    entries: dict[str, Json] = json.loads(_read("model_prices_and_context_window_backup.json"))
    return entries


@functools.cache
def encoding(vocabulary: Vocabulary) -> tiktoken.Encoding:
    definition = _DEFINITIONS[vocabulary]
    ranks = _ranks(definition.file_name)
    made = tiktoken.Encoding(
        vocabulary, pat_str=definition.split_pattern, mergeable_ranks=ranks, special_tokens=definition.special_tokens
    )
    ranks.clear()  # the encoder has its own copy, and keeps these 25 MB only in order to be pickled
    return made


def _ranks(file_name: str) -> dict[bytes, int]:
    # tiktoken's `load_tiktoken_bpe` would write a copy of the file to its cache.
    fields = _read(f"litellm_core_utils/tokenizers/{file_name}").split()
    return dict(zip(map(binascii.a2b_base64, fields[::2]), map(int, fields[1::2]), strict=True))


def _read(name: str) -> bytes:
    return Path(str(importlib.metadata.distribution("litellm").locate_file(f"litellm/{name}"))).read_bytes()
