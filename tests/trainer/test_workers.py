"""Cells in processes of their own, started as the runner starts them."""

import signal

import pytest

from tests.standins import gpu
from tests.support import read_lines, wait_for
from tests.trainer.helpers import TrainingJob

pytestmark = pytest.mark.slow
SEEDS = (1, 2, 3, 4)


def results(job):
    """What does not depend on the time."""
    files = (path for pattern in ("*.parquet", "*.safetensors") for path in job.outputs.rglob(pattern))
    return {path.relative_to(job.outputs): path.read_bytes() for path in files}


def test_cells_side_by_side_stop_together_and_end_with_the_bits_of_one_at_a_time(tmp_path, tiny_model):
    alone, beside = (TrainingJob(tmp_path / name, "lora", tiny_model, seeds=SEEDS, epochs=12) for name in "ab")
    process = beside.change_spec(cells_per_gpu=2).start(RUNGWAY_GPU_COUNT="2")
    wait_for(lambda: len({event.get("cell") for event in beside.events("progress")} - {None}) > 1, "two cells")
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 143
    assert len(beside.events("checkpoint")) + len(beside.events("unit_done")) > 1
    assert sum(event["phase"] == "embedding" and not event["done"] for event in beside.events("progress")) == 1
    assert [event["phase"] for event in beside.events("phase")].count("loading the model") == 1
    assert results(beside.train()) == results(alone.train())


def test_a_kernel_that_takes_its_process_down_gives_way_on_the_same_machine(tmp_path, tiny_model):
    job = TrainingJob(tmp_path / "job", "lora", tiny_model, checkpoint_seconds=0)
    assert job.start(RUNGWAY_GPU_COUNT="1", **gpu.environment(tmp_path / "site", "crashes")).wait(300) == 0
    starts = [line for line in read_lines(job.cell / "log.jsonl") if line["event"] != "step"]
    assert [(line["step"], line["attention"]) for line in starts] == [(0, "torch_flash"), (2, "sdpa")]
    assert job.record()["attention_fallback"]["torch_flash"] == "its process crashed"
