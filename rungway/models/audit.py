"""Lists a dataset's likely label errors. Every row is judged by linear rungs that have not seen it."""

from pathlib import Path

import numpy as np

from rungway.data.dataset import Dataset, load_dataset
from rungway.data.errors import DataError
from rungway.data.files import refuse_to_overwrite, write_table, writer_for
from rungway.data.labels import separator_for
from rungway.data.table import Several, Table
from rungway.errors import ConfigError
from rungway.events import inform, warn
from rungway.jobs.run import Run
from rungway.models.base_model import Encoder
from rungway.models.choice import Part
from rungway.models.learners import Learner
from rungway.models.pool import Pool
from rungway.models.serving import embed_rows, is_cpu_only
from rungway.models.suspects import Suspect, find_suspects
from rungway.models.trial import choose_encoder
from rungway.settings.paths import AUTO
from rungway.trainer.rungs.table import RUNGS
from rungway.wording import short

AUDIT_PASSES = 30
"""An audit embeds the texts once. Counted so, `auto` passes over an encoder that needs more than two minutes."""


def audit_labels(run: Run, out: Path) -> dict[str, int]:
    """Takes a run's configuration only: nothing is rented, and no run is saved."""
    config, writer = run.config, writer_for(out)
    refuse_to_overwrite(out, config.data.files)
    linear = [rung for rung in RUNGS.values() if rung.regulariser]
    if not (rungs := [rung for rung in linear if rung.name in config.rungs]):
        raise ConfigError(
            f"An audit needs a linear rung. Add {' or '.join(rung.name for rung in linear)} to the rungs."
        )
    dataset = load_dataset(config.data)
    for message in dataset.notes:
        warn(message)
    labels, rows = sorted({label for row in dataset.rows for label in row.labels}), range(len(dataset.rows))
    pool = Pool.of(dataset, labels, rows, label_names=config.label_names, hold_out_all=True)
    if not pool.folds:
        raise DataError(f"{dataset.source}: there are too few texts or labels to judge some rows by the others.")
    parts = []
    for rung in rungs:
        vectors = None
        if not rung.local:
            name = config.model
            if not isinstance(name, str) or name == AUTO:
                name = choose_encoder(run, dataset, list(rows), AUDIT_PASSES * is_cpu_only()).winner.address
            inform(f"Embedding {len(rows):,} rows with {short(name.partition('@')[0])}")
            embed = Encoder(name, ()).load(config.recipe.max_length)
            vectors = embed_rows(embed, pool.corpus, np.r_[pool.rows, pool.names])
        inform(f"Cross-validating {rung.name}")
        (learner := Learner(rung, pool, config.recipe, vectors)).tune()
        parts.append(Part(rung.name, pool.held_out, learner.held_out()))
    table = _table(dataset, labels, suspects := find_suspects(pool.corpus, parts))
    writer.plan(table)
    for message in write_table(writer, table.columns, [table], out):
        warn(message)
    return {
        "rows": len(pool.held_out),
        "suspects": len(suspects),
        "likely_wrong": sum(each.is_likely for each in suspects),
    }


def _table(dataset: Dataset, labels: list[str], suspects: list[Suspect]) -> Table:
    separator = separator_for(labels)
    columns, rows = ["text", *["pair"] * (dataset.inputs.pair_column is not None)], list[list[object]]()
    for each in suspects:
        row = dataset.rows[each.row]
        answers = [Several(own, separator) if dataset.multi_label else own for own in (row.label, each.suggested)]
        rows.append([*(getattr(row, name) for name in columns), *answers, round(each.doubt, 4), short(row.origin)])
    return Table(
        "The audit", [*columns, "label", "suggested", "doubt", "origin"], rows, list(range(1, len(rows) + 1)), "row"
    )
