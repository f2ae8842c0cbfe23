"""A ladder's results and its verdict: the document of `run --json`, for a run's folder or for a fit in memory."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from rungway.data.sheets.teacher_facts import TeacherFacts
from rungway.jobs.events import VerdictEntry
from rungway.jobs.run import Run
from rungway.ladder.advice import advise, as_json
from rungway.ladder.against_teacher import against_teacher, teacher_entry
from rungway.ladder.cells import cell_records, finished_rungs, predictions_by_cell, shipped
from rungway.ladder.commands import Commands, RunCommands
from rungway.ladder.recommendation import reason_for, recommend
from rungway.ladder.record import training_of
from rungway.ladder.rows import stored_columns, stored_teachers_labels
from rungway.ladder.verdict import Headline, next_entry, retrain_entry, rung_entry, ship_entry
from rungway.ledger.balance import total
from rungway.ledger.leases import NOT_STARTED
from rungway.models.encoder_facts import Trial
from rungway.models.evidence import Evidence
from rungway.models.outcomes import on_one_line
from rungway.models.predictions import Gain, Predictions, Scores, with_intervals
from rungway.models.slices import scores_on, slices_of
from rungway.trainer.runtime.model_spec import SHIP, ModelRef
from rungway.trainer.spec import Cell

BASELINE = "baseline"


@dataclass(frozen=True)
class RungResults:
    test: list[Predictions]
    """There is one for each cell that has test rows."""
    validation: list[Predictions]
    rows_seen: int
    train_seconds: float


@dataclass(frozen=True)
class RungOutlay:
    """How a rung ended, and what it took."""

    status: str
    cost_usd: float
    price_usd: float
    """This leaves out machines that never booted, which say nothing of the rung's price next time."""
    seconds: float
    reason: str | None


@dataclass(frozen=True)
class RowFacts:
    count: int
    own_test: bool
    families: Any = None
    groups: Any = None
    """These and the `families` have a value for each row, or are None if they are not known."""
    unlabelled: int = 0
    picked: int = 0


@dataclass(frozen=True)
class LadderResults:
    metric: str
    cells: list[Cell]
    rows: RowFacts
    model: ModelRef | None
    trial: Trial | None
    outlays: dict[str, RungOutlay]
    """It has every rung that was asked for."""
    rungs: dict[str, RungResults]
    """It has the rungs that finished."""
    shipped: Predictions | None
    evidence: Evidence | None
    teacher: TeacherFacts | None
    teachers_labels: dict[int, Any]
    """See `Dataset.teachers_labels`."""

    @property
    def scores_are_agreement(self) -> bool:
        return self.teacher is not None and self.teacher.scores_are_agreement

    @property
    def is_cross_validated(self) -> bool:
        return self.cells[0].is_whole and not self.rows.own_test

    def kept(self, rung: str) -> Predictions:
        """Gives the test predictions of the rung's model, or those that stand for a model of every row."""
        test = self.rungs[rung].test
        return Predictions.pooled(test) if self.is_cross_validated else test[0]


@dataclass(frozen=True)
class LadderScores:
    """Each has the scores of every finished rung."""

    validation: dict[str, Scores]
    test: dict[str, Scores]
    """These are pooled over the cells."""
    kept: dict[str, Scores]
    """These are the test scores of the models that are kept: each rung's, and any SHIP with its BASELINE."""


def summarise(run: Run, failed: str | None = None, reason: str | None = None) -> dict[str, Any]:
    """The ladder stopped at the `failed` rung, or chose to for a `reason`. Paths are relative to the run's folder."""
    training = training_of(run)
    metric = training.experiment.metric
    finished = finished_rungs(run)
    evidence = shipped(run)
    columns = stored_columns(run.path, "family", "group")
    results = LadderResults(
        metric=metric,
        cells=training.cells,
        rows=RowFacts(
            training.rows,
            training.own_test,
            columns.get("family"),
            columns.get("group"),
            training.unlabelled_rows,
            training.picked_rows,
        ),
        model=training.model,
        trial=training.trial,
        outlays=_outlays(run, finished, failed, reason),
        rungs={rung: _rung_results(run, rung) for rung in finished},
        shipped=predictions_by_cell(run, SHIP, "test", metric)[0] if evidence and finished else None,
        evidence=evidence,
        teacher=training.teacher,
        teachers_labels=stored_teachers_labels(run.path),
    )
    summary = summary_of(results, RunCommands(run))
    for rung in summary["rungs"]:
        if rung["rung"] in finished:
            rung["model_dir"] = f"{rung['rung']}/model"
    if summary["ship"]:
        summary["ship"]["model_dir"] = SHIP
    return summary | {"run_id": run.run_id, "cost_usd": float(total(run.charges())), "api_calls": run.api_calls()}


