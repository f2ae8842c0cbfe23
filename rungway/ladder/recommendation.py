"""Which rung is enough, and when to stop the ladder. Neither looks at the test rows."""

from rungway.jobs.run import Run
from rungway.ladder.cells import finished_rungs, predictions_by_cell
from rungway.ladder.record import training_of
from rungway.models.predictions import Predictions, Score
from rungway.wording import METRIC_NAMES


def reason_to_stop(run: Run, rung: str) -> str | None:
    """Says why the rungs above `rung` are not worth training, if they are not."""
    experiment = training_of(run).experiment
    rungs, metric = experiment.rungs, experiment.metric
    target, needs_a_gain = run.config.target_score, run.config.stop_without_gain
    if rung == rungs[-1] or not (target or needs_a_gain):
        return None

    def on_validation(name: str) -> Predictions:
        return Predictions.pooled(predictions_by_cell(run, name, "validation", metric))

    latest = on_validation(rung)
    score = latest.value(metric)
    if target and score >= target:
        return f"{rung} reached {score:.3f} {METRIC_NAMES[metric]} on validation, and the target is {target:g}."
    lower_rungs = [name for name in finished_rungs(run) if rungs.index(name) < rungs.index(rung)]
    if needs_a_gain and lower_rungs:
        below = {name: on_validation(name) for name in lower_rungs}
        best = max(below, key=lambda name: below[name].value(metric))
        if not latest.against(below[best], metric).is_reliably_positive:
            return f"{rung} brought no reliable gain over {best} on validation."
    return None


def recommend(validation: dict[str, Score], prices: dict[str, float]) -> str:
    """Gives the cheapest rung that is not reliably worse than the best. The score breaks a tie to the cent."""
    best = max(validation.values(), key=lambda score: score.value)
    good_enough = [rung for rung, score in validation.items() if not (best - score).is_reliably_positive]
    return min(good_enough, key=lambda rung: (round(prices[rung], 2), -validation[rung].value))


def reason_for(rung: str, validation: dict[str, Score], metric: str) -> str:
    if len(validation) == 1:
        return "it is the only rung that was trained."
    best = max(validation, key=lambda name: validation[name].value)
    lead = validation[best] - validation[rung]
    if lead.value <= 0:
        return f"it has the best {METRIC_NAMES[metric]} on validation."
    low, high = lead.interval
    return (
        f"on validation {best} leads it by {lead.value:.3f} {METRIC_NAMES[metric]}, which could be chance "
        f"(95% interval {low:+.3f} to {high:+.3f})."
    )
