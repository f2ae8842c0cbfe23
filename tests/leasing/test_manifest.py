import pytest

from rungway.leasing.errors import DownloadError
from rungway.leasing.manifest import MANIFEST_FORMAT, parse_manifest
from rungway.providers.machine import layout


def test_the_controller_reads_the_version_that_the_runner_writes(tmp_path):
    layout.write_json(path := tmp_path / layout.MANIFEST, {"areas": [], "files": {}})
    assert parse_manifest(path.read_bytes()).format_version == layout.MANIFEST_VERSION == MANIFEST_FORMAT.version


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b'{"format_version": 99}', "newer Rungway"),
        (b'{"areas": [], "files": {}}', "not valid"),
        (b'{"format_version": 1, "areas": [], "files": {}, "folders": ["outputs/\\ud800"]}', "not valid"),
        (b"\xff", "not valid"),
        (b"[" * 100_000, "not valid"),
    ],
    ids=["newer", "no version", "half a character", "not text", "too deep"],
)
def test_a_manifest_that_cannot_be_read_leaves_the_results_where_they_are(raw, message):
    with pytest.raises(DownloadError, match=message):
        parse_manifest(raw)
