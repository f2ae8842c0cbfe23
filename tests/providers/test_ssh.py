"""The user's own host, behind OpenSSH's server."""

import os

import psutil
import pytest

from rungway.providers.errors import ProviderError
from rungway.providers.job import Job
from rungway.providers.protocol import Launch
from tests.providers.rigs import ssh
from tests.providers.test_contract import Launched
from tests.support import write_wheel


@pytest.fixture
def rig(tmp_path):
    with ssh(tmp_path) as rig:
        yield rig


def test_the_job_survives_a_dropped_connection_and_large_files_travel_both_ways(rig):
    data = os.urandom(9_000_000)
    script = f'echo up; until [ -e {rig.box}/go ]; do sleep 0.1; done; cp big "$RUNGWAY_OUTPUT_DIR"'
    job = Launched(rig, script, files={"code/big": data})
    job.wait_until_logged(b"up")
    children = (child.as_dict(["pid", "cmdline"], ad_value=[]) for child in psutil.Process().children())
    [connection] = (psutil.Process(child["pid"]) for child in children if str(rig.box / "config") in child["cmdline"])
    connection.kill()
    (rig.box / "go").touch()
    assert job.manifest()["outcome"] == "completed"
    assert job.read("outputs/big") == data


def test_an_unknown_host_key_is_refused(rig):
    (rig.box / "known_hosts").write_text("")
    with pytest.raises(ProviderError, match="Host key verification failed"):
        rig.provider.offers()


def test_packages_go_into_a_venv_of_our_own(rig):
    packages, code = [str(write_wheel(rig.box))], "import greeting, sys; print(sys.prefix)"
    job = Launched(rig, "true")
    job.name += "-python"
    python = Job(["one"], ["-c", code], in_python=True, packages=packages, env={"PIP_NO_INDEX": "1"})
    rig.provider.launch(Launch(job.name, rig.provider.offers()[0], python, job.deadline))
    assert job.manifest()["outcome"] == "completed", job.read("job.log")
    assert b"hello from the wheel" in job.read("job.log")
    assert list(rig.box.glob("with space/venv-*/ready"))


def test_jobs_that_start_together_build_the_venv_once(rig):
    packages, jobs = [str(write_wheel(rig.box))], [Launched(rig, "true") for _ in range(2)]
    python = Job(["one"], ["-c", "import greeting"], in_python=True, packages=packages, env={"PIP_NO_INDEX": "1"})
    for job in jobs:
        job.name += "-python"
        rig.provider.launch(Launch(job.name, rig.provider.offers()[0], python, job.deadline))
    assert [job.manifest()["outcome"] for job in jobs] == ["completed"] * 2
    assert sorted(b"Processing" in job.read("job.log") for job in jobs) == [False, True]
