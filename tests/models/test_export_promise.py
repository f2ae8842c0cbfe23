"""An int8 export answers only where its model would, or is refused."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from rungway import Classifier, Ladder
from rungway.data.rows import Row
from rungway.errors import ExportError
from rungway.models.export.promise import Compared, keep_promise
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.inputs import Inputs
from rungway.trainer.runtime.model import Reading
from rungway.trainer.runtime.model_spec import MULTI_LABEL, SHIP, SINGLE_LABEL, Abstention, DecisionRule, ModelSpec
from tests.ladder.helpers import export, from_the_card, hard_rows
from tests.support import write_csv

PLAIN = ModelSpec(SHIP, SINGLE_LABEL, ["no", "yes"], Inputs(("text",)))
ABSTAINING = replace(PLAIN, rule=DecisionRule(abstention=Abstention("part", 1, 0, 0.9)), asked={"min_precision": 0.98})
FILTER = replace(PLAIN, rule=DecisionRule({"yes": 0.999}), asked={"max_fpr": 0.01, "positive": "yes"})
TAGGER = replace(PLAIN, task=MULTI_LABEL, rule=DecisionRule({"no": 0.8, "yes": 0.8}), asked={"min_precision": 0.95})


def reading_of(log_odds):
    of_yes = 1 / (1 + np.exp(-log_odds))
    return Reading(np.stack([1 - of_yes, of_yes], axis=1).astype(np.float32), np.ones(len(log_odds)))


def compared(texts, seed=0, flipped=0.0):
    """The export's log-odds are the original's with some noise, and for the `flipped` share their opposite."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(0, 6, texts)
    exported = np.where(rng.random(texts) < flipped, -log_odds, log_odds) + rng.normal(0, 0.2, texts)
    rows = [Row(random.Random(n).randbytes(8).hex(), "", None, "") for n in range(texts)]
    return Compared(rows, np.zeros(texts, dtype=bool), reading_of(log_odds), reading_of(exported))


def promised_answers(spec, reading):
    decider = Decider(spec)
    given = decider.output.indicators(decider.decide(reading.probabilities))
    if spec.abstention:
        return given & ~decider.abstains(*reading)[:, None]
    return given[:, list(decider.cutoffs)]


@pytest.mark.parametrize("spec", [ABSTAINING, FILTER, TAGGER])
def test_the_tighter_cutoff_holds_on_other_texts(spec):
    tightened, check = keep_promise(spec, compared(4000))
    other = compared(20_000, seed=1)
    original = promised_answers(spec, other.original)
    before, after = (promised_answers(of_the_export, other.exported) for of_the_export in (spec, tightened))
    assert (after & ~original).sum() < (before & ~original).sum() / 10
    assert check.coverage_cost == pytest.approx(1 - after.sum() / original.sum(), abs=0.04)
    assert check.original_cutoff < check.cutoff < 1


def test_sure_answers_that_change_are_refused():
    with pytest.raises(ExportError, match=r"has room for 0\.5%.*Use --format onnx"):
        keep_promise(ABSTAINING, compared(4000, flipped=0.02))


def test_too_few_texts_cannot_tell_and_neither_can_copies():
    few, many = compared(300), compared(4000)
    for texts in (few, replace(many, rows=many.rows[:40] * 100)):
        with pytest.raises(ExportError, match=r"too few texts to tell.*598 unrelated"):
            keep_promise(ABSTAINING, texts)


def test_an_export_has_its_own_cutoff_and_is_not_verified_on_training_texts(tmp_path):
    own, new = hard_rows(450), hard_rows(400, seed=1)
    ladder = Ladder(rungs=["classical-floor"], min_precision=0.65, test_fraction=0)
    ladder.fit(*map(list, zip(*own, strict=True))).save(model := tmp_path / "model")
    out = tmp_path / "out"
    with pytest.raises(ExportError, match="was trained on 450 of the texts"):
        export(model, out, "onnx-int8", texts=write_csv(tmp_path / "own.csv", own))
    assert not out.exists()

    done = export(model, out, "onnx-int8", texts=write_csv(tmp_path / "new.csv", new))
    promise, exported = done["promise"], from_the_card(out)
    assert json.loads((out / "export.json").read_text())["check"]["promise"] == promise
    assert exported.spec.abstention.least == promise["cutoff"] > promise["original_cutoff"]
    texts = [text for text, _ in new]
    for answering, key in ((exported, "answers"), (Classifier(model), "original_answers")):
        assert sum(not answer["abstained"] for answer in answering.answers(texts)) == promise[key]
    assert done["text"].splitlines()[1] in (out / "README.md").read_text()
