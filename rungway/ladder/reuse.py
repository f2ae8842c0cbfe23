"""Finds the texts that `rungway label` or an earlier run of the project has embedded with the same encoder."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from safetensors import SafetensorError

from rungway.jobs.run import Run, readable_runs
from rungway.ladder.estimates import RUNS_LOOKED_AT
from rungway.ladder.record import Training, training_of, training_runs
from rungway.ladder.rows import stored_columns
from rungway.models.vector_store import VectorStore
from rungway.trainer.errors import SetupError
from rungway.trainer.known_vectors import VectorsByText
from rungway.trainer.probing import Embeddings
from rungway.trainer.rungs.table import PROBE
from rungway.trainer.runtime.inputs import Text
from rungway.trainer.runtime.pairs import single_texts
from rungway.trainer.spec import EMBEDDINGS_FILE


def vectors_at_hand(run: Run, texts: Sequence[Text]) -> VectorsByText:
    training = training_of(run)
    assert training.model is not None
    store = VectorStore(run.books.private(), training.model, training.experiment.recipe.max_length)
    return {**_vectors_of_an_earlier_run(run, texts), **store.known(texts)}


def _vectors_of_an_earlier_run(run: Run, texts: Sequence[Text]) -> VectorsByText:
    """Takes the newest run that has some of these texts, and its probe's embeddings whole."""
    wanted = set(single_texts(texts))
    for earlier in training_runs(islice(readable_runs(run.project), RUNS_LOOKED_AT)):
        path = earlier.outputs(PROBE.name) / EMBEDDINGS_FILE
        if _encoder_of(training_of(earlier)) != _encoder_of(training_of(run)) or not path.exists():
            continue
        with suppress(OSError, KeyError, ValueError, SafetensorError, SetupError):
            its_texts = single_texts(_stored_texts(earlier))
            if not wanted.isdisjoint(its_texts):
                return dict(zip(its_texts, Embeddings.load(path).vectors, strict=True))
    return {}


def _stored_texts(run: Run) -> list[Text]:
    columns = stored_columns(run.path, "text", "pair")
    if "pair" in columns:
        return list(zip(columns["text"], columns["pair"], strict=True))
    return list(columns["text"])


def _encoder_of(training: Training) -> tuple[object, ...]:
    """Apart from the device's rounding, these decide a text's vector."""
    return training.model, training.pooling, training.experiment.recipe.max_length
