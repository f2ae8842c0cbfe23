"""Provider failures, named for the caller's next move."""

import difflib
from collections.abc import Iterable


class ProviderError(Exception):
    """The call failed, or its result is unknown. Look the machine up by name before assuming anything."""


class NoCapacityError(ProviderError):
    """The offer is sold out and no machine was created. Try the next one."""


class TooFewGpusError(ProviderError):
    """This entry of the compute list will never have as many GPUs as are asked for. Go on to the next, at once."""


class BadMachineError(ProviderError):
    """A machine was created, but the job was not started on it. End it, book it, and try the next offer."""


class AccountError(ProviderError):
    """The key, the balance or a setting is wrong. Only the user can fix it, so do not try again."""


class StorageOfflineError(ProviderError):
    """The results have outlived their machine, and it takes another to read them. See `recovery_offers`."""


class OutOfSightError(ProviderError):
    """The job's folder is not here, and may be elsewhere. That says nothing of the job, so leave it alone."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Gives a sentence to append to an error about a mistyped name, or nothing if no known name is close."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""
