"""Trains rungs in this process, with the code that a job uses and without its files."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rungway.events import warn
from rungway.models.base_model import BaseEncoder
from rungway.models.rows import cells_to_ship_by
from rungway.models.sources import TrainedRung
from rungway.trainer.context import Context
from rungway.trainer.corpus import Corpus
from rungway.trainer.data import CellRows, Fitted
from rungway.trainer.examples import Start
from rungway.trainer.gpus import BatchRow, row_for
from rungway.trainer.known_vectors import KnownVectors
from rungway.trainer.linear import Head
from rungway.trainer.long_texts import unchosen
from rungway.trainer.part_model import Body, EncoderInMemory, FeaturesInMemory, PartModel
from rungway.trainer.privacy import without_lone_labels
from rungway.trainer.probing import TextVectors, fit_probe, start_from
from rungway.trainer.recipe import AskedRecipe, Recipe
from rungway.trainer.rungs.table import PROBE, Rung
from rungway.trainer.runtime.inputs import Inputs
from rungway.trainer.runtime.model_spec import EncoderSpec, ModelSpec, Windowing
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.runtime.pairs import apart

if TYPE_CHECKING:
    from rungway.trainer.fine_tuning import FineTuner


@dataclass(frozen=True)
class TrainedCells:
    kept: TrainedRung
    """The first cell's model."""
    probabilities: list[Matrix]
    """Each cell has the probabilities of its `scored` rows."""
    rows_seen: int
    seconds: float


class _ContextThatWarns(Context):
    def announce(self, event: str, **details: Any) -> None:
        if "message" in details:
            warn(details["message"])


