"""Reviews past a task's first cut. What a preview says is held to the requests that `fit` returned."""

import pytest

from eviction_planner.schemas.errors import InvalidDecision
from eviction_planner.schemas.fates import line_id_of
from support.histories import prose
from support.pages import review_of
from support.reviewing import ALLERGY, CORRECTION, DOSE, MARK, Ward, texts_with
from support.scorer import ScriptedScorer, checkpoint


@pytest.fixture
def ward(planner_for):
    return Ward(planner_for(review=True, watch_words=["allerg"]))


@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
def test_a_preview_lists_as_leaving_exactly_what_the_next_request_lacks(planner_for, format):
    ward, earlier = Ward(planner_for(review=True), format), []
    for _ in range(3):
        preview = ward.next_review()
        before = {*MARK.findall(ward.sent)}
        ward.approve()
        after = {*MARK.findall(ward.sent)}
        assert {*MARK.findall(texts_with(preview, "leaves"))} & before == before - after
        assert {*MARK.findall(texts_with(preview, "stays", "quoted"))} <= after
        earlier += [fate for item in preview.earlier for _, fate in item.pieces]
    assert "leaves" in earlier


def test_a_kept_item_stays_through_later_cuts_until_it_is_lifted(ward):
    ward.next_review()
    chart = ward.history[2]
    ward.approve(keep=["m1"])
    for _ in range(2):
        preview = ward.next_review()
        assert preview.standing.keep == ("m1",)
        assert preview.items[1].event.rule == "a reviewer kept it at an earlier cut"
        ward.approve()
        assert chart in ward.fit.messages
    ward.next_review()
    ward.approve(lift=["m1"])
    assert chart not in ward.fit.messages
    assert ward.planner.reviews.preview(ward.review_id).lifted == ("m1",)
    assert ward.next_review().standing.keep == ()


def test_decisions_hold_in_a_process_with_review_off(ward, planner_for):
    ward.next_review()
    ward.approve(keep=["m1"], evict=["m3"])
    ward.planner = planner_for()
    for sent in ward.after_each_cut(2):
        assert ALLERGY in sent
        assert "dose0x" not in sent


def test_a_line_of_an_earlier_cut_is_listed_when_it_leaves_and_can_be_kept_for_good(ward):
    ward.next_review()
    ward.approve()
    preview = ward.next_review()
    line = next(line for item in preview.earlier for line, fate in item.pieces if fate == "leaves")
    text = line.text.strip().splitlines()[0]
    assert text in ward.sent
    ward.approve(keep=[line_id_of(line)])
    for _ in range(2):
        assert text in ward.sent
        assert ward.next_review().standing.lines == (line,)
        ward.approve()
    assert text in ward.sent
    ward.next_review()
    ward.approve(lift=[line_id_of(line)])
    assert ward.next_review().standing.lines == ()


@pytest.mark.parametrize("lines", range(205, 260, 13))
def test_what_was_kept_never_stops_a_task_whose_newest_result_fills_the_window(ward, planner_for, lines):
    line = next(line for line, fate in ward.next_review().items[4].pieces if fate == "leaves")
    ward.approve(keep=["m1", line_id_of(line)])
    ward.planner = planner_for()
    ward.calls("read", {"path": "ledger"}, prose("ledger", lines))
    ward.reads()
    assert ALLERGY in next(ward.after_each_cut())
    assert line.text.strip().splitlines()[0] in ward.sent


def test_what_was_evicted_is_not_quoted_or_brought_back_until_it_is_lifted(ward):
    def is_brought_back():
        ward.replies("Done.")
        ward.hears("What is the warfarin dose for bed 4?")
        return DOSE in ward.sent

    ward.next_review()
    ward.approve(evict=["m3"])
    assert not is_brought_back()
    ward.next_review()
    ward.approve()
    assert not is_brought_back()
    ward.next_review()
    ward.approve(lift=["m3"])
    assert is_brought_back()


def test_keeping_one_item_costs_nothing_else_and_brings_its_correction(ward):
    proposed = ward.next_review()
    edited = ward.planner.reviews.preview(ward.review_id, keep=["m3"])
    assert edited.side_effects.lost == ()
    ward.approve(keep=["m3"])
    assert CORRECTION in ward.sent
    assert {*MARK.findall(texts_with(proposed, "stays", "quoted"))} <= {*MARK.findall(ward.sent)}


def test_a_preview_says_what_else_an_edit_changed(ward):
    ward.next_review()
    ward.approve()
    proposed = ward.next_review()
    evict = [*proposed.carried_before]
    effects = ward.planner.reviews.preview(ward.review_id, evict=evict).side_effects
    ward.approve(evict=evict)
    named = " ".join(each.text for item in proposed.items if item.event.item_id in evict for each, _ in item.pieces)
    planned, sent = ({*MARK.findall(text)} for text in (texts_with(proposed, "stays", "quoted"), ward.sent))
    assert (
        {*MARK.findall(" ".join(each.text for each in effects.lost))}
        == planned - sent - {*MARK.findall(named)}
        != set()
    )
    assert {*MARK.findall(" ".join(each.text for each in effects.gained))} <= sent - planned


