"""Several GPUs on the user's own machine."""

import pytest

from rungway.providers.errors import TooFewGpusError
from rungway.providers.local.compute import LocalSettings
from rungway.providers.machine.host import Host
from tests.providers.nvidia_driver import install_driver
from tests.providers.rigs import local
from tests.providers.test_contract import Launched


@pytest.fixture
def rig(tmp_path, monkeypatch):
    install_driver(tmp_path, monkeypatch, "L4", "T4", "A10")
    with local(tmp_path) as rig:
        yield rig


@pytest.mark.parametrize(
    ("visible", "names"),
    [
        (None, ["L4", "T4", "A10"]),
        ("", []),
        ("-1", []),
        ("2, 0", ["A10", "L4"]),
        ("GPU-1abc-def,GPU-2a", ["T4", "A10"]),
        ("1,7,0", ["T4"]),
        ("GPU-", []),
    ],
)
def test_a_host_lists_the_gpus_that_cuda_would_show(rig, monkeypatch, visible, names):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert Host("").gpus() == names


def test_a_broken_driver_shows_no_gpus(rig, tmp_path):
    (tmp_path / "driver/broken").touch()
    assert rig.provider.offers()[0].gpu is None


@pytest.mark.parametrize(
    ("count", "visible", "seen"),
    [(1, None, "all"), (1, "2,1", "2,1"), (2, None, "0,1"), (2, "GPU-2,GPU-0,GPU-1", "GPU-2,GPU-0")],
)
def test_a_job_with_several_gpus_sees_only_the_first_so_many(rig, monkeypatch, count, visible, seen):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    rig.provider.settings = LocalSettings(gpus=count, hourly_rate_usd=3)
    [offer] = rig.provider.offers()
    assert (offer.gpu_count, offer.hourly_usd) == (count, 3)
    job = Launched(rig, 'echo "${CUDA_VISIBLE_DEVICES-all}"')
    job.manifest()
    assert job.read("job.log").decode().strip() == seen


def test_more_gpus_than_the_machine_has_are_not_offered(rig):
    rig.provider.settings = LocalSettings(gpus=4)
    with pytest.raises(TooFewGpusError, match=r"4 GPUs are asked for, and this machine shows 3 \(L4, T4, A10\)"):
        rig.provider.offers()
