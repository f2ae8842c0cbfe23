"""A ladder's results and its verdict, worked out from the run's folder and the books alone."""

from datetime import UTC, datetime
from typing import Any

from rungway.jobs.run import Run
from rungway.ladder.advice import advise
from rungway.ladder.cells import cell_records, finished_rungs, shipped
from rungway.ladder.recommendation import reason_for, recommend
from rungway.ladder.scores import BASELINE, scores_of
from rungway.ledger.balance import total
from rungway.ledger.leases import NOT_STARTED
from rungway.models.evidence import Evidence
from rungway.models.intervals import Score
from rungway.models.outcomes import bounds_in_words, is_contradicted
from rungway.trainer.runtime.model_spec import SHIP
from rungway.wording import METRIC_NAMES, percent, span

FEW_ROWS = 200
Scores = dict[str, Score]
"""By metric."""


def summarise(run: Run, failed: str | None = None, reason: str | None = None) -> dict[str, Any]:
    """The ladder stopped at the `failed` rung, or chose to for a `reason`. Paths are relative to the run's folder."""
    done, evidence, metric = finished_rungs(run), shipped(run), run.training.experiment.metric
    commonest, pooled = evidence["commonest_label"] if evidence else None, len(run.training.cells) > 1
    kept = scores_of(run, [*done, SHIP] if evidence else done, "test", cells=1, always=commonest)
    test, validation = scores_of(run, done, "test", always=commonest) if pooled else kept, scores_of(run, done)
    rungs = _spending(run, done, failed, reason)
    for below, rung in zip([None, *done], done, strict=False):
        records = cell_records(run, rung).values()
        seen, seconds = (sum(record[key] for record in records) for key in ("train_rows_seen", "train_seconds"))
        rungs[rung] |= {
            "train_rows_per_s": seen / seconds,
            "model_dir": f"{rung}/model",
            **_with_intervals(test[rung]),
            "model_metrics": _values(kept[rung]),
            "validation": _values(validation[rung]),
            "gain": below and _gain(test, rung, below, metric),
        }
    summary: dict[str, Any] = {
        "run_id": run.run_id,
        "metric": metric,
        **dict.fromkeys(("recommended", "verdict", "ship", "baseline", "advice")),
        "cost_usd": float(total(run.charges())),
        "cells": len(run.training.cells),
        "model": run.training.model and run.training.model.name,
        "encoders": run.training.trial.model_dump()["encoders"] if run.training.trial else [],
        "rungs": list(rungs.values()),
    }
    if not done:
        return summary

    scores = {rung: validation[rung][metric] for rung in done}
    summary["recommended"] = enough = recommend(scores, {rung: rungs[rung]["price_usd"] for rung in done})
    lines = [f"Use {enough}{' next time' * bool(evidence)}: {reason_for(enough, scores, metric)}"]
    if evidence:
        best = max(done, key=lambda rung: scores[rung].value)
        summary["baseline"] = {"label": commonest, **_with_intervals(kept[BASELINE])}
        summary["ship"] = _ship(evidence, kept, best, metric)
        summary["advice"] = advise(evidence, scores, metric, kept[SHIP][metric], run.run_id)
        rung_lead = (test[enough][metric] - test[BASELINE][metric]).value
        on_average = f", over its {summary['cells']} cells" * pooled
        lines[0] += f" On test it is {_above(rung_lead)} that baseline{on_average}."
        has_own_test = test[enough][metric].rows == kept[SHIP][metric].rows  # or each fold has other test rows
        lines = [
            _what_to_ship(run, summary, has_own_test, bool(evidence["regularisation"])),
            *([rule_in_words(evidence["rule"])] if evidence["rule"] else []),
            *lines,
            summary["advice"]["text"],
        ]
    thin = _thin_evidence(scores[enough].rows if done[1:] else None, kept[done[0]][metric].rows if evidence else None)
    return summary | {"verdict": "\n".join([*lines, *thin])}


def _spending(run: Run, done: list[str], failed: str | None, reason: str | None) -> dict[str, dict[str, Any]]:
    """A machine that never booted is part of what a rung cost, and says nothing of its price next time."""
    now, leases, charges = datetime.now(UTC), run.leases(), run.charges()
    duds = {lease.name for lease in leases if lease.outcome in NOT_STARTED}
    unknown = ("train_rows_per_s", "model_dir", "metrics", "intervals", "model_metrics", "validation", "gain")
    return {
        rung: {
            "rung": rung,
            "status": "completed" if rung in done else "failed" if rung == failed else "skipped",
            "cost_usd": float(total(charges, target=rung)),
            "price_usd": float(total([each for each in charges if each.lease not in duds], target=rung)),
            "seconds": sum(lease.seconds(now) for lease in leases if lease.target == rung),
            "reason": None if rung in done else reason,
            **dict.fromkeys(unknown),
        }
        for rung in run.training.experiment.rungs
    }


