"""The ladder as a scikit-learn classifier."""

import logging
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from rungway.api import RungwayError, StrPath, answers_of, as_our_error, run
from rungway.data.dataset import dataset_of_frames
from rungway.data.settings import DataSettings
from rungway.events import Event, Message, Notice, listening
from rungway.ladder.in_memory import ShippedInMemory, fit_in_memory, needs_a_run
from rungway.models.shipped import replacing_a_model
from rungway.samples import Labels, as_table, column_name, has_column_names, refuse_vectors
from rungway.settings.loading import Config, flag_layer, load_config
from rungway.settings.project import find_project, is_project
from rungway.spelling import Spelling, spelt_for
from rungway.trainer.inference import SavedModel, load_model
from rungway.trainer.runtime.model import Model

PROJECTS_OWN_DATA = (
    "validation", "test", "labels", "classes", "split_column", "group_column", "label_separator", "extends",
)  # fmt: skip
"""These settings of rungway.yaml are about the project's own file, and not about the rows that `fit` is given."""
NOT_SETTINGS = ("project", "config", "yes")
GIVEN_BY_Y = {"label_column": "`y`", "multi_label": "a 0/1 column of `y` for each label"}


log = logging.getLogger("rungway")


class Ladder(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Trains the rungs, and predicts with the model that it would ship.

    In a project, or with a `provider`, each `fit` is a run, which holds out test rows as the command does. So is a fit
    whose `config` asks for what only a run does, such as a rented machine, an early stop or `copy_to`. Any other fit
    stays in this process, trains on every row unless `test_fraction` is set, and writes nothing but the Hub's cache.
    Its notes go to the logger `rungway`, and the run's id and the paths in its `result_` are None.

    `X` holds texts, or is a table. Of a table, the `text_column`s are joined; by default, all but the `pair_column`.
    `y` holds a label for each row, or for multi-label data a 0/1 column for each label. With `scores`, it holds a
    number for each row, and the ladder is a regressor.
    """

    def __init__(
        self,
        *,
        rungs: Sequence[str] | None = None,
        model: StrPath | Sequence[StrPath] | None = None,
        text_column: str | int | Sequence[str | int] | None = None,
        pair_column: str | int | None = None,
        provider: str | None = None,
        gpus: int | None = None,
        cap_usd: float | None = None,
        project: StrPath | None = None,
        config: StrPath | None = None,
        yes: bool = False,
        max_latency_ms: float | None = None,
        metric: str | None = None,
        min_precision: float | None = None,
        max_fpr: float | None = None,
        positive: Any = None,
        max_abstain: float | None = None,
        unknown_label: Any = None,
        test_fraction: float | None = None,
        scores: bool = False,
        long_texts: str | None = None,
    ) -> None:
        self.rungs = rungs
        self.model = model
        self.text_column = text_column
        self.pair_column = pair_column
        self.provider = provider
        self.gpus = gpus
        self.cap_usd = cap_usd
        self.project = project
        self.config = config
        self.yes = yes
        self.max_latency_ms = max_latency_ms
        self.metric = metric
        self.min_precision = min_precision
        self.max_fpr = max_fpr
        self.positive = positive
        self.max_abstain = max_abstain
        self.unknown_label = unknown_label
        self.test_fraction = test_fraction
        self.scores = scores
        self.long_texts = long_texts

    def fit(self, X: Any, y: Any) -> Self:
        table = as_table(X)
        labels = Labels.of_scores(y) if self.scores else Labels.of(y)
        check_consistent_length(table, labels.of_rows)
        label_column = "y"
        while label_column in table.columns:
            label_column += "_"
        options = self.get_params() | self._options_for(table, labels) | {"label_column": label_column}
        rows = table.assign(**{label_column: labels.of_rows})

        with as_our_error(), spelt_for(_Parameters()), listening(_log):
            config = self._config_for_this_process(options)
            shipped = None
            if config:
                shipped, result = fit_in_memory(dataset_of_frames(rows, config.data), config)
            else:
                result = _result_of_a_run(rows, options)

        self.__dict__.pop("model_dir_", None)
        if shipped is None:
            [recommended] = (rung for rung in result["rungs"] if rung["rung"] == result["recommended"])
            self.model_dir_ = (result["ship"] or recommended)["model_dir"]
        self._shipped: ShippedInMemory | None = shipped
        self._loaded: Model | None = None
        self._names = labels.names
        self._columns = list(table.columns)
        self.result_ = result
        self.classes_ = labels.classes
        self.multi_label_ = labels.are_several
        if shortfall := _shortfall(result):
            warnings.warn(f"{shortfall} The model has the nearest rule, and no promise.", stacklevel=2)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Gives the best guess, even where the model abstains."""
        predictions = [answer["prediction"] for answer in self._answers(X)]
        return np.array(predictions, dtype=float) if self.scores else self._as_classes(predictions)

    @available_if(lambda self: self.scores)  # type: ignore[untyped-decorator]
    def predict_interval(self, X: Any) -> NDArray[np.float64]:
        """Gives the two ends of each score's 90% interval."""
        return np.array([[answer["low"], answer["high"]] for answer in self._answers(X)], dtype=float).reshape(-1, 2)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """As scikit-learn's own estimators do, it gives the accuracy, or with `scores` the R squared."""
        metric = r2_score if self.scores else accuracy_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    @available_if(lambda self: not self.scores)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Has a column for each of `classes_`."""
        rows = [answer["probabilities"] for answer in self._answers(X, probabilities=True)]
        found = np.array([[row.get(name, 0.0) for name in self._names] for row in rows]).reshape(-1, len(self._names))
        if self.multi_label_:
            return found
        # scikit-learn's metrics check that each row adds up to 1 in double precision.
        return np.asarray(found / found.sum(axis=1, keepdims=True))

    def abstains(self, X: Any) -> NDArray[np.bool_]:
        """Marks the rows that the decision rule would not answer."""
        return np.array([answer.get("abstained", False) for answer in self._answers(X)], dtype=bool)

    def save(self, folder: StrPath) -> Path:
        """Writes a model's folder, as `rungway predict`, `export` and `Classifier` take it, and gives its path.

        It replaces only another model. The state folder gets a key with which `evaluate` recognises the training rows,
        unless the model was fitted in memory and has since been pickled.
        """
        check_is_fitted(self)
        path = Path(folder).expanduser().resolve()
        with as_our_error(), listening(_log), replacing_a_model(path) as draft:
            if self._shipped:
                self._shipped.write(draft)
            else:
                shutil.copytree(SavedModel.open(Path(self.model_dir_)).folder, draft)
        return path

    def __getattr__(self, name: str) -> Any:
        """Saves a model that is in memory when `model_dir_` is first read.

        A property would do that whenever a notebook displays the estimator, since that reads every attribute.
        """
        if name != "model_dir_" or vars(self).get("_shipped") is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self.model_dir_ = str(self.save(Path(tempfile.mkdtemp(prefix="rungway-"), "model")))
        return self.model_dir_

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the weights, so it outlives the run and any temporary folder."""
        state = dict(super().__getstate__())
        if state.get("_shipped"):
            state.pop("model_dir_", None)
        elif "model_dir_" in state:
            state["_loaded"] = self._model()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of an earlier release names its model's folder, and lacks the newer parameters."""
        fitted = {"_shipped": None, "_loaded": None} if "classes_" in state else {}
        super().__setstate__(vars(Ladder()) | fitted | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.classifier_tags.multi_label = True
        if self.scores:
            tags.estimator_type, tags.classifier_tags, tags.regressor_tags = "regressor", None, RegressorTags()
        return tags

    def _options_for(self, table: pd.DataFrame, labels: Labels) -> dict[str, Any]:
        pair_column = None if self.pair_column is None else column_name(self.pair_column, table)
        if self.text_column is None:
            text_columns = [name for name in table.columns if name != pair_column]
        else:
            text_columns = [column_name(column, table) for column in _as_list(self.text_column)]
        texts = table.loc[:, table.columns.isin(text_columns)]
        refuse_vectors(texts)
        were_taken_unasked = self.text_column is None and len(text_columns) > 1
        for name, cells in texts.items():
            if labels.are_given_away_by(cells.tolist(), in_other_words=were_taken_unasked):
                raise ValueError(f"The column {name!r} of X gives y away. Drop it, or set text_column.")
        # An empty value takes back what the project's file has set.
        return dict.fromkeys(PROJECTS_OWN_DATA, "") | {
            "text_column": text_columns,
            "pair_column": pair_column or "",
            "multi_label": labels.are_several,
            "positive": None if self.positive is None else labels.name_of(self.positive),
            "unknown_label": "" if self.unknown_label is None else labels.name_of(self.unknown_label),
        }

    def _config_for_this_process(self, options: dict[str, Any]) -> Config | None:
        """Gives None if the fit has to be a run."""
        here = find_project()
        if self.project or self.provider or is_project(here):
            return None
        flags = {name: value for name, value in options.items() if name not in NOT_SETTINGS}
        flags["cap"] = flags.pop("cap_usd")
        for name in ("rungs", "model"):
            if flags[name] is not None:
                flags[name] = ",".join(map(str, _as_list(flags[name])))
        file = Path(self.config).expanduser() if self.config else None
        config = load_config(here, file, flag_layer(here, **flags))
        if needs_a_run(config):
            return None
        if "test_fraction" in config.data.model_fields_set:
            return config
        # Whoever calls `fit` expects a model of every row, and keeps any test rows to themselves.
        return config.model_copy(update={"data": config.data.model_copy(update={"test_fraction": 0.0})})

    def _model(self) -> Model:
        if self._shipped:
            return self._shipped.model
        if self._loaded is None:
            with as_our_error():
                self._loaded = load_model(Path(self.model_dir_))
        return self._loaded

    def _answers(self, X: Any, *, probabilities: bool = False) -> list[dict[str, Any]]:
        check_is_fitted(self)
        table = as_table(X)
        if not has_column_names(X) and len(table.columns) == len(self._columns):
            table = table.set_axis(self._columns, axis=1)
        answers = answers_of(self._model(), table, probabilities=probabilities) if len(table) else []
        for number, answer in enumerate(answers, start=1):
            if answer["prediction"] is None:
                raise ValueError(f"Row {number} of X has no text, so it has no answer. Drop such rows, or fill them.")
        return answers

    def _as_classes(self, predictions: list[Any]) -> NDArray[Any]:
        if self.multi_label_:
            flags = [[name in labels for name in self._names] for labels in predictions]
            return np.array(flags, dtype=int).reshape(-1, len(self._names))
        position = {name: index for index, name in enumerate(self._names)}
        return np.asarray(self.classes_[[position[label] for label in predictions]])


class _Parameters(Spelling):
    """Names an option as a parameter of `Ladder`, or else by what takes its place."""

    options_title = "Parameters"

    def option(self, flag: str, value: str | None) -> str:
        name = flag.removeprefix("--").replace("-", "_")
        if name in GIVEN_BY_Y:
            return GIVEN_BY_Y[name]
        if name in Ladder().get_params():
            return f"`{name}`" if value is None else f"`{name}={value}`"
        key = f"data.{name}" if name in DataSettings.model_fields else name
        return f"`{key}` in a `config` file" if value is None else f"`{key}: {value}` in a `config` file"


def _result_of_a_run(rows: pd.DataFrame, options: dict[str, Any]) -> dict[str, Any]:
    """A run that has only refused a promise has shipped its model all the same."""
    try:
        return run(rows, **options)
    except RungwayError as error:
        all_have_finished = all(rung["status"] != "failed" for rung in error.result.get("rungs", []))
        if error.exit_code == 1 and all_have_finished and _shortfall(error.result):
            return error.result
        raise


def _shortfall(result: dict[str, Any]) -> str | None:
    rule = (result.get("ship") or {}).get("rule")
    return rule["shortfall"] if rule else None


def _as_list(one_or_several: Any) -> list[Any]:
    return list(np.atleast_1d(np.asarray(one_or_several, dtype=object)))


def _log(event: Event, target: str) -> None:
    if isinstance(event, Notice):
        log.warning("Note: %s", event)
    elif isinstance(event, Message):
        log.info("%s", event)
