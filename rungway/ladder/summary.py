"""A ladder's results and its verdict: the document of `run --json`, for a run's folder or for a fit in memory."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from rungway.jobs.run import Run
from rungway.ladder.advice import advise
from rungway.ladder.cells import cell_records, finished_rungs, predictions_by_cell, shipped
from rungway.ladder.hints import Hints, InMemoryHints, RunHints
from rungway.ladder.recommendation import reason_for, recommend
from rungway.ladder.record import training_of
from rungway.ledger.balance import total
from rungway.ledger.leases import NOT_STARTED
from rungway.models.encoder_facts import Trial
from rungway.models.evidence import Evidence
from rungway.models.outcomes import bounds_in_words, is_contradicted, on_one_line
from rungway.models.predictions import FEW_ROWS, Predictions, Scores, with_intervals
from rungway.trainer.runtime.model_spec import SHIP, ModelRef
from rungway.trainer.spec import Cell
from rungway.wording import METRIC_NAMES, percent, span

if TYPE_CHECKING:
    from rungway.trainer.task import Task

BASELINE = "baseline"


@dataclass(frozen=True)
class RungResults:
    test: list[Predictions]
    """There is one for each cell. The first cell's model is the one that is kept."""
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
class LadderResults:
    metric: str
    cells: list[Cell]
    model: ModelRef | None
    trial: Trial | None
    outlays: dict[str, RungOutlay]
    """It has every rung that was asked for."""
    rungs: dict[str, RungResults]
    """It has the rungs that finished."""
    shipped: Predictions | None
    evidence: Evidence | None


@dataclass(frozen=True)
class LadderScores:
    """Each has the scores of every finished rung. With a shipped model, the test scores also have BASELINE."""

    validation: dict[str, Scores]
    test: dict[str, Scores]
    """These are pooled over the cells."""
    kept: dict[str, Scores]
    """These are the test scores of the models that are kept: each rung's first cell, and SHIP."""


def summarise(run: Run, failed: str | None = None, reason: str | None = None) -> dict[str, Any]:
    """The ladder stopped at the `failed` rung, or chose to for a `reason`. Paths are relative to the run's folder."""
    training = training_of(run)
    metric = training.experiment.metric
    finished = finished_rungs(run)
    evidence = shipped(run)
    results = LadderResults(
        metric=metric,
        cells=training.cells,
        model=training.model,
        trial=training.trial,
        outlays=_outlays(run, finished, failed, reason),
        rungs={rung: _rung_results(run, rung) for rung in finished},
        shipped=predictions_by_cell(run, SHIP, "test", metric)[0] if evidence and finished else None,
        evidence=evidence,
    )
    summary = _summary(results, RunHints(run.run_id))
    for rung in summary["rungs"]:
        if rung["rung"] in finished:
            rung["model_dir"] = f"{rung['rung']}/model"
    if summary["ship"]:
        summary["ship"]["model_dir"] = SHIP
    return summary | {"run_id": run.run_id, "cost_usd": float(total(run.charges()))}


def summarise_in_memory(
    task: "Task",
    metric: str,
    cells: list[Cell],
    rungs: dict[str, RungResults],
    shipped: Predictions,
    evidence: Evidence,
    model: ModelRef | None,
    trial: Trial | None,
) -> dict[str, Any]:
    """Gives the keys of a run's document, with no run, report or folder, and with no cost."""
    outlays = {
        rung: RungOutlay("completed", cost_usd=0.0, price_usd=0.0, seconds=results.train_seconds, reason=None)
        for rung, results in rungs.items()
    }
    results = LadderResults(metric, cells, model, trial, outlays, rungs, shipped, evidence)
    return _summary(results, InMemoryHints()) | {"report": None}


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


def _summary(results: LadderResults, hints: Hints) -> dict[str, Any]:
    metric, evidence = results.metric, results.evidence
    scores = _score(results)
    summary: dict[str, Any] = {
        "run_id": None,
        "metric": metric,
        "recommended": None,
        "verdict": None,
        "ship": None,
        "baseline": None,
        "advice": None,
        "cost_usd": 0.0,
        "cells": len(results.cells),
        "model": results.model.name if results.model else None,
        "encoders": results.trial.model_dump()["encoders"] if results.trial else [],
        "rungs": [_rung(rung, results, scores) for rung in results.outlays],
    }
    if not results.rungs:
        return summary

    validation = {rung: scores.validation[rung][metric] for rung in results.rungs}
    prices = {rung: results.outlays[rung].price_usd for rung in results.rungs}
    recommended = recommend(validation, prices)
    why = reason_for(recommended, validation, metric)
    summary["recommended"] = recommended
    compared_on = validation[recommended].rows if len(validation) > 1 else None
    if evidence:
        best_rung = max(validation, key=lambda rung: validation[rung].value)
        shipped_score, rung_score = scores.kept[SHIP][metric], scores.test[recommended][metric]
        summary["baseline"] = {"label": evidence["commonest_label"], **with_intervals(scores.kept[BASELINE])}
        summary["ship"] = _ship(evidence, scores.kept, best_rung, metric)
        summary["advice"] = advise(evidence, validation, metric, shipped_score, hints)
        # With folds and no test file, each fold has other test rows, and the shipped model only the first fold's.
        first_cell = results.cells[0]
        fold = first_cell if first_cell.fold and rung_score.rows != shipped_score.rows else None
        lead = rung_score.value - scores.test[BASELINE][metric].value
        on_average = f", over its {len(results.cells)} cells" if len(results.cells) > 1 else ""
        paragraphs = [
            _what_to_ship(summary["ship"], evidence, metric, fold, hints),
            rule_in_words(evidence["rule"], hints.abstain_more) if evidence["rule"] else None,
            f"Use {recommended} next time: {why} On test it is {_above(lead)} that baseline{on_average}.",
            summary["advice"]["text"],
            _thin_evidence(compared_on, shipped_score.rows, hints),
        ]
    else:
        paragraphs = [f"Use {recommended}: {why}", _thin_evidence(compared_on, None, hints)]
    summary["verdict"] = "\n".join(paragraph for paragraph in paragraphs if paragraph)
    return summary


