"""Every way of going faster, against plain transformers and peft on one padded batch."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from sklearn.utils.class_weight import compute_class_weight
from transformers import AutoConfig, AutoModel, AutoTokenizer

from rungway.trainer.checkpoint import Progress
from rungway.trainer.device import CPU, Device
from rungway.trainer.gpus import BATCH_TABLE
from rungway.trainer.pooling import Pooler
from rungway.trainer.speed import dropout
from rungway.trainer.speed.adapters import projections
from rungway.trainer.speed.attention import choose_attention
from rungway.trainer.speed.batching import Batching
from rungway.trainer.tokens import Tokens
from tests.support import MINILM
from tests.trainer.helpers import TrainingJob, flat_gradient, loop_of, without_dropout


@pytest.mark.slow
@pytest.mark.parametrize("rung", ["lora", "full-ft"])
def test_every_split_gives_the_loss_and_gradient_of_one_plain_batch(tmp_path, rung, record_property):
    loop = loop_of(TrainingJob(tmp_path, rung, MINILM), width=384)
    network, corpus = loop.network, loop.corpus
    without_dropout(loop)
    plain = AutoModel.from_pretrained(MINILM)
    if rung == "lora":
        plain = get_peft_model(plain, LoraConfig(r=8, lora_alpha=16, target_modules=projections(plain)))
    plain.eval().load_state_dict(network.encoder.state_dict())
    head = [each.detach().clone().requires_grad_() for each in (network.weight, network.bias)]
    weights = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=corpus.targets[loop.rows.train]))
    full, short = loop.schedule.rows(0), loop.schedule.rows(loop.schedule.steps_per_epoch - 1)
    assert len(full) == 32
    assert len(short) == 6
    assert loop.execution.feeder.packed

    by_table = [
        replace(loop.execution.batching, rows=size) for size in {row.per_device for row in BATCH_TABLE.values()}
    ]
    worst = 0
    for step in (full, short):
        batch = AutoTokenizer.from_pretrained(MINILM)(corpus.texts_of(step), padding=True, return_tensors="pt")
        mask = batch["attention_mask"].unsqueeze(-1)
        means = (plain(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        logits = torch.nn.functional.linear(torch.nn.functional.normalize(means), *head)
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(corpus.targets[step]), weights.float())
        for each in (*head, *plain.parameters()):
            each.grad = None
        expected.backward()
        gradient = flat_gradient([*head, *plain.parameters()])
        for loop.execution.batching in (
            *by_table,
            replace(by_table[0], rows=None),
            replace(by_table[0], rows=None, tokens=50),
        ):
            assert loop.accumulate(loop.prepare(step)).item() == pytest.approx(expected.item(), rel=1e-5)
            worst = max(worst, float((flat_gradient(network.parameters()) - gradient).norm() / gradient.norm()))
    record_property("largest relative difference of the gradient", worst)
    assert worst < 1e-5


@pytest.mark.parametrize(
    ("kind", "extra", "packed"),
    [
        ("bert", {}, True),
        ("roberta", {}, True),
        ("modernbert", {"local_attention": 16, "pad_token_id": 0, "num_hidden_layers": 3}, True),
        ("gpt2", {}, False),  # causal, which packed attention is not
        ("mpnet", {}, False),
    ],
)
def test_rows_end_to_end_embed_as_each_does_alone(kind, extra, packed):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, max_position_embeddings=1024, initializer_range=0.2, **sizes | extra)
    plain = AutoModel.from_config(config).eval()
    feeder = choose_attention(encoder := copy.deepcopy(plain), CPU, Pooler())
    assert feeder.packed == packed
    lengths = [3, 300, 40, 298, 7, 7, 41, 1]
    ids = np.random.default_rng(0).integers(5, 100, sum(lengths), dtype=np.int32)
    tokens = Tokens(ids, np.cumsum([0, *lengths]), np.arange(8), config.pad_token_id or 0, 300)
    with torch.no_grad():
        alone = [plain(torch.tensor(tokens.end_to_end([row]))[None]).last_hidden_state.mean(1) for row in range(8)]
    np.testing.assert_allclose(feeder.embed(encoder, tokens, np.arange(8)), torch.cat(alone), atol=2e-5)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 600), min_size=1, max_size=32), st.integers(8, 2000), st.booleans())
def test_a_split_keeps_every_row_and_stays_under_its_ceiling(lengths, ceiling, packed):
    lengths, batching = np.array(sorted(lengths, reverse=True)), Batching(ceiling, packed, 64)
    parts = batching.split(np.arange(len(lengths)), lengths)
    assert list(np.concatenate(parts)) == list(range(len(lengths)))
    assert all(len(part) == 1 or batching.size(lengths[part]) <= ceiling for part in parts)


def test_short_rows_merge_and_the_table_is_literal(tmp_path, tiny_model):
    loops = [loop_of(TrainingJob(tmp_path / how, "lora", tiny_model, batching=how)) for how in ("length", "table")]
    assert [[len(micro.targets) for micro in loop.prepare(loop.schedule.rows(0))] for loop in loops] == [
        [32],
        [8] * 4,
    ]


def test_every_dropout_of_the_model_and_its_adapters_is_on(tmp_path, tiny_model, monkeypatch):
    loop, drawn = loop_of(TrainingJob(tmp_path, "lora", tiny_model)), []
    real = dropout.draw_mask
    monkeypatch.setattr(dropout, "draw_mask", lambda like, rate: drawn.append((like.ndim, rate)) or real(like, rate))
    loop.accumulate(loop.prepare(loop.schedule.rows(0)[:1]))
    # After the embeddings; and in each of two layers, in attention, after it, after the MLP, and on six adapters.
    assert [rate for _, rate in drawn] == [0.1] * (1 + 2 * 9)


def test_dropout_keeps_its_rate_and_its_mean_and_masks_the_gradient_alike():
    torch.manual_seed(0)
    values = torch.ones(1000, 1001, requires_grad=True)
    dropped = dropout.Dropout(0.1)(values)
    dropped.sum().backward()
    assert (dropped == 0).float().mean().item() == pytest.approx(0.1, abs=0.001)
    assert dropped.mean().item() == pytest.approx(1, abs=0.001)
    assert torch.equal(values.grad, dropped)
    assert not torch.equal(dropped, dropout.Dropout(0.1)(values))


def test_attention_with_dropout_has_the_gradient_of_its_own_output(monkeypatch):
    monkeypatch.setattr(dropout, "BLOCK_SCORES", 60)
    mask = (torch.arange(5) < torch.tensor([[5], [3]]))[:, None, None, :]
    inputs = [torch.randn(2, 3, 5, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]

    def attend(q, k, v, rate=0.3):
        torch.manual_seed(0)
        return dropout.attend_with_dropout(q, k, v, mask, rate, 0.5)

    assert torch.autograd.gradcheck(attend, inputs)
    exact = torch.nn.functional.scaled_dot_product_attention(*inputs, mask)
    torch.testing.assert_close(attend(*inputs, rate=0), exact)
    assert not torch.allclose(attend(*inputs), exact)


def test_an_overflow_in_fp16_repeats_the_step_and_skips_none(tmp_path, tiny_model):
    job, steps = TrainingJob(tmp_path, "lora", tiny_model, attention="eager"), []
    for device, progress in ((CPU, Progress()), (Device("cpu", "CPU", "fp16"), Progress(loss_scale=2.0**30))):
        loop_of(job, device, width=32).step(progress)
        steps += [(line["loss"], line["grad_norm"]) for line in progress.log]
    assert 1 < progress.loss_scale < 2**30
    assert steps[1] == pytest.approx(steps[0], rel=0.02)


def test_a_rung_that_is_given_the_probes_heads_embeds_nothing_first(tmp_path, tiny_model):
    alone = TrainingJob(tmp_path / "a", "lora", tiny_model).train()
    helped = TrainingJob(tmp_path / "b", "lora", tiny_model)
    (TrainingJob(tmp_path / "c", "frozen-probe", tiny_model).train().outputs / "heads").rename(helped.inputs / "heads")
    phases = [{event["phase"] for event in job.events("progress")} for job in (alone, helped.train())]
    assert phases == [{"embedding", "training"}, {"training"}]
    assert helped.steps() == alone.steps()
