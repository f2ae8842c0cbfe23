"""The record of one machine rented once, or of one command's paid calls. The CSV is derived from these."""

import json
import math
import re
import secrets
import socket
from collections.abc import Container
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator

from rungway.ledger.errors import LedgerError
from rungway.ledger.folder import fingerprint
from rungway.ledger.formats import VERSION_KEY, Format
from rungway.ledger.money import cost_of, in_millionths
from rungway.ledger.settings import Usd

LEASE_FORMAT = Format([dict])
"""Version 2 adds `calls`. A machine's lease is still written as version 1, so that any release can end it."""
API = "api"
"""This is the provider of a lease that has `calls`."""
SAFE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"  # These names become those of folders.

Outcome = Literal[
    "completed", "failed", "out-of-memory", "expired", "stalled", "cancelled", "lost", "never-started", "no-capacity"
]
NOT_STARTED = ("never-started", "no-capacity")
WHOLE_NOTES = {"whole": True}
"""Among a provider's notes on a lease, this says that none is missing."""
REOPENED_DIGITS = 4
"""A lease's rank begins with so many digits, which count how often it was reopened."""


class Bill(BaseModel):
    usd: Usd
    since: AwareDatetime
    """When it was first read at this amount."""


class JobOrigin(BaseModel):
    """The state folder from which a job was started on the user's own machine."""

    host: str
    path: str
    fingerprint: str | None

    @classmethod
    def of(cls, home: Path) -> Self:
        return cls(host=socket.gethostname(), path=str(home), fingerprint=fingerprint(home))

    def is_at(self, path: Path) -> bool:
        """In a container, the same path may be another folder."""
        return self.fingerprint is not None and fingerprint(path) == self.fingerprint


class Calls(BaseModel):
    host: str
    model: str
    count: int = Field(default=0, ge=0)
    """The calls that were billed or may have been. In an open lease, it includes those that are reserved for."""


class Lease(BaseModel):
    """Its state follows from three fields: `gone_at`, `collected` and `cleared_at`."""

    model_config = ConfigDict(extra="allow")

    format_version: int = 1
    name: str = Field(pattern=SAFE_NAME)
    owner: str
    """The copy of the project that rented the machine. Only the members of its team may touch it too."""
    run_id: str = Field(pattern=SAFE_NAME)
    target: str = Field(pattern=SAFE_NAME)
    compute: dict[str, Any]
    """The settings that reach the provider again if the configuration changes or breaks. They hold no credentials."""
    gpu: str | None = None
    """The GPU that was requested and is billed."""
    gpu_count: int = Field(default=1, ge=1)
    gpu_seen: str | None = None
    """The GPU that the driver reports, since a provider may hand over another."""
    datacenter: str | None = None
    hourly_usd: Usd
    """This and `reserved_usd` are for the whole machine, however many GPUs it has."""
    storage_hourly_usd: Usd = Decimal(0)
    """The price of what outlives the machine, for each hour begun until `cleared_at`."""
    extra_usd: Usd = Decimal(0)
    """Costs that do not run with the clock, such as building the image, or the calls that are settled."""
    calls: Calls | None = Field(default=None, exclude_if=lambda calls: calls is None)
    """A lease that has these has no machine. It spends only while its controller lives."""
    reserved_usd: Usd
    hard_cap_usd: Usd
    """The project's hard cap when this was reserved."""
    period: tuple[Literal["project", "month"], int] | None = None
    """The budget's period then, and how many decisions had been recorded."""
    store: tuple[str, str | None] | None = None
    """The address of the team's database then, and the name of the block with its password."""
    staged: dict[str, str] | None = None
    """The names of the staged data that it uses, by their keys. It is None if that is not known."""
    origin: JobOrigin | None = None
    created_at: AwareDatetime
    started_at: AwareDatetime | None = None
    """When billing began, if that was after `created_at`."""
    start_by: AwareDatetime
    """A machine whose runner is silent at this time is given up."""
    deadline: AwareDatetime
    paid_until: AwareDatetime
    """The deadline and its margin: the latest that a machine with a working watchdog can bill."""
    gone_at: AwareDatetime | None = None
    """It is set only once the provider has confirmed that the machine is gone."""
    outcome: Outcome | None = None
    collected: bool = False
    """Whether everything that the job left has been downloaded and verified."""
    cleared_at: AwareDatetime | None = None
    """When the storage that outlived the machine was deleted."""
    termination_refused: bool = False
    """Whether teardown could not confirm that the machine was gone, or found it up past `paid_until`."""
    bill: Bill | None = None
    """The latest bill that was read from the provider."""
    billed_usd: Usd | None = None
    """The bill that counts in place of our estimate."""
    revision: int = 0
    """Counts the saves of this record. `rank` says which of two versions counts."""
    reopened: int = 0
    """How often the provider's inventory showed something of it after it was closed."""
    found: bool = False
    """Whether its record was rebuilt from that inventory."""
    needs_bytes: int = 0
    """The free space that its results needed, when the disk last had too little."""
    results_in: str | None = None
    """The host and folder of the team member that collected its results, if that was not its owner."""

    @model_validator(mode="after")
    def _in_the_version_that_it_needs(self) -> Self:
        if self.calls:
            self.format_version = LEASE_FORMAT.version
        return self

    @property
    def rank(self) -> str:
        """Of two versions of a record, the one that is further along counts, then the later, then the costlier."""
        stages = (not self.is_open, self.collected, self.cleared_at is not None)
        stage_digits = "".join("1" if is_reached else "0" for is_reached in stages)
        usd = self.reserved_usd if self.is_open else self.cost(self.created_at)
        return f"{self.reopened:0{REOPENED_DIGITS}}{stage_digits}{self.revision:09}{in_millionths(usd):018}"

    @property
    def provider(self) -> str:
        return str(self.compute.get("provider"))

    @property
    def place(self) -> str:
        if self.calls:
            return f"{self.calls.model} at {self.calls.host}"
        return " ".join(filter(None, (self.provider, self.hardware, self.datacenter)))

    @property
    def is_paid(self) -> bool:
        return bool(self.reserved_usd if self.calls else self.hourly_usd)

    @property
    def has_machine(self) -> bool:
        """Whether a machine may be up, and may bill without a controller."""
        return self.is_open and not self.calls

    @property
    def hardware(self) -> str | None:
        return hardware_of(self.gpu, self.gpu_count)

    @property
    def needs_controller(self) -> bool:
        """Whether its machine is still up, or its results are still to be collected."""
        return self.is_open or not self.collected

    @property
    def is_open(self) -> bool:
        return self.gone_at is None

    @property
    def is_settled(self) -> bool:
        return not self.is_open and self.collected and self.cleared_at is not None

    @property
    def is_booked_to_its_limit(self) -> bool:
        """Whether its end is booked at `paid_until`, as happens when nobody saw the machine go."""
        return self.gone_at == self.paid_until

    def seconds(self, now: datetime) -> float:
        """Gives how long the machine has billed."""
        began = self.started_at or self.created_at
        ended = self.gone_at or now
        return max((ended - began).total_seconds(), 0)

    def estimate(self, now: datetime) -> Decimal:
        stored_s = ((self.cleared_at or now) - self.created_at).total_seconds()
        stored_hours = math.ceil(max(stored_s, 1) / 3600)
        return cost_of(self.hourly_usd, self.seconds(now)) + self.storage_hourly_usd * stored_hours + self.extra_usd

    def cost(self, now: datetime) -> Decimal:
        return self.estimate(now) if self.billed_usd is None else self.billed_usd

    def held(self, now: datetime, team: Container[str]) -> Decimal:
        """Another copy's lease may have closed long ago, so only our team's go on accruing."""
        if not self.is_open:
            return Decimal(0)
        if self.calls:  # Those that are settled count as spent already, since nobody should wait for that money.
            return max(self.reserved_usd - self.extra_usd, Decimal(0))
        if self.owner not in team:
            return self.reserved_usd
        return max(self.reserved_usd, self.estimate(now))


