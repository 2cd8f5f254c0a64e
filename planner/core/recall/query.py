"""A query as stemmed terms. Its stop words tell its language, and Snowball stems it."""

import re
from collections import Counter, defaultdict
from functools import cache
from heapq import nlargest
from typing import NamedTuple

import Stemmer
import stop_words

from eviction_planner.store.archive import MAX_QUERY_WORDS, Lookup
from eviction_planner.store.fulltext import PREFIX
from eviction_planner.store.words import CHUNK_CHARACTERS, folded, spellings_of, words_of

_FOREIGN_LETTER = re.compile(r"[^\W\x00-\x7f]|[\u0300-\u036f]")
_SHORT_LETTERS = 3
"""A shorter stem is the start of too many words to be looked up, and a stop word this short is never content."""
_STOP_WORD_WEIGHT = 0.4
"""The lists also hold words such as "date" and "bill", so a longer stop word still counts for something."""


class Term(NamedTuple):
    word: str
    """As the query has it."""
    lookups: tuple[str, ...]
    """What to ask the index for. That finds more than the term's own forms, and `Query.held_by` tells them apart."""
    is_content: bool

    @property
    def weight(self) -> float:
        return 1.0 if self.is_content else _STOP_WORD_WEIGHT


class Query:
    """Not to be shared between threads, like its stemmer."""

    def __init__(self, text: str) -> None:
        spellings = (each for each in spellings_of(text) if len(each) <= CHUNK_CHARACTERS)
        words = nlargest(MAX_QUERY_WORDS, spellings, key=lambda word: (len(word), word))
        language = _language_of(words)
        self._stemmer = Stemmer.Stemmer(language)
        self._stem = cache(self._find_stem)
        self.held_by = cache(self._find_terms)
        """The stems of the terms that a text has in any form."""
        stops = {word for word in words if word.isalpha() and language in _stop_words().get(word, ())}
        self.terms: dict[str, Term] = {}
        """By stem."""
        self._stems: dict[str, str] = {}
        for word in [each for each in words if each not in stops or len(each) > _SHORT_LETTERS] or words:
            stem, plain = self._stem(word), folded(word)
            self._stems[plain] = stem
            self.terms.setdefault(stem, Term(word, _lookups(plain, stem), word not in stops))
        self.content = {stem for stem, term in self.terms.items() if term.is_content}
        self._openings = {stem[:2] for stem in (*self.terms, *self._stems)}

    @property
    def lookups(self) -> dict[str, Lookup]:
        return {stem: Lookup(term.lookups, term.weight) for stem, term in self.terms.items()}

    def _find_terms(self, text: str) -> frozenset[str]:
        held = words_of(text)
        exact = [self._stems[word] for word in held.intersection(self._stems)]
        is_plain = text.isascii() or not _FOREIGN_LETTER.search(text)
        words = [word for word in held if word[:2] in self._openings] if is_plain else spellings_of(text)
        return frozenset(self.terms.keys() & map(self._stem, words)).union(exact)

    def _find_stem(self, word: str) -> str:
        return folded(word if "_" in word or any(map(str.isdigit, word)) else self._stemmer.stemWord(word) or word)


def _lookups(word: str, stem: str) -> tuple[str, ...]:
    """The index holds words as they were written. A stem's last vowel may differ in those: "stori" and "story"."""
    start = stem[:-1] if len(stem) > _SHORT_LETTERS and stem[-1] in "aeiouy" else stem
    if len(start) < _SHORT_LETTERS or "_" in word or any(map(str.isdigit, word)):
        return (word,)
    return (start + PREFIX,) if word.startswith(start) else (start + PREFIX, word)


def _language_of(words: list[str]) -> str:
    """The one with the most stop words among them. With none, as in a few keywords, the first that stems any."""
    votes = Counter(language for word in words for language in _stop_words().get(word, ()))
    if votes:
        return max(_languages(), key=votes.__getitem__)
    return next((each for each in _languages() if Stemmer.Stemmer(each).stemWords(words) != words), "english")


@cache
def _languages() -> list[str]:
    """Ties go to the first. Russian is the most used of those that do not share the Latin script."""
    first = ["english", "russian"]
    return [*first, *sorted(set(Stemmer.algorithms()) - {*first, "porter", "dutch_porter"})]


@cache
def _stop_words() -> dict[str, list[str]]:
    """For each stop word, its languages."""
    languages = defaultdict(list)
    for language in set(_languages()).intersection(stop_words.AVAILABLE_LANGUAGES):
        for word in set(stop_words.get_stop_words(language, cache=False)):
            languages[word].append(language)
    return dict(languages)
