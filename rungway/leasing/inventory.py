"""The clouds' own lists are the last word on what exists. What bears our name, and no record explains, gets one."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple, Self

from rungway.leasing.controller import Controller
from rungway.leasing.rental import Rental
from rungway.ledger.errors import JournalError
from rungway.ledger.leases import Lease, parts_of, prefix_of
from rungway.providers.errors import ProviderError
from rungway.providers.protocol import Found, HasInventory, Provider
from rungway.providers.registry import CLOUDS

Compute = dict[str, Any]

UNKNOWN_RUN = "found"
UNKNOWN_LENGTH_HOURS = 24
LOOKED = "inventory:"
"""Begins the name of a fact for each cloud whose lists this journal has seen."""
# Entries that agree on these see the same machines and storage.
ACCOUNT_KEYS = ("provider", "key_block", "profile", "token_block", "environment", "app", "volume")


class Label(NamedTuple):
    """What the cloud keeps beside a machine, as words, so that its lease can be rebuilt when every file is lost."""

    run_id: str
    target: str
    hourly_usd: Decimal
    reserved_usd: Decimal
    deadline_s: int
    paid_s: int
    """This and `deadline_s` count from the lease's creation."""
    gpu_count: int

    def encode(self) -> str:
        dollars = f"{self.hourly_usd:f} {self.reserved_usd:f}"
        return f"{self.run_id} {self.target} {dollars} {self.deadline_s} {self.paid_s} {self.gpu_count}"

    @classmethod
    def decode(cls, text: str, gpus_found: int) -> Self:
        """Raises ValueError or InvalidOperation if the text is no label."""
        words = text.split()
        if len(words) == len(cls._fields) - 1:  # An earlier release left out a count of one GPU.
            words.append(str(gpus_found))
        run_id, target, hourly, reserved, deadline_s, paid_s, gpus = words
        return cls(run_id, target, Decimal(hourly), Decimal(reserved), int(deadline_s), int(paid_s), int(gpus))


def label_of(lease: Lease) -> str:
    def seconds_until(moment: datetime) -> int:
        # The time in a lease's name is cut to whole seconds, and a rebuilt lease must not end early for that.
        return round((moment - lease.created_at).total_seconds()) + 1

    return Label(
        run_id=lease.run_id,
        target=lease.target,
        hourly_usd=lease.hourly_usd,
        reserved_usd=lease.reserved_usd,
        deadline_s=seconds_until(lease.deadline),
        paid_s=seconds_until(lease.paid_until),
        gpu_count=lease.gpu_count,
    ).encode()


def named_clouds(controller: Controller, configured: Iterable[Compute]) -> list[Provider]:
    """Gives one provider for each account that the journal, the lease files or the settings name."""
    entries = {
        tuple(entry.get(key) for key in ACCOUNT_KEYS): entry
        for entry in (*controller.books.computes_used(), *configured)
        if entry["provider"] in CLOUDS
    }
    return [controller.provider(entry) for entry in entries.values()]


def other_clouds(controller: Controller, named: Iterable[Provider]) -> list[Provider]:
    """Gives the other clouds to which the user is logged in. When every file is lost, a login is all that is left."""
    names = {cloud.name for cloud in named}
    others = (controller.provider({"provider": name}) for name in CLOUDS if name not in names)
    return [cloud for cloud in others if isinstance(cloud, HasInventory) and cloud.has_login()]


def take_inventory(controller: Controller, providers: Iterable[Provider]) -> list[str]:
    """Opens a lease for each thing that bills and has none. Gives what could not be looked at, and why."""
    unchecked = []
    for provider in providers:
        if isinstance(provider, HasInventory):
            try:
                _look(controller, provider)
            except ProviderError as error:
                cause = str(error).rstrip(".")
                unchecked.append(f"{provider.name} could not be asked what it runs and stores: {cause}.")
    return unchecked