@pytest.mark.parametrize("choice", ["keep", "evict"])
def test_an_edit_of_the_item_that_carries_the_digest_goes_for_its_lines(ward, choice):
    ward.next_review()
    ward.approve()
    quoted = {*MARK.findall(" ".join(each.text for each in ward.planner.store.layout(ward.cuts[0].id).digest.excerpts))}
    preview = ward.next_review()
    ward.approve(**{choice: [*preview.carried_before]})
    assert quoted
    assert quoted & {*MARK.findall(ward.sent)} == (quoted if choice == "keep" else set())


@pytest.mark.parametrize("choice", ["keep", "evict"])
def test_an_item_of_an_earlier_cut_can_be_kept_or_evicted_by_its_id(ward, choice):
    ward.next_review()
    ward.approve()
    item = next(each for each in ward.next_review().earlier if any(fate == "leaves" for _, fate in each.pieces))
    had = {*MARK.findall(" ".join(line.text for line, _ in item.pieces))} & {*MARK.findall(ward.sent)}
    ward.approve(**{choice: [item.item_id]})
    ward.next_review()
    ward.approve()
    assert had
    assert had & {*MARK.findall(ward.sent)} == (had if choice == "keep" else set())


def test_a_persons_words_a_correction_and_a_change_are_at_risk_only_if_they_leave(ward):
    ward.calls("refund_order", {"order": 13}, "Paid.")
    ward.replies("Done.")
    ward.hears("Bed 7 goes home on Friday.")
    ward.next_review()
    kept = ward.planner.reviews.preview(ward.review_id, keep=["m1", "m5"])
    evicted = ward.planner.reviews.preview(ward.review_id, evict=["m1", "m5", "m7", "m9", "m10"])
    assert kept.at_risk == ()
    assert [(each.risk, each.line.text.strip()) for each in evicted.at_risk] == [
        ("watched", ALLERGY),
        ("person", "Bed 7 goes home on Friday."),
        ("correction", CORRECTION),
        ("change", '{"order": 13}'),
    ]


def test_a_watched_line_that_leaves_is_at_risk_and_can_be_kept_alone(planner_for):
    ward = Ward(planner_for(review=True, watch_words=["CHART0X"]))
    risks = [each for each in ward.next_review().at_risk if each.risk == "watched"]
    ward.approve(keep=[line_id_of(risks[0].line)])
    assert [each.line.text.strip() in ward.sent for each in risks[:2]] == [True, False]


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"keep": ["m1:2:5-999999"]}, "no line"),
        ({"keep": ["m1:2:0-9"], "evict": ["m1"]}, "while m1 is evicted"),
        ({"lift": ["m1"]}, "No earlier decision"),
        ({"evict": ["m1:2:0-9"]}, "no item"),
    ],
)
def test_an_edit_that_names_nothing_is_refused(ward, edits, cause):
    ward.next_review()
    with pytest.raises(InvalidDecision, match=cause):
        ward.approve(**edits)


def test_evicting_takes_an_item_out_of_the_models_checkpoint_for_good(planner_for):
    def reply(prompt):
        if prompt.kind == "checkpoint" and ALLERGY in prompt.text:
            return checkpoint({"m1": "Read the chart."}, findings=["Penicillin must be avoided.", "The rota is due."])
        return None

    with ScriptedScorer(then=reply) as scorer:
        ward = Ward(planner_for(review=True, **scorer.settings()))
        assert "Penicillin must" in ward.next_review().checkpoint
        effects = ward.planner.reviews.preview(ward.review_id, evict=["m1"]).side_effects
        assert effects.checkpoint_lost == ("Penicillin must be avoided.", "m1: Read the chart.")
        ward.approve(evict=["m1"])
        assert "The rota is due." in ward.sent
        assert "penicillin" not in ward.sent.lower()
        ward.next_review()
        ward.approve()
        assert "penicillin" not in (ward.sent + scorer.prompts[-1].text).lower()


def test_a_continuation_obeys_its_own_review_and_the_decisions_in_force(ward):
    def ask():
        return ward.planner.continuation(ward.history, task_id="task", max_output_tokens=1800)

    ward.next_review()
    ward.approve(keep=["m1"], evict=["m3"])
    failed = f"m{len(ward.history)}"
    ward.calls("page", {"who": "registrar"}, f"Error: pager 7731 is off.\n{prose('pager', 2)}")
    ward.reads()
    review_id = review_of(ask)
    assert "7731" in ward.planner.reviews.preview(review_id).checkpoint
    pieces = (piece for item in ward.planner.reviews.preview(review_id).earlier for piece in item.pieces)
    line = next(line for line, fate in pieces if fate == "leaves" and MARK.search(line.text))
    ward.planner.reviews.approve(review_id, reviewer="reviewer-a", keep=[line_id_of(line)], evict=[failed])
    payload = ask().model_dump_json()
    assert {*MARK.findall(line.text)} <= {*MARK.findall(payload.replace("\\n", " "))}
    assert ALLERGY in payload
    assert "7731" not in payload
    assert "dose0x" not in payload
