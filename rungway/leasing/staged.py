"""The money rules for staged data: it is booked for as long as it exists, and deleted only while no lease needs it."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple, cast

from rungway.leasing.controller import Controller
from rungway.leasing.storage import Storage, billing_storage, book_storage
from rungway.ledger.journal import Journal
from rungway.ledger.leases import Lease
from rungway.providers.protocol import HasStaging, Provider
from rungway.providers.staging import Staged

TARGET = "staged-data"
USE = "staged:"
"""Begins the name of a fact for each `_Use`. The lease and the key follow, with a colon between them."""


class _Use(NamedTuple):
    """Says that a lease was to use one piece of staged data."""

    lease: str
    key: str
    names: str
    compute: dict[str, Any]


@dataclass(frozen=True)
class StagedData:
    """What a provider has, with what the journal knows of its use."""

    provider: Provider
    staged: Staged
    storage: Storage
    names: str
    leases: list[Lease]
    """The leases that were to use it since it was made."""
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
        controller.books.with_journal_or_spare(lambda journal: journal.set_facts(facts))


def providers_with_data(controller: Controller, named: Iterable[Provider] = ()) -> list[Provider]:
    """Gives one provider for each account or host on which data was ever staged, and each of those `named`."""
    used = [controller.provider(use.compute) for use in _uses(controller)]
    return distinct_stores((*used, *named))


def distinct_stores(providers: Iterable[Provider]) -> list[Provider]:
    stores: dict[tuple[str, str], Provider] = {}
    for provider in providers:
        if isinstance(provider, HasStaging):
            stores[provider.name, provider.staging_name] = provider
    return list(stores.values())


def staged_on(controller: Controller, provider: Provider) -> list[StagedData]:
    """Asks the provider, and books what it has. What has gone from it is booked up to the present, and then no more."""
    assert isinstance(provider, HasStaging)
    listed = provider.staged()
    books = controller.books
    unsettled, _ = books.unsettled()
    unfinished = [lease for lease in unsettled if lease.needs_controller and lease.provider == provider.name]
    known_keys = {use.key for use in _uses(controller)}
    if any(staged.key not in known_keys for staged in listed):  # A new journal learns the uses from the lease files.
        for lease in books.select():
            if lease.owner == books.home.id:
                note_use(controller, lease)
    uses = [use for use in _uses(controller) if use.compute["provider"] == provider.name]
    found = [_describe(controller, provider, staged, uses, unfinished) for staged in listed]
    _book(controller, provider, found)
    return found


def _describe(
    controller: Controller, provider: Provider, staged: Staged, all_uses: list[_Use], unfinished: list[Lease]
) -> StagedData:
    uses = [use for use in all_uses if use.key == staged.key]
    users = [lease for use in uses for lease in controller.books.select(key=use.lease)]

    def may_need(lease: Lease) -> bool:
        # Any lease may be on data that no record explains, and one that does not say what it uses may be on any data.
        return not uses or lease.staged is None or staged.key in lease.staged

    return StagedData(
        provider=provider,
        staged=staged,
        storage=_storage(controller, provider, staged.key),
        names=", ".join(dict.fromkeys(use.names for use in uses)),
        leases=[lease for lease in users if not _ended_before(lease, staged.since)],
        needed_by=[lease.name for lease in unfinished if may_need(lease)],
    )


def unstage(controller: Controller, data: StagedData) -> bool:
    """Says whether it was deleted. The lock keeps a new lease from being reserved between the look and the deletion."""
    provider = data.provider
    assert isinstance(provider, HasStaging)
    with controller.books.lock():
        current = [found for found in staged_on(controller, provider) if found.staged.key == data.staged.key]
        if any(found.needed_by for found in current):
            return False
        provider.unstage(data.staged)
    if data.staged.hourly_usd:
        now = controller.time_at(provider)
        book_storage(controller, data.storage, Decimal(0), now, extra_usd=data.staged.parting_usd)
    return True


def settle_staged(controller: Controller, lease: Lease, provider: Provider) -> None:
    """Books what a lease that has ended staged. Storage in a datacenter that had no machine for it is deleted."""
    if _uses(controller, lease.name):
        for data in staged_on(controller, provider):
            outcomes = {user.outcome for user in data.leases}
            if data.staged.is_pinned and outcomes == {"no-capacity"}:
                unstage(controller, data)


def billing_data(controller: Controller) -> dict[Storage, Decimal]:
    """Gives the hourly rate of this project's staged data, as it was last seen."""
    return controller.books.with_journal_or_spare(lambda journal: billing_data_of(journal, controller.books.home.id))


def billing_data_of(journal: Journal, owner: str) -> dict[Storage, Decimal]:
    rates = {}
    for key, rate in billing_storage(journal).items():
        provider, name = key.split(":", 1)
        if name.startswith(f"{owner}/"):
            rates[Storage(provider, name, TARGET)] = rate
    return rates


def accrue_staged(controller: Controller) -> None:
    """Books the hours that have begun since the last look, without asking anyone, so that the caps count them."""
    for storage, rate in billing_data(controller).items():
        book_storage(controller, storage, rate, controller.clock.now())


def _book(controller: Controller, provider: Provider, found: list[StagedData]) -> None:
    rates: dict[Storage, Decimal] = defaultdict(Decimal)
    made_at: dict[Storage, datetime] = {}
    for data in found:  # An unclear reply may have left two pieces of one name.
        rates[data.storage] += data.staged.hourly_usd
        made_at.setdefault(data.storage, data.staged.since)
    prefix_of_store = _storage(controller, provider, key="").key
    for storage in billing_data(controller):
        if storage.key.startswith(prefix_of_store):
            rates.setdefault(storage, Decimal(0))
    for storage, rate in rates.items():
        has_gone = storage not in made_at
        if rate or has_gone:
            book_storage(controller, storage, rate, controller.time_at(provider), made_at.get(storage))


def _storage(controller: Controller, provider: Provider, key: str) -> Storage:
    name = f"{controller.books.home.id}/{cast(HasStaging, provider).staging_name}/{key}"
    return Storage(provider.name, name, TARGET)


def _ended_before(lease: Lease, moment: datetime) -> bool:
    return lease.cleared_at is not None and lease.cleared_at < moment


def _uses(controller: Controller, lease: str = "") -> list[_Use]:
    """Gives those of one lease, or of all."""
    facts = controller.books.with_journal_or_spare(lambda journal: journal.facts(USE + lease))
    uses = []
    for fact, value in facts.items():
        lease_name, _, key = fact.removeprefix(USE).partition(":")
        use = json.loads(value)
        uses.append(_Use(lease_name, key, use["names"], use["compute"]))
    return uses
