"""What each line is worth: the chance that the agent copies from it again, and that a reader needs what it says.

A line's worth is the sum of three parts:

1. Its terms that nothing else in the request shows, each by the chance that the agent copies it. A term is a literal
   (a path, id, number or symbol), a plain word, or the wording of a whole line.
2. The chance that it answers a question which someone taking over would ask.
3. A rare term of the task or of a person that it holds, or the first mention of an id that the agent went on to change.

The models' weights are fitted, and the worth of each part beside the others was tuned on replays. Sixty features, or
boosted trees, did no better on held-out sources.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from eviction_planner.core.digest.candidates import CandidateLines
from eviction_planner.core.digest.features import Columns, Features
from eviction_planner.core.digest.term_matrix import Floats, Ints, TermMatrix
from eviction_planner.core.digest.terms import Kind


class Model(NamedTuple):
    """A logistic one."""

    constant: float
    weights: Mapping[str, float]

    def chances(self, features: Columns) -> Floats:
        logits: Any = sum(weight * features[name] for name, weight in self.weights.items()) + self.constant
        chances: Floats = 1 / (1 + np.exp(-logits))
        return chances


# From `python -m eviction_planner.evals.fit_weights`.
LITERAL = Model(
    -2.06,
    {
        "written_share": 3.31,
        "log_writes": 0.83,
        "recency": 0.24,
        "smallness": 0.27,
        "block_echo": -0.86,
        "opens_result": -0.74,
        "log_holders": 0.38,
        "log_terms": -0.79,
        "literal_share": -0.73,
        "record_figure": 1.26,
        "shape_reuse": 0.23,
        "log_shape_writes": -0.13,
        "latest_of_tool": 0.09,
        "log_write_age": -0.36,
        "written": 0.42,
        "lately_asked": 0.34,
        "subject_recency": 0.01,
        "log_subject_writes": -0.24,
        "code": 0.14,
        "call": 0.07,
        "log_length": -0.11,
    },
)
WORDING = Model(
    -8.2,
    {
        "written": 1.25,
        "log_writes": 0.58,
        "log_items": 0.73,
        "log_write_age": -0.31,
        "block_echo": -1.15,
        "oddity": -1.67,
        "log_length": 0.83,
        "intention": -0.62,
        "opens": -0.58,
        "log_terms": -1.05,
        "written_share": 2.48,
        "call": 0.73,
        "subject_recency": -0.39,
        "log_subject_writes": -0.41,
        "code": 0.18,
        "recency": 0.51,
        "lately_asked": 0.53,
    },
)
READER = Model(
    -8.46,
    {
        "earliness": 0.13,
        "log_characters": 1.19,
        "echoed_literals": 0.94,
        "block_echo": -1.13,
        "smallness": 0.32,
        "intention": -0.67,
        "asked_rare": 0.33,
        "asked_share": 1.8,
        "oddity": 1.5,
        "person": 1.91,
        "outcome": 0.63,
        "latest_of_tool": 0.61,
        "agent_figures": 0.36,
    },
)

_WORD_WORTH = 0.015
_WORDING_WORTH = 1.5
_ANSWER_WORTH = 0.05
"""What a plain word, a whole line and a reader's answer are worth beside a literal that is as likely to be needed."""
_NAMED_LITERAL_WORTH = 0.025
_NAMED_WORD_WORTH = 0.003
"""For the one line that holds something that a person named. That is too rare in recordings to be fitted."""
_GROUNDS_WORTH = 0.1
_OWN_SHARE = 0.3
"""Of a line's worth to a reader, what it keeps when other lines show all its terms."""


class Worth(NamedTuple):
    news: TermMatrix
    """The terms that each line would add."""
    of_news: Floats
    """For each of those pairs, what it is worth as long as no other line shows the term."""
    of_lines: Floats
    """What each line is worth besides."""


def terms_of(features: Features, *kinds: Kind) -> Ints:
    """The terms of those kinds that some line would add."""
    vocabulary = features.candidates.vocabulary
    return np.flatnonzero((features.news.holders(len(vocabulary)) > 0) & np.isin(vocabulary.kinds, kinds))


def worth(candidates: CandidateLines) -> Worth:
    features, kinds = Features(candidates), candidates.vocabulary.kinds
    values = np.zeros(len(kinds))
    for model, terms in (
        (LITERAL, terms_of(features, Kind.WORD, Kind.LITERAL)),
        (WORDING, terms_of(features, Kind.WORDING)),
    ):
        values[terms] = model.chances(features.of_terms(terms, [*model.weights]))
    values[kinds == Kind.WORD] *= _WORD_WORTH
    values[kinds == Kind.WORDING] *= _WORDING_WORTH

    # What a line tells a reader lies mostly in its rare terms, so a line that repeats those of another tells little.
    news, meanings = features.news, _ANSWER_WORTH * READER.chances(features.of_lines)
    shares = features.rarity[news.terms] / news.total(features.rarity)[news.rows]
    named = _NAMED_LITERAL_WORTH * features.naming(Kind.LITERAL) + _NAMED_WORD_WORTH * features.naming(Kind.WORD)
    of_news = values[news.terms] + (1 - _OWN_SHARE) * meanings[news.rows] * shares
    return Worth(news, of_news, _OWN_SHARE * meanings + named + _GROUNDS_WORTH * features.grounds())