def look_before_renting(controller: Controller, provider: Provider) -> None:
    """A journal that has never seen this cloud's lists may stand in for one that was lost with its leases open."""
    if isinstance(provider, HasInventory) and not controller.books.journal.fact(LOOKED + provider.name):
        _look(controller, provider)


def _look(controller: Controller, provider: Provider) -> None:
    assert isinstance(provider, HasInventory)
    for found in _unexplained(controller, provider):
        _adopt(controller, provider, found)
    with suppress(JournalError):
        controller.books.journal.set_facts({LOOKED + provider.name: "yes"})


def _unexplained(controller: Controller, provider: HasInventory) -> Iterator[Found]:
    """We read the cloud's list before our records, since each thing on it had its record before it existed."""
    books = controller.books
    books.share()
    prefixes = tuple(prefix_of(owner) for owner in sorted(books.owners()))
    listed = provider.inventory(prefixes)
    if not listed:
        return
    has_team_records = not books.share()
    for found in listed:
        if parts_of(found.name) is None:
            continue
        leases = books.select(key=found.name)
        rented_by_us = found.name.startswith(prefix_of(books.home.id))
        # A member's machine that the team never heard of was rented after that member left.
        known_to_team = has_team_records and bool(leases)
        if (rented_by_us or known_to_team) and not any(_explains(lease, found) for lease in leases):
            yield found


def _explains(lease: Lease, found: Found) -> bool:
    """A closed lease explains only storage, and only until that was cleared."""
    if lease.is_open:
        return True
    return not found.has_machine and lease.cleared_at is None


def _adopt(controller: Controller, provider: Provider, found: Found) -> None:
    assert isinstance(provider, HasInventory)
    rental = Rental.adopt(controller, _rebuilt(provider, found))
    if rental is None:
        return
    try:
        if not controller.books.select(key=found.name):
            controller.books.save(rental.lease)
            return
        # We ask again, because it may have been torn down since it was listed.
        for still_there in provider.inventory((found.name,)):
            if not _explains(rental.lease, still_there):
                provider.look_afresh(found.name)
                _reopen(rental, still_there)
    finally:
        rental.release()


def _reopen(rental: Rental, found: Found) -> None:
    changes = {"cleared_at": None, "found": True, "reopened": rental.lease.reopened + 1}
    if found.has_machine:
        rental.record(gone_at=None, extra_usd=Decimal(0), billed_usd=None, **changes)
    else:
        rental.record(**changes)


def _rebuilt(provider: Provider, found: Found) -> Lease:
    """Without a label that can be read, the deadline is taken to be a day after the lease began."""
    with suppress(ValueError, InvalidOperation):
        return _lease_of(provider, found, Label.decode(found.label, found.gpu_count))
    guessed = Label(
        run_id=UNKNOWN_RUN,
        target=found.name,
        hourly_usd=found.hourly_usd,
        reserved_usd=UNKNOWN_LENGTH_HOURS * found.hourly_usd,
        deadline_s=UNKNOWN_LENGTH_HOURS * 3600,
        paid_s=UNKNOWN_LENGTH_HOURS * 3600,
        gpu_count=found.gpu_count,
    )
    return _lease_of(provider, found, guessed)


def _lease_of(provider: Provider, found: Found, label: Label) -> Lease:
    name = parts_of(found.name)
    assert name is not None
    deadline = name.created_at + timedelta(seconds=label.deadline_s)
    return Lease(
        name=found.name,
        owner=name.owner,
        run_id=label.run_id,
        target=label.target,
        compute=provider.settings.model_dump(mode="json"),
        gpu=found.gpu,
        gpu_count=label.gpu_count,
        datacenter=found.datacenter,
        hourly_usd=label.hourly_usd,
        storage_hourly_usd=found.storage_hourly_usd,
        reserved_usd=label.reserved_usd,
        hard_cap_usd=Decimal(0),
        created_at=name.created_at,
        start_by=deadline,
        deadline=deadline,
        paid_until=name.created_at + timedelta(seconds=label.paid_s),
        found=True,
    )
