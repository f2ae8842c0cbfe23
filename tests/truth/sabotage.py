"""Three things that release 2073569 did, each with the kind of world in which the simulation must see the harm."""

from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy.special import expit, logit

from rungway.models.ruling import Ruling


def _only_exact_copies(keys, labels):
    return np.unique(keys, return_inverse=True)[1]


def _best_f1_for_each_label(has_label, probabilities, clusters, plain_log_odds):
    candidates = np.linspace(-12, 12, 481)
    thresholds = []
    for truth, scores in zip(has_label.T, probabilities.T, strict=True):
        if truth.all() or not truth.any():
            thresholds.append(0.5)
            continue
        log_odds = logit(scores.astype(float).clip(1e-6, 1 - 1e-6))
        given = expit((log_odds - candidates[:, None]) / (0.1 * log_odds.std() + 1e-3))
        thresholds.append(float(expit(candidates[(given @ truth / (given.sum(axis=1) + truth.sum())).argmax()])))
    return thresholds


def _each_text_once(self, held_out):
    return [held_out.at(np.unique(held_out.clusters, return_index=True)[1])]


class Sabotage(NamedTuple):
    patch: object
    kind: str
    claims: tuple
    """One of those whose name holds any of these must fail."""


SABOTAGES = {
    "splitting": Sabotage(
        lambda: mock.patch("rungway.data.dataset.families_of", _only_exact_copies), "near-copies", ("interval",)
    ),
    "thresholds": Sabotage(
        lambda: mock.patch("rungway.trainer.task.choose_thresholds", _best_f1_for_each_label),
        "several-labels",
        ("Shipping", "labels are given"),
    ),
    "counting": Sabotage(lambda: mock.patch.object(Ruling, "_scenarios", _each_text_once), "repeats", ("promised",)),
}
