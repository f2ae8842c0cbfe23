"""What every provider does, and what some also can. The docstrings are the contract."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from rungway.ledger.leases import Lease, hardware_of
from rungway.providers.errors import AccountError
from rungway.providers.job import Job
from rungway.providers.settings import ComputeSettings
from rungway.providers.staging import Data, Staged, Staging


@dataclass(frozen=True)
class Offer:
    """One kind of machine in one place, at its price."""

    hourly_usd: Decimal
    """The price includes the GPUs, CPU, memory and disk."""
    gpu: str | None = None
    datacenter: str | None = None
    rented: bool = True
    """False for the user's own hardware."""
    remote: bool = True
    """False if the job sees this machine's files."""
    stock: str | None = None
    """NONE, LOW, MEDIUM or HIGH, where the provider gives a hint."""
    memory_gb: int | None = None
    """The GPU's memory, where it is known."""
    shortest_s: float = 600
    """A lease any shorter could not boot and do anything."""
    longest_s: float = math.inf
    usual_boot_s: float = 0
    """The billed time until the command starts, which only estimates use."""
    boot_limit_s: float = 600
    """A machine whose runner is still silent after this long is given up."""
    margin_s: float = 60
    """This time is reserved but not used. It covers the wait from the deadline until the machine is gone."""
    tolerance_usd: Decimal = Decimal(0)
    """How far above the quote the real hourly rate may be. It is reserved, and booked only if it is charged."""
    results_outlive: bool = True
    """False if results that are not collected by the deadline are lost with the machine."""
    storage_hourly_usd: Decimal = Decimal(0)
    """The price of what outlives the machine, for each hour begun until it is discarded."""
    set_aside_usd: Decimal = Decimal(0)
    """This is reserved but not spent on the machine, so that the caps still have room to recover its results."""
    recovers: str | None = None
    """If the machine is rented only to read another lease's stored results, this is that lease's name."""
    gpu_count: int = 1
    """The prices are for all of the GPUs together, and `memory_gb` is for one."""
    disk_bytes: int | None = field(default=None, compare=False)
    """The room for what is uploaded, where it is known."""
    staging: Staging | None = None

    def place(self, provider: str) -> str:
        return " ".join(filter(None, (provider, hardware_of(self.gpu, self.gpu_count), self.datacenter)))


@dataclass(frozen=True)
class Launch:
    name: str
    offer: Offer
    job: Job
    deadline: datetime
    go_on: Callable[[], bool] = lambda: True
    """A launch that takes time asks this as it goes, and raises BadMachineError when told no."""
    on_phase: Callable[[str], None] = lambda phase: None
    warn: Callable[[str], None] = lambda message: None
    label: str = ""
    """A lost lease record is rebuilt from this text. A cloud stores it with the machine and with its storage."""

    def drain_s(self, now: float) -> float:
        """A cloud's job ends this long before its machine, which leaves time to save its last checkpoint."""
        return min(180, 0.15 * (self.deadline.timestamp() - now))


def no_secrets(name: str) -> str:
    raise AccountError(f"The Prefect Secret block {name!r} cannot be read here.")


class Notebook(Protocol):
    """Where a provider keeps its notes on each lease."""

    def notes(self, name: str) -> dict[str, Any]: ...

    def note(self, name: str, changes: dict[str, Any], *, surely: bool) -> None:
        """With `surely`, it raises unless the note is stored where any other controller can read it."""


class Scratchpad(dict[str, dict[str, Any]]):
    """A notebook for a provider that is used without a ledger. It lasts as long as the process."""

    def notes(self, name: str) -> dict[str, Any]:
        return self.get(name, {})

    def note(self, name: str, changes: dict[str, Any], *, surely: bool) -> None:
        self[name] = self.notes(name) | changes


@dataclass(frozen=True)
class ProviderContext:
    private: Path
    """A folder outside the working tree, for the files that a provider keeps on this side."""
    load_secret: Callable[[str], str] = no_secrets
    notebook: Notebook = field(default_factory=Scratchpad)
    former: Path | None = None
    """Where a release without a journal kept those files."""
    owner: str = "0" * 8
    """The project's id, which is part of the name of its staged data."""
    find_lease: Callable[[str], Lease | None] = lambda name: None


@dataclass(frozen=True)
class Machine:
    state: Literal["running", "stopped", "gone", "absent"]
    """`stopped`: the job has ended but the machine still bills. `absent`: it is certain that none ever ran."""
    gone_at: datetime | None = None
    """When billing ended, if the provider knows."""
    hourly_usd: Decimal | None = None
    """The real all-in rate, if it is above the quote."""
    started_at: datetime | None = None
    """The earliest that billing can have begun, where uploading and queueing come first and are free."""
    extra_usd: Decimal | None = None
    """What the lease cost apart from the machine's time, such as building its image."""
    storage_hourly_usd: Decimal | None = None
    """The real price of storing its results, where that depends on their size."""
    out_of_memory: bool = False
    """True if the provider ended the machine for lack of memory, which its runner had no chance to report."""

    @property
    def billing(self) -> bool:
        return self.state in ("running", "stopped")


@dataclass(frozen=True)
class Found:
    """What a cloud has under one lease's name: a machine, storage, or both."""

    name: str
    has_machine: bool
    label: str = ""
    gpu: str | None = None
    datacenter: str | None = None
    hourly_usd: Decimal = Decimal(0)
    """The most that its machine can cost. It is used only when there is no label."""
    storage_hourly_usd: Decimal = Decimal(0)
    gpu_count: int = 1
    """It is used only when the label has no count."""


