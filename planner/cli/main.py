"""The `evict` command."""

import atexit
import gc
import sys

import typer

from eviction_planner.cli import archive, audit, evaluate, fitting, record, review, run, serve
from eviction_planner.cli.terminal import printable, set_up
from eviction_planner.schemas.errors import PlannerError

app = typer.Typer(
    help="Keep an LLM agent inside its context window, and see why each thing left.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(fitting.fit)
app.command("continue")(fitting.continue_)
app.command("eval")(evaluate.evaluate)
app.command()(evaluate.advise)
app.command()(audit.log)
app.command()(record.show)
app.command()(archive.why)
app.command()(archive.recall)
app.add_typer(review.app, name="review")
app.command()(archive.export)
app.command()(audit.verify)
app.command()(audit.purge)
app.command()(serve.serve)
app.command(context_settings={"allow_interspersed_args": False})(run.run)


def main() -> None:
    atexit.register(gc.freeze)  # or Python takes half a second at exit to collect all that was imported
    set_up()
    try:
        app(prog_name="evict")
    except (PlannerError, OSError) as error:
        sys.exit(f"evict: {printable(' '.join(str(error).split()))}")
