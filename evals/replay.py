"""Replays one recording call by call under one policy, and judges each request."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from eviction_planner.core.formats.parsed import ParsedMessage
from eviction_planner.core.models.usage import cost_usd
from eviction_planner.core.watch import UNCALIBRATED, limits_for
from eviction_planner.evals.answering import Examiner
from eviction_planner.evals.billing import PromptCache
from eviction_planner.evals.blame import Blame
from eviction_planner.evals.meter import Meter
from eviction_planner.evals.needs import Need, Needs
from eviction_planner.evals.policies import (
    BASELINES,
    NEVER,
    PLANNER,
    REPLAY_TASK,
    Planned,
    Policy,
    Sent,
    scratch_planner,
)
from eviction_planner.evals.recordings.recording import Question, texts_of
from eviction_planner.evals.results import Answer, Miss, Outcome, Run, Tally
from eviction_planner.evals.story import Story
from eviction_planner.evals.words import Words
from eviction_planner.schemas.calls import Usage
from eviction_planner.schemas.settings import Settings


def newest_texts(entries: Sequence[ParsedMessage]) -> Iterator[str]:
    return (text for entry in reversed(entries) for text in texts_of(entry.message))


class Replay:
    """Good for one `run`. The window is the one in `settings`."""

    def __init__(
        self,
        meter: Meter,
        needs: Needs,
        settings: Settings,
        examiner: Examiner | None = None,
        story: Story | None = None,
    ) -> None:
        self._meter = meter
        self._needs = needs
        self._settings = settings
        self._examiner = examiner
        self._story = story
        self._marks = limits_for(meter.facts, settings, None, UNCALIBRATED)
        self._cache = PromptCache(meter.facts.cache)
        self._logged_calls: dict[int, int] = {}
        self._missed: list[tuple[Need, int, str | None]] = []
        self._counts: dict[str, Any] = defaultdict(int)
        self._request_tokens: list[int] = []
        self._cut_calls: list[int] = []
        self._misses: dict[tuple[Words, str | None, int], Miss] = {}
        self._problems: list[str] = []

    def run(self, policy: str, budget: str) -> Run:
        """`policy` is PLANNER or one of BASELINES, and `budget` is the name of the window in a report."""
        if policy == PLANNER:
            with scratch_planner(self._settings) as planner:
                answers = self._play(Planned(self._meter, planner), policy)
                self._explain(Blame(self._needs, planner.store, REPLAY_TASK, self._logged_calls))
        else:
            answers = self._play(BASELINES[policy](self._meter, self._settings), policy)
        outcomes = [answer.outcome for answer in answers]
        self._add(questions=len(answers), right_answers=outcomes.count("right"), stale_answers=outcomes.count("stale"))
        return Run(
            recording=self._meter.recording.name,
            source=self._meter.recording.source,
            policy=policy,
            budget=budget,
            window_tokens=self._marks.window_tokens,
            high_tokens=self._marks.high_tokens,
            tally=Tally(**self._counts),
            request_tokens=tuple(self._request_tokens),
            cut_calls=tuple(self._cut_calls),
            answers=tuple(answers),
            misses=tuple(self._misses.values()),
            problems=tuple(self._problems),
        )

    def _play(self, policy: Policy, name: str) -> list[Answer]:
        meter, sent, previous_length = self._meter, Sent([]), 0
        for length in meter.recording.call_positions:
            uncut = [*sent.entries, *meter.history[previous_length:length]]
            sent, previous_length = policy.send(length), length
            tokens = self._bill(sent)
            if sent.is_cut:
                self._note_cut(sent, uncut, tokens)
            if sent.refusal and not self._counts["oversized_calls"]:
                self._problems.append(f"Call {self._call} could not be sent. {sent.refusal}")
            oversized = bool(sent.refusal) or tokens > self._marks.window_tokens
            if self._cut_calls or oversized or tokens > self._marks.high_tokens:
                self._judge(sent, length, refused=oversized and name != NEVER, explain=name == PLANNER)
            self._add(calls=1, oversized_calls=oversized)
        return self._answers(sent, explain=name == PLANNER)

    @property
    def _call(self) -> int:
        return len(self._request_tokens)

    def _add(self, **counts: float) -> None:
        for name, count in counts.items():
            self._counts[name] += count

    def _bill(self, sent: Sent) -> int:
        """A request that is too large is billed like any other, so that failing is not a way to look cheap."""
        usage = self._cache.bill(self._meter.segments(sent.entries, sent.marked))
        scorer_usd = sent.log.scorer_cost_usd if sent.log else 0.0
        self._request_tokens.append(usage.input_tokens)
        self._add(
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cost_usd=(cost_usd(usage, self._meter.facts) or 0.0) + scorer_usd,
            uncached_cost_usd=(cost_usd(Usage(input_tokens=usage.input_tokens), self._meter.facts) or 0.0) + scorer_usd,
            scorer_cost_usd=scorer_usd,
        )
        return usage.input_tokens

    def _note_cut(self, sent: Sent, uncut: list[ParsedMessage], tokens: int) -> None:
        self._cut_calls.append(self._call)
        self._add(cuts=1, freed_tokens=self._meter.request_tokens(uncut) - tokens)
        if not sent.log:
            return
        self._logged_calls[sent.log.id] = self._call
        if sent.log.fallback_reason:
            if not self._counts["fallback_cuts"]:
                self._problems.append(f"Call {self._call} fell back to oldest-first. {sent.log.fallback_reason}")
            self._add(fallback_cuts=1)

    def _judge(self, sent: Sent, length: int, *, refused: bool, explain: bool) -> None:
        needs = self._needs.by_call[length]
        texts = list(newest_texts(sent.entries)) if needs and self._cut_calls else None
        missed = [need for need in needs if texts is not None and not self._needs.is_met(need, texts)]
        self._add(
            pressed_calls=1,
            broken_calls=refused or bool(missed),
            needs=len(needs),
            missed_needs=len(needs if refused else missed),
        )
        if self._story:
            self._add(**self._story.counts(sent.entries, length, is_whole=not self._cut_calls))
        self._missed += [(need, self._call, None) for need in missed if explain]

    def _explain(self, blame: Blame) -> None:
        for need, call, question in self._missed:
            if cause := blame.cause_of(need, call):
                miss = Miss(call=call, text=need.text, question=question, cause=cause)
                self._misses.setdefault((need.words, question, cause.cut), miss)

    def _answers(self, last: Sent, *, explain: bool) -> list[Answer]:
        questions = self._meter.recording.questions
        answers = [self._evidence(question, last, explain=explain) for question in questions]
        if self._examiner and questions:
            return self._examiner.answers([entry.message for entry in last.entries], questions)
        return answers

    def _evidence(self, question: Question, last: Sent, *, explain: bool) -> Answer:
        right, stale = self._needs.evidence_for(question)
        outcome: Outcome = "right"
        if not self._needs.is_met(right, newest_texts(last.entries)):
            outcome = "stale" if self._needs.is_met(stale, newest_texts(last.entries)) else "lost"
            if explain:
                self._missed.append((right, self._call, question.question))
        return Answer(question=question.question, kind=question.kind, outcome=outcome, reply=None)
