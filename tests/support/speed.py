"""Spares the tests work that none of them can observe. All of it is in libraries, and none in the planner's code."""

import functools
import gc
import os
import sqlite3
from pathlib import Path

import pytest
import tiktoken
from sqlalchemy import Engine, event


def pytest_configure():
    gc.disable()  # until the tests are collected: imports make millions of objects, and next to no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, in every process that we start
    # Nothing here speaks TLS, and each HTTP client would spend longer on loading certificates than on its test.
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ["SSL_CERT_DIR"] = str(Path(__file__).parent)
    # The synthetic histories are the same from test to test.
    tiktoken.Encoding.encode_ordinary = functools.lru_cache(50_000)(tiktoken.Encoding.encode_ordinary)


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap():
    """What a file's tests have imported or cached stays to the end, and each full collection would walk it again."""
    yield
    gc.collect()
    gc.freeze()


class _Unsynced(sqlite3.Connection):
    """Waiting for the disk matters only in a power cut."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        super().execute("PRAGMA synchronous = OFF")

    def execute(self, sql, *values):
        return super().execute("SELECT 1" if sql.startswith("PRAGMA synchronous =") else sql, *values)


@event.listens_for(Engine, "do_connect")
def _connect_unsynced(dialect, record, arguments, options):
    if dialect.name == "sqlite" and options.get("autocommit") is not False:  # which opens inside a transaction
        options["factory"] = _Unsynced