def is_closed_rank(rank: str) -> bool:
    """Tells from `Lease.rank` alone that the machine is gone, which saves parsing the record."""
    return rank[REOPENED_DIGITS] == "1"


def hardware_of(gpu: str | None, count: int) -> str | None:
    """Gives "L4" or "2 x L4". A lease that was rebuilt from its label may know the count and not the name."""
    return gpu if count == 1 else f"{count} x {gpu or 'GPU'}"


def prefix_of(owner: str) -> str:
    return f"rungway-{owner}-"


def new_name(owner: str, now: datetime) -> str:
    return f"{prefix_of(owner)}{now:%y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class NameParts(NamedTuple):
    owner: str
    created_at: datetime


def parts_of(name: str) -> NameParts | None:
    """A lease's name tells these even when nothing else is left. Gives None for a name that is not a lease's."""
    found = re.fullmatch(r"rungway-(?P<owner>[0-9a-f]{8})-(?P<time>\d{6}-\d{6})-[0-9a-f]{6}", name)
    if not found:
        return None
    try:
        return NameParts(found["owner"], datetime.strptime(found["time"], "%y%m%d-%H%M%S").replace(tzinfo=UTC))
    except ValueError:
        return None


def parse_lease(text: str | bytes, where: object) -> Lease:
    """Raises NewerFormatError for a record that is sound, and that must not be written over."""
    record = json.loads(text)
    if isinstance(record, dict):
        record.setdefault(VERSION_KEY, 1)
    return Lease.model_validate(LEASE_FORMAT.upgrade(record, where))


def load_lease(path: Path) -> Lease:
    try:
        return parse_lease(path.read_bytes(), path)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, OSError) as error:
        cause = str(error)
    raise LedgerError(
        f"{path}: the lease record is damaged ({cause}), and the journal has no copy. Restore it, or let "
        f"`rungway reap` look for its machine, and then set it aside with `rungway reap --abandon {path.stem}`."
    )
