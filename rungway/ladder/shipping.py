"""Builds `runs/RUN/ship/` from the rungs that have finished. The test rows only score what has been chosen."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from rungway.disk import explaining_failed_writes
from rungway.errors import ConfigError
from rungway.events import Phase, announce, warn
from rungway.jobs.run import Run
from rungway.ladder.cells import HELD_OUT_FILE, finished_rungs, shipped
from rungway.ladder.rows import rows_of_model, stored_rows, unknown_for_choosing
from rungway.models.choice import Candidate, candidates_of, choose, with_class_shares
from rungway.models.curve import extrapolated, learning_curve
from rungway.models.deciding import Deciding, learnt_rows
from rungway.models.pool import Pool
from rungway.models.rules import rule_of
from rungway.models.seen import UNKEYED_FILE, write_seen
from rungway.models.sources import Source, Sources
from rungway.models.suspects import find_suspects
from rungway.settings.experiment import Rule
from rungway.trainer.blend import PARTS_FOLDER
from rungway.trainer.decision import NEIGHBOURS_FILE
from rungway.trainer.errors import SetupError
from rungway.trainer.inference import SavedModel
from rungway.trainer.replacing import recover, whole
from rungway.trainer.spec import SHIP
from rungway.trainer.versions import NewerVersionError


def build_ship(run: Run, *, only_the_rule: bool = False) -> None:
    """With `only_the_rule`, a model that is shipped stays, and a rule that cannot be promised is refused."""
    basis = {"rungs": finished_rungs(run), **run.config.model_dump(include={"max_latency_ms", "label_names"})}
    if not basis["rungs"]:
        return
    recover(run.outputs(SHIP).resolve())
    rule, stored = rule_of(run), _stored_evidence(run)
    is_stale = stored is None or (not only_the_rule and _is_outdated(run, stored, basis))
    if stored and is_stale and not all((run.outputs(rung) / "model").exists() for rung in basis["rungs"]):
        SavedModel.open(run.outputs(SHIP)).check()
        warn("The rungs' own models have been pruned, so the shipped model stays as it is.")
    elif stored is None or is_stale:
        _build(run, basis, rule, only_the_rule)
    elif only_the_rule or stored["asked"] != rule.rule():
        _change_rule(run, stored, rule, only_the_rule)


def _is_outdated(run: Run, evidence: dict[str, Any], basis: dict[str, Any]) -> bool:
    """A model is built again if more rungs have finished, its own settings have changed, or something is amiss."""
    try:
        saved = SavedModel.open(run.outputs(SHIP))
        saved.check()
    except NewerVersionError:
        raise
    except SetupError:
        return True
    gives_rows_away = saved.holds_single_rows or (saved.folder / UNKEYED_FILE).exists()
    return evidence["basis"] != basis or bool(evidence["notes"]) or gives_rows_away


def _change_rule(run: Run, evidence: dict[str, Any], rule: Rule, only_if_promised: bool) -> None:
    saved = SavedModel.open(run.outputs(SHIP))
    saved.check()
    with _new_model(run) as folder:
        shutil.copytree(saved.folder, folder, ignore=shutil.ignore_patterns(NEIGHBOURS_FILE, UNKEYED_FILE))
        if (saved.folder / UNKEYED_FILE).exists() and (rows := rows_of_model(saved.folder)):
            write_seen(folder, rows.seen)
        deciding = Deciding(run, SavedModel(folder, saved.about), *stored_rows(run.path, run.training), evidence)
        deciding.apply(rule, only_if_promised=only_if_promised)


@contextmanager
def _new_model(run: Run) -> Iterator[Path]:
    with explaining_failed_writes(run.outputs(SHIP)), whole(run.outputs(SHIP)) as folder:
        yield folder


def _build(run: Run, basis: dict[str, Any], rule: Rule, only_if_promised: bool) -> None:
    started, training, notes = time.monotonic(), run.training, list[str]()
    (dataset, rows), metric = stored_rows(run.path, training), training.experiment.metric
    train, validation, refit = rows.train.tolist(), rows.validation.tolist(), learnt_rows(dataset, rows)
    pool = Pool.of(dataset, training.labels, train, validation, label_names=run.config.label_names)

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
    with _new_model(run) as folder:
        parts = [sources[part] for part in chosen.parts]
        about, evidence = _write_model(folder, run, pool, chosen, parts)
        evidence |= facts | {"rows": len(refit), "seconds": time.monotonic() - started}
        Deciding(run, SavedModel(folder, about), dataset, rows, evidence).apply(rule, only_if_promised=only_if_promised)
    for message in notes:
        warn(message)


def _stored_evidence(run: Run) -> dict[str, Any] | None:
    try:
        return shipped(run) if (run.outputs(SHIP) / HELD_OUT_FILE).exists() else None
    except ConfigError:
        return None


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
    folder: Path, run: Run, pool: Pool, chosen: Candidate, sources: list[Source]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives its classifier.json as it is without a rule, and what was measured of it."""
    corpus, objective, first = pool.corpus, pool.corpus.objective, sources[0].about
    (folder / PARTS_FOLDER).mkdir(parents=True)
    tested = [each.finish(folder / PARTS_FOLDER / each.folder) for each in sources]
    parts = [
        {"name": each.part.name, "folder": each.folder, "weight": weight, "auto_class": each.about["auto_class"]}
        for each, weight in zip(sources, chosen.blend.weights, strict=True)
    ]
    about = {"rung": SHIP, **{key: first.get(key) for key in ("labels", "inputs")}}
    about |= {"thresholds": None, "divisors": None, "parts": parts, "bias": chosen.blend.bias}
    about["thresholds" if objective.multi_label else "divisors"] = chosen.thresholds
    write_seen(folder, [*(pool.dataset.rows[row] for row in pool.rows), *unknown_for_choosing(pool.dataset)])
    bases = {str(each.about["model"]): each.base_parameters for each in sources if each.base_parameters}
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) + 4 * sum(bases.values())

    held_out = {"rows": chosen.rows, "probabilities": chosen.probabilities()}
    held_out["test"] = chosen.blend.probabilities(objective, tested)
    save_file({name: np.ascontiguousarray(each) for name, each in held_out.items()}, folder / HELD_OUT_FILE)
    return about, {
        **_described(chosen, run.training.experiment.metric),
        "size_mb": size / 1e6,
        "regularisation": {each.part.name: each.learner.c for each in sources if each.learner},
        "label_names": max((len(each.learner.pool.names) for each in sources if each.learner), default=0),
        "commonest_label": corpus.labels[objective.indicators(corpus.targets[pool.rows]).sum(axis=0).argmax()],
        "data_sha256": run.training.data_sha256,
    }
