import os

import pytest

from support.postgres import Cluster, postgres_folder

pytest.register_assert_rewrite("support.audit")
pytest_plugins = ["support.speed"]


@pytest.fixture(autouse=True, scope="session")
def _away_from_the_users_settings(tmp_path_factory):
    """For the whole session, so that it covers fixtures of every scope, and the processes that tests start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith("EVICT_") and not name.startswith("EVICT_TEST_"):
                patch.delenv(name)
        _move_data_folder(patch, tmp_path_factory.mktemp("data"))
        yield


@pytest.fixture(autouse=True)
def data_folder(_away_from_the_users_settings, tmp_path_factory, monkeypatch):
    """Each test gets a default store of its own, somewhere under this folder."""
    folder = tmp_path_factory.mktemp("data")
    _move_data_folder(monkeypatch, folder)
    return folder


def _move_data_folder(patch, folder):
    for name in ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        patch.setenv(name, str(folder))


@pytest.fixture(scope="session")
def postgres():
    if postgres_folder() is None:
        (pytest.fail if os.environ.get("EVICT_TEST_REQUIRE_POSTGRES") else pytest.skip)("PostgreSQL is not installed")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_store_url()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request):
    """The URL of an empty store, on each database in turn."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def store(store_url):
    from eviction_planner.store.database import Store

    with Store(store_url) as opened:
        yield opened
