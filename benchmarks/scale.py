"""CPU time and peak memory at two sizes, ten times apart. Exits 1 if a cost outgrows its input.

python -m benchmarks.scale [inspect] [ledger] [predict] [run] [classes]
"""

import argparse
import csv
import json
import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.command import scratch_folder

CLASSES = 10
PREDICT_FORMATS = ("csv", "jsonl", "parquet")
NOISE = 1.25
"""A cost may grow this much faster than its input, since larger heaps miss the processor's caches more often."""
MOST_MIB_FOR_MANY_CLASSES = 4e9 / 2**20
RSS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10

Result = TypeVar("Result")


class Cost(NamedTuple):
    cpu_s: float
    peak_mib: float


def in_own_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """A child's peak memory starts from its parent's, so this process has to stay small."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def command(folder: Path, *arguments: object) -> Cost:
    line = [sys.executable, "-m", "rungway", *map(str, arguments), "--json"]
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(line)} failed.")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / RSS_PER_MIB)


def write_texts(path: Path, rows: int, classes: int = CLASSES) -> Path:
    """Writes texts of about 100 characters, which are nearly all distinct."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(5000)]
    topics = [words[index::classes] for index in range(classes)]
    labels = rng.choices(range(classes), k=rows)
    texts = [" ".join(rng.choices(topics[label], k=4) + rng.choices(words, k=rng.randint(2, 20))) for label in labels]
    records = [{"text": text, "label": f"class-{label}"} for text, label in zip(texts, labels, strict=True)]
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *(record.values() for record in records)])
    return path


def write_ledger(project: Path, rows: int) -> None:
    """Every time and amount differs from the others, and the total stays under the soft cap."""
    (project / "ledger").mkdir(parents=True)
    (project / "rungway.yaml").touch()
    with (project / "ledger" / "cost_ledger.csv").open("w") as file:
        file.write("timestamp,target,est_cost_usd,actual_cost_usd,gpu_hours,api_calls,notes\n")
        for row in range(rows):
            when = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=row)
            billed = f"{row / 1e8:.8f}" if row % 2 else ""
            file.write(f"{when:%Y-%m-%dT%H:%M:%SZ},lora,{row / 1e8:.8f},{billed},{row / 1e6:.6f},0,attempt {row}\n")


def reserve_once(project: Path) -> Cost:
    from rungway.leasing.controller import Controller
    from rungway.leasing.reserve import Request, reserve
    from rungway.ledger.books import Books
    from rungway.ledger.settings import BudgetSettings
    from rungway.providers.protocol import Offer

    controller = Controller(Books(project))
    provider = controller.provider({"provider": "local"})
    request = Request("run", "lora", BudgetSettings(), 3600)
    started = time.process_time()
    reserve(controller, request, provider, Offer(Decimal(1))).release()
    return Cost(time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_PER_MIB)


def train_floor(folder: Path) -> Path:
    from rungway.jobs.run import Run
    from rungway.ladder.work import LadderWork
    from rungway.providers.protocol import Offer
    from rungway.trainer.context import JobContext
    from rungway.trainer.job import run_job
    from rungway.trainer.model_files import MODEL_FILE

    data = {"train": str(write_texts(folder / "train.csv", 2000))}
    work = LadderWork.draft(Run(folder).configure(None, {"data": data, "rungs": ["classical-floor"]}))
    work.run.save()
    [target] = work.demands()
    job = folder / "job"
    for name, source in target.job(Offer(Decimal(0), rented=False, remote=False), []).contents().items():
        (job / name).parent.mkdir(parents=True, exist_ok=True)
        (job / name).write_bytes(source if isinstance(source, bytes) else source.read_bytes())
    if run_job(JobContext(job / "inputs", job / "outputs", job / "checkpoints", job / "events.jsonl")):
        sys.exit("Training failed.")
    return next((job / "outputs").rglob(MODEL_FILE)).parent


def report(name: str, rows: tuple[int, int], costs: list[Cost], *, flat_memory: bool = False) -> bool:
    for count, cost in zip(rows, costs, strict=True):
        print(f"{name:16} {count:>9,} {cost.cpu_s:7.2f} CPU s {cost.peak_mib:6.0f} MiB", flush=True)
    small, large = costs
    growth = rows[1] / rows[0]
    cpu = large.cpu_s / small.cpu_s
    memory = large.peak_mib / small.peak_mib
    met = cpu <= NOISE * growth and memory <= NOISE * (1 if flat_memory else growth)
    print(f"{'':16} {growth:8.0f}x {cpu:6.1f}x CPU   {memory:5.2f}x memory{'' if met else '  MISSED'}")
    return met


def inspect(folder: Path) -> Iterator[bool]:
    rows = 100_000, 1_000_000
    costs = [command(folder, "inspect", in_own_process(write_texts, folder / "texts.csv", count)) for count in rows]
    yield report("inspect", rows, costs)


def ledger(folder: Path) -> Iterator[bool]:
    rows = 10_000, 100_000
    projects = [folder / f"project-{count}" for count in rows]
    for project, count in zip(projects, rows, strict=True):
        write_ledger(project, count)
    yield report("ledger check", rows, [command(project, "ledger", "check") for project in projects])
    yield report("one reservation", rows, [in_own_process(reserve_once, project) for project in projects])


def predict(folder: Path) -> Iterator[bool]:
    rows = 20_000, 200_000
    model = in_own_process(train_floor, folder)
    for kind in PREDICT_FORMATS:
        inputs = (in_own_process(write_texts, folder / f"texts.{kind}", count) for count in rows)
        costs = [command(folder, "predict", model, path, "--out", f"out.{kind}") for path in inputs]
        yield report(f"predict {kind}", rows, costs, flat_memory=True)


def run_tf_idf(folder: Path, rows: int, classes: int) -> Cost:
    data = in_own_process(write_texts, folder / "texts.csv", rows, classes)
    return command(folder, "run", data, "--rungs", "classical-floor")


def run(folder: Path) -> Iterator[bool]:
    rows = 10_000, 100_000
    yield report("run, by rows", rows, [run_tf_idf(folder, count, CLASSES) for count in rows])


def classes(folder: Path) -> Iterator[bool]:
    counts = 100, 1000
    costs = [run_tf_idf(folder, 5000, count) for count in counts]
    yield report("run, by classes", counts, costs) and costs[-1].peak_mib <= MOST_MIB_FOR_MANY_CLASSES


def main() -> int:
    parts = {part.__name__: part for part in (inspect, ledger, predict, run, classes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default: all")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    met: list[bool] = []
    with scratch_folder() as folder:
        for name in chosen:
            met += parts[name](Path(folder))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
