"""What can be seen of a line, and of a term, that tells whether it will be wanted again.

Each feature is an array, under its name in the ranking's weights. A block is one text of an item, such as a result.
The agent draws on a block when it writes something that the block showed.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eviction_planner.core.digest import cues
from eviction_planner.core.digest.candidates import CandidateLines
from eviction_planner.core.digest.lines import is_code, is_records
from eviction_planner.core.digest.term_matrix import Flags, Floats, Ints, TermMatrix, best_of_each, flagged, sums
from eviction_planner.core.digest.terms import Kind

Columns = dict[str, NDArray[Any]]

_AGE_SCALE = 4
_LATEST_TURNS = 2
_SHORTEST_TOPIC_BYTES = 4
_PRIOR_TERMS = 2
"""How many terms of the usual kind a shape is taken to have had already, so that one example does not decide."""


class Features:
    def __init__(self, candidates: CandidateLines) -> None:
        self.candidates, self._table, self._evidence = candidates, candidates.table, candidates.evidence
        self._vocabulary = vocabulary = candidates.vocabulary
        self._held = candidates.matrix.only(vocabulary.kinds > Kind.NOISE)
        self.news = self._held.only(~candidates.covered)
        """What each line would add to the messages that stay."""
        self._holders = self._held.holders(len(vocabulary))
        self.rarity: Floats = 1 / np.sqrt(np.maximum(self._holders, 1))
        self._writes, self._last_write = candidates.writes, candidates.last_write
        self._is_literal = vocabulary.kinds == Kind.LITERAL
        self._asked = vocabulary.among(candidates.evidence.asked)
        self._topical = vocabulary.sizes >= _SHORTEST_TOPIC_BYTES

    @cached_property
    def _in_records(self) -> Flags:
        return self._table.in_passages(is_records)

    @cached_property
    def _in_code(self) -> Flags:
        return self._table.in_passages(lambda passage: is_code(passage.text))

    def naming(self, kind: Kind) -> Floats:
        """For each line, 1 for each term of the task or of a person that it alone holds, and less for shared ones."""
        return self._held.total((self._asked & self._topical & (self._vocabulary.kinds == kind)) * self.rarity**3)

    def grounds(self) -> Flags:
        """The sentences in which the agent first met the id that one of its changes names. They say what it was for."""
        table, count = self._table, len(self._vocabulary)
        first = -table.matrix.most(-np.arange(len(table)), count, -len(table))
        is_target = self._vocabulary.among(self.candidates.targets) & self._is_literal & (first < len(table))
        grounds: Flags = flagged(first[is_target], len(table)) & table.spoken_by("result")
        return grounds & ~self._in_records & ~self._in_code

    @cached_property
    def of_lines(self) -> Columns:
        return self._content() | self._use() | self._subject() | self._place()

    def _content(self) -> Columns:
        table, held, vocabulary = self._table, self._held, self._vocabulary
        lone_words = self.news.total((self._holders == 1) & (vocabulary.kinds == Kind.WORD) & ~vocabulary.has_digit)
        return {
            "log_characters": np.log(table["end"] - table["start"] + 10),
            "log_terms": np.log(held.sizes + 2),
            "literal_share": self._share(self._is_literal),
            "oddity": lone_words / (self._of_block(lone_words) + 1),
            "outcome": table.matrix.holds_any(vocabulary.among(cues.OUTCOMES)),
            "intention": table.matrix.holds_any(vocabulary.among(cues.INTENTIONS)),
            "agent_figures": np.log1p(held.total(vocabulary.has_digit)) * table.spoken_by("agent"),
        }

    def _use(self) -> Columns:
        """What the agent and the people have made of each line's terms."""
        # An echo is a term that the agent wrote after the line had shown it.
        held, live, vocabulary = self._held, self._evidence.table, self._vocabulary
        said = live.spoken_by("user")
        lately = said & np.isin(live["position"], sorted({*live["position"][said].tolist()})[-_LATEST_TURNS:])
        lately_asked = live.matrix.held(lately, len(vocabulary))
        echoed = held.where(self._last_write[held.terms] > self._table["position"][held.rows])
        echo = echoed.total(self.rarity) / (held.total(self.rarity) + 1)
        return {
            "written_share": self._share(self._writes > 0),
            "asked_share": self._share(self._asked),
            "asked_rare": np.log1p(held.total(self._asked * self._topical * self.rarity**2)),
            "lately_asked": np.log1p(held.total(lately_asked * self._topical * self.rarity)),
            "echoed_literals": np.log1p(echoed.total(self._is_literal * self.rarity)),
            "block_echo": self._of_block(echo) / self._of_block(np.ones(len(echo))),
        }

    def _subject(self) -> Columns:
        """What the agent has since done with the subject of each line's call: its longest literal, such as a path."""
        table = self._table
        named = table.matrix.in_rows(table.spoken_by("call")).only(self._is_literal)
        positions, is_early = table["position"][named.rows], table["start"][named.rows] == 0
        best = best_of_each(positions, is_early, self._vocabulary.sizes[named.terms])
        subjects = np.zeros(table["position"].max(initial=0) + 1, np.int64)
        subjects[positions[best]] = named.terms[best]
        subject = subjects[table["position"]]
        return {
            "subject_recency": -self._log_age(np.maximum(self._last_write[subject], table["position"])),
            "log_subject_writes": np.log(np.maximum(self._writes[subject], 1)),
            "code": self._in_code,
        }

    def _place(self) -> Columns:
        table = self._table
        results = {
            (each.position, each.tool)
            for each in (*table.passages, *self._evidence.table.passages)
            if each.voice == "result"
        }
        latest = {tool: position for position, tool in sorted(results)}
        is_latest = np.array([latest.get(each.tool) == each.position for each in table.passages], bool)
        return {
            "person": table.spoken_by("user"),
            "call": table.spoken_by("call"),
            "opens": table["start"] == 0,
            "opens_result": (table["start"] == 0) & table.spoken_by("result"),
            "latest_of_tool": is_latest[table["passage"]] & table.spoken_by("result"),
            "earliness": -np.log1p(table["start"] / 200),
            "smallness": -np.log1p(table["block_length"] / 100),
            "recency": -self._log_age(table["position"]),
        }

    def of_terms(self, terms: Ints, names: list[str]) -> Columns:
        """For some of the news. A feature of lines stands for its greatest among the lines that hold the term."""
        table, count = self._table, len(self._vocabulary)
        news = self.news.only(flagged(terms, count))
        by_position = TermMatrix.of(table["position"][news.rows], news.terms, self._evidence.now + 1)
        written = self._writes[terms] > 0
        own: Columns = {
            "log_length": np.log(self._vocabulary.sizes[terms]),
            "log_holders": np.log(self._holders[terms]),
            "log_items": np.log(by_position.holders(count)[terms]),
            "written": written,
            "log_writes": np.log(np.maximum(self._writes[terms], 1)),
            "log_write_age": written * self._log_age(self._last_write[terms]),
            **{name: column[terms] for name, column in self._make.items()},
        }
        return {
            name: own[name] if name in own else news.most(1.0 * self.of_lines[name], count, -np.inf)[terms]
            for name in names
        }

    @cached_property
    def _make(self) -> Columns:
        """What the agent has done with other literals of each term's shape, and whether it is a record's figure."""
        table, live, vocabulary = self._table, self._evidence.table, self._vocabulary
        shapes, count = vocabulary.shapes, len(vocabulary)
        among_candidates, in_view = (each.matrix.held(each.spoken_by("result"), count) for each in (table, live))
        shown, written = (among_candidates | in_view) & self._is_literal, (self._writes > 0) & self._is_literal

        def others(flags: Flags) -> Floats:
            return sums(shapes, flags)[shapes] - flags

        usual = ((shown & written).sum() + 1) / (shown.sum() + 10)
        return {
            "shape_reuse": np.log((others(shown & written) / usual + _PRIOR_TERMS) / (others(shown) + _PRIOR_TERMS)),
            "log_shape_writes": np.log1p(others(written)),
            "record_figure": table.matrix.held(self._in_records, count) & vocabulary.has_digit,
        }

    def _share(self, terms: Flags) -> Floats:
        return self._held.total(terms) / (self._held.sizes + 2)

    def _of_block(self, values: Floats) -> Floats:
        return sums(self._table.blocks, values)[self._table.blocks]

    def _log_age(self, positions: Ints) -> Floats:
        ages: Floats = np.maximum(0, self._evidence.now - positions) / self._evidence.span
        return np.log1p(_AGE_SCALE * ages)
