"""What a lease does with its GPUs, through the real command."""

import json

import pytest

from tests.providers.rigs import QUICK_MODAL, QUICK_RUNPOD
from tests.standins import gpu
from tests.standins.modal import serving_modal
from tests.standins.runpod import serving_runpod
from tests.support import MINILM, read_lines


@pytest.mark.long
@pytest.mark.parametrize(("fault", "step"), [("refuses-dropout", 0), ("raises", 2), ("crashes", 0)])
def test_lora_finishes_on_its_lease_when_a_kernel_fails(served, tmp_path, fault, step):
    served.configure(data="data.csv", model=MINILM, rungs=["lora"], recipe={"epochs": 1})
    served.env |= gpu.environment(tmp_path / "site", fault) | gpu.driver(tmp_path / "bin", 1)
    assert "NVIDIA L4 uses sdpa attention" in " ".join(served.run("run").stderr.split())
    assert [row["outcome"] for row in served.ledger_rows()] == ["completed"]
    changes = [line for line in read_lines(served.run_folder() / "lora/cells/seed-42/log.jsonl") if "attention" in line]
    assert (changes[-1]["step"], changes[-1]["attention"]) == (step, "sdpa")


def test_items_get_a_gpu_each(served, tmp_path):
    served.configure().env.update(gpu.driver(tmp_path / "bin", 8), CUDA_VISIBLE_DEVICES="3,5,6")
    # Each waits for the other, so they can only finish side by side.
    both = f"touch {tmp_path}/{{item}}; until [ -e {tmp_path}/0 -a -e {tmp_path}/1 ]; do sleep 0.1; done"
    served.run("map", "--items", 2, "--gpus", 2, "--", "sh", "-c", f"{both}; printenv CUDA_VISIBLE_DEVICES")
    assert sorted(path.read_text() for path in (served.run_folder() / "logs").glob("?.log")) == ["3\n", "5\n"]


@pytest.mark.long
def test_a_sweep_loads_its_model_once_and_its_trials_score_as_they_do_one_at_a_time(served, tmp_path, tiny_model):
    served.env |= gpu.environment(tmp_path / "site", "none") | gpu.driver(tmp_path / "bin", 2)
    scores = []
    for gpus in (2, 1):
        served.configure(data="data.csv", model=str(tiny_model), gpus=gpus)
        found = served.json("sweep", "--fresh", "--set", "learning_rate=1e-2,1e-3,1e-4")
        run = served.root / "runs" / found["run_id"]
        records = [json.loads(path.read_text()) for path in run.glob("outputs/*/cells/*/record.json")]
        assert {record["gpu_index"] for record in records} == set(range(gpus))
        events = [event for path in run.rglob("events.jsonl") for event in read_lines(path)]
        assert [event.get("phase") for event in events].count("loading the model") == 1
        scores.append({path.relative_to(run): path.read_bytes() for path in run.glob("outputs/**/*.parquet")})
    assert len(scores[0]) == 6
    assert scores[0] == scores[1]


@pytest.mark.long
@pytest.mark.parametrize(("serving", "entry"), [(serving_runpod, QUICK_RUNPOD), (serving_modal, QUICK_MODAL)])
def test_four_cells_on_two_rented_gpus_predict_as_they_do_one_at_a_time(served, serving, entry, record_property):
    ladder = {"data": "data.csv", "model": MINILM, "rungs": ["lora"], "seeds": [1, 2, 3, 4], "recipe": {"epochs": 8}}
    served.configure(**ladder, compute=[entry])
    predictions, booked = [], []
    for gpus in (2, 1):
        with serving() as standin:
            served.env.update(standin.environment)
            run = served.root / "runs" / served.json("run", "--yes", "--gpus", gpus)["run_id"]
            charged = standin.charged()
        booked.append(served.json("ledger", "check")["total_usd"] - sum(booked))
        record_property(f"{gpus} GPUs: ledger and bill", (booked[-1], charged))
        assert booked[-1] == pytest.approx(charged, rel=0.01)
        records = [json.loads(path.read_text()) for path in run.glob("lora/cells/*/record.json")]
        assert {record["gpu_index"] for record in records} == set(range(gpus))
        predictions.append({path.relative_to(run): path.read_bytes() for path in run.glob("lora/cells/**/*.parquet")})
    assert len(predictions[0]) >= 4
    assert predictions[0] == predictions[1]
