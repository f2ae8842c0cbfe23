"""Whether a long history slows a project down. Set PREFECT_API_URL first.

python -m benchmarks.old_leases
"""

import os
import sys
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from statistics import median

from benchmarks.command import rungway, scratch_folder
from rungway.ledger.books import Books
from rungway.ledger.leases import Lease, new_name

FEW = 200
MANY = 20_000
RUNS = 7
TARGET = 1.5


def project_with(count: int, root: Path) -> Path:
    """Writes a project as a release without a journal left it: each lease in a file, and in a run of its own."""
    books = Books(root)
    books.lease_folder.mkdir(parents=True)
    (root / "rungway.yaml").write_text("{}")
    for number in range(count):
        began = datetime.now(UTC) - timedelta(minutes=10 * (count - number))
        ended = began + timedelta(seconds=10)
        lease = Lease(
            name=new_name(books.home.id, began),
            owner=books.home.id,
            run_id=f"run-{number}",
            target="command",
            compute={"provider": "local"},
            hourly_usd=Decimal(1),
            reserved_usd=Decimal(1),
            hard_cap_usd=Decimal(200),
            created_at=began,
            start_by=ended,
            deadline=ended,
            paid_until=ended,
            gone_at=ended,
            cleared_at=ended,
            outcome="completed",
            collected=True,
        )
        (books.lease_folder / f"{lease.name}.json").write_text(lease.model_dump_json(indent=2))
    return root


def seconds(project: Path, *arguments: str) -> float:
    started = time.perf_counter()
    rungway(project, *arguments)
    return time.perf_counter() - started


def main() -> int:
    if "PREFECT_API_URL" not in os.environ:
        sys.exit(__doc__)
    ratios = []
    with scratch_folder() as scratch:
        # With no login in sight, `status` asks no cloud.
        os.environ.update(HOME=scratch, RUNPOD_API_KEY="", MODAL_TOKEN_ID="", MODAL_CONFIG_PATH="")
        projects = [project_with(count, Path(scratch, str(count))) for count in (FEW, MANY)]
        first = [seconds(project, "exec", "--", "true") for project in projects]
        print(f"the first exec, which takes the files into the journal: {first[0]:.2f} s and {first[1]:.2f} s")
        for command in (["exec", "--", "true"], ["status"]):
            in_turn = [[seconds(project, *command) for project in projects] for _ in range(RUNS)]
            few, many = map(median, zip(*in_turn, strict=True))
            ratio = many / few
            ratios.append(ratio)
            print(f"{command[0]}: {few:.2f} s with {FEW}, {many:.2f} s with {MANY:,}: {ratio:.2f}x (target {TARGET})")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
