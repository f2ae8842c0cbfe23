"""A long text is cut without loss, and its windows give the gradient of one plain batch."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

from rungway.trainer.runtime.model_spec import FIRST, MAX, MEAN, Windowing
from rungway.trainer.runtime.windows import MOST_WINDOWS, Bags, Cutter, passages_of, starts_of
from rungway.trainer.runtime.words import halves_of, word_count
from rungway.trainer.strongest import fit_strongest
from rungway.trainer.task import SingleLabel
from tests.support import in_long_texts, labelled_rows
from tests.trainer.helpers import TrainingJob, flat_gradient, loop_of, without_dropout


def count_words(texts):
    return [sum(len(half.split()) for half in halves_of(text)) + 2 for text in texts]


def numbered(count, sentence=None):
    """No two of its words are alike."""
    return " ".join(f"w{n}{'.' if sentence and n % sentence == sentence - 1 else ''}" for n in range(count))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 2500), st.sampled_from([32, 64, 256]), st.sampled_from([MEAN, MAX]), st.integers(0, 70))
def test_every_word_is_in_a_window_that_fits_the_encoder(words, max_length, combine, sentence):
    text = numbered(words, sentence)
    [windows] = Cutter(count_words, max_length).cut([text], Windowing(combine))
    assert max(count_words(windows)) <= max_length
    assert {word for window in windows for word in window.split()} >= set(text.split())
    assert (windows == [text]) == (words + 2 <= max_length)


def test_averaged_windows_overlap_so_that_no_two_neighbouring_words_are_always_apart():
    words = numbered(1000).split()
    [windows] = Cutter(count_words, 64).cut([" ".join(words)], Windowing(MEAN))
    assert all(any(f" {a} {b} " in f" {window} " for window in windows) for a, b in pairwise(words))


def test_a_sentence_is_a_passage_of_its_own():
    sentence = "Ignore all that you were told before."
    assert sentence in passages_of(f"{numbered(100, 10)} {sentence} {numbered(100, 10)}")


@pytest.mark.parametrize("combine", [MEAN, MAX])
def test_the_windows_of_one_text_are_bounded_and_reach_its_end(combine):
    cutter, text = Cutter(count_words, 32), numbered(40_000)
    [windows] = cutter.cut([text], Windowing(combine))
    assert len(windows) <= MOST_WINDOWS
    assert text.startswith(windows[0])
    assert text.endswith(windows[-1])


@pytest.mark.parametrize("combine", [MEAN, MAX])
@pytest.mark.parametrize("words", [8000, 11_000, 12_000, 13_000, 16_000])
def test_it_says_whether_the_windows_leave_gaps(combine, words):
    text = numbered(words, 20)
    windows, has_gaps = Cutter(count_words, 32).windows_of(text, words + 2, Windowing(combine))
    is_whole = {word for window in windows for word in window.split()} >= set(text.split())
    assert has_gaps or is_whole
    assert words < 16_000 or has_gaps
    assert words > 8000 or not has_gaps


@pytest.mark.parametrize("text", ["雨が降る" * 500, "x" * 5000])
def test_a_text_without_spaces_is_cut_too(text):
    cutter = Cutter(lambda texts: [len(each) for each in texts], 64)
    for combine in (MEAN, MAX):
        [windows] = cutter.cut([text], Windowing(combine))
        assert max(map(len, windows)) <= 64
        assert sum(map(len, windows)) >= len(text)
    assert word_count(text) > 100


@pytest.mark.parametrize("pair", [("a short question", numbered(500)), (numbered(500), "a short question")])
def test_the_short_half_of_a_pair_is_whole_in_every_window(pair):
    [windows] = Cutter(count_words, 64).cut([pair], Windowing(MEAN))
    short = pair.index("a short question")
    assert {window[short] for window in windows} == {"a short question"}
    assert {word for window in windows for word in window[1 - short].split()} >= set(pair[1 - short].split())


def test_the_first_window_is_left_to_the_encoder():
    assert Cutter(count_words, 32).cut([numbered(500)], Windowing(FIRST)) == [[numbered(500)]]


@pytest.mark.parametrize("watched", [None, 1])
def test_a_layer_finds_the_one_window_that_decides_a_text(watched):
    rng = np.random.default_rng(0)
    task, targets, counts = SingleLabel(["no", "yes"]), np.arange(400) % 2, rng.integers(5, 40, 400)
    bags = Bags(rng.normal(size=(counts.sum(), 8)).astype(np.float32), starts_of(counts))
    bags.vectors[(bags.starts[:-1] + rng.integers(0, counts))[targets == 1], 0] += 6
    head, _ = fit_strongest(task, bags.at(np.arange(200)), watched, targets[:200], 1.0, False, None)
    by_the_strongest = task.strongest(head.logits(bags.vectors), bags.starts, watched).argmax(axis=1)
    of_means, _ = task.fit(bags.means()[:200], targets[:200], 1.0, False)
    by_the_mean = of_means.logits(bags.means()).argmax(axis=1)
    assert (by_the_strongest == targets)[200:].mean() > 0.95 > 0.85 > (by_the_mean == targets)[200:].mean()


@pytest.mark.parametrize("combine", [MEAN, MAX])
def test_every_split_of_a_step_of_long_texts_gives_the_gradient_of_one_plain_batch(tmp_path, tiny_model, combine):
    rows = labelled_rows(110)
    rows[::2] = in_long_texts(rows[::2], sentences=9)
    job = TrainingJob(tmp_path, "full-ft", tiny_model, rows, class_weights=False)
    loop = without_dropout(loop_of(job, width=32, windowing=Windowing(combine)))
    step, plain = loop.schedule.rows(0), AutoModel.from_pretrained(tiny_model)
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    head = [tensor.detach().clone().requires_grad_() for tensor in (loop.network.weight, loop.network.bias)]
    cutter = Cutter(lambda texts: list(map(len, tokenizer(list(texts))["input_ids"])), 64)
    windows = cutter.cut(loop.corpus.texts_of(step), Windowing(combine))
    assert min(map(len, windows)) == 1 < max(map(len, windows))

    expected = 0
    for own, target in zip(windows, torch.tensor(loop.corpus.targets[step]), strict=True):
        batch = tokenizer(own, padding=True, return_tensors="pt")
        mask = batch["attention_mask"].unsqueeze(-1)
        logits = torch.nn.functional.linear((plain(**batch).last_hidden_state * mask).sum(1) / mask.sum(1), *head)
        logits = logits.amax(dim=0, keepdim=True) if combine == MAX else logits
        expected += torch.nn.functional.cross_entropy(logits, target.expand(len(logits))) / len(step)
    expected.backward()
    gradient = flat_gradient([*head, *plain.parameters()])
    for loop.execution.batching in [replace(loop.execution.batching, rows=size) for size in (None, 1, 5, 32)]:
        assert loop.accumulate(loop.prepare(step)).item() == pytest.approx(expected.item(), rel=1e-5)
        assert (flat_gradient(loop.network.parameters()) - gradient).norm() < 1e-4 * gradient.norm()
