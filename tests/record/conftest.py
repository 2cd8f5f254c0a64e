from contextlib import ExitStack

import pytest
from typer.testing import CliRunner

from eviction_planner import Planner
from eviction_planner.cli.main import app


@pytest.fixture
def start(sqlite_url):
    """Planners that record into one store, as replicas or restarts do."""
    defaults = {"model": "gpt-4o", "store": sqlite_url, "record": True, "context_limit": 3000}
    with ExitStack() as planners:
        yield lambda **settings: planners.enter_context(Planner(**defaults | settings))


@pytest.fixture
def planner(start):
    return start()


@pytest.fixture
def evict(sqlite_url):
    def run(*arguments, store=True):
        given = [*map(str, arguments), *(("--store", sqlite_url) if store else ())]
        result = CliRunner().invoke(app, given, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run
