"""What can be wrong with the books."""

from decimal import Decimal


class LedgerError(Exception):
    """The ledger or a lease record cannot be trusted. Nothing is rented until it is fixed."""


class BudgetError(Exception):
    """A cap refuses more spending, or has been passed."""

    def __init__(self, message: str, run_cap_advice: str = "", next_lease_usd: Decimal | None = None) -> None:
        super().__init__(message)
        self.run_cap_advice = run_cap_advice
        """If the run's own cap is in the way, the sentence of the message that says how to raise it."""
        self.next_lease_usd = next_lease_usd
        """The room under a cap that the job needs to go on, if that is known."""


class JournalError(LedgerError):
    """The project's journal, or its team's, cannot be read or written."""
