"""URLs, engines, files and the schema."""

import stat
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import create_engine, event, inspect

from eviction_planner.schemas.errors import StoreUnavailable
from eviction_planner.store import schema
from eviction_planner.store.database import Store
from eviction_planner.store.engines import parse_url
from support.records import add, record
from support.sql import connected, run_sql


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_default_store_and_its_wal_are_for_the_owner_only(data_folder):
    with Store() as store:
        add(store, {1: "text"})
        folder = data_folder / "eviction-planner"
        assert mode_of(folder) == 0o700
        modes = {path.name: mode_of(path) for path in folder.iterdir()}
    assert modes == dict.fromkeys(["store.db", "store.db-wal", "store.db-shm"], 0o600)


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:", "sqlite:///file:a?mode=memory&uri=true"])
def test_a_store_in_memory_is_one_store_for_all_threads(url):
    with Store(url) as store, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: add(store, {1: "text"}, task_id=str(number)), range(8)))
        assert (store.verify().entries, store.verify().problems) == (8, ())


@pytest.mark.parametrize("options", [{}, {"isolation_level": "AUTOCOMMIT"}], ids=["plain", "autocommit"])
def test_a_callers_engine_is_used_as_it_is_and_left_open(store_url, options):
    engine = create_engine(parse_url(store_url), **options)
    pool = engine.pool
    with engine.connect() as connection:
        isolation = connection.get_isolation_level()
    with Store(engine) as store:
        add(store, {1: "text"})
        assert store.add_cut(record({1: "stale"}, task_id="rolled back"), version="stale") is None
        assert [each.task_id for each in store.tasks()] == ["run"]
        store.purge(["run"])
    with engine.connect() as connection:
        assert (engine.pool, connection.get_isolation_level()) == (pool, isolation)
        if engine.name == "sqlite":
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "delete"
    engine.dispose()


@pytest.mark.parametrize("autocommit", [True, False])
def test_a_callers_sqlite_driver_may_be_in_either_autocommit_mode(sqlite_url, autocommit):
    engine = create_engine(sqlite_url, connect_args={"autocommit": autocommit})
    cut = add(Store(engine), {1: "text"})
    with Store(sqlite_url) as other:
        assert other.cuts() == [cut]
    assert Store(engine).purge(["run"])
    with engine.connect() as connection:
        assert connection.connection.dbapi_connection.autocommit is autocommit
    engine.dispose()


def test_a_callers_sqlite_engine_may_begin_its_own_transactions(sqlite_url):
    engine = create_engine(sqlite_url, connect_args={"isolation_level": None})
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    cut = add(Store(engine), {1: "text"})
    assert Store(engine).cuts() == [cut]
    engine.dispose()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://evict:hunter2@127.0.0.1:{port}/missing", "does not exist"),
        ("postgres://evict@127.0.0.1:{port}/missing?password=hunter2", "does not exist"),
        ("postgresql://evict:a@hunter2@127.0.0.1:{port}/postgres", "%40"),
        ("postgresql://evict:hunter2/postgres", "SQLAlchemy URL"),
        ("host=127.0.0.1 password=hunter2", "SQLAlchemy URL"),
        ("mysql://evict:hunter2@127.0.0.1:{port}/db", "SQLite, or PostgreSQL"),
        ("postgresql+asyncpg://evict:hunter2@127.0.0.1:{port}/db", "through psycopg"),
        ("sqlite://evict:hunter2@127.0.0.1/db", "wrong host"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(postgres, url, cause):
    with pytest.raises(StoreUnavailable, match=cause) as caught:
        Store(url.format(port=postgres.port))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(StoreUnavailable, match=r"pip install '\.\[postgres\]'"):
        Store("postgresql://evict@127.0.0.1/postgres")


def test_a_path_that_is_no_database_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database " * 20)
    for path, cause in [(notes, "not a database"), (tmp_path / "missing" / "a.db", "unable to open")]:
        with pytest.raises(StoreUnavailable, match=f"{path.name}.*{cause}"):
            Store(f"sqlite:///{path}")
    assert notes.read_text() == "not a database " * 20


def description(url):
    with connected(url) as connection:
        inspector = inspect(connection)
        parts = (inspector.get_columns, inspector.get_pk_constraint, inspector.get_indexes)
        found = {name: [repr(part(name)) for part in parts] for name in inspector.get_table_names()}
        if url.startswith("sqlite"):
            special = "SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%' UNION "
            special += "SELECT sql FROM sqlite_master WHERE sql LIKE '%VIRTUAL%'"
            found["special"] = connection.exec_driver_sql(special).all()
        return found | {"revision": connection.exec_driver_sql(f"SELECT * FROM {schema.VERSION_TABLE}").all()}


@pytest.mark.filterwarnings("error::DeprecationWarning", "error::sqlalchemy.exc.SAWarning")
def test_a_fresh_store_equals_one_that_alembic_migrated(store_url):
    Store(store_url).close()
    fresh = description(store_url)
    ours = [name for name in fresh if name.startswith("eviction_") and not name.startswith("eviction_search_")]
    ours += ["eviction_search_words"] if store_url.startswith("sqlite") else []
    drops = [f"DROP TABLE {name}" for name in reversed(ours) if name != schema.VERSION_TABLE]
    run_sql(store_url, *drops, f"DELETE FROM {schema.VERSION_TABLE}")

    Store(store_url).close()

    assert description(store_url) == fresh


def test_the_users_own_alembic_version_is_left_alone(store_url):
    run_sql(store_url, "CREATE TABLE alembic_version AS SELECT 'theirs' AS version_num")
    Store(store_url).close()
    assert run_sql(store_url, "SELECT * FROM alembic_version") == [("theirs",)]


def test_a_store_from_a_newer_release_is_refused(store, store_url):
    run_sql(store_url, f"UPDATE {schema.VERSION_TABLE} SET version_num = '0999'")
    with pytest.raises(StoreUnavailable, match=r"newer release.*Upgrade"):
        Store(store_url)


def test_neither_a_fresh_nor_a_current_store_imports_alembic(sqlite_url):
    code = "import sys; from eviction_planner.store.database import Store; Store(sys.argv[1]); Store(sys.argv[1]); "
    subprocess.run([sys.executable, "-c", code + "sys.exit('alembic' in sys.modules)", sqlite_url], check=True)


def test_the_file_grows_no_faster_than_the_text(sqlite_url, tmp_path):
    sizes = []
    for first in (0, 10, 20):
        with Store(sqlite_url) as store:
            for position in range(first, first + 10):
                add(store, {position: " ".join(f"id{position:02}x{number}" for number in range(2000))})
        sizes.append((tmp_path / "store.db").stat().st_size)
    assert sizes[2] <= 3.3 * sizes[0]  # a merge of the index leaves some pages free
