"""The checkpoint: the prompt that asks for it, and its text as the agent reads it."""

import re
from collections.abc import Sequence

from eviction_planner.prompts.fence import fence
from eviction_planner.prompts.templates import built_in, compiled
from eviction_planner.schemas.digest import Checkpoint, Passage

# Paths and ids make this kind of text about twice as many tokens as words.
_WORDS_PER_TOKEN = 0.45
_WORDS_PER_ENTRY = 14
_STATE_SHARE = 0.7
_SPEAKERS = {
    "system": "the system prompt said",
    "user": "the user said",
    "harness": "the agent's harness noted",
    "agent": "the agent said",
    "call": "the agent called",
    "result": "result of",
}


def checkpoint_prompt(
    passages: Sequence[Passage],
    previous: Checkpoint | None,
    *,
    goal: str,
    latest: str,
    spine: str = "",
    budget_tokens: int,
    partial: bool,
) -> str:
    """Models cannot count tokens, so the budget is given in words and entries, with room to spare."""
    words = int(budget_tokens * _WORDS_PER_TOKEN)
    return compiled(built_in("checkpoint.jinja")).render(
        task=fence("task", goal),
        latest=fence("latest", latest) if latest else "",
        spine=fence("record", spine) if spine else "",
        previous=fence("checkpoint", previous.model_dump_json(exclude_defaults=True)) if previous else "",
        blocks=map(block_text, passages),
        item_ids=dict.fromkeys(passage.item_id for passage in passages),
        partial=partial,
        words=words,
        state_words=int(words * _STATE_SHARE),
        entries=max(words // _WORDS_PER_ENTRY, 2),
    )


def block_text(passage: Passage) -> str:
    """Who spoke stands outside the fence, where a tool's text cannot forge it."""
    tool = re.sub(r"[^\w.-]", "_", passage.tool[:64]) or ("a tool" if passage.voice in ("call", "result") else "")
    heading = f"{passage.item_id}, {_SPEAKERS[passage.voice]} {tool}".rstrip()
    return f"{heading}:\n{fence('text', passage.text)}"


def checkpoint_text(checkpoint: Checkpoint) -> str:
    """The checkpoint as it is sent in the digest. Its budget is measured on this."""
    state = checkpoint.state_checkpoint
    sections = {
        "Findings": state.findings,
        "Tried": state.tried,
        "Decisions": state.decisions,
        "Still open at the time": state.pending_actions,
        "Waiting on": state.unresolved_dependencies,
        "Values": [f"{variable.name}: {variable.value}" for variable in state.critical_state_variables],
        "Conflicts": state.conflicts,
        "Steps": [f"{summary.item_id}: {summary.summary}" for summary in checkpoint.summaries],
    }
    lines = []
    for title, entries in sections.items():
        if entries:
            # One line an entry, so that none can pass for a heading or a verbatim excerpt.
            lines += [f"{title}:", *(f"- {' '.join(entry.split())}" for entry in entries)]
    return "\n".join(lines)
