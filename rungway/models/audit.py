"""Lists a dataset's likely label errors. Every row is judged by linear rungs that have not seen it."""

from pathlib import Path

from rungway.data.dataset import Dataset, load_dataset
from rungway.data.errors import DataError
from rungway.data.settings import DataSettings
from rungway.data.sheets import layout
from rungway.data.sheets.writing import Question, check_destination, write_sheet
from rungway.events import inform, warn
from rungway.models.base_model import resolve_model
from rungway.models.choice import HeldOut
from rungway.models.learners import Learner, linear_rungs
from rungway.models.pool import Pool
from rungway.models.serving import is_cpu_only
from rungway.models.settings import ChoiceSettings
from rungway.models.suspects import Suspect, audit_of
from rungway.models.trial import choose_encoder
from rungway.models.vector_store import VectorStore
from rungway.settings.paths import AUTO
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.task import task_for
from rungway.wording import short

OLD_SOURCE = "old_source"
AUDIT_PASSES = 30
"""An audit's one pass over the texts counts as this many, so that `auto` skips encoders that take over two minutes."""


def audit_labels(
    data: DataSettings, rung_names: list[str], settings: ChoiceSettings, out: Path, private_folder: Path | None = None
) -> dict[str, int | None]:
    """Writes the suspects to `out`, and counts them. The project keeps trials and vectors in its `private_folder`."""
    check_destination(out, data)
    rungs = linear_rungs(rung_names)
    dataset = load_dataset(data)
    for message in dataset.notes:
        warn(message)
    task = task_for(sorted({label for row in dataset.rows for label in row.labels}), dataset.multi_label, dataset.scale)
    pool = Pool.of(dataset, task, range(len(dataset.rows)), label_names=settings.label_names, hold_out_all=True)
    if not pool.folds:
        raise DataError(f"{dataset.source}: there are too few texts or labels to judge some rows by the others.")

    judges = []
    for rung in rungs:
        vectors = _embeddings(pool, settings, private_folder) if rung.has_encoder else None
        inform(f"Cross-validating {rung.name}")
        learner = Learner(rung, pool, settings.recipe, vectors)
        learner.tune()
        judges.append(HeldOut(rung.name, pool.held_out, learner.held_out()))
    found = write_suspects(dataset, data, task.labels, audit_of(pool, judges).suspects, out)
    return {"rows": len(pool.held_out), **found, "unlabelled_rows": dataset.overlay.unlabelled_rows}


def write_suspects(
    dataset: Dataset, data: DataSettings, labels: list[str], suspects: list[Suspect], out: Path
) -> dict[str, int | None]:
    """Writes them as a sheet, and counts them. The text is there as the model reads it, whatever its columns are."""
    inputs = dataset.inputs
    text_columns = ["text", "pair"] if inputs.is_paired else ["text"]
    if dataset.tables and inputs.columns == text_columns:  # the data's own columns are just these
        text_columns = []
    questions = []
    # A teacher's labels come first. They are wrong far more often, and correcting them flatters no score.
    for suspect in sorted(suspects, key=lambda suspect: not dataset.rows[suspect.row].teacher):
        row = dataset.rows[suspect.row]
        details = {"text": row.text, "pair": row.pair, "doubt": round(suspect.doubt, 4), "origin": short(row.origin)}
        questions.append(Question(row, layout.SUSPECT, suspect.suggested, details | {OLD_SOURCE: row.teacher}))
    classes = [] if dataset.scale else list(dict.fromkeys([*dataset.overlay.classes, *labels]))
    more_columns = [layout.OLD_LABEL, "doubt", "origin"]
    if dataset.teacher:
        more_columns.insert(1, OLD_SOURCE)
    if any(row.teacher for row in dataset.rows):
        warn("A model learns its teacher's mistakes, so far more labels may be wrong than it finds likely.")
    write_sheet(out, questions, dataset, data, classes, text_columns, more_columns)
    likely_wrong = None if dataset.scale else sum(suspect.is_likely for suspect in suspects)
    return {"suspects": len(suspects), "likely_wrong": likely_wrong}


def _embeddings(pool: Pool, settings: ChoiceSettings, private_folder: Path | None) -> Matrix:
    name = settings.model
    if not isinstance(name, str) or name == AUTO:
        cpu_passes = AUDIT_PASSES if is_cpu_only() else 0
        outcome = choose_encoder(settings, pool.dataset, pool.rows.tolist(), cpu_passes, private_folder)
        name = outcome.trial.winner.address
    inform(f"Embedding {len(pool.rows):,} rows with {short(name.partition('@')[0])}")
    model, _ = resolve_model(name)
    return VectorStore(private_folder, model, settings.recipe.max_length).embed(pool.corpus.texts)
