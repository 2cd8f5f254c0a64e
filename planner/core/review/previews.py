"""What a reviewer is shown of a proposal."""

from collections.abc import Collection

from eviction_planner.core.fates.account import Account
from eviction_planner.core.fates.risks import at_risk
from eviction_planner.core.inventory.item import by_item, labelled_text
from eviction_planner.core.review.proposal import Proposal
from eviction_planner.prompts.checkpoint import checkpoint_text
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.cuts import CutRecord, Layout, Standing
from eviction_planner.schemas.digest import Passage
from eviction_planner.schemas.fates import Piece
from eviction_planner.schemas.reviews import ItemPreview, Preview, Review
from eviction_planner.store.database import Store


def stored_proposal(proposal: Proposal, preview: Preview) -> Json:
    """All that showing it and applying it need. Making a proposal again costs as much as a cut."""
    return {
        "record": proposal.record.model_dump(mode="json"),
        "payload": proposal.payload,
        "preview": preview.model_dump(mode="json"),
    }


def preview_of(review: Review, proposal: Proposal, watch_words: tuple[str, ...] = ()) -> Preview:
    """Without the fates of its lines, which follow from the record and so are not stored."""
    cut, digest = proposal.record.cut, proposal.digest
    texts, remnants, quoted = proposal.texts(), proposal.remnants(), by_item(digest.excerpts)
    items = []
    for event in cut.events:
        text = texts.get(event.item_id) or event.content_summary
        lines = "\n[...]\n".join(excerpt.text for excerpt in quoted.pop(event.item_id, ()))
        rest = "\n".join(filter(None, (remnants.get(event.item_id), lines)))
        items.append(ItemPreview(event=event, text=text, stays=text if event.action == "kept" else rest))
    return Preview(
        review=review,
        cut=cut,
        items=tuple(items),
        checkpoint=checkpoint_text(digest.checkpoint) if digest.checkpoint else "",
        earlier_lines="\n".join(
            f"{item_id} {labelled_text([each])}" for item_id, older in quoted.items() for each in older
        ),
        limit_tokens=proposal.limit_tokens,
        watch_words=watch_words,
        carried_before=proposal.carried_before,
        goal=proposal.goal,
        escalation=(proposal.payload or {}).get("escalation_reason"),
    )


def with_fates(preview: Preview, account: Account | None, watch_words: Collection[str]) -> Preview:
    """A plan has no account, since its items stay or leave whole."""
    pieces = account.pieces if account else {item.event.item_id: _whole(item) for item in preview.items}
    previous = account.stage.previous if account else None
    entries = previous.layout.digest.spine.entries if previous else ()
    changes = {entry.passages[0].item_id for entry in entries if entry.kind == "change"}
    changes |= {event.item_id for event in preview.cut.events if "change" in event.tags}
    words = tuple(dict.fromkeys([*preview.watch_words, *watch_words]))
    update = {
        "items": tuple(
            each.model_copy(update={"pieces": pieces.get(each.event.item_id, ())}) for each in preview.items
        ),
        "at_risk": at_risk(pieces, changes, words, account.sent_text if account else ""),
        "watch_words": words,
        "standing": previous.layout.standing if previous else Standing(),
    }
    if account:
        update |= {
            "earlier": account.earlier,
            "checkpoint_lost": account.checkpoint_lost,
            "carriers": account.stage.carriers,
        }
    return preview.model_copy(update=update)


def _whole(item: ItemPreview) -> tuple[Piece, ...]:
    passage = Passage(0, 0, 0, len(item.text), "result", "", item.text)
    return () if item.event.action == "kept" else (Piece(passage, "leaves"),)


def applied(store: Store, cut_id: int) -> Proposal:
    """A fallback has no draft, but what it removed is in the archive, and what it sent in its layout."""
    cut = store.cut(cut_id)
    layout = store.layout(cut_id) if cut.kind != "plan" else Layout()
    texts = {
        item_id: labelled_text(blocks)
        for item_id, blocks in by_item(store.blocks(store.branch(cut.task_id, cut_id))).items()
    }
    shortened = (event.item_id for event in cut.events if event.action == "shortened")
    remnants = dict.fromkeys(shortened, "It stayed in place, with a marker where text or images left.")
    return Proposal(CutRecord(cut=cut), cut.window_tokens, None, texts.copy, remnants.copy, layout.digest)
