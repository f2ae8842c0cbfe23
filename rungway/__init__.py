"""Rungway trains a ladder of text classifiers under a dollar cap, and says which rung is worth its price."""

from typing import TYPE_CHECKING, Any

from rungway.api import Classifier, RungwayError, check_ledger, run

if TYPE_CHECKING:
    from rungway.estimator import Ladder

__all__ = ["Classifier", "Ladder", "RungwayError", "check_ledger", "run"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """`Ladder` needs scikit-learn, which no command should wait for."""
    if name != "Ladder":
        raise AttributeError(f"module 'rungway' has no attribute {name!r}")
    from rungway.estimator import Ladder

    return Ladder
