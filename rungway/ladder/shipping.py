"""Builds `runs/RUN/ship/` from the rungs that have finished. What to ship is decided in `rungway.models`."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
from safetensors import SafetensorError

from rungway.data.sheets.writing import check_destination
from rungway.disk import explaining_failed_writes
from rungway.errors import ConfigError
from rungway.events import warn
from rungway.jobs.run import Run
from rungway.ladder.against_earlier import against_earlier
from rungway.ladder.cells import cell_records, finished_rungs, shipped
from rungway.ladder.record import training_of
from rungway.ladder.rows import rows_of_model, stored_rows
from rungway.models.audit import write_suspects
from rungway.models.distances import Distances
from rungway.models.drift.profile import PROFILE_FILE
from rungway.models.drift.profiling import profile_of
from rungway.models.evidence import HELD_OUT_FILE, SUSPECTS_FILE, Basis, BeforeTheRule, Evidence
from rungway.models.rows import SplitRows, cells_to_ship_by, fingerprints
from rungway.models.rules import checked_rule
from rungway.models.ruling import Ruled, Ruling
from rungway.models.seen import UNKEYED_FILE, write_seen
from rungway.models.selection import Chosen, Probabilities, select
from rungway.models.shipped import write_chosen, write_ruled
from rungway.models.sources import TrainedRung
from rungway.models.suspects import load_suspects, save_suspects
from rungway.settings.experiment import Rule
from rungway.trainer.artifacts import probabilities_in
from rungway.trainer.errors import SetupError
from rungway.trainer.inference import SavedModel
from rungway.trainer.model_files import FOR_READERS
from rungway.trainer.probing import Embeddings
from rungway.trainer.replacing import recover, whole
from rungway.trainer.rungs.table import PROBE, RUNGS
from rungway.trainer.runtime.model_spec import SHIP
from rungway.trainer.runtime.neighbours import NEIGHBOURS_FILE
from rungway.trainer.runtime.outputs import Matrix
from rungway.trainer.spec import EMBEDDINGS_FILE, TUNED_FILE
from rungway.trainer.versions import NewerVersionError


def rule_of(run: Run) -> Rule:
    """Refuses a rule that makes no sense for the run."""
    asked = Rule(**run.config.rule())
    training = training_of(run)
    rule = checked_rule(asked, training.task, training.experiment.data.unknown_label, training.experiment.long_texts)
    if asked.rule() and not run.config.ship:
        raise ConfigError("A decision rule is for the shipped model, and `ship` is false. Turn that on.")
    return rule


def build_ship(run: Run, *, only_the_rule: bool = False) -> None:
    """With `only_the_rule`, a model that is shipped stays, and a rule that cannot be promised is refused."""
    config = run.config
    basis = Basis(rungs=finished_rungs(run), max_latency_ms=config.max_latency_ms, label_names=config.label_names)
    if not basis["rungs"]:
        return
    recover(run.outputs(SHIP).resolve())
    rule = rule_of(run)
    stored = _stored_evidence(run)
    if stored is None:
        _build(run, basis, rule, only_if_promised=only_the_rule)
    elif only_the_rule:
        _change_rule(run, stored, rule, only_if_promised=True)
    elif not _is_outdated(run, stored, basis):
        if stored["asked"] != rule.rule():
            _change_rule(run, stored, rule, only_if_promised=False)
    elif all((run.outputs(rung) / "model").exists() for rung in basis["rungs"]):
        _build(run, basis, rule, only_if_promised=False)
    else:
        SavedModel.open(run.outputs(SHIP)).check()
        warn("The rungs' own models have been pruned, so the shipped model stays as it is.")


def write_suspects_of(run: Run, out: Path) -> dict[str, int | None]:
    """Writes the rows that the run's verdict counted, as `rungway audit` writes them."""
    path = run.outputs(SHIP) / SUSPECTS_FILE
    evidence = shipped(run)
    if evidence is None or not path.exists():
        raise ConfigError(f"Run {run.run_id} has no shipped model with a list of suspects. Give `audit` its data.")
    training = training_of(run)
    data = training.experiment.data
    check_destination(out, data)
    try:
        dataset, suspects = stored_rows(run.path, training).dataset, load_suspects(path)
    except (OSError, ValueError) as error:
        raise ConfigError(f"The rows of run {run.run_id} cannot be read ({error}). Give `audit` its data.") from None
    dataset.inputs = training.inputs
    found = write_suspects(dataset, data, training.labels, suspects, out)
    return {"rows": evidence["checked_rows"], **found, "unlabelled_rows": training.unlabelled_rows}


def _stored_evidence(run: Run) -> Evidence | None:
    try:
        return shipped(run) if (run.outputs(SHIP) / HELD_OUT_FILE).exists() else None
    except ConfigError:
        return None


def _is_outdated(run: Run, evidence: Evidence, basis: Basis) -> bool:
    """A model is built again if more rungs have finished, its own settings have changed, or something is amiss."""
    try:
        saved = SavedModel.open(run.outputs(SHIP))
        saved.check()
    except NewerVersionError:
        raise
    except SetupError:
        return True
    gives_rows_away = saved.holds_single_rows or (saved.folder / UNKEYED_FILE).exists()
    lacks_a_profile = not (saved.folder / PROFILE_FILE).exists()
    return evidence["basis"] != basis or bool(evidence["notes"]) or gives_rows_away or lacks_a_profile


