"""Which lines can be read where they would stand, and what each must bring with it to be understood."""

import numpy as np

from eviction_planner.core.digest import cues
from eviction_planner.core.digest.candidates import CandidateLines
from eviction_planner.core.digest.term_matrix import Flags, Ints, TermMatrix, flagged, opens_run
from eviction_planner.core.digest.terms import Kind
from eviction_planner.core.inventory.item import reads_as_failure
from eviction_planner.core.inventory.speakers import relays_a_person
from eviction_planner.schemas.digest import Passage

_NOTICE_CHARACTERS = 1_500
_BRIEF_CHARACTERS = 60
_SERIES_TERMS = 12
_RARE_HOLDERS = 2
_COMMON_SHARE = 0.3
_PATTERN_ROWS = 4


def is_noise(candidates: CandidateLines) -> Flags:
    """Lines that would mislead or only fill the room, whatever the ranking makes of them."""
    table, vocabulary = candidates.table, candidates.vocabulary
    is_literal = vocabulary.kinds == Kind.LITERAL
    is_written = candidates.writes > 0
    holds = table.matrix.holds_any

    is_remark = holds(vocabulary.among(cues.INTENTIONS)) & holds(vocabulary.among(cues.SPEAKERS))
    is_filler = table.spoken_by("agent") & is_remark & ~holds(is_literal | vocabulary.has_digit)
    is_old_notice = table.spoken_by("harness") & (table["block_length"] <= _NOTICE_CHARACTERS)
    # A request that has left could read as open, and a rule as still in force. A value that the agent used does not.
    is_standing = np.isin(table["position"], [each.position for each in candidates.shown if each.voice == "user"])
    is_old_request = table.spoken_by("user") & ~is_standing & ~holds(is_written & (is_literal | vocabulary.has_digit))
    noise: Flags = (
        is_filler
        | _announces_its_call(candidates)
        | is_old_notice
        | is_old_request
        | _is_unused_row(candidates, is_written)
    )
    return noise


def _announces_its_call(candidates: CandidateLines) -> Flags:
    """A brief remark such as "Reading order 13", with no figure or id that the call after it lacks."""
    table, vocabulary = candidates.table, candidates.vocabulary
    in_calls = table.matrix.in_rows(table.spoken_by("call"))
    called = TermMatrix.of(table["position"][in_calls.rows], in_calls.terms, candidates.evidence.now + 1)
    is_brief = table.spoken_by("agent") & (table["block_length"] <= _BRIEF_CHARACTERS)
    brief = np.flatnonzero(is_brief & np.isin(table["position"], called.rows))
    values = table.matrix.take(brief).only(
        (vocabulary.kinds == Kind.LITERAL) | (vocabulary.has_digit & (vocabulary.kinds == Kind.WORD))
    )
    has_news = values.where(~called.has(table["position"][brief][values.rows], values.terms)).sizes > 0
    announces = np.array([bool(cues.ANNOUNCEMENT.match(each.text)) for each in table.excerpts(brief)], bool)
    return flagged(brief[announces & ~has_news], len(table))


def _is_unused_row(candidates: CandidateLines, is_written: Flags) -> Flags:
    """Rows that differ from their neighbours only in ids or numbers, of a kind that the agent has never drawn on."""
    table, vocabulary = candidates.table, candidates.vocabulary
    holders, shapes = table.matrix.holders(len(vocabulary)), vocabulary.shapes
    is_asked, is_literal = vocabulary.among(candidates.evidence.asked), vocabulary.kinds == Kind.LITERAL
    is_own = (holders > 0) & (holders <= _RARE_HOLDERS) & np.isin(vocabulary.kinds, (Kind.WORD, Kind.LITERAL))
    in_series = np.bincount(shapes, is_own)[shapes] >= _SERIES_TERMS
    is_drawn_on = np.bincount(shapes, is_written & is_literal)[shapes] > 0
    is_idle = is_own & vocabulary.has_digit & in_series & ~is_drawn_on & ~is_asked
    is_aside = vocabulary.has_digit & ~is_literal & ~is_written & ~is_asked  # such as a row's small numbers
    is_row = table.matrix.holds_any(is_idle & is_literal) & ~table.matrix.holds_any(is_own & ~is_idle & ~is_aside)
    is_row &= table.spoken_by("result")
    return is_row & _follows_a_pattern(candidates, is_row)


def _follows_a_pattern(candidates: CandidateLines, is_row: Flags) -> Flags:
    """Whether several other rows of its block have the same of the words that are common there."""
    table, vocabulary = candidates.table, candidates.vocabulary
    words = table.matrix.in_rows(is_row).only((vocabulary.kinds == Kind.WORD) & ~vocabulary.has_digit)
    blocks = table.blocks[words.rows]
    in_block = np.unique_all(blocks * len(vocabulary) + words.terms)
    is_common = in_block.counts[in_block.inverse_indices] >= _COMMON_SHARE * np.bincount(table.blocks, is_row)[blocks]
    # A sum of square roots tells one set of words from another, and the whole part tells the blocks apart.
    wordings = words.where(is_common).total(np.sqrt(np.arange(len(vocabulary)) + 0.5)) % 1
    patterns = np.unique_all(np.where(is_row, table.blocks + wordings, -1))
    follows: Flags = patterns.counts[patterns.inverse_indices] >= _PATTERN_ROWS
    return follows


def sources(candidates: CandidateLines) -> tuple[Ints, Flags]:
    """For each line, the lines that say which call it belongs to and, if it is brief or a failure, how that ended.

    It stands in itself for those that it lacks, or that the request shows anyway. Also, whether its call is lost.
    """
    table, shown, evidence = candidates.table, candidates.shown_blocks, candidates.evidence
    starts = np.flatnonzero(opens_run(table.blocks)).tolist()
    firsts = [table.passages[source] for source in table["passage"][starts].tolist()]
    numbers = {each.block_id: number for number, each in enumerate(firsts)}
    known = {*evidence.positions.tolist(), *(each.position for each in evidence.previous.excerpts)}
    needed, is_orphan = np.full((len(starts), 2), -1), np.zeros(len(starts), bool)
    for number, first in enumerate(firsts):
        if first.voice == "call" and first.block_id not in shown:
            needed[number, 0] = starts[number]
            is_orphan[number] = first.start > 0
        if first.voice != "result":
            continue
        call_id = first.position, evidence.call_blocks.get(first.block_id, first.block - 1)
        called = numbers.get(call_id)
        if called is None:
            is_orphan[number] = bool(first.tool) and call_id not in shown and first.position not in known
        elif firsts[called].voice != "call":  # the action ends the agent's turn
            needed[number, 0] = starts[number] - 1
        else:
            needed[number, 0], is_orphan[number] = needed[called, 0], is_orphan[called]
            is_brief = first.block_length <= _BRIEF_CHARACTERS
            if first.start == 0 and first.block_id not in shown and (is_brief or _went_wrong(first)):
                needed[[called, number], 1] = starts[number]
    of_lines = needed[table.blocks]
    return np.where(of_lines < 0, np.arange(len(table))[:, None], of_lines), is_orphan[table.blocks]


def _went_wrong(result: Passage) -> bool:
    return reads_as_failure(result.text) or relays_a_person("", result.text)
