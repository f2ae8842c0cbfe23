"""What every provider does. Machines are found by their lease's name, never by a remembered id."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, Protocol

from providers.job import Job


@dataclass(frozen=True)
class Offer:
    """One kind of machine in one place, at its price."""

    hourly_usd: Decimal
    """All in: GPU, CPU, memory and disk."""
    gpu: str | None = None
    datacenter: str | None = None
    rented: bool = True
    """False for the user's own hardware."""
    shortest_s: float = 600
    """A lease any shorter could not boot and do anything."""
    boot_limit_s: float = 600
    """A machine whose runner is still silent after this long is given up."""
    margin_s: float = 60
    """Paid for but not used, to cover the time from the deadline to the machine being gone."""

    def place(self, provider: str) -> str:
        return " ".join(filter(None, (provider, self.gpu, self.datacenter)))


@dataclass(frozen=True)
class Machine:
    state: Literal["running", "stopped", "gone", "absent"]
    """`stopped`: the job has ended but the machine still bills. `absent`: it is certain that none ever ran."""
    gone_at: datetime | None = None
    """When billing ended, if the provider knows."""

    @property
    def billing(self) -> bool:
        return self.state in ("running", "stopped")


class Provider(Protocol):
    """Any call may raise ProviderError."""

    name: str
    poll_s: float

    def settings(self) -> dict[str, Any]:
        """JSON from which the registry can rebuild this provider. No credentials."""

    def offers(self) -> list[Offer]:
        """In the order in which to try them. Spends nothing."""

    def launch(self, name: str, offer: Offer, job: Job, deadline: datetime) -> None:
        """Starts the job's runner on a new machine, which must stop billing by `deadline` with no help from us."""

    def machine(self, name: str) -> Machine:
        """Says `gone` only on the provider's word. Not knowing is a ProviderError."""

    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        """A file of the job's folder, also after the machine has gone. FileNotFoundError if there is none."""

    def stop(self, name: str) -> None:
        """Asks the job to checkpoint and exit, and returns at once."""

    def terminate(self, name: str) -> None:
        """Ends the machine now. Ending what is already gone succeeds. Stored results survive."""

    def discard(self, name: str) -> None:
        """Deletes what outlived the machine. Deleting nothing succeeds."""

    def bill(self, name: str, start: datetime, end: datetime) -> Decimal | None:
        """What the provider charged for the whole lease. None if it has no bill, or none that reaches `end` yet."""
