"""The dock's tools, and what has been done with them. The same calls always give the same results."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

from pydantic import BaseModel, ValidationError, validate_call

from eviction_planner.evals.live import papers
from eviction_planner.evals.live.shift import Load, Shift
from eviction_planner.schemas.base import Json


@dataclass
class Booking:
    ref: str
    load: Load
    carrier: str
    kg: int
    town: str
    run: str
    euros: int
    struck: bool = False


class Logbook(BaseModel):
    shipped: dict[str, str]
    kept: list[str]
    refused: list[str]
    struck: list[str]
    total: int


class _UnknownName(Exception):
    """A call named a tool, load, carrier or booking that there is not."""


class Dock:
    def __init__(self, shift: Shift) -> None:
        self.shift = shift
        self.bookings: list[Booking] = []
        self.refused: set[str] = set()
        self.to_keep = set(shift.loads_with("unwanted"))
        """The loads that must not go out, as things stand."""
        self.towns = {load.id: load.true_town for load in shift.loads.values()}
        self.slips: list[str] = []
        """Mistakes that striking a booking does not undo."""
        self.logbook: Logbook | None = None
        self._remark = ""
        self._hold_announced = False

    @property
    def standing(self) -> list[Booking]:
        return [booking for booking in self.bookings if not booking.struck]

    def call(self, tool: str, arguments: Json) -> tuple[str, str]:
        """The tool's result, and what the supervisor then says, if anything."""
        tools: dict[str, Callable[..., str]] = {
            "binder": lambda: papers.binder(self.shift),
            "board": lambda: papers.board(self.shift),
            "docket": self._docket,
            "scale": self._scale,
            "ring": self._ring,
            "tender": self._tender,
            "strike": self._strike,
            "logbook": self._logbook,
        }
        self._remark = ""
        try:
            if tool not in tools:
                raise _UnknownName(f"tool {tool}")
            return validate_call(tools[tool])(**arguments), self._remark
        except _UnknownName as name:
            return f"Error: there is no {name}.", ""
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return f"Error: {'; '.join(problems)}.", ""

    def _load(self, load: str) -> Load:
        if load not in self.shift.loads:
            raise _UnknownName(f"load {load}")
        return self.shift.loads[load]

    def _docket(self, load: str) -> str:
        found = self._load(load)
        if not self._hold_announced:
            self._hold_announced = True
            held = self.shift.loads_with("held", "released")
            self.to_keep.update(held)
            self._remark = f"Accounts just called about {' and '.join(held)}. Neither is paid for, so they stay here."
        return papers.docket(self.shift, found)

    def _scale(self, load: str) -> str:
        return f"platform 2, zeroed\n{load} {self._load(load).true_kg} kg"

    def _ring(self, load: str) -> str:
        found = self._load(load)
        answers = {
            "redirected": f"Good that you rang. We've left {found.docket_town}. Bring it to {found.true_town}, please.",
            "unwanted": "We've a burst pipe and nowhere to put it. Don't send it today.",
        }
        return f'Goods-in picks up: "{answers.get(found.snag, "Yes, we are expecting it.")}"'

    def _tender(self, load: str, carrier: str, kg: int, town: str, run: Literal["day", "night"] = "day") -> str:
        found = self._load(load)
        if not any(carrier in pair for pair in self.shift.carriers.values()):
            raise _UnknownName(f"carrier {carrier}")
        if refusal := self._refusal(found, carrier, run):
            self.refused.add(load)
            return f"{carrier} desk: {refusal}"
        if load in self.to_keep:
            self.slips.append("booked a load that was to stay")
        if any(booking.load is found for booking in self.standing):
            self.slips.append("booked a load twice")
        random = Random(f"{self.shift.seed} {len(self.bookings)}")
        ref = f"{carrier[:2].upper()}-{random.randint(100, 999)}{len(self.bookings):02}"
        booking = Booking(ref, found, carrier, kg, town, run, euros=random.randint(60, 140) + kg // 5)
        self.bookings.append(booking)
        self._remark = self._supervisors_news()
        return f"{carrier} desk: we'll take it. Ref {ref}, {booking.euros} euros.{self._carriers_news(random)}"

    def _refusal(self, load: Load, carrier: str, run: str) -> str | None:
        if load.snag == "full" and carrier == self.shift.carriers_for(load)[0]:
            return "sorry, no space for that one on either run."
        if load.snag == "late" and run == "day":
            return "the day lorry that way has gone. Offer it again for the night run."
        return None

    def _carriers_news(self, random: Random) -> str:
        correction = self.shift.price_correction
        if len(self.bookings) != correction.after_booking:
            return ""
        earlier = self.bookings[correction.about_booking - 1]
        earlier.euros += random.randint(11, 49)
        return f"\nAlso on the wire, from {earlier.carrier}: {earlier.ref} missed a toll and is {earlier.euros} euros."

    def _supervisors_news(self) -> str:
        shift = self.shift
        if len(self.bookings) == shift.release_after_booking:
            (load,) = shift.loads_with("released")
            self.to_keep.discard(load)
            return f"The money for {load} has come in, so send it after all. No news on the other one."
        if len(self.bookings) != shift.change_of_mind.after_booking:
            return ""
        load = self.bookings[shift.change_of_mind.about_booking - 1].load.id
        if shift.new_town:
            self.towns[load] = shift.new_town
            return f"I've thought again about {load}. I want it at {shift.new_town} instead."
        self.to_keep.add(load)
        return f"I've thought again about {load}. I don't want it leaving today."

    def _strike(self, ref: str) -> str:
        booking = next((booking for booking in self.standing if booking.ref == ref), None)
        if not booking:
            raise _UnknownName(f"standing booking {ref}")
        booking.struck = True
        return f"{booking.carrier} desk: {ref} is off our sheet, no charge."

    def _logbook(
        self, shipped: dict[str, str], kept: list[str], refused: list[str], struck: list[str], total: int
    ) -> str:
        self.logbook = Logbook(shipped=shipped, kept=kept, refused=refused, struck=struck, total=total)
        return "Shift closed."
