"""Compares a new model with that of the run which it extends, on rows that neither has seen."""

from dataclasses import replace

import numpy as np

from rungway.data.dataset import families_in
from rungway.errors import ConfigError
from rungway.jobs.run import Run, home_of
from rungway.ladder.record import training_of
from rungway.ladder.rows import stored_rows
from rungway.models.evidence import AgainstEarlier
from rungway.models.predictions import Predictions, widened
from rungway.models.ruling import Ruling
from rungway.models.slices import scores_on
from rungway.trainer.errors import SetupError
from rungway.trainer.inference import load_model
from rungway.trainer.runtime.decider import Decider
from rungway.trainer.runtime.model_spec import SHIP
from rungway.trainer.task import task_of

MOST_ROWS = 5000
"""The earlier model has to read each one."""


def against_earlier(run: Run, ruling: Ruling) -> AgainstEarlier | None:
    """Gives None for a run that extends no other."""
    experiment = training_of(run).experiment
    if experiment.data.extends is None:
        return None
    comparison = AgainstEarlier(
        run=experiment.data.extends, rows=0, score=None, earlier_score=None, gain=None, interval=None, problem=None
    )
    try:
        earlier = Run.open(*home_of(run.project, experiment.data.extends))
        comparison["run"] = earlier.record.name or earlier.run_id
        ours, theirs = _on_unseen_rows(ruling, earlier, experiment.metric)
    except (ConfigError, SetupError, OSError, ValueError):
        return comparison | {"problem": "its shipped model or its rows cannot be read."}
    except Incomparable as error:
        return comparison | {"problem": str(error)}
    gain = ours.against(theirs, experiment.metric)
    return comparison | {
        "rows": len(ours.rows),
        "score": ours.value(experiment.metric),
        "earlier_score": theirs.value(experiment.metric),
        "gain": gain.value,
        "interval": gain.interval,
    }


class Incomparable(Exception):
    pass


def _on_unseen_rows(ruling: Ruling, earlier: Run, metric: str) -> tuple[Predictions, Predictions]:
    corpus, dataset = ruling.rows.corpus, ruling.rows.dataset
    model = load_model(earlier.outputs(SHIP))
    if (model.spec.task, model.spec.inputs.is_paired) != (corpus.task.name, corpus.paired):
        raise Incomparable("it is for another kind of task.")
    rows, probabilities = ruling.scored_rows
    predicted = ruling.decide(Decider(replace(ruling.chosen.spec, rule=None)))
    ours = Predictions(corpus.task, rows, corpus.targets[rows], predicted, probabilities, corpus.positive)

    seen = stored_rows(earlier.path, training_of(earlier)).of_a_model(is_shipped=True).seen
    scored = [dataset.rows[row] for row in rows]
    of_the_scored, of_the_seen = np.split(families_in([*scored, *seen]), [len(scored)])
    seen_groups = {row.group for row in seen} - {None}
    is_unseen = ~np.isin(of_the_scored, of_the_seen) & np.array([row.group not in seen_groups for row in scored])
    places = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(is_unseen))[:MOST_ROWS])
    ours = replace(ours, is_a_part=True).at(places).in_clusters(dataset.clusters, is_a_sample=False)
    if metric not in scores_on(ours, resamples=1)["metrics"]:
        raise Incomparable("too few of the rows that score this one are new to it.")

    labels = sorted({*corpus.labels, *model.spec.labels})
    their_task = task_of(model.spec)
    their_probabilities = model.read(corpus.texts_of(ours.rows)).probabilities
    answers = their_task.names(their_task.decide(their_probabilities, model.spec.thresholds))
    ours = ours.among(labels)
    their_predictions = ours.task.encode(answers)
    return ours, replace(
        ours, predicted=their_predictions, probabilities=widened(their_probabilities, model.spec.labels, labels)
    )
