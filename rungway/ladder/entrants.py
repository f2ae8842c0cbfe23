"""The models that runs have left, with their answers on rows that are known by content, whichever run they are in."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from safetensors import SafetensorError
from safetensors.numpy import load_file

from rungway.data.dataset import text_key
from rungway.errors import ConfigError
from rungway.jobs.run import DATA_FOLDER, Run
from rungway.ladder.cells import shipped
from rungway.ladder.scores import predictions_of
from rungway.models.evidence import HELD_OUT_FILE, Evidence
from rungway.models.intervals import RANKING_METRICS, Integers, Predictions
from rungway.trainer.errors import SetupError
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.model_spec import SHIP, ModelSpec
from rungway.trainer.spec import ROWS_FILE

UNREADABLE = (OSError, ValueError, KeyError, TypeError, ConfigError, SafetensorError)
"""What a file that was deleted, cut short or edited raises."""


class Contents:
    """Reads rows from any run that has the same data, and reads them once."""

    def __init__(self, runs: list[Run]) -> None:
        self._runs, self._read = runs, dict[tuple[str, bytes], tuple[Integers, list[Any] | None]]()

    def keys(self, run: Run, rows: Integers) -> Integers:
        """Gives a number for each row, which is equal wherever the text and the labels are."""
        return self._of(run.training.data_sha256, rows)[0]

    def labels(self, run: Run, rows: Integers) -> list[Any] | None:
        return self._of(run.training.data_sha256, rows)[1]

    def _of(self, data: str, rows: Integers) -> tuple[Integers, list[Any] | None]:
        if (asked := (data, rows.tobytes())) not in self._read:
            self._read[asked] = self._from_disk(data, rows.tolist())
        return self._read[asked]

    def _from_disk(self, data: str, rows: list[int]) -> tuple[Integers, list[Any] | None]:
        for run in (each for each in self._runs if each.training.data_sha256 == data):
            with suppress(*UNREADABLE):
                table = pq.read_table(run.path / DATA_FOLDER / ROWS_FILE, filters=[("row", "in", rows)])
                found = {each["row"]: each for each in table.to_pylist()}
                texts = (text_key(found[row]["text"], found[row].get("pair")) for row in rows)
                labels = [found[row]["label"] for row in rows]
                return _hashed(list(zip(texts, labels, strict=True))), labels
        # Without its text, a row can still be told from the other rows of the same data.
        return _hashed([(data, row) for row in rows]), None


@dataclass(frozen=True, eq=False)
class Answers:
    keys: Integers
    """The content of each row of `predictions`."""
    predictions: Predictions

    def at(self, places: Integers, rows: Integers) -> Predictions:
        """Gives the predictions at these places new row numbers, which pair them with another model's."""
        own = self.predictions
        probabilities = None if own.probabilities is None else own.probabilities[places]
        return Predictions(rows, own.truth[places], own.predicted[places], probabilities, own.positive)


@dataclass(frozen=True, eq=False)
class Entrant:
    """A run's shipped model, or the model of one of its rungs, which is that of the first cell."""

    run: Run
    rung: str
    """A rung's name, or SHIP."""
    name: str
    rungs: frozenset[str]
    """The rungs that it was chosen from, or only its own."""
    encoders: list[str]
    cost_usd: float
    seconds: float
    test: Answers
    held_out: Answers | None
    """None for a shipped model whose held-out rows are lost."""
    stored_score: float | None = None
    """The held-out score that such a model recorded."""

    @property
    def is_shipped(self) -> bool:
        return self.rung == SHIP

    @property
    def folder(self) -> Path:
        return model_folder(self.run, self.rung)

    @property
    def is_on_disk(self) -> bool:
        return is_on_disk(self.run, self.rung)

    def was_chosen_over(self, other: "Entrant") -> bool:
        """Whether shipping had all that the other is made of among its candidates, and at least as many rows."""
        return (
            self.is_shipped
            and self.run.training.rows >= other.run.training.rows
            and other.rungs <= self.rungs
            and set(other.encoders) <= set(encoders_of(self.run))
        )


def model_folder(run: Run, rung: str) -> Path:
    return run.outputs(SHIP) if rung == SHIP else run.outputs(rung) / "model"


