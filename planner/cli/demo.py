"""`make demo`: a synthetic agent run that overflows, what the agent is sent after the cut, and some audit rows."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from eviction_planner.cli.terminal import console, printable, set_up
from eviction_planner.core.fit import Fit
from eviction_planner.core.planner import Planner
from eviction_planner.evals.scenarios.demo import history

WINDOW_TOKENS = 3_300
_QUERY = "SELECT item_id, action, rule FROM eviction_events WHERE action != 'kept' LIMIT 3"


def main() -> None:
    set_up()
    out, messages = console(), history()
    with TemporaryDirectory() as folder:
        database = Path(folder, "audit.db")
        with Planner("gpt-4o", context_limit=WINDOW_TOKENS, store=f"sqlite:///{database}") as planner:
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
    for message in fit.messages:
        calls = ["{name} {arguments}".format_map(call["function"]) for call in message.get("tool_calls", ())]
        role = message["role"]
        for line in calls or message["content"].splitlines():
            out.print(f"{role:<10}{printable(line)}", style="dim" if message["role"] == "tool" else "", soft_wrap=True)
            role = ""


if __name__ == "__main__":
    main()
