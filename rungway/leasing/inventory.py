"""The clouds' own lists are the last word on what exists. What bears our name, and no record explains, gets one."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any

from rungway.leasing.controller import Controller
from rungway.leasing.rental import Rental
from rungway.ledger.errors import JournalError
from rungway.ledger.leases import Lease, parts_of, prefix_of
from rungway.providers.errors import ProviderError
from rungway.providers.protocol import Found, HasInventory, Provider
from rungway.providers.registry import CLOUDS

Compute = dict[str, Any]

UNKNOWN_RUN = "found"
LOOKED = "inventory:"
# Entries that agree on these see the same machines and storage.
ACCOUNT_KEYS = ("provider", "key_block", "profile", "token_block", "environment", "app", "volume")


def label_of(lease: Lease) -> str:
    seconds = (round((moment - lease.created_at).total_seconds()) + 1 for moment in (lease.deadline, lease.paid_until))
    words = lease.run_id, lease.target, f"{lease.hourly_usd:f}", f"{lease.reserved_usd:f}", *seconds
    # The label of a lease with one GPU stays as earlier releases write and read it.
    return " ".join(map(str, words if lease.gpu_count == 1 else (*words, lease.gpu_count)))


def named_clouds(controller: Controller, configured: Iterable[Compute]) -> list[Provider]:
    """One for each account that the journal, the lease files or the settings name."""
    entries = {
        tuple(entry.get(key) for key in ACCOUNT_KEYS): entry
        for entry in (*controller.books.computes_used(), *configured)
        if entry["provider"] in CLOUDS
    }
    return list(map(controller.provider, entries.values()))


def other_clouds(controller: Controller, named: Iterable[Provider]) -> list[Provider]:
    """Those to which the user is logged in, which is all that is left to go by when every file is lost."""
    names = {cloud.name for cloud in named}
    others = (controller.provider({"provider": name}) for name in CLOUDS if name not in names)
    return [each for each in others if isinstance(each, HasInventory) and each.has_login()]


def take_inventory(controller: Controller, providers: Iterable[Provider]) -> list[str]:
    """Opens a lease for each thing that bills and has none. Gives what could not be looked at, and why."""
    unchecked = []
    for provider in providers:
        if isinstance(provider, HasInventory):
            try:
                _look(controller, provider)
            except ProviderError as error:
                unchecked.append(
                    f"{provider.name} could not be asked what it runs and stores: {str(error).rstrip('.')}."
                )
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
    """The list comes first, since each thing on it had its record before it existed."""
    books = controller.books
    books.share()
    listed = provider.inventory(tuple(map(prefix_of, sorted(books.owners()))))
    in_touch = not (listed and books.share())
    for found in (each for each in listed if parts_of(each.name)):
        leases = books.select(key=found.name)
        # A member's that the team never heard of was rented after that member left.
        is_ours = found.name.startswith(prefix_of(books.home.id)) or (in_touch and leases)
        if is_ours and not any(_explains(lease, found) for lease in leases):
            yield found


def _explains(lease: Lease, found: Found) -> bool:
    return lease.is_open or not (found.has_machine or lease.cleared_at)


def _adopt(controller: Controller, provider: Provider, found: Found) -> None:
    assert isinstance(provider, HasInventory)
    if (rental := Rental.adopt(controller, _rebuilt(provider, found))) is None:
        return
    try:
        if not controller.books.select(key=found.name):
            controller.books.save(rental.lease)
            return
        # It may have been torn down since it was listed.
        for still in (each for each in provider.inventory((found.name,)) if not _explains(rental.lease, each)):
            provider.look_afresh(found.name)
            again = {"gone_at": None, "extra_usd": Decimal(0), "billed_usd": None} if still.has_machine else {}
            rental.record(**again, cleared_at=None, found=True, reopened=rental.lease.reopened + 1)
    finally:
        rental.release()


def _rebuilt(provider: Provider, found: Found) -> Lease:
    """Without a label, which earlier releases did not leave, its deadline is taken to be a day after it began."""
    owner, created_at = parts_of(found.name) or ("", None)
    assert created_at is not None

    def lease(
        run_id: str, target: str, hourly: Any, reserved: Any, deadline_s: Any, paid_s: Any, gpus: Any = found.gpu_count
    ) -> Lease:
        deadline, paid_until = (created_at + timedelta(seconds=int(each)) for each in (deadline_s, paid_s))
        return Lease(
            name=found.name,
            owner=owner,
            run_id=run_id,
            target=target,
            compute=provider.settings.model_dump(mode="json"),
            gpu=found.gpu,
            gpu_count=gpus,
            datacenter=found.datacenter,
            hourly_usd=hourly,
            storage_hourly_usd=found.storage_hourly_usd,
            reserved_usd=reserved,
            hard_cap_usd=Decimal(0),
            created_at=created_at,
            start_by=deadline,
            deadline=deadline,
            paid_until=paid_until,
            found=True,
        )

    with suppress(ValueError, TypeError):
        return lease(*found.label.split())
    return lease(UNKNOWN_RUN, found.name, found.hourly_usd, 24 * found.hourly_usd, 86400, 86400)
