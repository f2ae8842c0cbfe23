import shutil

import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModel, MPNetConfig

from rungway.ladder.trainer_job import bare_trainer_job
from rungway.providers.protocol import Offer
from rungway.trainer.context import JobContext
from rungway.trainer.device import CPU, device_for
from rungway.trainer.errors import SetupError
from rungway.trainer.gpus import BatchRow, find_row, row_for
from rungway.trainer.job import run_job
from rungway.trainer.pooling import Pooler
from rungway.trainer.speed.attention import choose_attention
from tests.support import read_lines
from tests.trainer.helpers import TrainingJob


@pytest.mark.parametrize(
    ("device", "per_device"),
    [
        ("NVIDIA H100 80GB HBM3", 16),
        ("NVIDIA H200 NVL", 16),
        ("NVIDIA A100 80GB PCIe", 16),
        ("NVIDIA A100-SXM4-40GB", 8),
        ("NVIDIA L40S", 8),
        ("NVIDIA L40", 4),
        ("NVIDIA L4", 2),
        ("NVIDIA A10G", 2),
        ("Tesla T4", 1),
        ("NVIDIA GeForce RTX 5090", 4),
    ],
)
def test_a_gpu_finds_its_own_row(device, per_device):
    assert find_row(device, {}) == BatchRow(per_device, 32 // per_device)


def test_an_unlisted_gpu_is_a_warning_if_owned_and_an_error_if_rented():
    row, warning = row_for("NVIDIA RTX A4000", {}, rented=False)
    assert row == BatchRow(2, 16)
    assert "no row for NVIDIA RTX A4000" in warning
    with pytest.raises(SetupError, match="no row"):
        row_for("NVIDIA RTX A4000", {}, rented=True)
    assert row_for("NVIDIA RTX A4000", {"a4000": BatchRow(1, 32)}, rented=True) == (BatchRow(1, 32), None)


def test_a_model_without_sdpa_falls_back_to_eager():
    config = MPNetConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    assert choose_attention(AutoModel.from_config(config).eval(), CPU, Pooler()).path == "eager"


def test_a_kernel_that_loads_but_returns_nan_is_passed_over(tmp_path, tiny_model, monkeypatch):
    job = TrainingJob(tmp_path, "frozen-probe", tiny_model)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda query, *_, **__: query * torch.nan)
    record = job.train().record()
    assert record["attention"] == "eager"
    assert "non-finite" in record["attention_fallback"]["sdpa"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a torch that can use no GPU")
@pytest.mark.parametrize(
    ("offer", "kind"),
    [
        (Offer(1, "L4"), "transient"),
        (Offer(1, "L4", rented=False), "setup"),
        (Offer(0, "L4", rented=False, gpu_count=2), "setup"),
        (Offer(0, "L4", rented=False, remote=False), "warning"),
        (Offer(0, rented=False), "warning"),
    ],
    ids=["rented", "paid for", "asked for", "seen by the driver", "an ssh host"],
)
def test_the_cpu_never_stands_in_for_a_gpu_unannounced(tmp_path, monkeypatch, offer, kind):
    folders = {f"RUNGWAY_{name}_DIR": str(tmp_path) for name in ("INPUT", "OUTPUT", "CHECKPOINT")}
    variables = folders | {"RUNGWAY_EVENTS": str(tmp_path / "events")} | bare_trainer_job(offer, [], {}).env
    context = JobContext.from_environment(variables)
    assert device_for(context) == CPU  # an empty CUDA_VISIBLE_DEVICES asks for it
    assert not context.events.exists()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert run_job(context, lambda context: device_for(context) and 0) == (kind != "warning")
    [event] = read_lines(context.events)
    assert event.get("kind", event["event"]) == kind
    assert f"torch {torch.__version__}" in event["message"]


def test_the_attention_paths_agree(tmp_path, tiny_model):
    jobs = [
        TrainingJob(tmp_path / path, "frozen-probe", tiny_model, attention=path).train() for path in ("sdpa", "eager")
    ]
    assert [job.record()["attention"] for job in jobs] == ["sdpa", "eager"]
    assert not jobs[0].events("flash_attn_fallback")
    tables = [pq.read_table(job.cell / "predictions-epoch-1.parquet")["prob_NA"].to_pylist() for job in jobs]
    assert tables[0] == pytest.approx(tables[1], abs=1e-3)


def test_a_model_that_cannot_be_loaded_is_not_taken_for_a_missing_kernel(tmp_path, tiny_model):
    job = TrainingJob(tmp_path / "job", "lora", shutil.copytree(tiny_model, tmp_path / "model"))
    (tmp_path / "model" / "config.json").write_text('{"model_type": "bret"}')
    assert run_job(job.context()) == 1
    [error] = job.events("error")
    assert error["kind"] == "setup"
    assert "bret" in error["message"]
    assert job.events("flash_attn_fallback") == []
