"""Rungway trains a ladder of text classifiers under a dollar cap, and says which rung is worth its price."""

from rungway._packages import claim_packages

__version__ = "0.1.0"

claim_packages()
