import shutil

import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModel, MPNetConfig

from tests.trainer.helpers import TrainingJob
from trainer.device import CPU
from trainer.errors import SetupError
from trainer.gpus import BatchRow, find_row, row_for
from trainer.job import run_job
from trainer.speed.attention import choose_attention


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
    feeder, passed_over = choose_attention(AutoModel.from_config(config).eval(), CPU, "flash_attention_2")
    assert (feeder.path, list(passed_over)) == ("eager", ["flash_attention_2", "sdpa"])


def test_a_kernel_that_loads_but_returns_nan_is_passed_over(tiny_model, monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda query, *_, **__: query * torch.nan)
    feeder, passed_over = choose_attention(AutoModel.from_pretrained(tiny_model), CPU, "sdpa")
    assert feeder.path == "eager"
    assert "non-finite" in passed_over["sdpa"]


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
