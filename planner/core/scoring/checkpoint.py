"""A model's account of what is leaving, written once the cut is chosen."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from eviction_planner.core.models.credentials import masked
from eviction_planner.core.scoring.asking import Question, ask
from eviction_planner.core.scoring.checkpoint_gate import check_checkpoint
from eviction_planner.core.scoring.merging import merged
from eviction_planner.core.scoring.threads import computing
from eviction_planner.core.scoring.window import Window
from eviction_planner.prompts.checkpoint import block_text, checkpoint_prompt
from eviction_planner.schemas.digest import Checkpoint, Passage
from eviction_planner.schemas.errors import InvalidSettings
from eviction_planner.schemas.plan import Attempt
from eviction_planner.schemas.settings import Settings

_MIN_BUDGET_TOKENS = 60
"""Less holds nothing worth a request."""
_MAX_BUDGET_TOKENS = 2_400
"""More would take a model too long to write. The digest's lines get the rest."""
_MIN_PART_BUDGET_TOKENS = 250
_MAX_PARTS = 64
_MIN_SOURCE_TOKENS = 300
_JSON_TOKENS = 150
"""The keys and brackets of a reply."""
_ID_TOKENS = 6

logger = logging.getLogger("eviction_planner")


def write_checkpoint(
    leaving: Sequence[Passage],
    previous: Checkpoint | None,
    *,
    goal: str,
    latest: str,
    spine: str = "",
    budget_tokens: int,
    count: Callable[[str], int],
    settings: Settings,
    deadline: float,
) -> tuple[Checkpoint | None, tuple[Attempt, ...]]:
    """A gated checkpoint that replaces `previous`, or None. `count` measures it in the agent's own tokens."""
    leaving = [passage for passage in leaving if passage.text.strip()]
    if not (settings.scorer_model and settings.checkpoint and leaving and budget_tokens >= _MIN_BUDGET_TOKENS):
        return None, ()
    window = Window.of(settings.scorer_model, settings)
    budget_tokens = min(budget_tokens, _MAX_BUDGET_TOKENS, window.tokens // 6, window.max_reply_tokens // 2)
    leaving = [passage._replace(text=masked(passage.text)) for passage in leaving]
    goal, latest, spine = map(window.background, (goal, latest, spine))
    render = partial(checkpoint_prompt, goal=goal, latest=latest, spine=spine)
    check = partial(check_checkpoint, goal=goal, latest=f"{latest}\n{spine}", count=count)
    reply_tokens = budget_tokens * 3 // 2 + _JSON_TOKENS

    def room_with(earlier: Checkpoint | None) -> int:
        bare = render(passages=[], previous=earlier, budget_tokens=budget_tokens, partial=True)
        return window.room_beside(bare, reply_tokens + _MIN_SOURCE_TOKENS) - reply_tokens

    try:
        with computing():
            stretches = _stretches(leaving, window, room_with(previous), room_with(None))
    except InvalidSettings as error:
        return _left_out(window, str(error), ())

    def question(stretch: list[Passage], earlier: Checkpoint | None) -> Question[Checkpoint]:
        share_tokens = max(budget_tokens // len(stretches), _MIN_PART_BUDGET_TOKENS)
        tokens = budget_tokens if earlier else min(share_tokens, budget_tokens)
        prompt = render(passages=stretch, previous=earlier, budget_tokens=tokens, partial=len(stretches) > 1)
        gate = partial(check, passages=stretch, previous=earlier, budget_tokens=tokens)
        return Question(prompt, Checkpoint, reply_tokens, gate)

    questions = [question(stretches[0], previous), *(question(stretch, None) for stretch in stretches[1:])]
    answers = ask(questions, window, settings, deadline)
    if answers.failure:
        return _left_out(window, answers.failure, answers.attempts)
    last_ids = [stretch[-1].item_id for stretch in stretches]
    return merged(answers.values, last_ids, budget_tokens, count), answers.attempts


def _left_out(window: Window, reason: str, attempts: tuple[Attempt, ...]) -> tuple[None, tuple[Attempt, ...]]:
    logger.warning("scorer_model %s gave no checkpoint, so the cut goes on without one. %s", window.model, reason)
    return None, attempts


def _stretches(leaving: Sequence[Passage], window: Window, first_room: int, later_room: int) -> list[list[Passage]]:
    """All of the text, in order, in as few requests as the window allows."""
    stretches: list[list[Passage]] = [[]]
    room_tokens = first_room
    for passage in leaving:
        for piece, tokens in _pieces(passage, window, first_room):
            if tokens > room_tokens:
                stretches.append([])
                room_tokens = later_room
            if len(stretches) > _MAX_PARTS:
                raise InvalidSettings(f"What is leaving needs over {_MAX_PARTS} requests. See scorer_context_limit.")
            stretches[-1].append(piece)
            room_tokens -= tokens
    return stretches


def _pieces(passage: Passage, window: Window, room_tokens: int) -> Iterator[tuple[Passage, int]]:
    """A block in pieces that each fit, ending at a line or a space so that no number or id is cut in two."""
    frame_tokens = window.counter.text(block_text(passage._replace(text=""))) + _ID_TOKENS
    rest = passage.text
    while rest:
        text = window.counter.head(rest, room_tokens - frame_tokens)
        if len(text) < len(rest):
            half = len(text) // 2
            ends = (text.rfind(seam, half) + 1 for seam in "\n, ")
            text = text[: next(filter(None, ends), len(text))]
        yield passage._replace(text=text), window.counter.text(text) + frame_tokens
        rest = rest[len(text) :]
