"""`after_fork`, in a process of its own, since what it registers stays for good."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
from eviction_planner.store.database import Store
from eviction_planner.store.forks import after_fork

calls = []

class Owner(list):  # not hashable
    def renew(self):
        calls.append(self[0])

kept, dropped = Owner(["kept"]), Owner(["dropped"])
after_fork(lambda: 1 / 0)
after_fork(kept.renew)
after_fork(dropped.renew)
after_fork(lambda: calls.append(store.task("run")))
store = Store(sys.argv[1])
del dropped
if child := os.fork():
    os.waitpid(child, 0)
print(calls)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_live_methods_and_functions_run_in_order_in_the_child_alone_even_if_one_fails(sqlite_url):
    done = subprocess.run([sys.executable, "-c", PROGRAM, sqlite_url], capture_output=True, text=True, timeout=60)
    assert done.stdout.splitlines() == ["['kept', None]", "[]"]
    assert "ZeroDivisionError" in done.stderr
