"""Where each part of a shipped model comes from: a linear rung that is refitted, or a rung's own model as it is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from rungway.errors import ConfigError
from rungway.models import spreading
from rungway.models.base_model import BaseEncoder
from rungway.models.choice import Candidate, HeldOut
from rungway.models.learners import Learner
from rungway.models.pool import Pool
from rungway.models.rows import SplitRows
from rungway.models.serving import embed_rows, embedding_latency_ms, fits_here, latency_ms
from rungway.models.vector_store import VectorStore
from rungway.trainer.errors import SetupError
from rungway.trainer.part_model import Body, EncoderInMemory, FeaturesInMemory, PartModel
from rungway.trainer.recipe import AskedRecipe
from rungway.trainer.rungs.table import PROBE, RUNGS
from rungway.trainer.runtime.model import Model, Part
from rungway.trainer.runtime.model_spec import FIRST, MEAN, EncoderSpec, ModelRef, ModelSpec, Windowing
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.strongest import Passages

if TYPE_CHECKING:
    from rungway.trainer.embedder import Embedder

SECOND_PROBE = "second-probe"


@dataclass(frozen=True)
class TrainedRung:
    """What a rung has left for shipping, on disk or in memory."""

    model: PartModel
    probabilities: list[Matrix]
    """The first cell and each of `SplitRows.other_cells` have those of their `scored` rows."""
    embeddings: Matrix | None = None
    """They are laid out as `Embeddings.vectors`. The probe has them, and a fine-tuned rung may."""
    base_parameters: int = 0
    """The size of its base model."""
    train_on_all: Callable[[], PartModel] | None = None
    """With this, `model` only stands in for the first cell's, which is not trained unless it is shipped."""
    passages: Passages | None = None

    @property
    def encoder_size(self) -> int:
        return max(self.base_parameters, 1) if self.model.spec.encoder else 0


@dataclass(frozen=True)
class Finished:
    model: PartModel
    test_probabilities: Matrix


@dataclass(frozen=True)
class Source:
    held_out: HeldOut
    folder: str
    finish: Callable[[], Finished]
    """This is called only if the part is shipped."""
    base_parameters: int = 0
    """The size of a base model that the part refers to, and does not hold."""
    learner: Learner | None = None
    """It can fit the part on any of the pool's rows."""
    c: float | None = None
    """It is None unless the part is refitted."""


