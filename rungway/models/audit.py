"""Lists a dataset's likely label errors. Every row is judged by linear rungs that have not seen it."""

from pathlib import Path
from typing import Any

import numpy as np

from rungway.data.dataset import Dataset, load_dataset
from rungway.data.errors import DataError
from rungway.data.files import refuse_to_overwrite, write_table, writer_for
from rungway.data.labels import separator_for
from rungway.data.settings import DataSettings
from rungway.data.table import Several, Table
from rungway.errors import ConfigError
from rungway.events import inform, warn
from rungway.models.base_model import BaseEncoder
from rungway.models.choice import HeldOut
from rungway.models.learners import Learner
from rungway.models.pool import Pool
from rungway.models.serving import embed_rows, is_cpu_only
from rungway.models.settings import ChoiceSettings
from rungway.models.suspects import Suspect, audit_of
from rungway.models.trial import choose_encoder
from rungway.settings.paths import AUTO
from rungway.trainer.rungs.table import RUNGS
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.task import task_for
from rungway.wording import short

AUDIT_PASSES = 30
"""An audit's one pass over the texts counts as this many, so that `auto` skips encoders that take over two minutes."""


def audit_labels(
    data: DataSettings, rung_names: list[str], settings: ChoiceSettings, out: Path, trials: Path | None = None
) -> dict[str, int]:
    """Writes the suspects to `out`, and counts them. `trials` is the `memory` of `choose_encoder`."""
    writer_for(out)  # it refuses an unknown format before the work is done
    refuse_to_overwrite(out, data.files)
    linear = [rung for rung in RUNGS.values() if rung.regulariser]
    rungs = [rung for rung in linear if rung.name in rung_names]
    if not rungs:
        choices = " or ".join(rung.name for rung in linear)
        raise ConfigError(f"An audit needs a linear rung. Add {choices} to the rungs.")
    dataset = load_dataset(data)
    for message in dataset.notes:
        warn(message)
    task = task_for(sorted({label for row in dataset.rows for label in row.labels}), dataset.multi_label)
    pool = Pool.of(dataset, task, range(len(dataset.rows)), label_names=settings.label_names, hold_out_all=True)
    if not pool.folds:
        raise DataError(f"{dataset.source}: there are too few texts or labels to judge some rows by the others.")

    judges = []
    for rung in rungs:
        vectors = _embeddings(pool, settings, trials) if rung.has_encoder else None
        inform(f"Cross-validating {rung.name}")
        learner = Learner(rung, pool, settings.recipe, vectors)
        learner.tune()
        judges.append(HeldOut(rung.name, pool.held_out, learner.held_out()))
    return write_suspects(dataset, task.labels, audit_of(pool, judges).suspects, len(pool.held_out), out)


def write_suspects(
    dataset: Dataset, labels: list[str], suspects: list[Suspect], checked: int, out: Path
) -> dict[str, int]:
    """Gives the counts of `audit --json`."""
    writer, table = writer_for(out), _table(dataset, labels, suspects)
    writer.plan(table)
    for message in write_table(writer, table.columns, [table], out):
        warn(message)
    likely_wrong = sum(suspect.is_likely for suspect in suspects)
    return {"rows": checked, "suspects": len(suspects), "likely_wrong": likely_wrong}


def _embeddings(pool: Pool, settings: ChoiceSettings, trials: Path | None) -> Matrix:
    name = settings.model
    if not isinstance(name, str) or name == AUTO:
        cpu_passes = AUDIT_PASSES if is_cpu_only() else 0
        name = choose_encoder(settings, pool.dataset, pool.rows.tolist(), cpu_passes, trials).trial.winner.address
    inform(f"Embedding {len(pool.rows):,} rows with {short(name.partition('@')[0])}")
    embedder = BaseEncoder(name, ()).load(settings.recipe.max_length)
    return embed_rows(embedder, pool.corpus, np.r_[pool.rows, pool.names])


def _table(dataset: Dataset, labels: list[str], suspects: list[Suspect]) -> Table:
    separator = separator_for(labels)

    def cell(label: Any) -> object:
        return label if isinstance(label, str) else Several(label, separator)

    text_columns = ["text", "pair"] if dataset.inputs.is_paired else ["text"]
    rows: list[list[object]] = []
    for suspect in suspects:
        row = dataset.rows[suspect.row]
        texts = [getattr(row, name) for name in text_columns]
        rows.append([*texts, cell(row.label), cell(suspect.suggested), round(suspect.doubt, 4), short(row.origin)])
    columns = [*text_columns, "label", "suggested", "doubt", "origin"]
    return Table("The audit", columns, rows, list(range(1, len(rows) + 1)), "row")
