"""Fixtures shared by the whole suite."""

import gc
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from rungway.server.launching import NO_TELEMETRY
from tests import forks, services, support

CLOUD_ADDRESSES = ("RUNPOD_API_BASE_URL", "RUNGWAY_DOCKER_HUB", "MODAL_SERVER_URL", "MODAL_STREAMS_URL")
HOME = tempfile.TemporaryDirectory(prefix="rungway-tests-", ignore_cleanup_errors=True)


def hide_the_developers_setup():
    """No test may see the developer's own server, database, journals, keys or GPUs."""
    for name in list(os.environ):
        if name.startswith(("PREFECT_", "RUNGWAY_", "RUNPOD_", "MODAL_")):
            del os.environ[name]
    os.environ["PREFECT_HOME"] = HOME.name
    os.environ["XDG_STATE_HOME"] = f"{HOME.name}/state"
    os.environ["MODAL_CONFIG_PATH"] = f"{HOME.name}/no-modal.toml"
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def close_the_network():
    os.environ.update(NO_TELEMETRY, HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
    # Unless a test points them at a stand-in, these lead to a closed port and never to the real services.
    os.environ.update(dict.fromkeys(CLOUD_ADDRESSES, "http://127.0.0.1:9"))
    # Every HTTPS client honours these, so tests and their children reach the model hub and no other host.
    has_proxy = any(name.lower() in ("https_proxy", "all_proxy") for name in os.environ)
    if not has_proxy:
        os.environ.update(support.FENCE)


# This happens on import, because it must come before any test module imports Prefect.
hide_the_developers_setup()
close_the_network()
os.environ["OMP_NUM_THREADS"] = "1"  # Tiny models gain nothing from threads, which spin when the cores are shared.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
services.begin(Path(HOME.name))

# A test that uses one of these fixtures, directly or through another, belongs to `make test-slow`.
SLOW_FIXTURES = {
    "server": "a Prefect server",
    "embedded": "a Prefect server of the command's own",
    "route": "`rungway serve` or a worker, and perhaps a browser",
    "account": "a provider's machines",
    "rig": "a provider's machines",
    "postgres": "a PostgreSQL server",
    "installed": "a build and an install",
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing the libraries makes millions of objects and no garbage, so the collector can wait."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_logfinish():
    """The trainer collects garbage for each cell. Walking all that is imported would take longer than a tiny cell."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` and xdist read them.
def pytest_collection_modifyitems(items):
    # The tutorials take minutes each. At the end of the run, they would leave the other workers idle.
    items.sort(key=lambda test: test.path.name != "test_tutorials.py")
    for test in items:
        if SLOW_FIXTURES.keys() & test.fixturenames:
            test.add_marker(pytest.mark.slow)
        if group := _group_of(test):
            test.add_marker(pytest.mark.xdist_group(group))


def _group_of(test):
    """Tests that share a module's fixture go to one worker, so that it is built once for each of its parameters."""
    definitions = test._fixtureinfo.name2fixturedefs
    shared = [name for name in definitions if definitions[name][-1].scope == "module"]
    if not shared:
        return None
    indices = test.callspec.indices if hasattr(test, "callspec") else {}
    parameters = [str(indices[name]) for name in shared if name in indices]
    return "-".join([test.module.__name__, *parameters])


@pytest.fixture(scope="session", autouse=True)
def _fork_server():
    """A run of many tests starts it first, so that no test waits for it while a deadline runs."""
    if "PYTEST_XDIST_WORKER" in os.environ and forks.are_possible(os.environ):
        forks.server_address()


@pytest.fixture(scope="session")
def server():
    """One real Prefect server for the whole test run, which all xdist workers share."""
    return support.shared_prefect_server()


@pytest.fixture
def project(tmp_path, tmp_path_factory, monkeypatch):
    """A folder with a small labelled file, for commands that need no Prefect. Its state folder is its own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    with support.Project(tmp_path / "project") as project:
        yield project


@pytest.fixture
def served(project, server):
    """A project whose commands use the test run's Prefect server."""
    project.env["PREFECT_API_URL"] = server.url
    return project


@pytest.fixture
def account(request, project, tmp_path):
    """An account on the provider that the test names. The project's commands reach the same stand-in."""
    from tests.providers.account import Account
    from tests.providers.rigs import RIGS

    with RIGS[request.param](tmp_path) as rig:
        project.env = os.environ | {"STARTED_BY_TEST": str(project.root)}
        project.configure(compute=[rig.provider.settings.model_dump(mode="json", exclude_none=True)])
        yield Account(project.root, rig)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A real two-layer BERT with random weights, small enough to train in milliseconds."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("tiny-bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *support.WORDS]
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=64, **sizes)).save_pretrained(folder)
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def _restore_environment():
    """Where `monkeypatch` and a rig set the same variable, the later undo would leave the rig's key to other tests."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def _restore_sigterm():
    """A job that is trained in this process installs its own handler."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
