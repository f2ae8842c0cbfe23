"""The real command on a computer whose clock is an hour off, against stand-ins whose clock is right."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.providers.account import on
from tests.support import booked, wait_for

FAST, SLOW = 3600, -3600


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the clock is shifted by a preloaded library, which needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("clock") / "shifted_clock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("shifted_clock.c")], check=True)
    return lambda seconds: {"LD_PRELOAD": str(library), "CLOCK_SHIFT_S": str(seconds)}


@pytest.mark.parametrize(
    ("account", "seconds", "how"),
    [("modal", FAST, "ahead of"), ("modal", SLOW, "behind"), ("runpod", FAST, "ahead of")],
    indirect=["account"],
)
def test_nothing_is_rented_and_the_clock_is_named(project, account, server, shifted, seconds, how):
    project.env.update(shifted(seconds), PREFECT_API_URL=server.url)
    done = project.run("exec", "--yes", "--cap", "1", "--", "true", expect=2)
    assert f"clock is 60 minutes {how}" in done.stderr
    assert (account.standin.charged(), project.books.leases()) == (0, [])


@pytest.mark.parametrize("seconds", [FAST, SLOW])
@on("runpod", "modal")
def test_a_lease_is_booked_by_the_providers_clock(project, account, shifted, seconds):
    account.abandon_a_job()
    project.env.update(shifted(seconds))
    assert project.json("status")["leases"][0]["seconds_left"] == pytest.approx(500, abs=100)
    project.run("reap", "--now")
    assert account.rig.machines_alive() == 0
    assert account.standin.charged() <= booked(project.root) < account.standin.charged() + 0.005


@on("local")
def test_a_local_job_is_booked_for_the_time_that_it_ran(project, account, shifted):
    account.abandon_a_job("echo up; sleep 1", hourly_rate_usd=360)
    wait_for(lambda: not account.rig.machines_alive(), "the job to end")
    project.env.update(shifted(SLOW))
    project.run("reap")
    assert 0.1 <= booked(project.root) < 5
