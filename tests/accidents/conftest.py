import pytest

from tests.standins.cloud import World


@pytest.fixture
def world(project):
    return World(project.root, wait_minutes=0)
