"""The models that runs have left, with predictions whose rows can be matched by content from one run to another."""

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

from rungway.data.keys import text_key
from rungway.errors import ConfigError
from rungway.jobs.run import DATA_FOLDER, Run
from rungway.ladder.cells import predictions_by_cell, shipped
from rungway.ladder.record import training_if_any, training_of
from rungway.models.evidence import HELD_OUT_FILE, Evidence, model_labels_of
from rungway.models.predictions import RANKING_METRICS, Integers, Predictions
from rungway.trainer.errors import SetupError
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model_spec import SHIP, ModelSpec
from rungway.trainer.spec import ROWS_FILE

UNREADABLE = (OSError, ValueError, KeyError, TypeError, ConfigError, SafetensorError)
"""A file that was deleted, cut short or edited raises one of these."""


@dataclass(frozen=True)
class RowContents:
    keys: Integers
    """Two rows have the same key if they have the same text and labels, whichever run they are in."""
    labels: list[Any] | None
    """They are None if no run still has the data."""


class ContentReader:
    """Reads rows from any run that has the same data, and reads them once."""

    def __init__(self, runs: list[Run]) -> None:
        self._runs = runs
        self._known: dict[tuple[str, bytes], RowContents] = {}

    def read(self, run: Run, rows: Integers) -> RowContents:
        data_sha256 = training_of(run).data_sha256
        asked = data_sha256, rows.tobytes()
        if asked not in self._known:
            self._known[asked] = self._from_disk(data_sha256, rows.tolist())
        return self._known[asked]

    def _from_disk(self, data_sha256: str, rows: list[int]) -> RowContents:
        for run in self._runs:
            if training_of(run).data_sha256 != data_sha256:
                continue
            with suppress(*UNREADABLE):
                stored = read_rows(run, rows)
                texts = [text_key(stored[row]["text"], stored[row].get("pair")) for row in rows]
                labels = [stored[row]["label"] for row in rows]
                return RowContents(_keys(list(zip(texts, labels, strict=True))), labels)
        # Without its text, a row can still be told from the other rows of the same data.
        return RowContents(_keys([(data_sha256, row) for row in rows]), None)


def read_rows(run: Run, rows: list[int]) -> dict[int, dict[str, Any]]:
    """Gives the stored columns of these rows, by their number."""
    table = pq.read_table(run.path / DATA_FOLDER / ROWS_FILE, filters=[("row", "in", rows)])
    return {columns["row"]: columns for columns in table.to_pylist()}


def _keys(contents: list[tuple[str, Any]]) -> Integers:
    digests = [hashlib.sha256(json.dumps(content).encode()).digest()[:8] for content in contents]
    return np.frombuffer(b"".join(digests), dtype="<i8")


@dataclass(frozen=True, eq=False)
class Entrant:
    """A run's shipped model, or the model of one of its rungs, which is that of the first cell."""

    run: Run
    rung: str
    """A rung's name, or SHIP."""
    name: str
    rungs: frozenset[str]
    """A shipped model has the rungs that it was chosen from, and a rung's model has only its own."""
    encoders: list[str]
    cost_usd: float
    seconds: float
    test: Predictions
    """They are sorted by their rows' keys, so that they line up with those of any run that has the same test set."""
    held_out: Predictions | None
    """Their `rows` are keys. A shipped model whose held-out rows are lost has none, and goes by `stored_score`."""
    stored_score: float | None = None
    rule: dict[str, Any] | None = None
    """A shipped model may have a decision rule. Its cutoffs count in `test` and `held_out`, and abstentions do not."""

    @property
    def is_shipped(self) -> bool:
        return self.rung == SHIP

    @property
    def folder(self) -> Path:
        return model_folder(self.run, self.rung)

    @property
    def is_on_disk(self) -> bool:
        return is_on_disk(self.run, self.rung)

    @property
    def held_out_is_agreement(self) -> bool:
        """A person's test rows do not rule that out. The shipped model's evidence says it for the whole run."""
        model_labels = model_labels_of(self.run.outputs(SHIP))
        return model_labels["are_held_out"] if model_labels else training_of(self.run).scores_are_agreement

    def was_chosen_over(self, other: "Entrant") -> bool:
        """Says whether this model was chosen from all of the other's rungs and encoders, on at least as many rows."""
        return (
            self.is_shipped
            and training_of(self.run).rows >= training_of(other.run).rows
            and other.rungs <= self.rungs
            and set(other.encoders) <= set(encoders_of(self.run))
        )


def model_folder(run: Run, rung: str) -> Path:
    return run.outputs(SHIP) if rung == SHIP else run.outputs(rung) / "model"


