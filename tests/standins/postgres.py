"""A real PostgreSQL server on loopback, which asks for a password and can be stopped and started."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.support import free_port

PASSWORD = "the-password-of-the-test-server"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._data, self.port = programs, folder / "data", free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        (folder / "password").write_text(PASSWORD)
        self._run("initdb", "--no-sync", "-U", "team", "-A", "scram-sha-256", f"--pwfile={folder}/password")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-l", self._data / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "-m", "immediate")

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def new_database(self):
        """Gives its address, without the password."""
        server, name = f"postgresql://team@127.0.0.1:{self.port}", f"budget_{secrets.token_hex(4)}"
        with psycopg.connect(f"{server}/postgres", password=PASSWORD, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._data, *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)


@contextmanager
def serving_postgres():
    if not (found := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        pytest.skip("PostgreSQL's server is not installed")
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Postgres(Path(found).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
