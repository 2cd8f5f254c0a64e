"""A private PostgreSQL cluster in a temporary folder, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def postgres_folder():
    """Where PostgreSQL's programs are, or None. Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


class Cluster:
    def __init__(self):
        self._programs = postgres_folder()
        self._folder = Path(tempfile.mkdtemp(prefix="evict-postgres-"))
        self._numbers = itertools.count()
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://evict@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self._run("initdb", "--username=evict", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c max_connections=200"
        options += " -c fsync=off -c synchronous_commit=off -c full_page_writes=off -c jit=off -c autovacuum=off"
        self._run("pg_ctl", "start", "--log=server.log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=fast")

    def new_store_url(self):
        """An empty schema of its own, which is much quicker to make than a database."""
        import psycopg

        name = f"store_{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", "data"]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
