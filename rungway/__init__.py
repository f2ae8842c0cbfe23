"""Rungway trains a ladder of text classifiers under a dollar cap, and says which rung is worth its price."""

from rungway._packages import claim_packages
from rungway.api import Classifier, RungwayError, check_ledger, run

__all__ = ["Classifier", "RungwayError", "check_ledger", "run"]
__version__ = "0.1.0"

claim_packages()
