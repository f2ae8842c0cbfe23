"""What `reap`, `status` and `doctor` do first. A configuration that is broken or missing does not stop them."""

import shlex
from collections.abc import Iterator
from contextlib import suppress

from leasing.cache import book_cache
from leasing.controller import Controller
from leasing.inventory import clouds_of, take_inventory
from ledger.balance import read_balance
from ledger.errors import LedgerError
from ledger.home import vanished
from ledger.journal import Journal
from ledger.lease_files import read_leases
from providers.errors import ProviderError
from providers.protocol import HasCache
from rungway_core.config.loading import Config, load_config
from rungway_core.errors import ConfigError


def join_team(controller: Controller) -> Config | None:
    with suppress(ConfigError):
        controller.books.join((config := load_config(controller.books.root)).budget)
        return config
    return None


def look_around(controller: Controller, *, tidy: bool = False) -> list[str]:
    """Gives a lease to whatever the clouds have of ours. Says what could not be looked at.

    `tidy` also books the clouds' caches, and deletes them once the hard cap is reached.
    """
    books, config = controller.books, join_team(controller)
    books.scan()
    clouds = clouds_of(controller, config.compute if config else [])
    unchecked = take_inventory(controller, clouds)
    used = {entry["provider"] for entry in books.computes_used()}
    for cloud in (each for each in clouds if tidy and each.name in used):
        with suppress(ProviderError, LedgerError):
            book_cache(controller, cloud)
            if config and isinstance(cloud, HasCache) and _is_exhausted(controller, config):
                cloud.drop_cache()
    return [*unchecked, *filter(None, [books.share()]), *_left_by_vanished_projects()]


def _left_by_vanished_projects() -> Iterator[str]:
    """They are another project's, so they are named and not touched."""
    for home in vanished():
        with suppress(LedgerError, OSError):
            if any(lease.owner == home.id for lease in read_leases(Journal.in_file(home.journal), live=True)):
                home.shelter.mkdir(exist_ok=True)
                yield (
                    f"The project that was at {home.address()['path']} has unsettled leases. Run `rungway reap` where "
                    f"it is now, or if it is gone: rungway reap --now --project {shlex.quote(str(home.shelter))}"
                )


def _is_exhausted(controller: Controller, config: Config) -> bool:
    return read_balance(controller.books, config.budget, controller.clock.now()).spent >= config.budget.hard_cap_usd