@dataclass(frozen=True)
class Sources:
    rows: SplitRows
    pool: Pool
    recipe: AskedRecipe
    notes: list[str] = field(default_factory=list)
    """What the user should know of the parts that were left out, or not timed."""

    def of_rung(self, trained: TrainedRung) -> Source:
        rung = RUNGS[trained.model.spec.rung]
        part = self._loaded(trained)
        if rung.only_embeds:
            return self._probe(trained, part)
        latency = None
        if part:
            model = Model(part.spec, {rung.name: part})
            latency = latency_ms(model.read, self.pool.corpus.texts_of(self.pool.rows))
        if rung.regulariser:
            learner = Learner(rung, self.pool, self.recipe)
            return self._refitted(rung.name, trained.model.spec, learner, latency, trained.encoder_size)
        as_it_is = self._as_it_is(trained, latency)
        return as_it_is if trained.embeddings is None else self._with_a_new_head(trained, as_it_is)

    def of_second_encoder(self, model: ModelRef, first_probe: ModelSpec) -> Source | None:
        """Its embeddings are made here, for free. Those of the test rows are made only if it is shipped."""
        pool = self.pool
        try:
            base = BaseEncoder(model.address, ())
            embedder = base.load(self.recipe.max_length)
        except (ConfigError, SetupError) as error:
            self.notes.append(f"The second encoder was left out of the shipped model: {error}")
            return None
        assert first_probe.encoder is not None
        windowing = Windowing(FIRST if first_probe.encoder.windowing.combine == FIRST else MEAN)
        embed = embedder.reading(windowing.combine)
        vectors = embed_rows(embed, pool.corpus, np.r_[pool.rows, pool.names])
        spec = replace(first_probe, encoder=EncoderSpec(base.model, embedder.max_length, embedder.pooling, windowing))
        learner = Learner(PROBE, pool, self.recipe, vectors)
        latency = embedding_latency_ms(embed, pool.corpus, pool.rows)
        name = f"a probe of {Path(model.name).name}"
        source = self._refitted(name, spec, learner, latency, base.parameters, EncoderInMemory(PROBE.name, embedder))

        def finish() -> Finished:
            embed_rows(embed, pool.corpus, self.rows.cell.test, vectors)
            return source.finish()

        return replace(source, folder=SECOND_PROBE, finish=finish, base_parameters=base.parameters)

    def of_spreading(self, probe: Source, trained: TrainedRung, minutes: float, private: Path | None) -> Source | None:
        """The unlabelled texts are embedded here, for free, unless the `private` folder has their vectors."""
        spec, plain = trained.model.spec, probe.learner
        assert spec.encoder is not None
        assert plain is not None
        texts = spreading.texts_to_spread_over(self.rows, trained.base_parameters, minutes)
        can_be_loaded_here = probe.held_out.latency_ms is not None
        # The unlabelled texts get the mean of their windows, so the labelled ones must have that too.
        windowing = spec.encoder.windowing
        is_read_alike = not plain.passages and (windowing.combine == MEAN or not windowing.is_learnt)
        if not (texts and can_be_loaded_here and is_read_alike):
            return None
        embedder = cast("Embedder", trained.model.load().vectorise)
        vectors = VectorStore(private, spec.encoder.model, self.recipe.max_length, embedder).embed(texts)
        learner = spreading.SpreadingLearner.beside(plain, texts, vectors)
        own = probe.held_out
        source = self._refitted(spreading.NAME, spec, learner, own.latency_ms, own.encoder_size, trained.model.body)
        held_out = replace(source.held_out, instead_of=own.name)
        return replace(source, held_out=held_out, base_parameters=probe.base_parameters)

    def _as_it_is(self, trained: TrainedRung, latency: float | None) -> Source:
        rung, rows = RUNGS[trained.model.spec.rung], self.rows
        of_each_cell = zip(trained.probabilities, rows.held_out_places, strict=True)
        held_out = np.concatenate([probabilities[places] for probabilities, places in of_each_cell])

        def finish() -> Finished:
            model = trained.train_on_all() if trained.train_on_all else trained.model
            return Finished(model, trained.probabilities[0][len(rows.cell.validation) :])

        return Source(
            held_out=HeldOut(rung.name, np.concatenate(rows.held_out_parts), held_out, latency, trained.encoder_size),
            folder=rung.name,
            finish=finish,
            base_parameters=trained.base_parameters if rung.has_encoder and not rung.tunes_encoder else 0,
        )

    def _with_a_new_head(self, trained: TrainedRung, as_it_is: Source) -> Source:
        """A fine-tuned model has not learned from the validation rows, and a head on its vectors can.

        Only the first fold can judge that head, since the encoder has learned the rows of the others.

        On each of three datasets, the new head gave the shipped blend a lower log loss and a higher macro F1.
        """
        pool = replace(self.pool.without_names(), folds=self.pool.folds[:1])
        learner = Learner(PROBE, pool, self.recipe, trained.embeddings)
        own, model = as_it_is.held_out, trained.model
        refitted = self._refitted(own.name, model.spec, learner, own.latency_ms, own.encoder_size, model.body)
        lost, its_error = Candidate(pool.corpus, [own]).loss_saved_over(Candidate(pool.corpus, [refitted.held_out]))
        if lost > its_error:
            return as_it_is
        return replace(refitted, base_parameters=as_it_is.base_parameters, learner=None)

    def _probe(self, trained: TrainedRung, part: Part | None) -> Source:
        """The labels' names are learned from only if they can be embedded here."""
        assert trained.embeddings is not None
        pool, vectors, passages = self.pool, trained.embeddings, trained.passages
        latency = None
        if part is None:
            pool = pool.without_names()
        else:
            embedder = cast("Embedder", part.vectorise)
            latency = embedding_latency_ms(embedder, pool.corpus, pool.rows)
            if len(pool.names):
                of_the_names = embedder(pool.corpus.texts_of(pool.names))
                vectors, passages = np.vstack([vectors, of_the_names]), passages and passages.followed_by(of_the_names)
        spec = trained.model.spec
        learner = Learner(RUNGS[spec.rung], pool, self.recipe, vectors, passages)
        source = self._refitted(spec.rung, spec, learner, latency, trained.encoder_size, trained.model.body)
        return replace(source, base_parameters=trained.base_parameters)

    def _refitted(
        self,
        name: str,
        spec: ModelSpec,
        learner: Learner,
        latency: float | None,
        size: int,
        encoder: Body | None = None,
    ) -> Source:
        """Without an `encoder`, the refit makes features of its own."""
        learner.tune()
        corpus = self.pool.corpus
        held_out = HeldOut(name, learner.pool.held_out, learner.held_out(), latency, size)

        def finish() -> Finished:
            fitted = learner.fit_to_save(self.rows.learned)
            body = FeaturesInMemory(fitted.features) if fitted.features else encoder
            assert body is not None
            thresholds = corpus.thresholds_from(held_out.rows, held_out.probabilities)
            model = PartModel(replace(spec, thresholds=thresholds, holds_single_rows=False), body, fitted.head)
            return Finished(model, fitted.probabilities(self.rows.cell.test))

        return Source(held_out, spec.rung, finish, learner=learner, c=learner.c)

    def _loaded(self, trained: TrainedRung) -> Part | None:
        """A model that cannot be loaded on this machine can be shipped all the same."""
        spec = trained.model.spec
        try:
            if spec.encoder is None or fits_here(trained.base_parameters):
                return trained.model.load()
            cause = "it is too large."
        except SetupError as error:
            cause = str(error)
        self.notes.append(f"{spec.rung} could not be timed on this machine: {cause}")
        return None
