import os

import pytest

from tests.providers.account import Account
from tests.providers.rigs import RIGS
from tests.standins.cloud import World


@pytest.fixture
def world(project):
    return World(project.root, wait_minutes=0)


@pytest.fixture
def account(request, project, tmp_path):
    """On the provider that the test names. The project's commands reach the same stand-in."""
    with RIGS[request.param](tmp_path) as rig:
        project.env = os.environ | {"STARTED_BY_TEST": str(project.root)}
        project.configure(compute=[rig.provider.settings.model_dump(mode="json", exclude_none=True)])
        yield Account(project.root, rig)
