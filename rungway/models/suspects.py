"""The rows whose label a model that has not seen them disagrees with."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rungway.models.choice import Candidate, HeldOut
from rungway.models.pool import Pool
from rungway.trainer.task import Scores

NOISE_LEVELS = (0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.6)
"""These are shares of labels that are random. The first stands for none."""
LOG_ODDS_FOR_NOISE = 3.5
"""Labels are called wrong only if some noise explains them this much better than none does."""
MOST_WRONG = 0.25
"""If more labels than this seem random, it is likelier that the model cannot see what decides them."""
WORTH_CHECKING = 0.03
FEWEST_TEXTS = 4
"""A label with fewer cannot be cross-validated. It may be a misspelling, but is not called likely wrong."""
NO_VERDICT = 0.5


@dataclass(frozen=True)
class Suspect:
    row: int
    suggested: Any
    """A label, or a list of them."""
    doubt: float
    """The probability that the row's label is a slip, and not a hard case. Of several labels, the highest counts."""

    @property
    def is_likely(self) -> bool:
        return self.doubt > NO_VERDICT


def save_suspects(path: Path, suspects: list[Suspect]) -> None:
    columns = {field.name: [getattr(suspect, field.name) for suspect in suspects] for field in fields(Suspect)}
    pq.write_table(pa.table(columns), path)


def load_suspects(path: Path) -> list[Suspect]:
    return [Suspect(**row) for row in pq.read_table(path).to_pylist()]


@dataclass(frozen=True)
class Audit:
    suspects: list[Suspect]
    """The most suspect come first."""
    wrong_share: float
    """The share of the labels that seem wrong. It is 0 if the rows cannot show that any are."""

    @property
    def likely_wrong(self) -> int:
        return sum(suspect.is_likely for suspect in self.suspects)

    @property
    def is_worth_checking(self) -> bool:
        return self.wrong_share >= WORTH_CHECKING and self.likely_wrong > 0


def audit_of(pool: Pool, parts: Sequence[HeldOut]) -> Audit:
    """We assume that most labels follow the blend's probabilities and the rest are random, and estimate how many are.

    One row of each family has a say in that, since a hard text that was sent ten times is not ten wrong labels.
    """
    corpus, task = pool.corpus, pool.corpus.task
    rows = min((part.rows for part in parts), key=len)
    if not task.has_classes:
        return _missed_scores(Candidate(corpus, parts))
    bundles = np.array(pool.dataset.bundles)[rows]
    _, one_of_each = np.unique(bundles, return_index=True)
    truth = task.indicators(corpus.targets[rows])
    is_too_rare = task.decisions_about(truth & (truth[one_of_each].sum(axis=0) < FEWEST_TEXTS))
    is_at_random = np.isin(rows, pool.dataset.at_random(rows))  # a row that was picked for being hard seems wrong
    with_a_say = one_of_each[~is_too_rare[one_of_each].any(axis=1) & is_at_random[one_of_each]]
    if not len(with_a_say):
        with_a_say = one_of_each
    sample = [HeldOut(part.name, rows[with_a_say], part.probabilities[with_a_say]) for part in parts]
    model, wrong_share = _with_its_noise(pool, sample)

    probabilities = model.blend.probabilities(task, [part.probabilities[: len(rows)] for part in parts])
    by_model, by_noise = task.likelihoods(probabilities, truth, model.noise)
    doubts = by_noise / (by_model.astype(float) + by_noise)
    # Halving keeps the order, so that the list still begins with the rows that are most worth a look.
    doubts = np.where(is_too_rare | (wrong_share == 0), doubts * NO_VERDICT, doubts).max(axis=1)

    suggested = task.decide(probabilities, None)
    disputed = np.flatnonzero((task.indicators(suggested) != truth).any(axis=1))
    order = disputed[np.argsort(-doubts[disputed], kind="stable")]
    suspects = map(Suspect, rows[order].tolist(), task.names(suggested[order]), doubts[order].tolist())
    return Audit(list(suspects), wrong_share)


def _missed_scores(model: Candidate) -> Audit:
    """Lists the rows outside their intervals. Nothing tells a wrong score from a hard text, so none is likely wrong."""
    task = cast(Scores, model.corpus.task)
    low, high = task.intervals(model.predicted, model.thresholds)
    errors = task.errors(model.targets, model.predicted)
    missed = np.flatnonzero((model.targets < low) | (model.targets > high))
    order = missed[np.argsort(-errors[missed], kind="stable")]
    doubts = NO_VERDICT * errors[order] / errors.max(initial=1e-12)
    suspects = map(Suspect, model.rows[order].tolist(), task.names(model.predicted[order]), doubts.tolist())
    return Audit(list(suspects), 0)


def _with_its_noise(pool: Pool, parts: list[HeldOut]) -> tuple[Candidate, float]:
    """Gives the blend at the level of noise that the labels show, and the share of them that this makes wrong."""
    without_noise, *with_noise = (Candidate(pool.corpus, parts, noise=noise) for noise in NOISE_LEVELS)
    best = min(with_noise, key=lambda candidate: candidate.losses.sum())
    wrong_share = best.noise * (1 - 1 / len(pool.corpus.labels))
    if without_noise.losses.sum() - best.losses.sum() < LOG_ODDS_FOR_NOISE or wrong_share > MOST_WRONG:
        return without_noise, 0
    return best, wrong_share
