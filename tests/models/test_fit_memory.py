"""Linear fits keep within the machine's memory."""

import gc
import random
import re
import threading
import time
import weakref

import numpy as np
import pytest

from rungway import Ladder, RungwayError
from rungway.errors import ConfigError
from rungway.models.learners import side_by_side
from rungway.trainer.corpus import Corpus
from rungway.trainer.recipe import Recipe
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.task import task_for
from tests.ladder.helpers import draft
from tests.truth.worlds import Tickets


def rows_of(classes):
    tickets = Tickets(random.Random(0), 0.9)
    return [(tickets.text(), f"c{number % classes}") for number in range(3 * classes)]


def test_what_cannot_fit_is_refused_before_the_run_with_a_setting_that_does(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNGWAY_MEMORY_GB", "1")
    rows = rows_of(1500)
    with pytest.raises(ConfigError, match=r"needs about 1\.\d GiB .* 1,500 labels .* has 1 GiB") as refused:
        draft(tmp_path, "run", rows, rungs=["classical-floor"])
    assert not (tmp_path / "runs").exists()
    advised = int(re.search(r"recipe\.tfidf_features to (\d+)", str(refused.value))[1])
    draft(tmp_path, "run", rows, rungs=["classical-floor"], recipe={"tfidf_features": advised})

    with pytest.raises(RungwayError, match="sample of the rows"):
        Ladder(rungs=["classical-floor"]).fit(*map(list, zip(*rows_of(4000), strict=True)))


def test_large_fits_take_turns():
    def thread_of(_):
        time.sleep(0.01)
        return threading.get_ident()

    assert set(side_by_side(thread_of, list(range(4)), fit_bytes=1_500_000_000)) == {threading.get_ident()}


@pytest.mark.parametrize("rung", ["classical-floor", "frozen-probe"])
def test_a_fit_frees_its_features_without_a_garbage_collection(rung):
    texts, labels = zip(*rows_of(200), strict=True)
    task = task_for(sorted(set(labels)), multi_label=False)
    corpus = Corpus(texts, task.encode(labels), task)
    vectors = np.random.default_rng(0).random((len(texts), 8), dtype=np.float32)
    gc.disable()
    try:
        fitted = RUNGS[rung].module.fit(corpus, vectors, Recipe(), np.arange(len(texts))).with_c(2)
        holder_of_the_features = weakref.ref(fitted.with_c.args[0])
        del fitted
        assert holder_of_the_features() is None
    finally:
        gc.enable()
