"""`--data` through the real command, on each stand-in."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from tests.providers.account import Account
from tests.providers.rigs import RIGS

MB = 10**6
SUMS = """cd images && ./empty && sha256sum * sub/* 2> /dev/null > "$RUNGWAY_OUTPUT_DIR/sums"
ls -AL "$RUNGWAY_DATA_DIR/images"
"""


def uploaded(standin):
    return (
        standin.bytes_put
        if hasattr(standin, "bytes_put")
        else sum(pod.bytes_received() for pod in standin.pods.values())
    )


def kept(standin):
    return standin.stored("staged/") if hasattr(standin, "bytes_put") else standin.live_volumes()


@pytest.mark.parametrize("provider", ["runpod", "modal"])
def test_a_second_lease_uploads_none_of_a_staged_200_mb_folder(served, tmp_path, provider, record_property):
    (folder := served.root / "photos" / "sub").mkdir(parents=True)
    files = {"large.bin": os.urandom(150 * MB), **{f"sub/{n} é.bin": os.urandom(MB) for n in range(50)}, "empty": b""}
    for name, content in {**files, ".env": b"KEY=1"}.items():
        (folder.parent / name).write_bytes(content)
    (folder.parent / "empty").chmod(0o755)
    sums = sorted(f"{hashlib.sha256(content).hexdigest()}  {name}" for name, content in files.items())
    with RIGS[provider](tmp_path) as rig:
        standin, sent = rig.standin, []
        served.env.update(standin.environment)
        served.configure(compute=[rig.provider.settings.model_dump(mode="json", exclude_none=True)])
        for expected in ("lacks 200.0 MB of the data", "already has the data"):
            before = uploaded(standin)
            done = served.run("exec", "-y", "--json", "--cap", "5", "--data", "images=photos", "--", "sh", "-c", SUMS)
            sent.append(uploaded(standin) - before)
            outputs = Path(json.loads(done.stdout)["outputs"])
            assert sorted((outputs / "sums").read_text().splitlines()) == sums
            assert expected in done.stderr
            assert "left out: photos/.env" in done.stderr
            assert ".env" not in done.stderr.partition("Run ")[2]
            assert sum(path.stat().st_size for path in outputs.parent.rglob("*")) < MB
        record_property("bytes", sent)
        assert sent[0] > 200 * MB > MB / 2 > sent[1]

        [listed] = served.json("status")["staged"]
        assert (listed["what"], listed["monthly_usd"] > 0) == ("staged data: images", True)
        [row] = (row for row in served.ledger_rows() if row["target"] == "staged-data")
        assert float(row["est_cost_usd"]) == pytest.approx(listed["monthly_usd"] / 720, abs=1e-6)
        assert "staged data: images" in served.run("prune", "--only", "data", expect=2).stdout
        assert kept(standin)
        assert served.json("prune", "--only", "data", "--yes")["freed_bytes"] >= 200 * MB
        assert (kept(standin), served.json("status")["staged"]) == ([], [])
        assert (rig.machines_alive(), rig.stored()) == (0, [])
        assert standin.charged() <= Account(served.root, rig).spent() < standin.charged() + 0.01
