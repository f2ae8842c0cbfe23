"""Downloads many small results from an SSH host, against `tar` over the same connection.

python -m benchmarks.small_files HOST [--ssh-config FILE]
"""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.command import scratch_folder
from rungway.leasing.controller import Controller
from rungway.leasing.download import collect
from rungway.leasing.failover import rent
from rungway.leasing.reserve import Request
from rungway.leasing.teardown import tear_down
from rungway.ledger.books import Books
from rungway.ledger.settings import BudgetSettings
from rungway.providers.job import Job
from rungway.providers.machine import layout

FILES = 20_000
RUNS = 5
TARGET = 3
WRITER = Path(__file__).with_name("small_files_job.py")


def one_run(root: Path, host: str, ssh_config: str | None) -> tuple[float, float, float]:
    """Times the machine's listing, our download, and tar. The last two end with the files on disk."""
    controller = Controller(Books(root))
    provider = controller.provider({"provider": "ssh", "host": host, "ssh_config": ssh_config})
    job = Job(["one"], ["-c", WRITER.read_text(), str(FILES)], in_python=True)
    rental = rent(controller, Request("run", "command", BudgetSettings(), 3600), [provider], lambda _: job)
    try:
        while not (outputs := rental.read(layout.LOG)):
            time.sleep(0.02)
        ended = time.perf_counter()
        while provider.machine(rental.name).billing:
            time.sleep(0.02)
        listed = time.perf_counter()
        (root / "tar").mkdir()
        config = ["-F", ssh_config] if ssh_config else []
        ssh = ["ssh", *config, host, f"tar c -C {shlex.quote(outputs.decode())} ."]
        subprocess.run(f"{shlex.join(ssh)} | tar x && sync -f .", shell=True, cwd=root / "tar", check=True)
        untarred = time.perf_counter()
        collect(rental)
        downloaded = time.perf_counter()
    finally:
        tear_down(rental)
    subprocess.run(["diff", "-r", root / "tar", rental.folder.outputs("command")], check=True)
    return listed - ended, downloaded - untarred, untarred - listed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("host")
    parser.add_argument("--ssh-config")
    arguments = parser.parse_args()
    with scratch_folder() as scratch:
        runs = [one_run(Path(scratch, str(number)), arguments.host, arguments.ssh_config) for number in range(RUNS)]
    listing, ours, tar = map(median, zip(*runs, strict=True))
    print(f"{FILES:,} files of 1 kB: {ours:.2f} s against tar's {tar:.2f} s: {ours / tar:.2f}x (target {TARGET})")
    print(f"with the {listing:.2f} s in which the machine hashes and packs them: {(listing + ours) / tar:.2f}x")
    return int(ours / tar > TARGET)


if __name__ == "__main__":
    sys.exit(main())
