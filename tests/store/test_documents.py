"""Stored JSON is stamped with a version, and upgraded as it is read."""

import json
import math

import pytest

from eviction_planner.schemas.calls import Calibration
from eviction_planner.schemas.cuts import Layout, Slot
from eviction_planner.schemas.digest import Checkpoint, Digest, Summary
from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store import documents
from eviction_planner.store.database import Store
from support.records import add, attempt, decision, open_review, passage, record
from support.sql import run_sql

READS = {
    "layout": lambda store: store.layout(1),
    "link": lambda store: store.state("run"),
    "attempt": lambda store: store.cut(1),
    "calibration": lambda store: store.task("run"),
    "draft": lambda store: store.review_draft("r1"),
    "proposal": lambda store: store.review_proposal("r1"),
}


def add_steps(patch, *steps):
    patch.setattr(documents, "UPGRADES", [*documents.UPGRADES, *steps])


def test_a_document_passes_through_the_steps_that_are_newer_than_it(monkeypatch):
    def step(name):
        return lambda kind, document: {"steps": [*document["steps"], f"{name} {kind}"]}

    monkeypatch.setattr(documents, "UPGRADES", [step("a"), step("b")])
    stamps = [{}, {"document_version": 1}, {"document_version": 2}, {"document_version": 3}]
    found = [documents.upgraded("draft", {"steps": [], **stamp}) for stamp in stamps]
    assert found == [{"steps": each} for each in (["a draft", "b draft"], ["a draft", "b draft"], ["b draft"], [])]
    assert documents.upgraded("draft", documents.stamped({})) == {}


def test_an_upgrade_changes_what_is_read_and_not_what_is_stored(store, monkeypatch):
    open_review(store, "old")
    store.decide("old", decision(), {"proposal": "edited"})
    add_steps(monkeypatch, lambda kind, document: {"renamed": document[kind]} if kind in document else document)
    open_review(store, "new")

    assert (store.review_draft("old"), store.review_proposal("old")) == ({"renamed": "text"}, {"renamed": "edited"})
    assert (store.review_draft("new"), store.review_proposal("new")) == ({"draft": "text"}, {"proposal": "text"})
    assert store.verify().problems == ()


@pytest.mark.parametrize("kind", READS)
def test_a_document_from_a_newer_release_is_refused(sqlite_url, monkeypatch, kind):
    with Store(sqlite_url) as store:
        with monkeypatch.context() as patch:
            add_steps(patch, lambda kind, document: document)
            add(store, {1: "text"}, attempts=[attempt()])
            open_review(store)
            store.set_calibration("run", "gpt-4o", Calibration(counted_tokens=len(kind)))
        if kind != "calibration":
            run_sql(sqlite_url, "UPDATE eviction_tasks SET calibrations = '{}'")
        with pytest.raises(StoreUnavailable, match=f"{kind} was written by a newer release.*Upgrade"):
            READS[kind](store)


@pytest.mark.parametrize("stored", [[], None, *({"document_version": each} for each in (0, -1, "1", True, None))])
def test_a_damaged_document_points_to_verify(stored):
    with pytest.raises(StoreUnavailable, match=r"damaged layout.*evict verify"):
        documents.upgraded("layout", stored)


@pytest.mark.parametrize("text", ["plain", "lone \ud800 and \0"], ids=["plain", "unstorable"])
def test_a_layout_comes_back_exactly_however_deep_its_models_lie(store, text):
    checkpoint = Checkpoint(summaries=[Summary(item_id="m1", summary="summary")])
    inner = Digest(checkpoint=checkpoint, excerpts=[passage(1, text)], memory={text: math.inf})
    slot = Slot(position=0, turn=0, change="shortened", message={"z": -math.inf, "a": [text]})
    layout = Layout(slots=[slot], digest=Digest(checkpoint=checkpoint, unsqueezed=inner))

    cut = store.add_cut(record({1: "text"}).model_copy(update={"layout": layout}), version=None)

    assert store.layout(cut.id) == layout
    assert json.dumps(store.layout(cut.id).slots[0].message) == json.dumps(slot.message)
