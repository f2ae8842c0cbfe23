"""How renting can fail."""


class SoldOutError(Exception):
    """No offer could be had. The message lists every attempt."""


class DownloadError(Exception):
    """Results could not be downloaded and verified. They stay where they are, for `reap` or `resume`."""


class ResultsWaitingError(DownloadError):
    """The machine is gone, and its results are on storage that only another machine can read."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        """What happened and what to do, without the lease's name, for a report that already shows that."""


class DownloadStoppedError(DownloadError):
    """The results can be read, and something on this side stands in the way. Trying again at once would not help."""


class NoRoomError(DownloadStoppedError):
    """The disk is too full for them."""


class StillBillingError(Exception):
    """A machine is not confirmed gone. Its lease stays open and keeps accruing."""


class Cancelled(Exception):
    """The controller was asked to stop before it had a machine."""
