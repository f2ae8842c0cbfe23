"""The money rules for staged data: it is booked for as long as it exists, and deleted only while no lease needs it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, cast

from rungway.leasing.controller import Controller
from rungway.leasing.storage import Storage, billing_storage, book_storage
from rungway.ledger.journal import Journal
from rungway.ledger.leases import Lease
from rungway.providers.protocol import HasStaging, Provider
from rungway.providers.staging import Staged

TARGET = "staged-data"
USE = "staged:"


@dataclass(frozen=True)
class StagedData:
    """What a provider has, with what the journal knows of its use."""

    provider: Provider
    staged: Staged
    storage: Storage
    names: str
    leases: list[Lease]
    """Those that were to use it since it was made."""
    needed_by: list[str]
    """The leases that may be running on it, or whose results may be on it."""

    @property
    def last_used(self) -> datetime | None:
        return max((lease.gone_at or lease.deadline for lease in self.leases), default=None)


def note_use(controller: Controller, lease: Lease) -> None:
    """Lets the journal find the leases of staged data without reading them all."""
    facts = {
        f"{USE}{lease.name}:{key}": json.dumps({"names": names, "compute": lease.compute})
        for key, names in (lease.staged or {}).items()
    }
    if facts:
        controller.books.however(lambda journal: journal.set_facts(facts))


def providers_with_data(controller: Controller, named: Iterable[Provider] = ()) -> list[Provider]:
    """One for each account or host on which data was ever staged, and each of those `named`."""
    used = (controller.provider(use["compute"]) for use in _uses(controller).values())
    return distinct_stores((*used, *named))


def distinct_stores(providers: Iterable[Provider]) -> list[Provider]:
    able = ((each, cast(HasStaging, each)) for each in providers if isinstance(each, HasStaging))
    return list({(provider.name, staging.staging_name): provider for provider, staging in able}.values())


def staged_on(controller: Controller, provider: Provider) -> list[StagedData]:
    """Asks the provider, and books what it has. What it no longer has is booked up to now, and then no more."""
    assert isinstance(provider, HasStaging)
    listed, books = provider.staged(), controller.books
    waiting = [lease for lease in books.unsettled()[0] if lease.needs_controller and lease.provider == provider.name]
    if {staged.key for staged in listed} - {key for _, key in _uses(controller)}:  # a new journal has only the files
        for lease in (lease for lease in books.select() if lease.owner == books.home.id):
            note_use(controller, lease)
    uses, found = _uses(controller), []
    for staged in listed:
        own = {
            lease: use["names"]
            for (lease, key), use in uses.items()
            if (key, use["compute"]["provider"]) == (staged.key, provider.name)
        }
        leases = [each for name in own for each in books.select(key=name) if not _ended_before(each, staged.since)]
        # A lease that does not say what it uses may have used any of it, and so may any lease what no record explains.
        needed_by = [lease.name for lease in waiting if lease.staged is None or staged.key in lease.staged or not own]
        storage, names = _storage(controller, provider, staged.key), ", ".join(dict.fromkeys(own.values()))
        found.append(StagedData(provider, staged, storage, names, leases, needed_by))
    _book(controller, provider, found)
    return found


def unstage(controller: Controller, data: StagedData) -> bool:
    """Says whether it was deleted. The lock keeps a new lease from being reserved between the look and the deletion."""
    provider = data.provider
    assert isinstance(provider, HasStaging)
    with controller.books.lock():
        if any(each.needed_by for each in staged_on(controller, provider) if each.staged.key == data.staged.key):
            return False
        provider.unstage(data.staged)
    if data.staged.hourly_usd:
        now, parting_usd = controller.time_at(provider), data.staged.parting_usd
        book_storage(controller, data.storage, Decimal(0), now, extra_usd=parting_usd)
    return True


def settle_staged(controller: Controller, lease: Lease, provider: Provider) -> None:
    """Books what a lease that has ended staged. Storage in a datacenter that had no machine for it is deleted."""
    if _uses(controller, lease.name):
        for data in staged_on(controller, provider):
            if data.staged.is_pinned and data.leases and all(each.outcome == "no-capacity" for each in data.leases):
                unstage(controller, data)


def billing_data(controller: Controller) -> dict[Storage, Decimal]:
    """The hourly rate of this project's staged data, as it was last seen."""
    return controller.books.however(lambda journal: billing_data_of(journal, controller.books.home.id))


def billing_data_of(journal: Journal, owner: str) -> dict[Storage, Decimal]:
    parts = ((key.split(":", 1), rate) for key, rate in billing_storage(journal).items())
    return {Storage(provider, name, TARGET): rate for (provider, name), rate in parts if name.startswith(f"{owner}/")}


def accrue_staged(controller: Controller) -> None:
    """Books the hours that have begun since the last look, without asking anyone, so that the caps count them."""
    for storage, rate in billing_data(controller).items():
        book_storage(controller, storage, rate, controller.clock.now())


def _book(controller: Controller, provider: Provider, found: list[StagedData]) -> None:
    rates: dict[Storage, Decimal] = {}
    for data in found:  # an unclear reply may have left two of one name
        rates[data.storage] = rates.get(data.storage, Decimal(0)) + data.staged.hourly_usd
    ours = _storage(controller, provider, "").key
    for storage in (each for each in billing_data(controller) if each.key.startswith(ours)):
        rates.setdefault(storage, Decimal(0))
    since = {data.storage: data.staged.since for data in reversed(found)}
    for storage, rate in rates.items():
        if rate or storage not in since:
            book_storage(controller, storage, rate, controller.time_at(provider), since.get(storage))


def _storage(controller: Controller, provider: Provider, key: str) -> Storage:
    name = f"{controller.books.home.id}/{cast(HasStaging, provider).staging_name}/{key}"
    return Storage(provider.name, name, TARGET)


def _ended_before(lease: Lease, moment: datetime) -> bool:
    return lease.cleared_at is not None and lease.cleared_at < moment


def _uses(controller: Controller, lease: str = "") -> dict[tuple[str, str], dict[str, Any]]:
    """By the lease and the key of what it used."""
    facts = controller.books.however(lambda journal: journal.facts(USE + lease))
    return {(name.split(":")[1], name.split(":")[2]): json.loads(use) for name, use in facts.items()}
