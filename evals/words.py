"""Text as words, so that quoting, escaping and layout do not decide whether two passages are the same."""

import re
from collections.abc import Iterator

Words = tuple[str, ...]

# Thai, Lao, Myanmar, Khmer, kana and Han put no space between words, so each character counts as one.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
# Combining accents and the vowel signs of Indic scripts, which \w leaves out.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]+|[{_MARKS}]+)+")
_ESCAPE = re.compile(r"(?<!\\)\\++(?:([nrt])|u([0-9a-fA-F]{4}))")
_OPENING_CHARACTERS = 400


def unescape(text: str) -> str:
    """Undoes the escapes of JSON, however deeply it was nested."""
    return _ESCAPE.sub(_unescaped, text) if "\\" in text else text


def _unescaped(match: re.Match[str]) -> str:
    if match[2]:
        return chr(int(match[2], 16))
    return " " if match[1] == "t" else "\n"


def words_of(text: str) -> Words:
    return tuple(_WORD.findall(text))


def opening_words(text: str, count: int) -> Words:
    return words_of(unescape(text[:_OPENING_CHARACTERS]))[:count]


def phrases_in(words: Words, longest: int) -> Iterator[Words]:
    """Every run of at most `longest` words."""
    return (words[start : start + length] for start in range(len(words)) for length in range(1, longest + 1))


def mentions(text: str, phrase: str) -> bool:
    """Whether the phrase stands in the text as whole words, in any case."""
    whole, part = (" ".join(words_of(unescape(string).casefold())) for string in (text, phrase))
    return bool(part) and f" {part} " in f" {whole} "
