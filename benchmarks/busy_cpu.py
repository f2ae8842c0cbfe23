"""Training and `predict` beside a process that keeps one core busy. Exits 1 if either is over twice as slow.

python -m benchmarks.busy_cpu

Training is `full-ft` of MiniLM on the bundled example, timed by its own record. `predict` is the whole command.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import pandas as pd

from benchmarks.command import MINILM, rungway, scratch_folder

EXAMPLE = str(files("rungway") / "example" / "messages.csv")
COPIES = 8
MOST = 2.0


@contextmanager
def one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(project: Path) -> tuple[float, float]:
    """Gives the rows a second of training and of `predict`."""
    [rung] = rungway(project, "run", EXAMPLE, "--rungs", "full-ft", "--model", MINILM)["rungs"]
    model = Path(rung["model_dir"])
    record = json.loads(next(model.parent.glob("cells/*/record.json")).read_bytes())
    texts = [f"{number} {text}" for number in range(COPIES) for text in pd.read_csv(EXAMPLE)["text"]]
    pd.DataFrame({"text": texts}).to_csv(project / "new.csv", index=False)
    command = ["predict", str(model), "new.csv", "--out", "labelled.csv"]
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "rungway", *command], cwd=project, check=True, capture_output=True)
    return record["train_rows_seen"] / record["train_seconds"], len(texts) / (time.perf_counter() - began)


def main() -> int:
    with scratch_folder() as scratch:
        idle_paces = measure(Path(scratch))
    with scratch_folder() as scratch, one_core_busy():
        busy_paces = measure(Path(scratch))
    ratios = []
    for name, idle, busy in zip(("training", "predict"), idle_paces, busy_paces, strict=True):
        ratio = idle / busy
        ratios.append(ratio)
        print(f"{name}: {idle:.1f} rows/s idle, {busy:.1f} busy: {ratio:.2f}x slower (target {MOST:g} or less)")
    return int(max(ratios) > MOST)


if __name__ == "__main__":
    sys.exit(main())