def _score(results: LadderResults) -> LadderScores:
    def on_test(models: dict[str, Predictions]) -> dict[str, Scores]:
        if models and results.evidence:
            any_model = next(iter(models.values()))
            models = models | {BASELINE: any_model.always(results.evidence["commonest_label"])}
        return {name: predictions.scores() for name, predictions in models.items()}

    kept_models = {name: rung.test[0] for name, rung in results.rungs.items()}
    if results.shipped:
        kept_models[SHIP] = results.shipped
    kept = on_test(kept_models)
    test = kept
    if len(results.cells) > 1:
        test = on_test({name: Predictions.pooled(rung.test) for name, rung in results.rungs.items()})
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


def _ship(evidence: Evidence, kept: dict[str, Scores], best_rung: str, metric: str) -> dict[str, Any]:
    return {
        "name": evidence["name"],
        "latency_ms": evidence["latency_ms"],
        "seconds": evidence["seconds"],
        "notes": evidence["notes"],
        "rule": evidence["rule"],
        "size_mb": evidence["size_mb"] + evidence["neighbours_mb"],
        "model_dir": None,
        **with_intervals(kept[SHIP]),
        "calibration_error": evidence["test"]["calibration_error"],
        "test_rows": evidence["test"]["rows"],
        "gain": _gain(kept, SHIP, best_rung, metric),
        "over_baseline": _gain(kept, SHIP, BASELINE, metric),
    }


def _gain(scores: dict[str, Scores], model: str, over: str, metric: str) -> dict[str, Any]:
    gain = scores[model][metric] - scores[over][metric]
    return {"over": over, "value": gain.value, "interval": gain.interval}


def _values(scores: Scores) -> dict[str, float]:
    return {metric: score.value for metric, score in scores.items()}


def _what_to_ship(ship: dict[str, Any], evidence: Evidence, metric: str, fold: Cell | None, hints: Hints) -> str:
    score = f"{ship['metrics'][metric]:.3f} {METRIC_NAMES[metric]} ({span(ship['intervals'][metric], ' to ')})"
    rows = f"{ship['test_rows']:,} test rows"
    if fold and fold.group:
        rows += f' of the group "{on_one_line(fold.group)}", which it never saw'
    elif fold:
        rows += " of the first fold"

    lead = ship["over_baseline"]
    against_baseline = f'{_above(lead["value"])} always answering "{on_one_line(evidence["commonest_label"])}"'
    lowest_lead, _ = lead["interval"]
    if lowest_lead <= 0 < lead["value"]:
        against_baseline += ", which could be chance"

    state = "refitted and calibrated" if evidence["regularisation"] else "calibrated"
    folder = hints.where_the_model_is()
    if folder:
        state = f"in {folder}, {state}"
    takes = f"{_rounded(ship['size_mb'])} MB"
    if ship["latency_ms"] is not None:
        takes += f" and {_rounded(ship['latency_ms'])} ms a text on this machine"
    return (
        f"Ship {ship['name']}: it scores {score} on {rows}. That is {against_baseline}. "
        f"It is {state}, and takes {takes}."
    )


def rule_in_words(rule: dict[str, Any], abstain_more: Callable[[float], str] = RunHints.abstain_more) -> str:
    sentences = [f"On the test rows it {rule['text']}."]
    if rule["shortfall"]:
        sentences.append(rule["shortfall"])
    elif bounds := bounds_in_words(rule):
        unknown = rule["held_out_unknown"]
        rows = rule["held_out_rows"] + (unknown or 0)
        mixed = "" if unknown is None else f", of which {percent(unknown / rows)} have no class"
        sentences.append(f"{rows:,} held-out rows vouch for {bounds} on texts like them{mixed}.")
        if is_contradicted(rule):
            sentences.append("The test rows do not bear that out, so they may be of another kind.")
    elif rule["metrics"].get("unknown_turned_away", 1) < 0.5:
        sentences.append(f"To turn away more, {abstain_more(rule['max_abstain'])}.")
    return " ".join(sentences)


def _thin_evidence(validation_rows: int | None, test_rows: int | None, hints: Hints) -> str | None:
    few = []
    remedy = "More rows would sharpen it"
    if validation_rows and validation_rows < FEW_ROWS:
        few.append(f"{validation_rows} validation rows compare the rungs")
        remedy += f", and for the rungs so would {hints.use_folds()}"
    if test_rows and test_rows < FEW_ROWS:
        few.append(f"{test_rows} test rows score the model")
    return f"The evidence is thin: only {' and '.join(few)}. {remedy}." if few else None


def _above(lead: float) -> str:
    return f"{lead:.3f} above" if lead > 0 else "no better than"


def _rounded(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 10 else f"{amount:.2g}"
