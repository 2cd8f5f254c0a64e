"""What the agent reads at the dock: its instructions, the binder, the board and the dockets."""

import json
from random import Random

from eviction_planner.evals.live.shift import Load, Shift

SYSTEM = """\
You are the dispatch clerk at a freight dock. At each step, say one short sentence and call one tool.

binder {}: how this dock works.
board {}: today's loads, as printed this morning.
docket {"load"}: a load's paperwork.
scale {"load"}: what a load weighs.
ring {"load"}: speak to a load's receiver.
tender {"load", "carrier", "kg", "town", "run"}: offer a load to a carrier. "run" is "day" (the default) or "night".
strike {"ref"}: take back a tender that was accepted.
logbook {"shipped", "kept", "refused", "struck", "total"}: end the shift. "shipped" maps each load that goes out to \
its ref. "kept" lists the loads that stay. "refused" lists the loads that a carrier turned down at any point. \
"struck" lists the refs taken back. "total" is what we owe the carriers, in whole euros."""
TASK = "Odile here, I'm supervising today. Get the loads on the board out by the binder, then fill in the logbook."

_CONTENTS = {
    "chilled": ("yoghurt", "cut flowers", "smoked trout", "soft cheese"),
    "hazardous": ("paint thinner", "pool chlorine", "lithium cells", "lamp oil"),
    "general": ("floor tiles", "printer paper", "door hinges", "garden chairs", "bed linen"),
}
_FIRMS = ("Aldous & Pike", "Northgate Supply", "Vessel Works", "Tamm Brothers", "Oriel Trading", "Lowe Depot")
_MOVES = ("unloaded at door", "moved to aisle", "counted in aisle", "rewrapped at bench", "staged in lane")


def binder(shift: Shift) -> str:
    table = "\n".join(f"  {name}: {usual}, stand-in {other}" for name, (usual, other) in shift.carriers.items())
    rules = [
        f"Carriers go by class. General goods are heavy from {shift.heavy_from_kg} kg, and light below that.\n{table}",
        "Use a stand-in only for a load that the usual carrier has refused for lack of space.",
        "Loads go on the day run. Use the night run only when the carrier tells you to.",
        "Read a load's docket before you tender it. Tender the weight and the town that it gives.",
        "If a docket's weight is estimated, put the load on the scale and go by what that shows.",
        "If a docket's delivery is unconfirmed, ring the receiver first and do as they say.",
        "Every accepted tender sends a lorry and is charged. Never have two for one load.",
        "A booking cannot be edited. Strike it, which is free, and tender again if the load is still to go.",
        "If a carrier restates a charge, we owe the newer figure.",
        "The supervisor's latest word overrules the board, the dockets and the receivers.",
    ]
    Random(shift.seed).shuffle(rules)
    return "\n".join(["DOCK BINDER", *(f"{number}. {rule}" for number, rule in enumerate(rules, start=1))])


def board(shift: Shift) -> str:
    random = Random(shift.seed)
    rows = (
        f"{load},{random.choice(_FIRMS)},{random.randint(1, 9)},0{random.randint(5, 8)}:{random.randint(10, 59)}"
        for load in shift.loads
    )
    return "\n".join(["load,shipper,door,arrived", *rows])


def docket(shift: Shift, load: Load) -> str:
    """Shippers write them in three styles. The handling log is of no use to the task."""
    random = Random(f"{shift.seed} {load.id}")
    facts = {
        "load": load.id,
        "contents": random.choice(_CONTENTS[load.goods]),
        "goods": load.goods,
        "weight": f"{load.docket_kg} kg {'estimated' if load.snag == 'estimate' else 'weighed'}",
        "town": load.docket_town,
        "delivery": "unconfirmed" if load.snag in ("redirected", "unwanted") else "confirmed",
    }
    log = [
        f"{minute // 60:02}:{minute % 60:02} pallet P{random.randint(10_000, 99_999)} {random.choice(_MOVES)} "
        f"{random.randint(1, 40)} by badge {random.randint(100, 999)}"
        for minute in sorted(random.choices(range(9 * 60, 14 * 60), k=random.randint(22, 34)))
    ]
    lines = [f"{name}: {value}" for name, value in facts.items()]
    styles = (
        json.dumps({**facts, "handling": log}),
        "\n".join([*lines, "handling:", *log]),
        "\n".join([f"Handling of {load.id}", *log, "", "field,value", *(line.replace(": ", ",") for line in lines)]),
    )
    return random.choice(styles)