def _ship(evidence: Evidence, kept: dict[str, Scores], best: str, metric: str) -> dict[str, Any]:
    return {
        **{key: evidence[key] for key in ("name", "latency_ms", "seconds", "notes", "rule")},
        "size_mb": evidence["size_mb"] + evidence["neighbours_mb"],
        "model_dir": SHIP,
        **_with_intervals(kept[SHIP]),
        "calibration_error": evidence["test"]["calibration_error"],
        "test_rows": evidence["test"]["rows"],
        "gain": _gain(kept, SHIP, best, metric),
        "over_baseline": _gain(kept, SHIP, BASELINE, metric),
    }


def _what_to_ship(run: Run, summary: dict[str, Any], has_own_test: bool, refitted: bool) -> str:
    ship, metric = summary["ship"], summary["metric"]
    score = f"{ship['metrics'][metric]:.3f} {METRIC_NAMES[metric]} ({span(ship['intervals'][metric], ' to ')})"
    lead, label = ship["over_baseline"], _one_line(summary["baseline"]["label"])
    chance = ", which could be chance" * (lead["interval"][0] <= 0 < lead["value"])
    speed = "" if ship["latency_ms"] is None else f" and {_rounded(ship['latency_ms'])} ms a text on this machine"
    cell, which = run.training.cells[0], ""
    if cell.fold and not has_own_test:
        which = f' of the group "{_one_line(cell.group)}", which it never saw' if cell.group else " of the first fold"
    return (
        f"Ship {ship['name']}: it scores {score} on {ship['test_rows']:,} test rows{which}. "
        f'That is {_above(lead["value"])} always answering "{label}"{chance}. '
        f"It is in runs/{run.run_id}/{SHIP}, {'refitted and ' * refitted}calibrated, "
        f"and takes {_rounded(ship['size_mb'])} MB{speed}."
    )


def rule_in_words(rule: dict[str, Any]) -> str:
    sentences, unknown = [f"On the test rows it {rule['text']}."], rule["held_out_unknown"]
    if rule["shortfall"]:
        sentences.append(rule["shortfall"])
    elif bounds := bounds_in_words(rule):
        rows = rule["held_out_rows"] + (unknown or 0)
        mixed = "" if unknown is None else f", of which {percent(unknown / rows)} have no class"
        sentences.append(f"{rows:,} held-out rows vouch for {bounds} on texts like them{mixed}.")
        sentences += ["The test rows do not bear that out, so they may be of another kind."] * is_contradicted(rule)
    elif rule["metrics"].get("unknown_turned_away", 1) < 0.5:
        sentences.append(f"To turn away more, give `rungway threshold` a --max-abstain above {rule['max_abstain']:g}.")
    return " ".join(sentences)


def _thin_evidence(validation: int | None, test: int | None) -> list[str]:
    counts = {"validation rows compare the rungs": validation, "test rows score the model": test}
    few = [f"{rows} {what}" for what, rows in counts.items() if rows and rows < FEW_ROWS]
    folds = ", and for the rungs so would `--folds 5`" * ((validation or FEW_ROWS) < FEW_ROWS)
    return [f"The evidence is thin: only {' and '.join(few)}. More rows would sharpen it{folds}."] if few else []


def _gain(scores: dict[str, Scores], model: str, over: str, metric: str) -> dict[str, Any]:
    gain = scores[model][metric] - scores[over][metric]
    return {"over": over, "value": gain.value, "interval": gain.interval}


def _values(scores: Scores) -> dict[str, float]:
    return {name: score.value for name, score in scores.items()}


def _with_intervals(scores: Scores) -> dict[str, Any]:
    return {"metrics": _values(scores), "intervals": {name: score.interval for name, score in scores.items()}}


def _above(lead: float) -> str:
    return f"{lead:.3f} above" if lead > 0 else "no better than"


def _rounded(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 10 else f"{amount:.2g}"


def _one_line(text: str) -> str:
    return " ".join(text.split())[:60]
