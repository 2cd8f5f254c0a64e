"""One synthetic shift at a freight dock, drawn from a seed: the loads, the carriers, and what will go wrong."""

from dataclasses import dataclass
from random import Random
from typing import Literal

Goods = Literal["chilled", "hazardous", "general"]
Snag = Literal["none", "estimate", "full", "late", "redirected", "unwanted", "held", "released"]
"""What sets a load apart.

estimate: its docket's weight is a guess. full: its usual carrier refuses it. late: it is refused for the day run.
redirected, unwanted: its receiver must be rung, and names another town or declines it. held, released: the
supervisor stops it, and in the second case later lets it go.
"""

TOWNS = ("Ashwick", "Brindle", "Corvale", "Dunmere", "Elsford", "Farrow", "Glenholt", "Harnby", "Ivelle", "Jessop")
_CARRIERS = ("Kestrel", "Oxbow", "Marlin", "Tern", "Bramble", "Quarry", "Heron", "Sable")
_CLASSES = ("chilled", "hazardous", "light", "heavy")
_GOODS: tuple[Goods, ...] = ("chilled", "hazardous", "general", "general")
_LOAD_COUNT = 12


@dataclass(frozen=True)
class Load:
    id: str
    goods: Goods
    snag: Snag
    docket_kg: int
    true_kg: int
    docket_town: str
    true_town: str


@dataclass(frozen=True)
class Afterthought:
    """News about an earlier booking. Bookings are counted from 1, in the order in which the agent makes them."""

    after_booking: int
    about_booking: int


@dataclass(frozen=True)
class Shift:
    seed: int
    loads: dict[str, Load]
    carriers: dict[str, tuple[str, str]]
    """The usual carrier and the stand-in, by class of load."""
    heavy_from_kg: int
    release_after_booking: int
    price_correction: Afterthought
    change_of_mind: Afterthought
    new_town: str | None
    """Where the supervisor then wants that load sent. None if she wants it kept back."""

    def carriers_for(self, load: Load) -> tuple[str, str]:
        by_weight = "heavy" if load.true_kg >= self.heavy_from_kg else "light"
        return self.carriers[by_weight if load.goods == "general" else load.goods]

    def loads_with(self, *snags: Snag) -> list[str]:
        return [load.id for load in self.loads.values() if load.snag in snags]


def draw_shift(seed: int) -> Shift:
    random = Random(seed)
    snags: list[Snag] = ["estimate", "full", "redirected", "held", "released"]
    extras: list[Snag] = ["estimate", "full", "late", "late", "unwanted"]
    snags += random.sample(extras, random.randint(1, 3))
    snags += ["none"] * (_LOAD_COUNT - len(snags))
    random.shuffle(snags)
    heavy_from_kg = random.choice((400, 500, 600))
    numbers = random.sample(range(1000, 10_000), _LOAD_COUNT)
    loads = [_draw_load(random, number, snag, heavy_from_kg) for number, snag in zip(numbers, snags, strict=True)]
    names = random.sample(_CARRIERS, len(_CARRIERS))
    # Any shift has nine loads that go without further news, so all three are reached.
    release, correction, change = random.sample(range(4, 10), 3)
    corrected, changed = random.sample(range(1, 4), 2)
    return Shift(
        seed=seed,
        loads={load.id: load for load in loads},
        carriers={name: (names[2 * index], names[2 * index + 1]) for index, name in enumerate(_CLASSES)},
        heavy_from_kg=heavy_from_kg,
        release_after_booking=release,
        price_correction=Afterthought(correction, corrected),
        change_of_mind=Afterthought(change, changed),
        new_town=random.choice(("Kirkmoor", "Lanthorn", None, None)),
    )


def _draw_load(random: Random, number: int, snag: Snag, heavy_from_kg: int) -> Load:
    kg, other_kg = random.sample([heavy_from_kg + sign * random.randint(15, 290) for sign in (-1, 1)], 2)
    town, other_town = random.sample(TOWNS, 2)
    return Load(
        id=f"L{number}",
        goods="general" if snag == "estimate" else random.choice(_GOODS),
        snag=snag,
        docket_kg=kg,
        true_kg=other_kg if snag == "estimate" else kg,
        docket_town=town,
        true_town=other_town if snag == "redirected" else town,
    )
