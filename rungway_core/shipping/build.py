"""Builds `runs/RUN/ship/` from the rungs that have finished. The test rows only score what has been chosen."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from intake.dataset import Dataset
from intake.inputs import Inputs
from intake.rows import Row
from leasing.events import Phase
from rungway_core.errors import ConfigError
from rungway_core.events import announce, warn
from rungway_core.runs.cells import EVIDENCE_FILE, PREDICTIONS_FILE, finished_rungs, shipped
from rungway_core.runs.run import DATA_FOLDER, Run
from rungway_core.shipping.card import ship_card
from rungway_core.shipping.choice import Candidate, candidates_of, choose, with_class_shares
from rungway_core.shipping.curve import extrapolated, learning_curve
from rungway_core.shipping.pool import Pool
from rungway_core.shipping.sources import Source, Sources
from rungway_core.shipping.suspects import find_suspects
from trainer.artifacts import predictions_table, write_json
from trainer.blend import PARTS_FOLDER
from trainer.context import whole
from trainer.data import CellRows, load_cell_rows
from trainer.inference import MODEL_FILE
from trainer.spec import ROWS_FILE, SHIP


def build_ship(run: Run) -> None:
    basis = {"rungs": finished_rungs(run), **run.config.model_dump(include={"max_latency_ms", "label_names"})}
    if not basis["rungs"] or _is_current(run, basis):
        return
    started = time.monotonic()
    training, dataset, notes = run.training, _stored_dataset(run), list[str]()
    rows, metric = load_cell_rows(run.path / DATA_FOLDER, training.cells[0]), training.experiment.metric
    train, validation, text_ids = rows.train.tolist(), rows.validation.tolist(), np.array(dataset.text_ids)
    pool = Pool.of(dataset, training.labels, train, validation, label_names=run.config.label_names)
    # The user's own validation file may repeat a text of their test file.
    refit = np.r_[rows.train, rows.validation[np.isin(text_ids[validation], text_ids[rows.test], invert=True)]]

    announce(Phase(phase="cross-validating"), SHIP)
    sources = {each.part: each for each in Sources(run, pool, refit, rows.test, notes).of(basis["rungs"])}
    candidates, limit = candidates_of(pool.corpus, list(sources)), run.config.max_latency_ms
    chosen = choose(candidates, metric, limit)
    if limit and chosen.latency_ms > limit:
        notes.append(f"No model was timed within max_latency_ms, which is {limit:g}, so the fastest is shipped.")
    if training.experiment.recipe.class_weights and not pool.corpus.objective.multi_label:
        counts = np.bincount(pool.corpus.targets[pool.rows], minlength=len(training.labels))
        chosen = with_class_shares(chosen, counts + 1, metric)

    announce(Phase(phase="drawing the learning curve"), SHIP)
    facts = {"basis": basis, "notes": notes, **_outlook(pool, candidates, sources, metric)}
    facts["candidates"] = [_described(each, metric) for each in candidates]
    announce(Phase(phase="refitting"), SHIP)
    with whole(run.outputs(SHIP)) as folder:
        parts = [sources[part] for part in chosen.parts]
        about, evidence = _write_model(folder, run, pool, rows, chosen, parts)
        evidence |= facts | {"rows": len(refit), "seconds": time.monotonic() - started}
        write_json(folder / EVIDENCE_FILE, evidence)
        (folder / "README.md").write_text(ship_card(about, evidence, parts), encoding="utf-8")
    for message in notes:
        warn(message)


def _is_current(run: Run, basis: dict[str, Any]) -> bool:
    """It is built again only if more rungs have finished, its own settings have changed, or something was amiss."""
    try:
        stored = shipped(run)
    except ConfigError:
        return False
    return stored is not None and stored["basis"] == basis and not stored["notes"]


def _stored_dataset(run: Run) -> Dataset:
    table = pq.read_table(run.path / DATA_FOLDER / ROWS_FILE).to_pydict()
    labels = [label if isinstance(label, str) else tuple(label) for label in table["label"]]
    columns = table["text"], labels, table["group"], table["origin"], table.get("pair", [None] * len(labels))
    return Dataset(run.run_id, list(map(Row, *columns)), [], Inputs((run.training.text_column,)), [])


def _outlook(pool: Pool, candidates: list[Candidate], sources: dict[Any, Source], metric: str) -> dict[str, Any]:
    """What more labels, and corrected ones, would bring. The best cross-validated blend is the judge of both."""
    judges = [each for each in candidates if len(each.rows) == len(pool.held_out)]
    judge = min(judges or candidates, key=lambda each: each.losses.mean())
    learners = [learner for part in judge.parts if (learner := sources[part].learner)]
    curve = learning_curve(learners, metric) if learners else []
    return {
        "curve": curve,
        "extrapolated": extrapolated(curve, len(pool.rows)),
        "likely_wrong": sum(each.is_likely for each in find_suspects(pool.corpus, judge.parts)),
        "checked_rows": len(judge.rows),
    }


def _described(candidate: Candidate, metric: str) -> dict[str, Any]:
    return {
        "name": candidate.name,
        "held_out_rows": len(candidate.rows),
        "held_out_score": candidate.score(metric),
        "log_loss": float(candidate.losses.mean()),
        "latency_ms": candidate.latency_ms if np.isfinite(candidate.latency_ms) else None,
    }


def _write_model(
    folder: Path, run: Run, pool: Pool, rows: CellRows, chosen: Candidate, sources: list[Source]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives its classifier.json, and what was measured of it."""
    corpus, objective, first = pool.corpus, pool.corpus.objective, sources[0].about
    (folder / PARTS_FOLDER).mkdir(parents=True)
    tested = [each.finish(folder / PARTS_FOLDER / each.folder) for each in sources]
    parts = [
        {"name": each.part.name, "folder": each.folder, "weight": weight}
        for each, weight in zip(sources, chosen.blend.weights, strict=True)
    ]
    about = {"rung": SHIP, **{key: first.get(key) for key in ("labels", "text_column", "inputs")}}
    about |= {"thresholds": None, "divisors": None, "parts": parts, "bias": chosen.blend.bias}
    about["thresholds" if objective.multi_label else "divisors"] = chosen.thresholds
    write_json(folder / MODEL_FILE, about)
    bases = {str(each.about["model"]): each.base_parameters for each in sources if each.base_parameters}
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) + 4 * sum(bases.values())

    probabilities, only_test = chosen.blend.probabilities(objective, tested), replace(rows, validation=rows.test[:0])
    pq.write_table(predictions_table(corpus, only_test, probabilities, chosen.thresholds), folder / PREDICTIONS_FILE)
    predicted = objective.decide(probabilities, chosen.thresholds)
    return about, {
        **_described(chosen, run.training.experiment.metric),
        "size_mb": size / 1e6,
        "test": objective.score(corpus.targets[rows.test], predicted, probabilities, corpus.positive),
        "regularisation": {each.part.name: each.learner.c for each in sources if each.learner},
        "label_names": max((len(each.learner.pool.names) for each in sources if each.learner), default=0),
        "commonest_label": corpus.labels[objective.indicators(corpus.targets[pool.rows]).sum(axis=0).argmax()],
        "data_sha256": run.training.data_sha256,
    }
