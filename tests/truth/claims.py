"""What must be true of the runs in one kind of world, and how often it may fail."""

from dataclasses import dataclass
from statistics import mean

from scipy.stats import binom

HARM = 0.02
WORTH_HAVING = 0.005
LEARNABLE_FROM = 400
"""With fewer rows, the models of these worlds make about as many mistakes as there are flipped labels."""
ENOUGH = 30


@dataclass(frozen=True)
class Claim:
    name: str
    most_failures: float
    tried: int
    failed_seeds: list
    remark: str = ""

    @property
    def holds(self):
        """On few cases, a count fails only if the allowed rate would seldom give so many."""
        if self.tried >= ENOUGH:
            return len(self.failed_seeds) <= self.most_failures * self.tried
        return not self.tried or len(self.failed_seeds) <= binom.ppf(0.95, self.tried, self.most_failures)


def claim(name, most_failures, cases, fails, remark=""):
    return Claim(name, most_failures, len(cases), [run.seed for run in cases if fails(run)], remark)


def claims_about(outcomes):
    runs = [outcome for outcome in outcomes if not outcome.refused]
    width = mean(run.interval[1] - run.interval[0] for run in runs)
    above = sum(run.true_score > run.interval[1] for run in runs)
    bias = mean(run.score - run.true_score for run in runs)
    on_scores = f"above it in {above}; mean width {width:.3f}; mean error {bias:+.3f}"
    on_shipping = f"mean lead {mean(run.true_score - run.best_rung for run in runs):+.3f}"
    yield claim("The rows are refused", 0.05, outcomes, lambda run: run.refused)
    yield claim(
        "The true score is under the interval", 0.08, runs, lambda run: run.true_score < run.interval[0], on_scores
    )
    # A score on rows that were picked for being hard would be far too low. So, on purpose, is one on texts that recur.
    if runs[0].is_picked and not runs[0].has_recurring_texts:
        yield claim("The true score is over the interval", 0.1, runs, lambda run: run.true_score > run.interval[1])
    yield claim("Shipping loses over 0.02", 0.05, runs, lambda run: run.true_score < run.best_rung - HARM, on_shipping)
    yield from _on_scores(runs) if runs[0].of_scores else _on_classes(runs)

    def is_told_to_correct(run):
        return run.advice["next"] == "corrected_labels"

    if runs[0].has_wrong_labels:
        small = [run for run in runs if run.rows < LEARNABLE_FROM]
        learnable = [run for run in runs if run.rows >= LEARNABLE_FROM]
        remark = f"under {LEARNABLE_FROM} rows, advised in {sum(map(is_told_to_correct, small))} of {len(small)}"
        yield claim("Correcting is not advised", 0.2, learnable, lambda run: not is_told_to_correct(run), remark)
    elif not runs[0].has_a_teacher:  # beside a teacher's labels, `audit` is always offered
        yield claim("Correcting right labels is advised", 0.02, runs, is_told_to_correct)

    def estimate(run):
        return run.advice[run.advice["next"]]["gain"]

    # Wrong labels are worth checking for the scores' sake, even where the verdict promises the model no gain.
    bought = [run for run in runs if run.true_gain is not None]
    advised = [run for run in bought if estimate(run) >= WORTH_HAVING]
    remark = ""
    if advised:
        remark = f"mean estimate {mean(map(estimate, advised)):.3f}, gain {mean(run.true_gain for run in advised):.3f}"
    if for_the_scores := [run.true_gain for run in bought if run not in advised]:
        remark += f"; {len(for_the_scores)} checks that promised no gain gained {mean(for_the_scores):.3f}"
    yield claim("A purchase gains under 0.005", 0.2, advised, lambda run: run.true_gain < WORTH_HAVING, remark)


def _on_classes(runs):
    yield claim("Twice the true labels are given", 0.05, runs, lambda run: run.labels_given > 2)

    for place, name in enumerate(["precision", "precision of a label", "false-positive rate"]):
        made = [run.promises[place] for run in runs if run.promises[place].is_made]
        coverage = f", coverage {mean(promise.coverage for promise in made):.0%}" if made else ""
        remark = f"made in {len(made)}, refused in {len(runs) - len(made)}{coverage}"
        yield claim(
            f"A promised {name} is broken", 0.05, runs, lambda run, at=place: not run.promises[at].is_kept, remark
        )


def _on_scores(runs):
    def errs_more_than_it_says(run):
        return run.of_scores.true_mae > run.of_scores.mae_interval[1]

    yield claim("The true MAE is over its interval", 0.08, runs, errs_more_than_it_says)
    given = [run for run in runs if run.of_scores.coverage is not None]
    remark = f"mean coverage {mean(run.of_scores.coverage for run in given):.1%}" if given else ""
    yield claim("Intervals cover under 85%", 0.08, given, lambda run: run.of_scores.coverage < 0.85, remark)
    large = [run for run in runs if run.rows >= LEARNABLE_FROM]
    yield claim("Intervals are missing or cover over 96%", 0.2, large, lambda run: (run.of_scores.coverage or 1) > 0.96)
