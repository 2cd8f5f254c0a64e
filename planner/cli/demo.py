"""`make demo`: a synthetic agent run that overflows, what the agent is sent after the cut, and some audit rows."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from eviction_planner.cli.terminal import console, printable, set_up
from eviction_planner.core.fit import Fit
from eviction_planner.core.planner import Planner
from eviction_planner.evals.scenarios.demo import history
from eviction_planner.schemas.base import Json

WINDOW_TOKENS = 3_300
_QUERY = "SELECT item_id, action, rule FROM eviction_events WHERE action != 'kept' LIMIT 3"


def main() -> None:
    set_up()
    out, messages = console(), history()
    with TemporaryDirectory() as folder:
        database = Path(folder, "audit.db")
        with Planner("gpt-4o", mode="enforce", context_limit=WINDOW_TOKENS, store=f"sqlite:///{database}") as planner:
            _print_request(out, planner.fit(messages, task_id="demo"))
            intact = "does not verify" if planner.store.verify().problems else "verifies"
        out.print(f"\n{_QUERY}", style="bold", soft_wrap=True)
        with closing(sqlite3.connect(database)) as connection:
            for row in connection.execute(_QUERY):
                out.print(printable("{:<4} {:<10} {}".format(*row)), soft_wrap=True)
        out.print(f"The log's hash chain {intact}.")


def _print_request(out: Console, fit: Fit) -> None:
    assert fit.cut, "the run is longer than the window"
    sizes = f"{fit.cut.tokens_before:,} tokens to {fit.tokens:,} ({fit.cut.strategy} scores)"
    out.print(f"A synthetic run was cut from {sizes}. The agent is now sent:\n", style="bold", soft_wrap=True)
    out.print(printable("\n".join(request_lines(fit.messages))), soft_wrap=True)


def request_lines(messages: Iterable[Json]) -> Iterator[str]:
    for message in messages:
        calls = ["{name} {arguments}".format_map(call["function"]) for call in message.get("tool_calls", ())]
        for number, line in enumerate(calls or message["content"].splitlines()):
            yield f"{'' if number else message['role']:<10}{line}"


if __name__ == "__main__":
    main()
