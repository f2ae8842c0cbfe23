"""What can be wrong with the books."""


class LedgerError(Exception):
    """The ledger or a lease record cannot be trusted. Nothing is rented until it is fixed."""


class BudgetError(Exception):
    """A cap refuses more spending, or has been passed."""


class JournalError(LedgerError):
    """The project's journal, or its team's, cannot be read or written."""
