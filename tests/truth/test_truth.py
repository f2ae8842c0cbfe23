"""The short form of `make truth`: a few seeds of each generated world, and a seed that shows each sabotage."""

import pytest

from tests.truth.claims import claims_about
from tests.truth.run import is_seen, played
from tests.truth.sabotage import SABOTAGES
from tests.truth.worlds import KINDS

pytestmark = pytest.mark.slow
SEEDS = (0, 1, 2, 5, 7)
TELLING_SEEDS = {"splitting": (0, 1, 2), "thresholds": (0, 1, 3), "counting": (12, 14, 18, 28)}


def failed(claims):
    return {claim.name: claim.failed_seeds for claim in claims if not claim.holds}


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if not kind.is_real])
def test_the_claims_hold(kind):
    outcomes = [played(kind, None, None, seed) for seed in SEEDS]
    assert failed(claims_about(outcomes)) == {}, f"To replay a seed: python -m tests.truth.run {kind} --replay SEED"


@pytest.mark.parametrize("name", SABOTAGES)
def test_the_simulation_sees_what_an_earlier_release_did(name):
    sabotaged = [played(SABOTAGES[name].kind, None, name, seed) for seed in TELLING_SEEDS[name]]
    assert is_seen(name, list(claims_about(sabotaged)))
