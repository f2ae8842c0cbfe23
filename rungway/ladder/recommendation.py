"""Which rung is enough, and when to stop climbing. Neither looks at the test rows."""

from rungway.jobs.run import Run
from rungway.ladder.cells import finished_rungs
from rungway.ladder.scores import predictions_of
from rungway.models.intervals import Score, bootstrap
from rungway.wording import METRIC_NAMES


def reason_to_stop(run: Run, rung: str) -> str | None:
    """Why the rungs above `rung` are not worth training."""
    rungs, metric, target = run.training.experiment.rungs, run.training.experiment.metric, run.config.target_score
    if rung == rungs[-1] or not (target or run.config.stop_without_gain):
        return None
    done = [each for each in finished_rungs(run) if rungs.index(each) <= rungs.index(rung)]
    pooled = {name: predictions_of(run, name, "validation") for name in done}
    scores = {name: each[metric] for name, each in bootstrap(pooled, len(run.training.labels)).items()}
    own = scores.pop(rung)
    if target and own.value >= target:
        return f"{rung} reached {own.value:.3f} {METRIC_NAMES[metric]} on validation, and the target is {target:g}."
    best = max(scores, key=lambda name: scores[name].value, default=None)
    if run.config.stop_without_gain and best and (own - scores[best]).interval[0] <= 0:
        return f"{rung} brought no reliable gain over {best} on validation."
    return None


def recommend(validation: dict[str, Score], prices: dict[str, float]) -> str:
    """The cheapest rung that is not reliably worse than the best. At the same price to the cent, the leader."""
    best = max(validation.values(), key=lambda score: score.value)
    contenders = [rung for rung, score in validation.items() if (best - score).interval[0] <= 0]
    return min(contenders, key=lambda rung: (round(prices[rung], 2), -validation[rung].value))


def reason_for(rung: str, validation: dict[str, Score], metric: str) -> str:
    if len(validation) == 1:
        return "it is the only rung that was trained."
    best, named = max(validation, key=lambda name: validation[name].value), METRIC_NAMES[metric]
    if (lead := validation[best] - validation[rung]).value <= 0:
        return f"it has the best {named} on validation, and no cheaper rung is within the margin of error."
    return (
        f"on validation the dearer {best} leads it by {lead.value:.3f} {named}, which could be chance "
        "(95% interval {:+.3f} to {:+.3f}).".format(*lead.interval)
    )
