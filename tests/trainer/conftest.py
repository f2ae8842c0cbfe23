import signal

import pytest


@pytest.fixture(autouse=True)
def _restore_sigterm():
    """A job that is trained in this process installs its own handler."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