@dataclass
class RungTrainer:
    corpus: Corpus
    cells: list[CellRows]
    inputs: Inputs
    recipe: AskedRecipe
    base: BaseEncoder | None
    """Only rungs with an encoder need one."""
    batch_table: dict[str, BatchRow]
    windowing: Windowing
    """How long texts are to be read."""
    known: KnownVectors | None = None
    _embeddings: TextVectors | None = field(default=None, init=False)
    _tuned_embeddings: dict[str, Matrix | None] = field(default_factory=dict, init=False)
    """The keys are rungs."""

    def train(self, rung: Rung) -> TrainedCells:
        """A first cell that scores no row is left until its model is needed."""
        started = time.perf_counter()
        first = self.cells[0]
        can_wait = not len(first.scored)
        cells = self.cells[1:] if can_wait else self.cells
        model, probabilities = self._train(rung, cells)
        if can_wait:
            probabilities.insert(0, probabilities[0][:0])
        frozen = self._embeddings if rung.only_embeds else None
        kept = TrainedRung(
            model=model,
            probabilities=probabilities[: len(cells_to_ship_by([cell.cell for cell in self.cells]))],
            embeddings=frozen.vectors if frozen else self._tuned_embeddings.get(rung.name),
            base_parameters=self.base.parameters if self.base else 0,
            train_on_all=(lambda: self._train(rung, [first])[0]) if can_wait else None,
            passages=frozen.passages if frozen else None,
        )
        epochs = self._recipe_of(rung).epochs if rung.passes else 1
        rows_seen = epochs * sum(len(cell.train) for cell in cells)
        return TrainedCells(kept, probabilities, rows_seen, time.perf_counter() - started)

    def _recipe_of(self, rung: Rung) -> Recipe:
        train_rows = round(sum(len(cell.train) for cell in self.cells) / len(self.cells))
        return self.recipe.fitted(train_rows, rung.learning_rate)

    def _train(self, rung: Rung, cells: list[CellRows]) -> tuple[PartModel, list[Matrix]]:
        """Gives the model of the first of these cells, and the probabilities of each."""
        if rung.passes:
            with _leaving_torch_as_it_was():
                body, head, probabilities = self._fine_tune(rung, self._recipe_of(rung), cells)
        else:
            body, head, probabilities = self._fit(rung, self._recipe_of(rung), cells)
        thresholds = self.corpus.thresholds_from(cells[0].validation, probabilities[0])
        return PartModel(self._spec(rung, thresholds), body, head), probabilities

    def _fit(self, rung: Rung, recipe: Recipe, cells: list[CellRows]) -> tuple[Body, Head, list[Matrix]]:
        fits = [self._linear_fit(rung, recipe, cell) for cell in cells]
        probabilities = [fit.probabilities(cell.scored) for fit, cell in zip(fits, cells, strict=True)]
        if fits[0].features:
            return FeaturesInMemory(fits[0].features), fits[0].head, probabilities
        assert self.base is not None
        return EncoderInMemory(rung.name, self.base.load(recipe.max_length)), fits[0].head, probabilities

    def _linear_fit(self, rung: Rung, recipe: Recipe, cell: CellRows) -> Fitted:
        if rung.has_encoder and self._embeddings is None:
            choosing = np.r_[self.cells[0].train, self.cells[0].validation]
            with _leaving_torch_as_it_was():
                self._embeddings = self._tuner(PROBE, recipe).embed(self.known, self.windowing, choosing)
        corpus, rows = without_lone_labels(self.corpus, cell.train)
        if rung.has_encoder and self._embeddings:
            return fit_probe(corpus, self._embeddings.vectors, recipe, rows, self._embeddings.passages)
        return rung.module.fit(corpus, None, recipe, rows)

    def _start(self, tuner: "FineTuner", recipe: Recipe, cell: CellRows) -> Start:
        if self.corpus.paired:  # the probe compares two vectors, and a pair that is read at once gives one
            return Start(tuner.random_head(), unchosen(self.windowing))
        probe = self._linear_fit(PROBE, recipe, cell)
        assert self._embeddings is not None
        return start_from(probe, self._embeddings, self.corpus)

    def _fine_tune(self, rung: Rung, recipe: Recipe, cells: list[CellRows]) -> tuple[Body, Head, list[Matrix]]:
        tuner = self._tuner(rung, recipe)
        probabilities: list[Matrix] = []
        for cell in cells:
            loop = tuner.new_loop(
                cell, self._start(tuner, recipe, cell), checkpoint=None, is_kept=cell is self.cells[0]
            )
            probabilities.append(loop.run({}).probabilities[-1])
            if cell is cells[0]:
                body, head = self._for_predicting(rung, loop.network.encoder), loop.network.head()
                self._tuned_embeddings[rung.name] = loop.vectors
        return body, head, probabilities

    def _tuner(self, rung: Rung, recipe: Recipe) -> "FineTuner":
        """Each rung loads the encoder anew, since training freezes or changes the one that it is given."""
        from rungway.trainer.device import device_for, make_repeatable
        from rungway.trainer.fine_tuning import FineTuner
        from rungway.trainer.pooling import Pooler

        assert self.base is not None
        context = _ContextThatWarns()
        device = device_for(context)
        make_repeatable(device)
        batch_row, warning = row_for(device.name, self.batch_table, rented=False)
        if warning:
            warn(warning)
        own = self.base.own
        in_halves = self.corpus.paired and rung.compares_pairs
        texts = apart(self.corpus.texts) if in_halves else list(self.corpus.texts)
        tokens = self.base.tokenise(texts, own.pooling, recipe.max_length, self.windowing.combine)
        pooler = Pooler(own.pooling, {name: tensor.to(device.kind) for name, tensor in own.dense.items()})
        return FineTuner(rung, recipe, self.corpus, tokens, self.base.weights(), pooler, device, batch_row, context)

    def _for_predicting(self, rung: Rung, trained: Any) -> Body:
        from rungway.trainer.loading import EncoderState

        assert self.base is not None
        adapter = rung.module.adapter_of(trained)
        encoder = adapter.merged_into(self.base.weights()) if adapter else EncoderState.of(trained).built()
        return EncoderInMemory(rung.name, self.base.embedder_of(encoder, self.recipe.max_length), adapter)

    def _spec(self, rung: Rung, thresholds: list[float] | None) -> ModelSpec:
        task = self.corpus.task
        encoder = None
        if rung.has_encoder and self.base:
            follows_the_probe = rung.only_embeds or not self.corpus.paired
            windowing = (
                self._embeddings.windowing if self._embeddings and follows_the_probe else unchosen(self.windowing)
            )
            max_length = self.base.longest(self.recipe.max_length)
            encoder = EncoderSpec(self.base.model, max_length, self.base.own.pooling, windowing)
        return ModelSpec(rung.name, task.name, task.labels, self.inputs, thresholds, encoder, scale=task.scale)


@contextmanager
def _leaving_torch_as_it_was() -> Iterator[None]:
    """Training seeds torch and makes it deterministic. The process is the caller's, so both are undone afterwards."""
    import torch

    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    settings: Any = torch.utils.deterministic
    filled_new_memory = settings.fill_uninitialized_memory
    gpus = range(torch.cuda.device_count())
    try:
        with torch.random.fork_rng(gpus), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)
        settings.fill_uninitialized_memory = filled_new_memory
