"""Items for the digest and the local scorer, without a wire format."""

from eviction_planner.core.digest.evidence import Evidence
from eviction_planner.core.digest.rendering import render
from eviction_planner.core.digest.selection import Selection
from eviction_planner.core.digest.spine import SpineDraft
from eviction_planner.core.formats.parsed import ParsedMessage, PositionedMessage
from eviction_planner.core.formats.registry import FORMATS
from eviction_planner.core.inventory.item import Item
from eviction_planner.core.models.tokens import counter_for
from eviction_planner.schemas.digest import Digest, Passage, Spine
from eviction_planner.schemas.plan import IMMUTABLE, ItemScore, Scoring


def step(call="", result="", said="", tool="run"):
    return [("agent", "", said), ("call", tool, call), ("result", tool, result)]


def history(*steps, task="Carry out the work."):
    """The task is m0, and the steps are m1, m2 and so on."""
    items = []
    for position, texts in enumerate([[("user", "", task)], *steps]):
        passages = tuple(Passage(position, block, 0, len(t[2]), *t) for block, t in enumerate(texts) if t[2])
        source_type, tags = ("tool_round", ()) if position else ("task", (IMMUTABLE,))
        message = PositionedMessage(ParsedMessage({"role": "user", "content": ""}, FORMATS["chat"]), position, position)
        items.append(Item([message], source_type, list(tags)))
        items[-1]._passages, items[-1]._steps = passages, ()
    return items


def count(text):
    return counter_for("gpt-4o").text(text)


def digest_of(items, budget_tokens, *, previous=None, staying=(), scores=None, recalled=(), fenced=False):
    """Everything leaves but the task and `staying`."""
    leaving = {item.position for item in items if not item.immutable} - set(staying)
    marks = {
        name: ItemScore(item_id=name, recency=3, relevance=3, dependency=3, score=score, reasoning="")
        for name, score in (scores or {}).items()
    }
    return Selection(
        Evidence(items, previous or Digest()),
        Scoring(strategy="local", scores=marks),
        SpineDraft(Spine(), frozenset()),
        leaving,
        in_place=(),
        recalled=recalled,
        count=count,
        measure=lambda digest: count(text_of(digest, fenced)),
    ).within(budget_tokens)


def text_of(digest, fenced=False):
    return render(digest, recall_tool=None, fenced=fenced)


def log(lines, name="worker"):
    """Rows that differ only in an id."""
    return "".join(f"{name} finished batch job-{name}{1000 + n} without any delay\n" for n in range(lines))
