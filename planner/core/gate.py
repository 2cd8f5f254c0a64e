"""Step 4: no plan is used until it has passed here, whoever made it."""

import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from pydantic import BaseModel
lazy from jsonschema import Draft202012Validator

from eviction_planner.core.scoring.scorer import Plan
from eviction_planner.schemas.base import Json
from eviction_planner.schemas.errors import PlannerError
from eviction_planner.schemas.plan import IMMUTABLE, EvictionPlan, InventoryItem, ItemScore, Scoring
from eviction_planner.schemas.settings import Settings
from eviction_planner.schemas.strict import strict_schema

_MARKS = ("recency", "relevance", "dependency")
_MAX_REASON_CHARACTERS = 300
_MAX_NAMED = 12


class InvalidPlan(PlannerError, ValueError):
    """A plan or a checkpoint did not pass. The message tells its author what to mend."""


def pass_gate(
    plan: Plan, inventory: Sequence[InventoryItem], settings: Settings, retry: Callable[[str], Plan]
) -> Scoring:
    """The first plan that passes. `retry` is told what was wrong, and in the end gives one that cannot fail."""
    while True:
        try:
            return Scoring(**vars(plan) | {"scores": check_plan(plan_of(plan), inventory, settings)})
        except InvalidPlan as error:
            plan = retry(str(error))


def check_plan(
    reply: object, inventory: Sequence[InventoryItem], settings: Settings, *, optional: Collection[str] = ()
) -> dict[str, ItemScore]:
    """The reply's scores, recomputed from their marks, and top marks for the IMMUTABLE items that it left out.

    Besides those, it may leave out only the `optional` ids.
    """
    entries = _entries(reply)
    immutable = {item.item_id for item in inventory if IMMUTABLE in item.tags}
    known = [item.item_id for item in inventory]
    refuse(_id_faults(entries, known, immutable.union(optional)) | _range_faults(entries))

    given = {entry["item_id"]: entry for entry in entries}
    scores = {i: _score(given[i], settings) if i in given else _top(i) for i in known if i in given or i in immutable}
    threshold = settings.eviction_threshold
    low = [i for i in given if i in immutable and min(given[i]["score"], scores[i].score) < threshold]
    refuse({f"IMMUTABLE items scored under the eviction threshold of {threshold}": low})
    return scores


def plan_of(scores: Iterable[ItemScore]) -> Json:
    """Scores in the form of a model's reply, so that they pass the same gate."""
    return {"eviction_plan": list(map(vars, scores))}


def check_schema(reply: object, reply_type: type[BaseModel]) -> None:
    """Raises `InvalidPlan` with the first place at which `reply` departs from the type's JSON Schema."""

    if error := next(Draft202012Validator(strict_schema(reply_type)).iter_errors(reply), None):
        # jsonschema's own message for a wrong type quotes the whole value.
        problem = f"must be of type {error.validator_value}" if error.validator == "type" else error.message[:200]
        raise InvalidPlan(f"The reply does not match the schema at {error.json_path}: {problem}.")


def refuse(faults: dict[str, Sequence[str]]) -> None:
    """Raises `InvalidPlan` naming every kind of fault that has offenders, so that one retry can mend them all."""
    if found := [f"{fault}: {_named(offenders)}." for fault, offenders in faults.items() if offenders]:
        raise InvalidPlan(" ".join(found))


def _named(offenders: Sequence[str]) -> str:
    short = reprlib.Repr()
    short.maxstring = 60
    more = f" and {len(offenders) - _MAX_NAMED} more" if len(offenders) > _MAX_NAMED else ""
    return ", ".join(map(short.repr, offenders[:_MAX_NAMED])) + more


def _entries(reply: Any) -> list[Json]:
    try:
        check_schema(_sample(reply), EvictionPlan)
    except InvalidPlan:
        check_schema(reply, EvictionPlan)  # Again in full, for the true index of the fault.
    return list(reply["eviction_plan"])


def _sample(reply: object) -> object:
    """The schema speaks only of keys and types, so one entry answers for all of its shape. That is far faster."""
    match reply:
        case {"eviction_plan": list(entries), **rest}:
            return {"eviction_plan": list({_shape(entry): entry for entry in entries}.values()), **rest}
    return reply


def _shape(entry: object) -> object:
    if not isinstance(entry, dict):
        return type(entry)
    # JSON Schema takes 3.0 for an integer, but not 3.5.
    return tuple((key, type(value), isinstance(value, float) and value.is_integer()) for key, value in entry.items())


def _id_faults(entries: list[Json], known: Sequence[str], optional: Collection[str]) -> dict[str, Sequence[str]]:
    counts = Counter(entry["item_id"] for entry in entries)
    existing = set(known)
    return {
        "Ids that are not in the inventory": [item_id for item_id in counts if item_id not in existing],
        "Ids scored more than once": [item_id for item_id, count in counts.items() if count > 1],
        "Items without a score": [item_id for item_id in known if item_id not in counts and item_id not in optional],
    }


def _range_faults(entries: list[Json]) -> dict[str, Sequence[str]]:
    ranges = dict.fromkeys(_MARKS, (1, 5)) | {"score": (0, 1)}
    return {
        f"Items whose {name} is not from {low} to {high}": [e["item_id"] for e in entries if not low <= e[name] <= high]
        for name, (low, high) in ranges.items()
    }


def _score(entry: Json, settings: Settings) -> ItemScore:
    score = settings.weights.score(entry["recency"], entry["relevance"], entry["dependency"])
    return ItemScore(**entry | {"score": score, "reasoning": entry["reasoning"][:_MAX_REASON_CHARACTERS]})


def _top(item_id: str) -> ItemScore:
    return ItemScore(item_id=item_id, recency=5, relevance=5, dependency=5, score=1.0, reasoning="IMMUTABLE")
