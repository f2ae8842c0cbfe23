"""The run that a new one extends."""

from pathlib import Path

import pyarrow.parquet as pq

from rungway.data.keys import text_key
from rungway.data.splits import EarlierRun, Split
from rungway.errors import ConfigError
from rungway.jobs.run import DATA_FOLDER, Run, home_of
from rungway.ladder.record import training_if_any, training_of
from rungway.trainer.data import load_cell_rows
from rungway.trainer.spec import ROWS_FILE


def earlier_run(project: Path, given: str | None) -> EarlierRun | None:
    if given is None:
        return None
    run = Run.open(*home_of(project, given))  # it is only read, so it may be in another project
    training = training_if_any(run)
    if training is None:
        raise ConfigError(f"Run {run.run_id} trained on no labelled text, so there is nothing to extend.")
    try:
        rows = pq.read_table(run.path / DATA_FOLDER / ROWS_FILE).to_pydict()
        splits = stored_splits(run)
    except (OSError, ValueError) as error:
        raise ConfigError(f"The rows of run {run.run_id} cannot be read, so it cannot be extended ({error}).") from None
    pairs = rows.get("pair", [None] * len(rows["text"]))
    keys = [text_key(text, pair) for text, pair in zip(rows["text"], pairs, strict=True)]
    return EarlierRun(run.run_id, keys, splits, training.inputs)


def stored_splits(run: Run) -> list[Split]:
    splits = []
    for cell in training_of(run).cells:
        rows = load_cell_rows(run.path / DATA_FOLDER, cell)
        train, validation, test = rows.train.tolist(), rows.validation.tolist(), rows.test.tolist()
        splits.append(Split(cell.seed, cell.fold, cell.group, train, validation, test, cell.is_whole))
    return splits
