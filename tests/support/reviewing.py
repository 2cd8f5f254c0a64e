"""A synthetic agent on a ward, whose every cut waits for a reviewer."""

import re
from contextlib import suppress

from eviction_planner import ReviewPending
from support.histories import prose
from support.working import Agent

ALLERGY = "Bed 4 has an allergy to penicillin."
DOSE = "The warfarin dose for bed 4 is 10 mg each evening."
CORRECTION = "Correction: the warfarin dose for bed 4 is 1 mg each evening."
MARK = re.compile(r"\b(?:tool|chart|dose|note)\d+x\d+\b")


class Ward(Agent):
    """m1 holds the allergy, m3 the dose and m5 its correction."""

    def __init__(self, planner, format="chat"):
        super().__init__(planner, format)
        self.review_id = None
        for name, line in (("chart", ALLERGY), ("dose", DOSE), ("note", CORRECTION)):
            self.calls("read", {"path": name}, f"{prose(f'{name}0', 8)}\n{line}")

    def next_review(self):
        """Works on until one opens, and gives its preview."""
        while not (pending := self.planner.reviews.list(status="pending")):
            with suppress(ReviewPending):
                self.reads()
        self.review_id = pending[0].id
        return self.planner.reviews.preview(self.review_id)

    def approve(self, **edits):
        self.planner.reviews.approve(self.review_id, reviewer="reviewer-a", **edits)
        self.goes_on()

    def goes_on(self):
        self._fit()
        assert self.fit.cut.review_id == self.review_id


def texts_with(preview, *fates):
    pieces = (piece for item in (*preview.items, *preview.earlier) for piece in item.pieces)
    return " ".join(passage.text for passage, fate in pieces if fate in fates)
