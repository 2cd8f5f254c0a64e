"""What was on offer at each cut of a replay, and which of it turned out to be wanted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from eviction_planner.core.cut.result import decide_cut
from eviction_planner.core.cut.room import Room
from eviction_planner.core.digest import ranking
from eviction_planner.core.digest.candidates import CandidateLines
from eviction_planner.core.digest.features import Columns, Features
from eviction_planner.core.digest.term_matrix import Floats
from eviction_planner.core.digest.terms import WORDING_MARK, Kind, Vocabulary
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.formats.request_fields import output_limit
from eviction_planner.core.loop import conclude
from eviction_planner.core.scoring.session import HistorySession
from eviction_planner.core.task.tasks import Task
from eviction_planner.core.task.unsaved import Unsaved
from eviction_planner.core.watch import UNCALIBRATED, limits_for
from eviction_planner.evals.evaluation import Share
from eviction_planner.evals.meter import Meter
from eviction_planner.evals.needs import MIN_PASSAGE_WORDS, Needs
from eviction_planner.evals.policies import REPLAY_TASK, Planned, scratch_planner
from eviction_planner.evals.recordings.recording import Recording, texts_of
from eviction_planner.evals.words import unescape, words_of
from eviction_planner.schemas.settings import Settings

MODELS = {"LITERAL": ranking.LITERAL, "WORDING": ranking.WORDING, "READER": ranking.READER}

_AGENT_MODEL = "gpt-4o"
_SHARES_THAT_FIT = (0.5, 0.35, 0.25)
_HORIZON_ROOMS = 0.7
"""A term counts as needed if the agent wants it within this much new text: a little past the next cut."""
_PHRASE_WORDS = 3


class Examples(NamedTuple):
    features: Floats
    """The first column is the constant."""
    wanted: Floats
    """0, or a weight: less where a call needed many terms, or where many lines answer one question."""


def examples_of(recording: Recording) -> Iterator[tuple[str, Examples]]:
    """By the name of the model. A recording with questions teaches the reader's, and any other the rest."""
    meter = Meter(recording, _AGENT_MODEL)
    reached_tokens = [0, *accumulate(meter.tokens([entry]) for entry in meter.history)]
    copied = {} if recording.questions else _copied(recording)
    for share in _SHARES_THAT_FIT:
        horizon_tokens = _HORIZON_ROOMS * share * (meter.peak_tokens - meter.floor_tokens)
        for length, candidates in _candidates(meter, Share(share).window_tokens(meter)):
            features = Features(candidates)
            if recording.questions:
                yield "READER", _table("READER", features.of_lines, _answering(candidates, recording))
                continue
            soon = (
                at for at in copied if at >= length and reached_tokens[at] - reached_tokens[length] <= horizon_tokens
            )
            needed = _needed(candidates, [[terms for source, terms in copied[at] if source < length] for at in soon])
            for name, kind in (("LITERAL", Kind.LITERAL), ("WORDING", Kind.WORDING)):
                terms = ranking.terms_of(features, kind)
                yield name, _table(name, features.of_terms(terms, [*MODELS[name].weights]), needed[terms])


def _table(name: str, columns: Columns, wanted: Floats) -> Examples:
    return Examples(np.column_stack([np.ones(len(wanted)), *(columns[each] for each in MODELS[name].weights)]), wanted)


def _candidates(meter: Meter, window_tokens: int) -> Iterator[tuple[int, CandidateLines]]:
    """Those of the real planner, each with the length of the history at its cut."""
    with scratch_planner(Settings(model=_AGENT_MODEL, context_limit=window_tokens, scorer_model=None)) as planner:
        policy, recording = Planned(meter, planner), meter.recording
        task = Task(REPLAY_TASK, planner.store, Unsaved(planner.store))
        output_tokens = output_limit(recording.fields, FORMATS[recording.format])
        limits = limits_for(meter.facts, planner.settings, output_tokens, UNCALIBRATED)
        for length in recording.call_positions:
            # Our own view of the task is from before the call, so the same cut can be decided again from it.
            task.observe(recording.messages[:length], _AGENT_MODEL, recording.fields, recording.format, ())
            if policy.send(length).is_cut:
                room = Room(task.cut_input(planner.settings, limits, ["watermark"]))
                session = HistorySession(task.id, None, room.cut_input, room.keep_tokens, task.archive_search())
                result = decide_cut(room, conclude(room, session, session.gated()))
                yield length, result.selection.candidates(result.selection.spine_within(room.keep_tokens))


def _copied(recording: Recording) -> dict[int, list[tuple[int, list[str]]]]:
    """For each call's needs: the last message that showed it, and its terms."""
    needs, vocabulary = Needs(recording), Vocabulary()

    def terms_in(texts: Sequence[str]) -> list[str]:
        return vocabulary.named(vocabulary.read(texts).matrix.terms)

    copied = defaultdict(list)
    for position, of_call in needs.by_call.items():
        written = terms_in([text for message in recording.action_at(position) for text in texts_of(message)])
        for need in of_call:
            terms = terms_in([need.text])
            # A value stands for itself and its parts. A passage, which may be a sentence, stands for its line.
            if " " in need.text and len(need.words) >= MIN_PASSAGE_WORDS:
                passages = [term.strip() for term in terms if term.startswith(WORDING_MARK)]
                terms = [term for term in written if any(passage in term for passage in passages)]
            copied[position].append((needs.sources(need)[-1], terms))
    return copied


def _needed(candidates: CandidateLines, calls: Sequence[Sequence[list[str]]]) -> Floats:
    needed = np.zeros(len(candidates.vocabulary))
    for call in calls:
        unshown = [terms for each in call if (terms := candidates.vocabulary.among(each) & ~candidates.covered).any()]
        for terms in unshown:
            needed[terms] = np.maximum(needed[terms], len(unshown) ** -0.5)
    return needed


def _answering(candidates: CandidateLines, recording: Recording) -> Floats:
    """Which lines hold most of an answer that the messages that stay do not. One question may have several answers."""
    lines = [_spaced(each.text) for each in candidates.table.excerpts(np.arange(len(candidates.table)))]
    staying = "".join(line for line, is_shown in zip(lines, candidates.is_shown, strict=True) if is_shown)
    answers = defaultdict(list)
    for each in recording.questions:
        answers[each.question].append(_spaced(each.answer))
    wanted = np.zeros(len(lines))
    for of_question in answers.values():
        if not any(answer in staying for answer in of_question):
            found = sorted({index for answer in of_question for index in _holders(answer, lines)})
            wanted[found] = np.maximum(wanted[found], max(len(found), 1) ** -0.5)
    return wanted


def _holders(answer: str, lines: Sequence[str]) -> Iterator[int]:
    words = answer.split()
    starts = range(max(1, len(words) - _PHRASE_WORDS + 1))
    phrases = [f" {' '.join(words[start : start + _PHRASE_WORDS])} " for start in starts]
    return (index for index, line in enumerate(lines) if 2 * sum(map(line.__contains__, phrases)) >= len(phrases))


def _spaced(text: str) -> str:
    return f" {' '.join(words_of(unescape(text)))} "
