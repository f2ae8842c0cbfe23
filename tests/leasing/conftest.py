import os
import subprocess
import sys

import pytest

from rungway.ledger.settings import BudgetSettings
from tests.standins.cloud import World
from tests.standins.postgres import PASSWORD, PASSWORD_VARIABLE, serving_pgbouncer, serving_postgres
from tests.support import unpack_commit

STORE_VERSION_1 = "2073569"


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, wait_minutes=1)


@pytest.fixture(scope="session")
def postgres():
    with serving_postgres() as server:
        yield server


@pytest.fixture
def pooled(postgres):
    """Turns an address into that of a PgBouncer in transaction mode."""
    with serving_pgbouncer(postgres, pool_mode="transaction") as through:
        yield through


@pytest.fixture
def store(postgres, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    return postgres.new_database()


@pytest.fixture
def member(store, tmp_path):
    """Each call is a new process of the member so named. All rent from one cloud. A setting of None is left out."""
    shared = World(tmp_path)

    def member(name, **settings):
        budget = {"store": store, "hard_cap_usd": 2, "wait_minutes": 0} | settings
        world = World(tmp_path / name, **{key: value for key, value in budget.items() if value is not None})
        world.clock, world.cloud, world.controller.clock = shared.clock, shared.cloud, shared.clock
        world.books.join(BudgetSettings(**world.budget))
        return world

    return member


@pytest.fixture(scope="session")
def start_earlier_release():
    """Starts a Python program on the code of the release whose store has version 1."""
    folder = unpack_commit(STORE_VERSION_1)

    def start(program, *arguments):
        command, env = [sys.executable, "-u", "-c", program, *arguments], os.environ | {"PYTHONPATH": str(folder)}
        return subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    return start
