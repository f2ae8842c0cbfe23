"""The failures of both wings: their exit codes, and which of them a retry could fix."""

import signal
from collections.abc import Iterable

from rungway.data.errors import DataError
from rungway.errors import ConfigError, ExportError, JobError, PromiseError, TransientJobError
from rungway.leasing.errors import Cancelled, DownloadError, DownloadStoppedError, SoldOutError, StillBillingError
from rungway.ledger.errors import BudgetError, LedgerError
from rungway.providers.errors import AccountError, ProviderError
from rungway.trainer.errors import SetupError

# The most urgent come first, since the first one that applies decides.
EXIT_CODES: tuple[tuple[int, tuple[type[Exception], ...]], ...] = (
    (5, (StillBillingError,)),
    (2, (ConfigError, DataError, LedgerError, SetupError, AccountError)),
    (3, (BudgetError,)),
    (4, (SoldOutError,)),
    (1, (JobError, ExportError, Cancelled, DownloadStoppedError, PromiseError)),
)
RETRIED = (TransientJobError, DownloadError, ProviderError)


def _rank(error: BaseException) -> int:
    for rank, (_, kinds) in enumerate(EXIT_CODES):
        if isinstance(error, kinds):
            return rank
    return len(EXIT_CODES)


def is_final(error: BaseException) -> bool:
    """Whether a retry would meet the same error."""
    return _rank(error) < len(EXIT_CODES)


def is_explained(error: BaseException) -> bool:
    """Whether the message is written for users, so that a traceback would add nothing."""
    return is_final(error) or isinstance(error, RETRIED)


def exit_code(error: BaseException) -> int:
    if not is_final(error):
        return 1
    code, _ = EXIT_CODES[_rank(error)]
    return code


def worst(errors: Iterable[BaseException]) -> BaseException:
    """The error that decides the exit code, carrying the others as notes."""
    first, *others = sorted(errors, key=_rank)
    for message in dict.fromkeys(map(str, others)):
        if message and message not in (str(first), *getattr(first, "__notes__", [])):
            first.add_note(message)
    return first


def describe(error: BaseException) -> str:
    message = str(error) if is_explained(error) else f"{type(error).__name__}: {error}"
    return "\n".join([message, *getattr(error, "__notes__", [])])


def how_it_ended(exit_code: int | None) -> str:
    code = exit_code or 0
    return f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
