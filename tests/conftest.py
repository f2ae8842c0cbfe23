"""Fixtures shared by the whole suite."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from rungway.server.embedded import NO_TELEMETRY
from tests import forks, services, support

# Before anything imports Prefect: no test may see the developer's own server, database, journals or keys.
for name in [name for name in os.environ if name.startswith(("PREFECT_", "RUNGWAY_", "RUNPOD_", "MODAL_"))]:
    del os.environ[name]
HOME = tempfile.TemporaryDirectory(prefix="rungway-tests-", ignore_cleanup_errors=True)
os.environ.update(NO_TELEMETRY, PREFECT_HOME=HOME.name, HF_HUB_DISABLE_TELEMETRY="1", CUDA_VISIBLE_DEVICES="")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
CLOUD_ADDRESSES = ("RUNPOD_API_BASE_URL", "RUNGWAY_DOCKER_HUB", "MODAL_SERVER_URL", "MODAL_STREAMS_URL")
# Unless a test points them at a stand-in, these lead to a closed port and never to the real services.
os.environ.update(dict.fromkeys(CLOUD_ADDRESSES, "http://127.0.0.1:9"), MODAL_CONFIG_PATH=f"{HOME.name}/no-modal.toml")
# Every HTTPS client honours these, so tests and their children reach the model hub and no other host.
if not {"https_proxy", "all_proxy"} & set(map(str.lower, os.environ)):
    os.environ.update(support.FENCE)
os.environ["XDG_STATE_HOME"] = f"{HOME.name}/state"
os.environ["OMP_NUM_THREADS"] = "1"  # tiny models gain nothing from threads, which spin when the cores are shared
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
services.begin(Path(HOME.name))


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
    """The same, with the test run's Prefect server configured."""
    project.env["PREFECT_API_URL"] = server.url
    return project


@pytest.fixture
def account(request, project, tmp_path):
    """On the provider that the test names. The project's commands reach the same stand-in."""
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
def _restore_sigterm():
    """A job that is trained in this process installs its own handler."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
