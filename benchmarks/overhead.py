"""What Rungway itself costs in time: for a trivial job, and for each of a map's items. Set PREFECT_API_URL first.

python -m benchmarks.overhead
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import psutil

from benchmarks.command import command_line, rungway, scratch_folder
from rungway.ledger.books import Books
from rungway.providers.machine import layout

RUNS = 7
ITEMS = 10_000
MACHINES = 4
# The second half of the items waits for the faults, which would otherwise come too late.
ITEM = f'[ "$0" -lt {ITEMS // 2} ] || until [ -e "$1" ]; do sleep 0.1; done; echo "$0" > "$RUNGWAY_OUTPUT_DIR/out"'


def trivial_job(project: Path) -> bool:
    total_times = []
    for _ in range(RUNS + 1):
        started = time.perf_counter()
        rungway(project, "exec", "--", "true")
        total_times.append(time.perf_counter() - started)
    idle_times = []
    for lease in Books(project).leases():
        events = (project / "runs" / lease.run_id / "leases" / lease.name / layout.EVENTS).read_text().splitlines()
        assert lease.cleared_at is not None
        idle_times.append(lease.cleared_at.timestamp() - json.loads(events[-1])["time"])
    # The first run is left out, since it also creates the project.
    wall = median(total_times[1:])
    idle = median(idle_times[1:])
    print(f"a trivial job: {wall:.2f} s in all (target 3), {idle:.2f} s from its end to torn down (target 5)")
    return wall < 3 and idle < 5


def many_items(project: Path) -> bool:
    """Runs a map in which a runner and then the controller are killed. The items' own time is counted as ours."""
    arguments = "--items", ITEMS, "--machines", MACHINES, "--", "sh", "-c", ITEM, "{item}", project / "go"
    started = time.perf_counter()
    controller = subprocess.Popen(command_line(project, "map", *arguments), stderr=subprocess.DEVNULL)
    wait_until(lambda: len({path.parent for path in project.glob("runs/*/map-*/*.zip")}) == MACHINES)
    processes = psutil.process_iter(["cmdline"])
    runners = [process for process in processes if is_runner_of(project, process.info["cmdline"])]
    runners[0].kill()
    wait_until(lambda: len(Books(project).leases()) > MACHINES)
    controller.kill()
    controller.wait()
    (project / "go").touch()
    result = rungway(project, "map", *arguments)
    item_ms = (time.perf_counter() - started) / ITEMS * 1000

    outputs = Path(result["outputs"])
    run = outputs.parent
    right = sum((outputs / str(item) / "out").read_text() == f"{item}\n" for item in range(ITEMS))
    results = sum(len(json.loads(path.read_bytes())["results"]) for path in run.glob("batches/*/*.json"))
    endings = ", ".join(str(lease.outcome) for lease in Books(project).leases())
    print(f"{ITEMS:,} items: {right:,} right outputs from {results:,} results, {item_ms:.1f} ms each (target 20)")
    print(f"  leases: {endings}")
    return right == results == ITEMS and item_ms < 20


def is_runner_of(project: Path, words: list[str] | None) -> bool:
    home = str(Books(project).home.path)
    return any(word.startswith(home) and word.endswith("runner.py") for word in words or ())


def wait_until(condition: Callable[[], bool]) -> None:
    give_up_at = time.monotonic() + 90
    while not condition():
        if time.monotonic() > give_up_at:
            sys.exit("The map did not get as far as the faults.")
        time.sleep(0.05)


def main() -> int:
    if "PREFECT_API_URL" not in os.environ:
        sys.exit(__doc__)
    with scratch_folder() as scratch:
        met = [trivial_job(Path(scratch, "job")), many_items(Path(scratch, "map"))]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
