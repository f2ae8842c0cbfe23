import importlib.util
import traceback

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from huggingface_hub import HfApi, constants

from rungway.errors import ConfigError, ExportError
from rungway.failures import exit_code, is_final
from rungway.jobs.copies import check_destination, copy_files
from rungway.leasing.rental import RunFolder
from tests.standins.hub import ModelRepository, serving_models

NAMES = ["lora", "command", "report.html"]
RESULTS = {
    "lora/model/head.safetensors": bytes(range(256)) * 8,
    "lora/cells/seed-42/predictions-epoch-1.parquet": b"PAR1",
    "lora/cells/seed-42/[draft] 結果*.txt": b"",
    "report.html": b"<p>",
}
LEFT_AT_HOME = {"data/rows.parquet": b"the texts", "lora/cells/seed-7.partial/metrics.json": b"{"}
COPIED = {f"run-1/{name}": content for name, content in RESULTS.items()}
TOKEN = "hf_for_the_stand_in"


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / "project", "run-1")
    for name, content in (RESULTS | LEFT_AT_HOME).items():
        (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
        (folder.path / name).write_bytes(content)
    return folder


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """The client read its environment when it was imported, so its settings are changed in place."""
    repositories = {}
    with serving_models(repositories, TOKEN) as address:
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        assert HfApi().endpoint == address
        yield repositories


def stored(destination):
    store, root = fsspec.url_to_fs(destination)
    return {path.removeprefix(f"{root}/"): store.cat_file(path) for path in store.find(root)}


def failure(folder, destination):
    """All that a log would show of it."""
    with pytest.raises(ExportError) as raised:
        copy_files(folder, NAMES, destination)
    assert f"The results are safe in {folder.path}" in str(raised.value)
    assert is_final(raised.value)
    assert exit_code(raised.value) == 1
    return "".join(traceback.format_exception(raised.value.with_traceback(None)))


@pytest.mark.parametrize("form", ["{}/copies", "file://{}/copies/", "memory://{}/copies"])
def test_the_named_entries_are_copied_and_a_repeat_mends_the_copy(folder, tmp_path, form):
    destination = form.format(tmp_path)
    where = copy_files(folder, NAMES, destination)
    assert (where, stored(destination)) == (f"{destination.rstrip('/')}/run-1", COPIED)
    with fsspec.open(f"{where}/report.html", "wb") as file:
        file.write(b"<b>")
    copy_files(folder, NAMES, destination)
    assert stored(destination) == COPIED


def test_a_file_that_arrives_short_fails_the_export(folder):
    class Lossy(MemoryFileSystem):
        protocol = "lossy"

        def put_file(self, lpath, rpath, **_):
            self.pipe_file(rpath, fsspec.filesystem("file").cat_file(lpath)[:1000])

    fsspec.register_implementation("lossy", Lossy, clobber=True)
    assert "head.safetensors has 1000 bytes there, and 2048 here" in failure(folder, "lossy://bucket")


def test_a_drivers_error_is_passed_on_without_its_credentials(folder, monkeypatch):
    class Refusing(MemoryFileSystem):
        protocol = "refusing"

        def put_file(self, *_, **__):
            raise PermissionError("denied from-env and from-file at s3://id:in-login@bucket/a?Signature=in-query")

    fsspec.register_implementation("refusing", Refusing, clobber=True)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from-env")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"secret": "from-file"})
    assert "denied *** and *** at s3://***@bucket/a?***.\n" in (shown := failure(folder, "refusing://bucket"))
    assert "from-env" not in shown


def test_exporting_a_run_onto_itself_harms_nothing(folder):
    assert "same file" in failure(folder, str(folder.path.parent))
    assert stored(str(folder.path)) == RESULTS | LEFT_AT_HOME


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_hub_gets_a_private_repository_and_one_commit(folder, hub):
    for _ in range(2):
        assert copy_files(folder, NAMES, "hf://acme/intents") == "hf://acme/intents/run-1"
        assert hub == {"acme/intents": ModelRepository(private=True, files=COPIED, commits=["Add run run-1"])}


def test_an_existing_repository_keeps_its_files(folder, hub):
    hub["acme/intents"] = ModelRepository(private=False, files={"README.md": b"ours"})
    copy_files(folder, NAMES, "hf://acme/intents/")
    assert hub["acme/intents"].files == {"README.md": b"ours", **COPIED}


def test_a_refused_token_is_not_repeated(folder, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_TOKEN")
    (tmp_path / "token").write_text("hf_revoked")
    shown = failure(folder, "hf://acme/intents")
    assert "Invalid credentials: Bearer ***" in shown
    assert "hf_revoked" not in shown


@pytest.mark.parametrize(
    ("destination", "cause"),
    [
        ("s4://bucket", "no protocol 's4'"),
        ("simplecache::s4://bucket", "no protocol 's4'"),
        ("copies", "absolute path"),
        (f"{__file__}/copies", "test_copies.py is not a folder"),
        ("hf://intents", "hf://OWNER/NAME"),
        ("hf://acme/intents/folder", "hf://OWNER/NAME"),
        ("hf://acme/in..tents", "hf://OWNER/NAME"),
        ("hf://acme/intents", "without a Hub token"),
        ("hf://hunter2@acme/intents", "credentials"),
        ("s3://id:hunter2/x@bucket", "credentials"),
        ("az://container?sig=hunter2", "credentials"),
    ],
)
def test_a_bad_destination_is_refused_with_its_cause(monkeypatch, destination, cause):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ConfigError, match=cause) as raised:
        check_destination(destination)
    assert "hunter2" not in str(raised.value)


@pytest.mark.skipif(importlib.util.find_spec("ocifs") is not None, reason="the driver is installed")
def test_a_missing_driver_is_named_and_a_name_before_the_at_sign_is_no_credential():
    with pytest.raises(ConfigError, match="oci needs ocifs, which is not installed"):
        check_destination("oci://bucket@namespace/models")