def _build(run: Run, basis: Basis, rule: Rule, *, only_if_promised: bool) -> None:
    started = time.monotonic()
    training = training_of(run)
    rows = stored_rows(run.path, training)
    rungs, notes = _trained_rungs(run, basis["rungs"])
    selection = select(rows, rungs, run.config, training.trial.second if training.trial else None, run.books.private())
    chosen, outlook = selection.chosen, selection.outlook()
    notes += selection.evidence["notes"]
    ruling = _ruling(run, chosen, rows, selection.evidence["latency_ms"])
    ruled = _ruled(ruling, rule, only_if_promised)
    profile = profile_of(chosen, rows, ruling.distances)
    earlier = against_earlier(run, ruling)
    with _new_model(run) as folder:
        write_chosen(folder, chosen, profile)
        write_seen(folder, fingerprints(rows.of_a_model(is_shipped=True).seen))
        own_bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        own_bytes -= (folder / HELD_OUT_FILE).stat().st_size
        save_suspects(folder / SUSPECTS_FILE, selection.audit.suspects)
        evidence: BeforeTheRule = {
            **selection.evidence,
            **outlook,
            "basis": basis,
            "notes": notes,
            "earlier": earlier,
            "size_mb": (own_bytes + 4 * selection.base_parameters) / 1e6,
            "data_sha256": training.data_sha256,
            "seconds": time.monotonic() - started,
        }
        write_ruled(folder, chosen, ruled, evidence)
    for message in notes:
        warn(message)


def _change_rule(run: Run, evidence: Evidence, rule: Rule, *, only_if_promised: bool) -> None:
    saved = SavedModel.open(run.outputs(SHIP))
    saved.check()
    parts = {name: part.as_part() for name, part in saved.parts.items()}
    chosen = Chosen(saved.spec, parts, Probabilities.load(saved.folder))
    rows = stored_rows(run.path, training_of(run))
    ruled = _ruled(_ruling(run, chosen, rows, evidence["latency_ms"]), rule, only_if_promised)
    with _new_model(run) as folder:
        leave_out = shutil.ignore_patterns(NEIGHBOURS_FILE, UNKEYED_FILE, *FOR_READERS)
        shutil.copytree(saved.folder, folder, ignore=leave_out)
        if (saved.folder / UNKEYED_FILE).exists():
            model_rows = rows_of_model(saved.folder)
            if model_rows:
                write_seen(folder, fingerprints(model_rows.seen))
        write_ruled(folder, chosen, ruled, evidence)


def _ruling(run: Run, chosen: Chosen, rows: SplitRows, latency_ms: float | None) -> Ruling:
    def probe_embeddings() -> Matrix | None:
        path = run.outputs(PROBE.name) / EMBEDDINGS_FILE
        return Embeddings.load(path).vectors if path.exists() else None

    distances = Distances(rows, chosen.parts, probe_embeddings, latency_ms, run.config.auto_minutes)
    return Ruling(chosen, rows, distances, training_of(run).windowing)


def _ruled(ruling: Ruling, rule: Rule, only_if_promised: bool) -> Ruled:
    ruled = ruling.apply(rule)
    if ruled.shortfall and only_if_promised:
        raise ConfigError(f"{ruled.shortfall} The model is unchanged.")
    return replace(ruled, predictions=ruling.with_moving_words(ruled.predictions))


def _trained_rungs(run: Run, names: list[str]) -> tuple[list[TrainedRung], list[str]]:
    """A rung whose files are lost or damaged is left out with a note, unless no other is left."""
    rungs, notes = [], []
    for name in names:
        try:
            rungs.append(_trained_rung(run, name))
        except (SetupError, OSError, SafetensorError) as error:
            if name == names[-1] and not rungs:
                raise
            notes.append(f"{name} was no candidate for shipping: {error}")
    return rungs, notes


def _trained_rung(run: Run, name: str) -> TrainedRung:
    rung = RUNGS[name]
    outputs = run.outputs(name)
    size = training_of(run).size
    saved = SavedModel.open(outputs)
    is_wholly_refitted = rung.regulariser and not rung.has_encoder
    if not is_wholly_refitted:
        saved.check()  # a damaged file would otherwise be shipped with a checksum that matches it
    records = list(cell_records(run, name).items())[: len(cells_to_ship_by(training_of(run).cells))]
    tables = [pq.read_table(folder / record["predictions"]) for folder, record in records]
    frozen = Embeddings.load(outputs / EMBEDDINGS_FILE) if rung.only_embeds else None
    return TrainedRung(
        model=saved.as_part(),
        probabilities=[probabilities_in(table, saved.labels) for table in tables],
        embeddings=frozen.vectors if frozen else _tuned_vectors(outputs),
        base_parameters=size.parameters if size else 0,
        passages=frozen.passages if frozen else None,
    )


def _tuned_vectors(outputs: Path) -> Matrix | None:
    """Without them, a fine-tuned rung is a candidate with the head that it was trained with."""
    try:
        return Embeddings.load(outputs / TUNED_FILE).vectors
    except (OSError, SafetensorError):
        return None


@contextmanager
def _new_model(run: Run) -> Iterator[Path]:
    with explaining_failed_writes(run.outputs(SHIP)), whole(run.outputs(SHIP)) as folder:
        yield folder
