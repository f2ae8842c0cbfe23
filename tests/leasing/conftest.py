import pytest

from tests.standins.cloud import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, wait_minutes=1)