def is_on_disk(run: Run, rung: str) -> bool:
    from rungway.trainer.model_files import MODEL_FILE  # SciPy, which a command's run never needs

    weights = (each for each in model_folder(run, rung).rglob("*.safetensors") if each.name != HELD_OUT_FILE)
    return (model_folder(run, rung) / MODEL_FILE).exists() and any(weights)


def encoders_of(run: Run) -> list[str]:
    training = run.record.training
    models = (training.model, training.trial and training.trial.second) if training else ()
    return [model.name for model in models if model]


@dataclass(frozen=True)
class Reader:
    """Reads models for one comparison, whose runs may differ in their labels and their metric."""

    contents: Contents
    labels: list[str]
    metric: str
    positive: str | None
    """The label that a ranking metric is about."""

    def entrants(self, run: Run, result: dict[str, Any]) -> list[Entrant]:
        """A model whose predictions are lost cannot be compared, and is left out."""
        found = []
        for rung in (each for each in result["rungs"] if each["metrics"]):
            with suppress(*UNREADABLE):
                found.append(self._rung(run, rung))
        with suppress(*UNREADABLE):
            if result.get("ship") and (evidence := shipped(run)):
                found.append(self._ship(run, evidence, result["rungs"]))
        return found

    def _rung(self, run: Run, rung: dict[str, Any]) -> Entrant:
        name = rung["rung"]
        encoders = [] if RUNGS[name].local else encoders_of(run)[:1]
        test, validation = (self._predicted(run, name, split) for split in ("test", "validation"))
        return Entrant(
            run, name, name, frozenset([name]), encoders, rung["cost_usd"], rung["seconds"], test, validation
        )

    def _ship(self, run: Run, evidence: Evidence, rungs: list[dict[str, Any]]) -> Entrant:
        from rungway.trainer.inference import SavedModel

        models, held_out, basis = [], None, frozenset(evidence["basis"]["rungs"])
        with suppress(SetupError, *UNREADABLE):
            saved = SavedModel.open(run.outputs(SHIP))
            models = [part.spec.encoder.model for part in saved.parts.values() if part.spec.encoder]
            held_out = self._cross_validated(run, saved.spec)
        return Entrant(
            run,
            SHIP,
            evidence["name"],
            basis,
            encoders=list(dict.fromkeys(model.name for model in models)),
            cost_usd=sum(rung["cost_usd"] for rung in rungs if rung["rung"] in basis),
            seconds=sum(rung["seconds"] for rung in rungs if rung["rung"] in basis),
            test=self._predicted(run, SHIP, "test"),
            held_out=held_out,
            stored_score=evidence["held_out_score"] if run.training.experiment.metric == self.metric else None,
        )

    def _predicted(self, run: Run, model: str, split: str) -> Answers:
        return self._answers(run, predictions_of(run, model, split, cells=1, metric=self.metric))

    def _cross_validated(self, run: Run, spec: ModelSpec) -> Answers | None:
        """A decision rule gives up score on purpose and a rung has none, so the model decides without it here."""
        stored = load_file(run.outputs(SHIP) / HELD_OUT_FILE)
        rows, probabilities = stored["rows"], stored["probabilities"]
        if (labels := self.contents.labels(run, rows)) is None:
            return None
        truth, predicted = run.training.task.encode(labels), run.training.task.decide(probabilities, spec.thresholds)
        return self._answers(
            run, Predictions(rows, truth, predicted, probabilities if self.metric in RANKING_METRICS else None)
        )

    def _answers(self, run: Run, own: Predictions) -> Answers:
        place_of = {label: place for place, label in enumerate(self.labels)}
        places = np.array([place_of[label] for label in run.training.labels])

        def widened(values: Any) -> Any:
            if values.ndim == 1:
                return places[values]
            wide = np.zeros((len(values), len(self.labels)), values.dtype)
            wide[:, places] = values
            return wide

        common = replace(
            own,
            truth=widened(own.truth),
            predicted=widened(own.predicted),
            probabilities=None if own.probabilities is None else widened(own.probabilities),
            positive=None if self.positive is None else place_of[self.positive],
        )
        return Answers(self.contents.keys(run, own.rows), common)


def _hashed(rows: list[tuple[str, Any]]) -> Integers:
    return np.frombuffer(b"".join(hashlib.sha256(json.dumps(row).encode()).digest()[:8] for row in rows), dtype="<i8")
