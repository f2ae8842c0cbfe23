"""Asks the providers of a `compute:` list what they have, and spends nothing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from rungway.failures import worst
from rungway.jobs.demand import Compute
from rungway.leasing.controller import Controller
from rungway.providers.errors import AccountError, ProviderError, TooFewGpusError
from rungway.providers.protocol import HasCatalog, Offer, Provider, StockReport
from rungway.providers.registry import CLOUDS
from rungway.settings.loading import Config
from rungway.spelling import option
from rungway.trainer.gpus import BatchRow, find_row, row_for

BatchTable = Mapping[str, BatchRow]


@dataclass
class Survey:
    offers: list[tuple[str, Offer]] = field(default_factory=list)
    """Each offer with its provider's name, in the order of the lists."""
    notes: list[str] = field(default_factory=list)
    dated: list[str] = field(default_factory=list)
    """The providers whose prices are not live."""


def survey(
    controller: Controller,
    compute: Compute,
    batch_table: BatchTable,
    image: str | None = None,
    *,
    guess: bool = False,
    offers_of: Callable[[Provider], list[Offer]] = lambda provider: provider.offers(),
) -> Survey:
    """Raises for what only the user can fix, or with `guess` takes dated prices. A provider that is down is noted."""
    found = Survey()
    too_few_gpus = []
    for provider in map(controller.provider, compute):
        offers = []
        try:
            if isinstance(provider, HasCatalog):
                found.notes += provider.check(image)
            offers = offers_of(provider)
        except AccountError as error:
            if not guess:
                raise
            found.notes.append(str(error))
        except TooFewGpusError as error:
            too_few_gpus.append(f"{provider.name}: {error}.")
            continue
        except ProviderError as error:
            found.notes.append(f"{provider.name} does not answer: {error}")
        for offer in offers:
            if offer.rented and offer.gpu:
                row_for(offer.gpu, batch_table, rented=True)  # it raises for a GPU that the batch table lacks
        if guess and not offers and isinstance(provider, HasCatalog):
            dated, date = provider.dated_offers()
            offers = [replace(offer, stock=None) for offer in dated]
            found.notes.append(f"The prices for {provider.name} are not live: they are from a table of {date}.")
            found.dated.append(provider.name)
        found.offers += [(provider.name, offer) for offer in offers]
    if too_few_gpus and len(too_few_gpus) == len(compute):
        advice = f"Lower `gpus` ({option('--gpus', 'N')}), or add a provider that has as many."
        raise AccountError(" ".join([*too_few_gpus, advice]))
    found.notes += too_few_gpus
    return found


def unlisted_offers(controller: Controller, compute: Compute, batch_table: BatchTable) -> Iterator[tuple[str, Offer]]:
    """Gives every other GPU that the clouds could rent out now, in enough detail for an estimate."""
    for provider in map(controller.provider, compute):
        try:
            stock = provider.stock(everything=True).gpus if isinstance(provider, HasCatalog) else []
            listed = provider.offers() if stock else []
        except ProviderError:
            continue
        if not listed:
            continue
        listed_gpus = {offer.gpu for offer in listed}
        anywhere = replace(listed[0], datacenter=None, stock=None)
        for line in stock:
            may_be_in_stock = line.available or not line.stock
            if may_be_in_stock and line.gpu not in listed_gpus and find_row(line.gpu, batch_table):
                offer = replace(anywhere, gpu=line.gpu, hourly_usd=line.hourly_usd, memory_gb=line.memory_gb)
                yield provider.name, offer


def stock_reports(controller: Controller, config: Config, everything: bool) -> list[tuple[Provider, StockReport]]:
    """Reports on the clouds in the list or, if it has none, on each that there are credentials for."""
    listed = [entry for entry in config.compute if entry["provider"] in CLOUDS]
    clouds = listed or [{"provider": name, "gpus": config.gpus or 1} for name in CLOUDS]
    reports: list[tuple[Provider, StockReport]] = []
    errors = []
    for provider in map(controller.provider, clouds):
        try:
            if isinstance(provider, HasCatalog):
                reports.append((provider, provider.stock(everything)))
        except ProviderError as error:
            errors.append(error)
            reports.append((provider, StockReport([], [], None, [f"{provider.name}: {error}"])))
    if len(errors) == len(clouds):
        raise worst(errors)
    return reports
