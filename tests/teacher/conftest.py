import os
from contextlib import ExitStack

import pytest

from tests.standins.teacher import TeacherServer
from tests.teacher.helpers import Shop


@pytest.fixture(autouse=True)
def _without_the_developers_keys():
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_", "OPENROUTER_"))]:
        del os.environ[name]


@pytest.fixture
def shop(project):
    """Each call gives the project these rows as its pool, and a host that knows their labels."""
    with ExitStack() as hosts:

        def shop(rows, manner="vllm", **options):
            host = hosts.enter_context(TeacherServer({row[0]: row[-1] for row in rows}, manner, **options))
            return Shop(project, host, rows)

        yield shop
