"""Where each part of a shipped model comes from: a linear rung that is refitted, or a rung's own model as it is."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow.parquet as pq
from safetensors import SafetensorError

from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.ladder.cells import cell_records
from rungway.models.base_model import Encoder
from rungway.models.choice import Part
from rungway.models.learners import Learner
from rungway.models.pool import Pool
from rungway.models.serving import embed_rows, embedding_latency_ms, fits_here, latency_ms
from rungway.trainer.artifacts import probabilities_in
from rungway.trainer.data import Indices, Matrix
from rungway.trainer.errors import SetupError
from rungway.trainer.inference import SavedModel, load_embedder
from rungway.trainer.model_files import CARD_FILE
from rungway.trainer.model_format import write_about
from rungway.trainer.rungs.probe import Embeddings
from rungway.trainer.rungs.table import PROBE, RUNGS, Rung
from rungway.trainer.spec import DENSE_FILE, EMBEDDINGS_FILE, ModelRef

T = TypeVar("T")


@dataclass(frozen=True)
class Source:
    part: Part
    folder: str
    about: dict[str, Any]
    """Its classifier.json, and what its card needs besides."""
    finish: Callable[[Path], Matrix]
    """Writes its model into that folder, and gives the probabilities of the test rows."""
    base_parameters: int = 0
    """Those of a base model that it refers to, and does not hold."""
    learner: Learner | None = None


@dataclass(frozen=True)
class Sources:
    run: Run
    pool: Pool
    refit_rows: Indices
    test: Indices
    notes: list[str]

    def of(self, rungs: list[str]) -> list[Source]:
        """A rung whose files are lost or damaged is left out, unless it is the only one."""
        sources: list[Source] = []
        for rung in rungs:
            try:
                sources += self._of_rung(RUNGS[rung])
            except (SetupError, OSError, SafetensorError) as error:
                if rung == rungs[-1] and not sources:
                    raise
                self.notes.append(f"{rung} was no candidate for shipping: {error}")
        return sources

    def _of_rung(self, rung: Rung) -> list[Source]:
        saved, (cell, record) = SavedModel.open(self.run.outputs(rung.name)), self._first_cell(rung)
        about = saved.about | {"auto_class": record.get("auto_class", "AutoModel")}
        if not rung.regulariser:
            return [self._as_it_is(rung, saved, about, cell / record["predictions"])]
        if rung.local:
            learner = Learner(rung, self.pool, self.run.training.experiment.recipe)
            return [self._refitted(rung.name, rung.name, learner, about, self._latency(saved), lambda _: None)]
        second = self.run.training.trial and self.run.training.trial.second
        return [self._probe(rung, saved, about), *(self._second_probe(second, about) if second else [])]

    def _first_cell(self, rung: Rung) -> tuple[Path, dict[str, Any]]:
        return next(iter(cell_records(self.run, rung.name).items()))

    def _as_it_is(self, rung: Rung, saved: SavedModel, about: dict[str, Any], predictions: Path) -> Source:
        saved.check()  # or the shipped model's checksums would vouch for its damage
        table, validation = pq.read_table(predictions), self.pool.folds[0].held_out
        scored = probabilities_in(table, saved.labels)

        def finish(folder: Path) -> Matrix:
            shutil.copytree(saved.folder, folder, ignore=shutil.ignore_patterns(CARD_FILE))
            return scored[len(validation) :]

        part = Part(rung.name, validation, scored[: len(validation)], self._latency(saved), not rung.local)
        return Source(part, rung.name, about, finish, 0 if rung.local or rung.tunes_encoder else self._parameters)

    def _probe(self, rung: Rung, saved: SavedModel, about: dict[str, Any]) -> Source:
        saved.check()
        pool, vectors, latency = self.pool, Embeddings.load(self.run.outputs(rung.name) / EMBEDDINGS_FILE).vectors, None
        if embed := self._loaded(rung.name, lambda: load_embedder(saved.folder, saved.about)):
            latency = embedding_latency_ms(embed, pool.corpus, pool.rows)
            vectors = np.vstack([vectors, embed(pool.corpus.texts_of(pool.names))]) if len(pool.names) else vectors
        else:
            pool = pool.without_names()

        def add_files(folder: Path) -> None:
            if (saved.folder / DENSE_FILE).exists():
                shutil.copy(saved.folder / DENSE_FILE, folder)

        learner = Learner(rung, pool, self.run.training.experiment.recipe, vectors)
        return self._refitted(rung.name, rung.name, learner, about, latency, add_files, self._parameters)

    def _second_probe(self, model: ModelRef, about: dict[str, Any]) -> Iterator[Source]:
        """Its embeddings are made here, for free; those of the test rows only if it is shipped."""
        from safetensors.torch import save_file

        pool, recipe = self.pool, self.run.training.experiment.recipe
        try:
            encoder = Encoder(model.address, ())
            embed = encoder.load(recipe.max_length)
        except (ConfigError, SetupError) as error:
            self.notes.append(f"The second encoder was left out of the shipped model: {error}")
            return
        vectors = embed_rows(embed, pool.corpus, np.r_[pool.rows, pool.names])

        def add_files(folder: Path) -> None:
            embed_rows(embed, pool.corpus, self.test, vectors)
            if encoder.own.dense:
                save_file(encoder.own.dense, folder / DENSE_FILE)

        own = {"model": asdict(encoder.model), "pooling": asdict(embed.pooling), "max_length": embed.max_length}
        about, name = about | own | {"auto_class": encoder.auto_class}, f"a probe of {Path(model.name).name}"
        learner, latency = Learner(PROBE, pool, recipe, vectors), embedding_latency_ms(embed, pool.corpus, pool.rows)
        yield self._refitted(name, "second-probe", learner, about, latency, add_files, encoder.parameters)

    def _refitted(
        self,
        name: str,
        folder_name: str,
        learner: Learner,
        about: dict[str, Any],
        latency: float | None,
        add_files: Callable[[Path], None],
        base_parameters: int = 0,
    ) -> Source:
        learner.tune()
        corpus, rows = self.pool.corpus, self.pool.held_out
        part = Part(name, rows, learner.held_out(), latency, not learner.rung.local)

        def finish(folder: Path) -> Matrix:
            folder.mkdir()
            add_files(folder)
            (fitted := learner.fit_to_save(self.refit_rows)).save(folder)
            thresholds = corpus.objective.choose_thresholds(corpus.targets[rows], part.probabilities)
            write_about(folder, about | {"thresholds": thresholds, "holds_single_rows": False})
            return fitted.probabilities(self.test)

        return Source(part, folder_name, about, finish, base_parameters, learner)

    @property
    def _parameters(self) -> int:
        return size.parameters if (size := self.run.training.size) else 0

    def _latency(self, saved: SavedModel) -> float | None:
        predict = self._loaded(saved.about["rung"], saved.load_part)
        return latency_ms(predict, self.pool.corpus.texts_of(self.pool.rows)) if predict else None

    def _loaded(self, rung: str, load: Callable[[], T]) -> T | None:
        """A model that cannot be loaded on this machine can be shipped all the same."""
        try:
            if RUNGS[rung].local or fits_here(self._parameters):
                return load()
            cause = "it is too large."
        except (SetupError, OSError, SafetensorError) as error:
            cause = str(error)
        self.notes.append(f"{rung} could not be timed on this machine: {cause}")
        return None
