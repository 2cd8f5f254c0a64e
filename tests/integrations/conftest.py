import os

import pytest

from eviction_planner import Planner
from support.audit import WINDOW_TOKENS
from support.docs import OFFLINE

os.environ.update(OFFLINE)  # some are read at import, before any fixture runs


@pytest.fixture
def make_planner(sqlite_url):
    """Planners that share one store, as a restarted process or another replica would."""
    planners = []

    def make(**settings):
        planners.append(Planner(store=sqlite_url, **{"context_limit": WINDOW_TOKENS} | settings))
        return planners[-1]

    yield make
    for planner in planners:
        planner.close()


@pytest.fixture
def planner(make_planner):
    return make_planner()
