"""How text is split for search. Both databases index these words as they are, so they find the same things."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from operator import add

from eviction_planner.schemas.digest import Passage

CHUNK_CHARACTERS = 1000
_BREAKS = ("\n", "\\n", "},", ". ", "。", ", ", " ", ",")
_SAMPLE_CHARACTERS = 1_009
_LONGEST_WORD = 500  # PostgreSQL refuses a word of more than 2,046 bytes

# Lowers ASCII letters and blanks ASCII punctuation. This is several times faster than a regular expression.
_FOLD = bytes(c if c > 127 or chr(c).isalnum() or c == ord("_") else ord(" ") for c in range(256)).lower()
_JSON_ESCAPE = r"\\(?:u([0-9a-fA-F]{4})|[nrt])"
_ACCENTS = "[\u0300-\u036f]"
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts in which spaces do not set words apart.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003134f"
# `\w` leaves out the vowel signs of Indic scripts, which are inside words.
_WORD = f"([{_UNSPACED}]+)|((?:[^\\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)"


def words_of(text: str) -> set[str]:
    """Words without case or accents. A snake_case name counts whole and in parts, and unspaced text in pairs."""
    if "\\" in text:
        # Tool calls and results are often JSON, where an escape is glued to the next word.
        text += " " + re.sub(_JSON_ESCAPE, lambda match: chr(int(match[1] or "20", 16)), text)
    spaced = text.encode(errors="replace").translate(_FOLD).decode()
    words = set(spaced.split())
    if not spaced.isascii():
        foreign = [word for word in words if not word.isascii()]
        words.difference_update(foreign)
        words.update(_split(folded(" ".join(foreign))))
    if "_" in spaced:
        words.update("_".join([word for word in words if "_" in word]).split("_"))
        words.discard("")
    return words


def is_mostly_unspaced(text: str) -> bool:
    """By a sample from all over it."""
    sample = text[:: 1 + len(text) // _SAMPLE_CHARACTERS]
    return 2 * len(re.findall(f"[{_UNSPACED}]", sample)) > len(sample)


def spellings_of(text: str) -> set[str]:
    """The same words with their accents, which a stemmer needs."""
    words = words_of(text)
    if text.isascii():
        return words
    accented = {word for word in _split(unicodedata.normalize("NFC", text).lower()) if folded(word) in words}
    return words.difference(map(folded, accented)) | accented


def folded(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", re.sub(_ACCENTS, "", unicodedata.normalize("NFKD", text).casefold()))


def _split(text: str) -> Iterator[str]:
    for run, word in re.findall(_WORD, text):
        if word:
            yield word[:_LONGEST_WORD]
        else:
            yield from run
            yield from map(add, run, run[1:], strict=False)


def pieces_of(passage: Passage, characters: int = CHUNK_CHARACTERS) -> Iterator[Passage]:
    """Pieces of at most `characters` that add up to the passage. Each ends at the strongest break in its later half."""
    position, block, offset, block_length, voice, tool, text = passage
    start = 0
    while start < len(text):
        end = start + characters
        if end < len(text):
            for mark in _BREAKS:
                if (found := text.rfind(mark, start + characters // 2, end)) >= 0:
                    end = found + len(mark)
                    break
        yield Passage(position, block, offset + start, block_length, voice, tool, text[start:end])
        start = end


def joined(pieces: Iterable[Passage]) -> list[Passage]:
    """The same text, with each run of pieces that follow one another in a block made one."""
    runs: list[list[Passage]] = []
    for piece in pieces:
        last = runs[-1][-1] if runs else None
        if last and last.block_id == piece.block_id and last.end == piece.start:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return [run[0]._replace(text="".join([each.text for each in run])) if run[1:] else run[0] for run in runs]