def is_on_disk(run: Run, rung: str) -> bool:
    from rungway.trainer.model_files import MODEL_FILE  # SciPy, which a command's run never needs

    folder = model_folder(run, rung)
    has_weights = any(file.name != HELD_OUT_FILE for file in folder.rglob("*.safetensors"))
    return has_weights and (folder / MODEL_FILE).exists()


def encoders_of(run: Run) -> list[str]:
    training = training_if_any(run)
    if training is None:
        return []
    second = training.trial.second if training.trial else None
    return [model.name for model in (training.model, second) if model]


@dataclass(frozen=True)
class EntrantReader:
    """Reads the models for one comparison, whose runs may differ in their labels and their metric."""

    contents: ContentReader
    labels: list[str]
    metric: str
    positive: str | None
    """The label that a ranking metric is about."""

    def read(self, run: Run, result: dict[str, Any]) -> list[Entrant]:
        """A model whose predictions are lost cannot be compared, and is left out."""
        entrants = []
        for rung in result["rungs"]:
            if rung["metrics"]:
                with suppress(*UNREADABLE):
                    entrants.append(self._rung(run, rung))
        with suppress(*UNREADABLE):
            evidence = shipped(run) if result.get("ship") else None
            if evidence:
                entrants.append(self._ship(run, evidence, result["rungs"]))
        return entrants

    def _rung(self, run: Run, rung: dict[str, Any]) -> Entrant:
        name = rung["rung"]
        return Entrant(
            run,
            rung=name,
            name=name,
            rungs=frozenset([name]),
            encoders=[] if RUNGS[name].local else encoders_of(run)[:1],
            cost_usd=rung["cost_usd"],
            seconds=rung["seconds"],
            test=self._on_test(run, name),
            held_out=self._with_keys(run, self._of_the_kept_model(run, name, "validation")),
        )

    def _ship(self, run: Run, evidence: Evidence, rungs: list[dict[str, Any]]) -> Entrant:
        from rungway.trainer.inference import SavedModel  # SciPy, which a command's run never needs

        encoders: list[str] = []
        held_out = None
        with suppress(SetupError, *UNREADABLE):
            saved = SavedModel.open(run.outputs(SHIP))
            encoders = [part.spec.encoder.model.name for part in saved.parts.values() if part.spec.encoder]
            held_out = self._cross_validated(run, saved.spec)
        chosen_from = frozenset(evidence["basis"]["rungs"])
        paid_for = [rung for rung in rungs if rung["rung"] in chosen_from]
        return Entrant(
            run,
            rung=SHIP,
            name=evidence["name"],
            rungs=chosen_from,
            encoders=list(dict.fromkeys(encoders)),
            cost_usd=sum(rung["cost_usd"] for rung in paid_for),
            seconds=sum(rung["seconds"] for rung in paid_for),
            test=self._on_test(run, SHIP),
            held_out=held_out,
            stored_score=evidence["held_out_score"] if training_of(run).experiment.metric == self.metric else None,
            rule=evidence.get("rule"),
        )

    def _on_test(self, run: Run, model: str) -> Predictions:
        predictions = self._of_the_kept_model(run, model, "test")
        keys = self.contents.read(run, predictions.rows).keys
        return predictions.at(np.argsort(keys, kind="stable"))

    def _of_the_kept_model(self, run: Run, model: str, split: str) -> Predictions:
        cells = training_of(run).cells_for_the_kept_model(split)
        return self._in_common_terms(Predictions.pooled(predictions_by_cell(run, model, split, self.metric, cells)))

    def _cross_validated(self, run: Run, spec: ModelSpec) -> Predictions | None:
        """A model is ranked as it would answer, or one that its rule has made the worst could be named the best."""
        stored = load_file(run.outputs(SHIP) / HELD_OUT_FILE)
        rows, probabilities = stored["rows"], stored["probabilities"]
        labels = self.contents.read(run, rows).labels
        if labels is None:
            return None
        task = training_of(run).task
        predictions = Predictions(
            task,
            rows,
            truth=task.encode(labels),
            predicted=Decider(spec).decide(probabilities),
            probabilities=probabilities if self.metric in RANKING_METRICS else None,
        )
        return self._with_keys(run, self._in_common_terms(predictions))

    def _in_common_terms(self, predictions: Predictions) -> Predictions:
        return replace(predictions.among(self.labels), positive=self.positive)

    def _with_keys(self, run: Run, predictions: Predictions) -> Predictions:
        return replace(predictions, rows=self.contents.read(run, predictions.rows).keys)
