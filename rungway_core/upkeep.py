"""What `reap`, `status` and `doctor` do first. A configuration that is broken or missing does not stop them."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

from leasing.controller import Controller
from leasing.inventory import clouds_of, take_inventory
from leasing.staged import StagedData, billing_data_of, providers_with_data, staged_on, unstage
from leasing.storage import book_cache
from ledger.balance import read_balance
from ledger.errors import LedgerError
from ledger.home import vanished
from ledger.journal import Journal
from ledger.lease_files import read_leases
from providers.errors import ProviderError
from providers.protocol import HasCache
from providers.registry import CLOUDS
from rungway_core.config.loading import Config, load_config
from rungway_core.errors import ConfigError


def join_team(controller: Controller) -> Config | None:
    with suppress(ConfigError):
        controller.books.join((config := load_config(controller.books.root)).budget)
        return config
    return None


def look_around(controller: Controller, *, tidy: bool = False) -> list[str]:
    """Gives a lease to whatever the clouds have of ours. Says what could not be looked at.

    `tidy` also books the clouds' caches, and deletes them once the hard cap is reached. It tends staged data too.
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
    if tidy and config:
        unchecked += tend_staged_data(controller, config)
    return [*unchecked, *filter(None, [books.share()]), *_left_by_vanished_projects()]


def staged_data(controller: Controller, *, everywhere: bool = True) -> tuple[list[StagedData], list[str]]:
    """Also says where it could not look. Without `everywhere`, it leaves out the user's own machines."""
    used = {entry["provider"] for entry in controller.books.computes_used()}
    clouds = (cloud for cloud in clouds_of(controller, []) if cloud.name in used)
    found, unchecked = [], []
    for provider in (each for each in providers_with_data(controller, clouds) if everywhere or each.name in CLOUDS):
        try:
            found += staged_on(controller, provider)
        except ProviderError as error:
            unchecked.append(f"{provider.name} could not be asked for its staged data: {str(error).rstrip('.')}.")
    return found, unchecked


def tend_staged_data(controller: Controller, config: Config) -> list[str]:
    """Books what the clouds keep. It deletes what has been idle for `keep_data_days`, and all at the hard cap.

    What no record explains may hold results, so it is left to `prune`. Says where it could not look.
    """
    idle_since, unchecked = controller.clock.now() - timedelta(days=config.keep_data_days), list[str]()
    with suppress(LedgerError):
        found, unchecked = staged_data(controller, everywhere=False)
        for data in found:
            if data.last_used and (data.last_used < idle_since or _is_exhausted(controller, config)):
                try:
                    if unstage(controller, data):
                        controller.warn(f"The staged data {data.names} was deleted from {data.provider.name}.")
                except ProviderError as error:
                    controller.warn(f"The staged data {data.names} goes on billing on {data.provider.name}: {error}")
    return unchecked


def _left_by_vanished_projects() -> Iterator[str]:
    """They are another project's, so they are named and not touched."""
    for home in vanished():
        with suppress(LedgerError, OSError):
            journal, left = Journal.in_file(home.journal), {}
            if any(lease.owner == home.id for lease in read_leases(journal, live=True)):
                left["unsettled leases"] = "reap", "--now"
            if billing_data_of(journal, home.id):
                left["staged data that goes on billing"] = "prune", "--only data"
            for what, (command, flags) in left.items():
                home.shelter.mkdir(exist_ok=True)
                yield (
                    f"The project that was at {home.address()['path']} has {what}. Run `rungway {command}` where it is "
                    f"now, or if it is gone: rungway {command} {flags} --project {shlex.quote(str(home.shelter))}"
                )


def _is_exhausted(controller: Controller, config: Config) -> bool:
    return read_balance(controller.books, config.budget, controller.clock.now()).spent >= config.budget.hard_cap_usd