@dataclass(frozen=True)
class StockLine:
    gpu: str
    memory_gb: int
    hourly_usd: Decimal
    stock: dict[str, str]
    """The level of stock in each datacenter."""

    @property
    def available(self) -> bool:
        return any(level != "NONE" for level in self.stock.values())


@dataclass(frozen=True)
class StockReport:
    datacenters: list[str]
    """Empty where the provider tells nothing of its stock."""
    gpus: list[StockLine]
    suggested_order: list[str] | None
    notes: list[str]


class Provider(ABC):
    """A machine is addressed by its lease's name. Any call may raise ProviderError.

    A cloud must also implement `HasInventory`. The other `Has...` protocols are optional.
    """

    name: str
    poll_s: float
    settings: ComputeSettings
    """It goes into each lease's record, so that the provider can be built again. It holds no credentials."""

    @abstractmethod
    def offers(self) -> list[Offer]:
        """Lists the offers in the order in which to try them, each with `settings.gpus` GPUs. It spends nothing."""

    @abstractmethod
    def launch(self, launch: Launch) -> None:
        """Starts the job's runner on a new machine, which must stop billing by the deadline with no help from us."""

    @abstractmethod
    def machine(self, name: str) -> Machine:
        """Says `gone` only on the provider's word. Not knowing is a ProviderError."""

    @abstractmethod
    def read(self, name: str, path: str, offset: int = 0) -> Iterator[bytes]:
        """Reads a file of the job, or of what outlived it. Raises FileNotFoundError or StorageOfflineError."""

    @abstractmethod
    def stop(self, name: str) -> None:
        """Asks the job to checkpoint and exit, and returns at once."""

    @abstractmethod
    def terminate(self, name: str) -> None:
        """Ends the machine now. Ending what is already gone succeeds. Stored results survive."""

    @abstractmethod
    def discard(self, name: str) -> None:
        """Deletes what outlived the machine. Deleting nothing succeeds."""


@runtime_checkable
class HasCatalog(Protocol):
    """A provider that rents GPUs to an account. None of these calls spends anything."""

    def check(self, image: str | None) -> list[str]:
        """Raises AccountError for a wrong key or setting, and gives notes on the rest."""

    def dated_offers(self) -> tuple[list[Offer], str]:
        """Gives offers from built-in prices, and their date. They are for planning without credentials only."""

    def stock(self, everything: bool) -> StockReport:
        """Lists the user's GPUs, or all that can be rented."""


@runtime_checkable
class HasInventory(Protocol):
    """A cloud. It has a clock of its own, and anyone with the account's key can see what it runs and stores."""

    def now(self) -> datetime:
        """Gives the time by which it bills. Every time of its leases is by this clock."""

    def inventory(self, prefixes: tuple[str, ...]) -> list[Found]:
        """Lists all machines and storage whose names begin with one of the prefixes. It creates nothing."""

    def look_afresh(self, name: str) -> None:
        """Drops what was noted of a lease's end, since the inventory says otherwise."""

    def has_login(self) -> bool:
        """Whether this user has credentials in the usual places. It makes no call."""


@runtime_checkable
class HasCache(Protocol):
    """A provider that keeps downloads from one lease to the next, and bills for them."""

    cache_name: str

    def cache_hourly_usd(self) -> Decimal: ...

    def drop_cache(self) -> bool:
        """Deletes the cache unless a machine may be using it, and says whether it did."""


@runtime_checkable
class HasStaging(Protocol):
    """A provider whose `launch` stages a job's `data`, and uploads only what its storage lacks."""

    staging_name: str
    """Identifies this account's or host's storage, since the `compute:` list may have several of one provider."""

    def with_data(self, offers: list[Offer], data: Data) -> list[Offer]:
        """Gives each offer its `staging`, and prefers the places that have the data. It creates nothing."""

    def staged(self) -> list[Staged]:
        """Lists the data that this project has staged."""

    def unstage(self, staged: Staged) -> None:
        """Deleting what is already gone succeeds."""


class Pipe(Protocol):
    """The standard input and output of a program on a machine."""

    def send(self, data: bytes) -> None:
        """Raises ProviderError once the program cannot be reached."""

    def receive(self) -> Iterator[bytes]:
        """Ends when the program or the connection does."""

    def close(self) -> int | None:
        """Gives the program's exit code, if it has ended."""


@runtime_checkable
class HasTerminal(Protocol):
    def open_terminal(self, name: str) -> Pipe:
        """Starts `rungway.providers.machine.terminal` beside the lease's job."""


@runtime_checkable
class HasBills(Protocol):
    def bill(self, name: str, start: datetime, end: datetime) -> Decimal | None:
        """Gives what was charged for the whole lease, or None while no bill reaches `end`."""


@runtime_checkable
class HasOfflineStorage(Protocol):
    """A provider whose stored results can be reached only through a machine."""

    def acknowledge(self, name: str) -> None:
        """Learns that the results are downloaded and verified, and deletes its copy while a machine can reach it."""

    def holds_only_copy(self, name: str) -> bool:
        """Says whether ending the machine now would lose results that no storage has."""

    def keep_up(self, name: str, caught_up: bool) -> None:
        """Learns whether the controller has downloaded all that the job has listed so far."""

    def recovery_offers(self, name: str) -> list[Offer]:
        """Gives the machines through which `read` works again after a StorageOfflineError, cheapest first."""
