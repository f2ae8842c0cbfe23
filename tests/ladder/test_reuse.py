"""No text is embedded twice, and a fine-tuned encoder's vectors give its head the validation rows."""

import shutil

import numpy as np
import pytest

from rungway import Classifier, Ladder
from rungway.ladder.record import training_of
from rungway.ladder.work import LadderWork
from rungway.models import selection
from rungway.trainer.encoder import Feeder
from rungway.trainer.probing import Embeddings
from rungway.trainer.spec import EMBEDDINGS_FILE, TUNED_FILE
from tests.ladder.helpers import KINDS, all_parts, hard_rows, ship, train
from tests.support import labelled_rows, write_csv
from tests.trainer.encoders import sentence_model


@pytest.fixture
def embedded(monkeypatch):
    """Gathers the number of rows in each call of an encoder."""
    counts, embed = [], Feeder.embed

    def counting(self, encoder, tokens, rows, *others):
        counts.append(len(rows))
        return embed(self, encoder, tokens, rows, *others)

    monkeypatch.setattr(Feeder, "embed", counting)
    return counts


def probe_vectors(root, run_id, rows, model, **settings):
    root.mkdir(exist_ok=True)
    run = train(root, run_id, rows, rungs=["frozen-probe"], model=model, **settings).run
    return Embeddings.load(run.outputs("frozen-probe") / EMBEDDINGS_FILE).vectors


@pytest.mark.parametrize(("kind", "texts_a_row"), [("single", 1), ("pairs", 2)])
def test_a_later_run_embeds_only_its_new_texts(tmp_path, tiny_model, embedded, kind, texts_a_row):
    rows, settings = KINDS[kind]
    earlier = {text for row in rows[:80] for text in row[:texts_a_row]}
    new = [text for row in rows for text in row[:texts_a_row] if text not in earlier]
    probe_vectors(tmp_path / "project", "first", rows[:80], str(tiny_model), **settings)
    reused = probe_vectors(tmp_path / "project", "second", rows[::-1], str(tiny_model), **settings)
    assert embedded == [80 * texts_a_row, len(new)]
    afresh = probe_vectors(tmp_path / "another", "second", rows[::-1], str(tiny_model), **settings)
    np.testing.assert_allclose(reused, afresh, atol=1e-5)


def test_vectors_of_another_length_or_from_a_damaged_file_are_not_reused(tmp_path, tiny_model, embedded):
    rows = labelled_rows(60)
    probe_vectors(tmp_path, "short", rows, str(tiny_model), recipe={"max_length": 8}, long_texts="first")
    probe_vectors(tmp_path, "whole", rows, str(tiny_model))
    (tmp_path / "runs/whole/frozen-probe" / EMBEDDINGS_FILE).write_bytes(b"cut")
    probe_vectors(tmp_path, "again", rows, str(tiny_model))
    assert embedded == [60, 60, 60]


def test_the_probe_takes_the_vectors_of_its_encoders_trial(tmp_path, tiny_model, embedded):
    other = sentence_model(tmp_path / "other", tiny_model, mode="cls")
    rows, models = labelled_rows(100), [str(tiny_model), str(other)]
    run = train(tmp_path, "run", rows, rungs=["frozen-probe"], model=models).run
    assert (embedded[-1], training_of(run).known_share) == (20, pytest.approx(0.8, abs=0.03))
    reused = Embeddings.load(run.outputs("frozen-probe") / EMBEDDINGS_FILE).vectors
    afresh = probe_vectors(tmp_path / "another", "run", rows, training_of(run).model.name)
    np.testing.assert_allclose(reused, afresh, atol=1e-5)

    embedded.clear()
    Ladder(rungs=["frozen-probe"], model=models).fit(*map(list, zip(*rows, strict=True)))
    assert embedded.count(100) == len(models)


def test_a_fine_tuned_part_learns_the_validation_rows_through_a_new_head(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(selection, "choose", all_parts)
    only_in_validation = [(text, "late" if label == "01" else label) for text, label in labelled_rows(150, seed=1)]
    in_training = [(text, "late") for text, label in hard_rows(6) if label == "NA"]
    training_rows = [row for row in labelled_rows(150) if row[1] != "01"] + in_training
    data = {"validation": str(write_csv(tmp_path / "validation.csv", only_in_validation))}
    result, run = ship(tmp_path, "run", training_rows, rungs=["full-ft"], model=str(tiny_model), data=data)
    late = [text for text, label in labelled_rows(90, seed=2) if label == "01"]

    def share_found(folder):
        return Classifier(folder).predict(late).count("late") / len(late)

    assert share_found(result["ship"]["model_dir"]) > share_found(result["rungs"][0]["model_dir"]) + 0.2
    assert (run.outputs("full-ft") / TUNED_FILE).exists()
    assert not list(run.outputs("ship").rglob(TUNED_FILE))

    (run.outputs("full-ft") / TUNED_FILE).write_bytes(b"cut")
    shutil.rmtree(run.outputs("ship"))
    LadderWork(run).ship()
    assert share_found(run.outputs("ship")) == share_found(result["rungs"][0]["model_dir"])
