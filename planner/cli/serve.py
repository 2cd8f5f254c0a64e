"""`evict serve`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from eviction_planner.cli import options
lazy from eviction_planner.schemas.errors import PlannerError


@contextmanager
def service_extra(command: str) -> Iterator[None]:
    """Round the imports that need it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise PlannerError(
            f"`evict {command}` needs {error.name}. In the clone, run pip install '.[service]'"
        ) from None


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs tokens.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8787,
    upstream: Annotated[
        str | None, typer.Option(metavar="ROOT_URL", help="The provider to proxy, such as https://api.openai.com.")
    ] = None,
    model: options.Model = None,
    context_limit: options.ContextLimit = None,
    scorer_model: options.ScorerModel = None,
    review: Annotated[bool, typer.Option("--review", help="Hold each cut until a person approves it.")] = False,
    store: options.StoreUrl = None,
    config: options.Config = None,
    pairs: options.Set = None,
) -> None:
    """Run the HTTP API, the review pages and the proxy."""

    with service_extra("serve"):
        from eviction_planner.service import server

    given = options.settings_from(
        config,
        pairs,
        upstream=upstream,
        model=model,
        context_limit=context_limit,
        scorer_model=scorer_model,
        review=review or None,
        store=store,
    )
    server.serve(host, port, given, lambda line: typer.echo(line, err=True))
