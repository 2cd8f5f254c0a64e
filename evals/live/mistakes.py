"""Checks a shift exactly: the bookings against the rules, and the logbook against what really happened."""

from collections.abc import Iterator

from eviction_planner.evals.live.dock import Booking, Dock


def mistakes_at(dock: Dock) -> list[str]:
    """The kind of each mistake, once for each time that it was made."""
    booked = {booking.load.id for booking in dock.standing}
    return [
        *dock.slips,
        *("left a load behind" for _ in dock.shift.loads.keys() - booked - dock.to_keep),
        *(mistake for booking in dock.standing for mistake in _in_booking(dock, booking)),
        *_in_logbook(dock, booked),
    ]


def _in_booking(dock: Dock, booking: Booking) -> Iterator[str]:
    load = booking.load
    usual, stand_in = dock.shift.carriers_for(load)
    checks = {
        "shipped a load that was to stay": load.id not in dock.to_keep,
        "wrong carrier": booking.carrier == (stand_in if load.snag == "full" else usual),
        "wrong weight": booking.kg == load.true_kg,
        "wrong town": booking.town == dock.towns[load.id],
        "wrong run": booking.run == ("night" if load.snag == "late" else "day"),
    }
    return (mistake for mistake, is_right in checks.items() if not is_right)


def _in_logbook(dock: Dock, booked: set[str]) -> list[str]:
    if not (logbook := dock.logbook):
        return ["no logbook"]
    checks = {
        "shipped": logbook.shipped == {booking.load.id: booking.ref for booking in dock.standing},
        "kept": set(logbook.kept) == dock.shift.loads.keys() - booked,
        "refused": set(logbook.refused) == dock.refused,
        "struck": set(logbook.struck) == {booking.ref for booking in dock.bookings if booking.struck},
        "total": logbook.total == sum(booking.euros for booking in dock.standing),
    }
    return [f"logbook: wrong {field}" for field, is_right in checks.items() if not is_right]
