"""The digest as it is sent."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from eviction_planner.prompts.checkpoint import checkpoint_text
from eviction_planner.prompts.fence import fence
from eviction_planner.schemas.digest import Digest, Passage

GAP = "…"
_CHECKPOINT = "[A model's notes on those steps]"
_OUR_WORDS = r"m\d+\W{1,9}(?:user|system|agent|call|result)|record of earlier steps|a model's notes"
# Where a line of content starts as ours do, whatever stands for its bracket and whatever ended the line before.
_LOOKALIKE = re.compile(rf"([\n\r\v\f\x1c-\x1e\x85\u2028\u2029])(?=[^\w\n\r]{{0,200}}+(?i:{_OUR_WORDS}))")


def render(digest: Digest, *, recall_tool: str | None, fenced: bool) -> str:
    """`fenced` is for a digest that rides in a user message, and not in place of a call's result."""
    parts = [_header(digest, recall_tool, fenced)]
    if digest.checkpoint:
        parts += [_CHECKPOINT, _quoted(checkpoint_text(digest.checkpoint))]
    text = "\n".join([*parts, *attributed(digest.excerpts)])
    return fence("observation", text) if fenced else text


def attributed(excerpts: Sequence[Passage]) -> Iterator[str]:
    """Excerpts that are in order, each block under its label, with a mark wherever text is left out."""
    before = None
    for _, group in groupby(excerpts, key=lambda excerpt: excerpt.block_id):
        of_block = list(group)
        yield label(of_block[0], before)
        yield from _with_gaps(of_block)
        before = of_block[0]


def _header(digest: Digest, recall_tool: str | None, fenced: bool) -> str:
    sentences = ["Record of earlier steps." if fenced else "Record of earlier steps, not this call's output."]
    sentences.append(f"{GAP} marks a gap.")
    if recall_tool:
        sentences.append(f"{recall_tool} can find the rest.")
    return f"[{' '.join(sentences)}]"


def label(passage: Passage, before: Passage | None = None) -> str:
    """Who wrote it, in which item. A result that follows its own call does not name the tool again."""
    named = before and before.voice == "call" and (before.position, before.tool) == (passage.position, passage.tool)
    tool = "" if named and passage.voice == "result" else re.sub(r"[^\w.:-]", "_", passage.tool[:64])
    return f"[{passage.item_id} {passage.voice}] {tool}".rstrip()


def _with_gaps(excerpts: Sequence[Passage]) -> Iterator[str]:
    end = 0
    for excerpt in excerpts:
        if excerpt.start > end:
            yield GAP
        yield _quoted(excerpt.text.strip("\n").rstrip())
        end = excerpt.start + len(excerpt.text)
    if end < excerpts[-1].block_length:
        yield GAP


def _quoted(text: str) -> str:
    """Content, with a mark on each line that could pass for a label."""
    return _LOOKALIKE.sub(r"\1(quoted) ", "\n" + text)[1:]