def _outlays(run: Run, finished: list[str], failed: str | None, reason: str | None) -> dict[str, RungOutlay]:
    now, leases, charges = datetime.now(UTC), run.leases(), run.charges()
    never_booted = {lease.name for lease in leases if lease.outcome in NOT_STARTED}
    useful_charges = [charge for charge in charges if charge.lease not in never_booted]
    outlays = {}
    for rung in training_of(run).experiment.rungs:
        unfinished = "failed" if rung == failed else "skipped"
        outlays[rung] = RungOutlay(
            status="completed" if rung in finished else unfinished,
            cost_usd=float(total(charges, target=rung)),
            price_usd=float(total(useful_charges, target=rung)),
            seconds=sum(lease.seconds(now) for lease in leases if lease.target == rung),
            reason=None if rung in finished else reason,
        )
    return outlays


def _rung_results(run: Run, rung: str) -> RungResults:
    metric = training_of(run).experiment.metric
    records = cell_records(run, rung).values()
    return RungResults(
        test=predictions_by_cell(run, rung, "test", metric),
        validation=predictions_by_cell(run, rung, "validation", metric),
        rows_seen=sum(record["train_rows_seen"] for record in records),
        train_seconds=sum(record["train_seconds"] for record in records),
    )


def summary_of(results: LadderResults, commands: Commands) -> dict[str, Any]:
    """Gives the document with no run, folder or cost."""
    metric, evidence = results.metric, results.evidence
    scores = _score(results)
    summary: dict[str, Any] = {
        "run_id": None,
        "metric": metric,
        "cross_validated": results.is_cross_validated,
        "agreement": results.scores_are_agreement,
        "teacher": None,
        "unlabelled_rows": results.rows.unlabelled,
        "recommended": None,
        "verdict": None,
        "entries": [],
        "ship": None,
        "baseline": None,
        "advice": None,
        "cost_usd": 0.0,
        "api_calls": 0,
        "cells": len(results.cells) - results.cells[0].is_whole,
        "model": results.model.name if results.model else None,
        "encoders": results.trial.model_dump()["encoders"] if results.trial else [],
        "rungs": [_rung(rung, results, scores) for rung in results.outlays],
    }
    if not results.rungs:
        return summary

    validation = {rung: scores.validation[rung][metric] for rung in results.rungs}
    prices = {rung: results.outlays[rung].price_usd for rung in results.rungs}
    recommended = summary["recommended"] = recommend(validation, prices)
    if evidence and results.shipped:
        best_rung = max(validation, key=lambda rung: validation[rung].value)
        summary["baseline"] = {"label": evidence["commonest_label"], **with_intervals(scores.kept[BASELINE])}
        summary["ship"] = _ship(results, results.shipped, evidence, scores.kept, best_rung)
        headline = _headline(results, results.shipped, scores.kept[SHIP])
        rungs = evidence.get("rungs", evidence["basis"]["rungs"])
        labels = len(results.shipped.task.labels)
        advice = advise(evidence, validation, headline.score, labels, own_test=results.rows.own_test)
        labelled_rows = results.rows.count - results.rows.own_test * headline.rows
        what_next = next_entry(advice, evidence, labelled_rows, results.rows.unlabelled, commands)
        summary["advice"] = as_json(advice, evidence, headline.score) | {
            "text": what_next.lines[0],
            "command": what_next.command,
        }
        entries = [ship_entry(summary, evidence, headline, commands), what_next]
    else:
        rungs = [recommended]
        headline = _headline(results, results.kept(recommended), scores.kept[recommended])
        entries = [rung_entry(recommended, reason_for(recommended, validation, metric), headline, commands)]
    if results.teacher:
        ours = results.shipped if evidence and results.shipped else results.kept(recommended)
        machines_usd = sum(outlay.cost_usd for outlay in results.outlays.values())
        summary["teacher"] = against_teacher(results.teacher, results.teachers_labels, ours, metric, machines_usd)
        entries.insert(1, teacher_entry(summary["teacher"], metric, results.scores_are_agreement, commands))
    entries.append(_retrain_entry(results, rungs, commands))
    summary["entries"] = [entry.model_dump() for entry in entries]
    summary["verdict"] = "\n".join(map(str, entries))
    return summary


def _retrain_entry(results: LadderResults, rungs: list[str], commands: Commands) -> VerdictEntry:
    outlays = [results.outlays[rung] for rung in rungs]
    seconds = sum(outlay.seconds for outlay in outlays) + (results.evidence["seconds"] if results.evidence else 0)
    return retrain_entry(rungs, seconds, sum(outlay.price_usd for outlay in outlays), commands)


