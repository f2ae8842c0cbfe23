import json
import shutil
from decimal import Decimal

import pytest

from rungway.data.errors import DataError
from rungway.ledger.books import Books
from rungway.ledger.outside import MANIFEST_NAME, import_paths
from tests.ledger.helpers import books_with
from tests.support import HEADER, read_csv, shared


def manifests(folder):
    runs = {
        "a-20260301T080000Z": {"estimated_cost_usd": 1.25, "pod_id": "same"},
        "b-20260302T080000Z": {"wall_time_sec": 1800, "gpu_price_per_hour_usd": 3, "pod_id": "same"},
        "c-20260303T080000Z": {},
    }
    for run_id, fields in runs.items():
        (folder / run_id).mkdir(parents=True)
        content = {"run_id": run_id, "job_name": "=job", "artifacts": [{"path": "model"}], **fields}
        (folder / run_id / MANIFEST_NAME).write_text(json.dumps(content, indent=2))
    return folder


def test_manifests_are_booked_once_as_estimates(tmp_path):
    books, folder = Books(tmp_path), manifests(tmp_path / "artifacts")
    first = import_paths(books, [folder, folder])
    assert (first.added, first.added_usd, first.unknown_cost[0]) == (2, Decimal("2.75"), "c-20260303T080000Z")
    assert [(row["target"], row["actual_cost_usd"]) for row in read_csv(books.csv)] == [("'=job", "")] * 2
    assert import_paths(books, [folder]).added == 0


def test_a_run_that_another_tool_booked_is_not_booked_again(tmp_path):
    books = books_with(tmp_path, HEADER + "a-20260301T080000Z,job,1.25,1.25,,,\n")
    assert import_paths(books, [manifests(tmp_path / "artifacts")]).added_usd == Decimal("1.5")


def test_a_log_that_grows_or_is_renamed_adds_only_its_new_calls(tmp_path):
    books, log = Books(tmp_path), tmp_path / "calls.jsonl"
    call = '{"timestamp": "2026-03-02T10:00:00Z", "model": "judge", "cost_usd": 0.001}\n'
    log.write_text(call * 3 + '{"ts": 1772600000, "cost_usd": 0.5}\n{"ts": 1772600001}\n')
    first = import_paths(books, [log])
    assert (first.added, first.added_usd, first.unknown_cost) == (2, Decimal("0.503"), [f"{log}, line 5"])
    log.write_text(log.read_text() + call)
    assert import_paths(books, [log.rename(tmp_path / "old.jsonl")]).added_usd == Decimal("0.001")
    assert import_paths(books, [tmp_path / "old.jsonl"]).added == 0
    log.write_text((tmp_path / "old.jsonl").read_text().replace("0.5", "90.5"))
    assert import_paths(books, [log]).added_usd == 90
    assert sum(entry.api_calls for entry in books.entries(exact_dates=False)) == 5


def test_one_bad_line_books_nothing(tmp_path):
    log = tmp_path / "calls.jsonl"
    log.write_text('{"ts": 1772600000, "cost": 1}\n{"ts": 1772600000, "cost": -1}\n')
    with pytest.raises(DataError, match="line 2: the amount -1 is negative"):
        import_paths(Books(tmp_path), [log])
    assert not Books(tmp_path).csv.exists()


def test_the_shared_manifests(project):
    folder = shared("inputs/runpod-deploy")
    project.configure()
    first = project.json("ledger", "import", folder)
    assert (first["added_usd"], first["unknown_cost"]) == (7.704, ["intent-lora-20260301T080000Z"])
    assert project.json("ledger", "import", folder)["total_usd"] == 7.704
    shutil.copyfile(shared("inputs/ledger-run-ids.csv"), project.books.csv)
    assert project.json("ledger", "import", folder)["total_usd"] == 8.104
