"""What `reap`, `prune`, `status` and `doctor` do first. A broken or missing configuration does not stop them."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

from rungway.errors import ConfigError
from rungway.leasing.controller import Controller
from rungway.leasing.inventory import named_clouds, other_clouds, take_inventory
from rungway.leasing.staged import StagedData, billing_data_of, distinct_stores, providers_with_data, staged_on, unstage
from rungway.leasing.storage import book_cache, has_cache
from rungway.ledger.balance import read_balance
from rungway.ledger.errors import LedgerError
from rungway.ledger.home import vanished
from rungway.ledger.journal import Journal
from rungway.ledger.lease_files import read_leases
from rungway.providers.errors import ProviderError
from rungway.providers.protocol import HasCache, Provider
from rungway.providers.registry import CLOUDS
from rungway.settings.loading import Config, load_config


def join_team(controller: Controller) -> Config | None:
    """Gives the configuration, if it can be read."""
    with suppress(ConfigError):
        config = load_config(controller.books.root)
        controller.books.join(config.budget)
        return config
    return None


def staged_data(controller: Controller, *, everywhere: bool = True) -> tuple[list[StagedData], list[str]]:
    """Asks the clouds what they run and store, and books it. Gives the staged data, and where it could not look.

    Machines and stored results get a lease if they have none. `everywhere` also asks the user's own machines.
    """
    config = join_team(controller)
    configured = config.compute if config else []
    named = named_clouds(controller, configured)
    answered: list[Provider] = []
    unchecked: list[str] = []
    for cloud in (*named, *other_clouds(controller, named)):
        problems = take_inventory(controller, [cloud])
        unchecked += problems
        if not problems:  # otherwise a lease that needs its staged data may be unknown
            answered.append(cloud)
    for cloud in answered:
        if cloud not in named:
            continue
        try:
            book_cache(controller, cloud)
        except ProviderError as error:
            unchecked.append(f"{cloud.name} could not be asked for its cache: {str(error).rstrip('.')}.")
    hosts = [controller.provider(entry) for entry in configured if entry["provider"] not in CLOUDS]
    stores = list(distinct_stores(answered))
    if everywhere:
        stores += [provider for provider in providers_with_data(controller, hosts) if provider.name not in CLOUDS]
    found, unlisted = _staged_on_each(controller, stores)
    return found, unchecked + unlisted


def look_around(controller: Controller, *, tidy: bool = False) -> list[str]:
    """Says what could not be looked at. `tidy` also deletes the storage that is due to go."""
    found, unchecked = staged_data(controller, everywhere=False)
    if tidy and (config := join_team(controller)):
        with suppress(LedgerError):
            _drop_caches(controller, config)
            _delete_what_is_due(controller, config, found)
    return [*unchecked, *beyond_the_clouds(controller)]


def beyond_the_clouds(controller: Controller) -> list[str]:
    """Says if the team could not be reached, and names what projects that have vanished left behind."""
    team_problem = controller.books.share()
    problems = [team_problem] if team_problem else []
    return [*problems, *_left_by_vanished_projects()]


def tend_staged_data(controller: Controller, config: Config) -> list[str]:
    """At the end of a job: books the staged data, and deletes what is due to go. Says where it could not look."""
    unchecked: list[str] = []
    with suppress(LedgerError):
        found, unchecked = _staged_on_each(controller, distinct_stores(named_clouds(controller, [])))
        _delete_what_is_due(controller, config, found)
    return unchecked


def _staged_on_each(controller: Controller, providers: list[Provider]) -> tuple[list[StagedData], list[str]]:
    found, unchecked = [], []
    for provider in providers:
        try:
            found += staged_on(controller, provider)
        except ProviderError as error:
            unchecked.append(f"{provider.name} could not be asked for its staged data: {str(error).rstrip('.')}.")
    return found, unchecked


def _drop_caches(controller: Controller, config: Config) -> None:
    for cloud in named_clouds(controller, config.compute):
        if isinstance(cloud, HasCache) and has_cache(controller, cloud) and _is_exhausted(controller, config):
            with suppress(ProviderError):
                cloud.drop_cache()


def _delete_what_is_due(controller: Controller, config: Config, found: list[StagedData]) -> None:
    """Deletes what has been idle for `keep_data_days`, and all at the hard cap.

    What no record explains may hold results, so it is left to `prune`.
    """
    idle_since = controller.clock.now() - timedelta(days=config.keep_data_days)
    for data in found:
        if data.last_used and (data.last_used < idle_since or _is_exhausted(controller, config)):
            try:
                if unstage(controller, data):
                    controller.warn(f"The staged data {data.names} was deleted from {data.provider.name}.")
            except ProviderError as error:
                controller.warn(f"The staged data {data.names} keeps billing on {data.provider.name}: {error}")


def _left_by_vanished_projects() -> Iterator[str]:
    """They are another project's, so they are named and not touched."""
    for home in vanished():
        with suppress(LedgerError, OSError):
            journal = Journal.in_file(home.journal)
            left = []
            if any(lease.owner == home.id for lease in read_leases(journal, live=True)):
                left.append(("unsettled leases", "reap", "--now"))
            if billing_data_of(journal, home.id):
                left.append(("staged data that keeps billing", "prune", "--only data"))
            for what, command, flags in left:
                home.shelter.mkdir(exist_ok=True)
                yield (
                    f"The project that was at {home.address()['path']} has {what}. Run `rungway {command}` where it is "
                    f"now, or if it is gone: rungway {command} {flags} --project {shlex.quote(str(home.shelter))}"
                )


def _is_exhausted(controller: Controller, config: Config) -> bool:
    balance = read_balance(controller.books, config.budget, controller.clock.now())
    return balance.spent >= balance.budget.hard_cap_usd