def _headline(results: LadderResults, predictions: Predictions, scores: Scores) -> Headline:
    rows = np.unique(predictions.rows)
    groups = len(set(results.rows.groups[rows])) if _has_groups(results) else 0
    # With folds and no test file, each fold has other test rows, and the model that is kept only the first fold's.
    first, part = results.cells[0], ""
    if first.fold and not results.rows.own_test:
        part = f' of the group "{on_one_line(first.group)}"' if first.group else " of the first fold"
    is_most = 2 * len(rows) > results.rows.count - results.rows.picked
    unit = "random row" if results.rows.picked else "row"
    return Headline(
        metric=results.metric,
        score=scores[results.metric],
        rows=len(rows),
        is_cross_validated=results.is_cross_validated,
        has_most_rows=is_most,
        groups=groups,
        part=part,
        unit=unit,
        is_agreement=results.scores_are_agreement,
    )


def _has_groups(results: LadderResults) -> bool:
    return results.is_cross_validated and results.rows.groups is not None and results.rows.groups[0] is not None


def _score(results: LadderResults) -> LadderScores:
    kept_models = {rung: results.kept(rung) for rung in results.rungs}
    if results.shipped and results.evidence:
        kept_models[SHIP] = results.shipped
        kept_models[BASELINE] = results.shipped.always(results.evidence["commonest_label"])
    kept = {name: predictions.scores() for name, predictions in kept_models.items()}
    test = kept
    if len(results.cells) > 1 and not results.is_cross_validated:
        test = {name: Predictions.pooled(rung.test).scores() for name, rung in results.rungs.items()}
    validation = {name: Predictions.pooled(rung.validation).scores() for name, rung in results.rungs.items()}
    return LadderScores(validation, test, kept)


def _rung(rung: str, results: LadderResults, scores: LadderScores) -> dict[str, Any]:
    result_keys = ("train_rows_per_s", "model_dir", "metrics", "intervals", "model_metrics", "validation", "gain")
    entry = {"rung": rung, **asdict(results.outlays[rung]), **dict.fromkeys(result_keys)}
    if rung not in results.rungs:
        return entry
    finished = list(results.rungs)
    below = finished[: finished.index(rung)]
    return entry | {
        "train_rows_per_s": results.rungs[rung].rows_seen / results.rungs[rung].train_seconds,
        **with_intervals(scores.test[rung]),
        "model_metrics": _values(scores.kept[rung]),
        "validation": _values(scores.validation[rung]),
        "gain": _gain(scores.test, rung, below[-1], results.metric) if below else None,
    }


def _ship(
    results: LadderResults, predictions: Predictions, evidence: Evidence, kept: dict[str, Scores], best_rung: str
) -> dict[str, Any]:
    metric = results.metric
    over_the_rung = kept[SHIP][metric] - kept[best_rung][metric]
    if results.is_cross_validated:  # the two may have held out different rows
        of_the_rung = results.kept(best_rung)
        over_the_rung = predictions.on_rows(of_the_rung.rows).against(of_the_rung.on_rows(predictions.rows), metric)
    return {
        "name": evidence["name"],
        "latency_ms": evidence["latency_ms"],
        "seconds": evidence["seconds"],
        "notes": evidence["notes"],
        "rule": evidence["rule"],
        "offered_rules": evidence.get("offered", []),
        "size_mb": evidence["size_mb"] + evidence["neighbours_mb"],
        "model_dir": None,
        **with_intervals(kept[SHIP]),
        "calibration_error": evidence["test"]["calibration_error"],
        "score_intervals": evidence.get("score_intervals"),
        "long_texts": evidence.get("long_texts"),
        "test_rows": evidence["test"]["rows"],
        "gain": _gain_over(best_rung, over_the_rung),
        "over_baseline": _gain(kept, SHIP, BASELINE, metric),
        "groups": _groups(results, predictions, evidence),
        "without_near_copies": _without_near_copies(results.rows, predictions),
        "earlier": evidence.get("earlier"),
    }


def _groups(results: LadderResults, predictions: Predictions, evidence: Evidence) -> list[Any]:
    """The groups' names stay out of the model's own folder, which gets passed on."""
    if not _has_groups(results):
        return []
    within_a_group = predictions.in_clusters(results.rows.families, is_a_sample=False)
    positive = evidence["asked"].get("positive", evidence["test"]["positive_label"])
    return slices_of(within_a_group, results.rows.groups[predictions.rows], positive)


def _without_near_copies(rows: RowFacts, predictions: Predictions) -> dict[str, Any] | None:
    """Gives None if no test row is a copy or a near copy of another row. Only the user's own test rows can be."""
    if not rows.own_test or rows.families is None:
        return None
    is_a_copy = np.isin(rows.families[predictions.rows], np.delete(rows.families, predictions.rows))
    return scores_on(predictions.at(~is_a_copy)) if is_a_copy.any() else None


def _gain(scores: dict[str, Scores], model: str, over: str, metric: str) -> dict[str, Any]:
    return _gain_over(over, scores[model][metric] - scores[over][metric])


def _gain_over(over: str, gain: Gain) -> dict[str, Any]:
    return {"over": over, "value": gain.value, "interval": gain.interval}


def _values(scores: Scores) -> dict[str, float]:
    return {metric: score.value for metric, score in scores.items()}
