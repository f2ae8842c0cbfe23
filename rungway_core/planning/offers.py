"""Checks the `compute:` list against the providers, spending nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from leasing.controller import Desk
from providers.errors import AccountError, ProviderError
from providers.protocol import Offer, StockReport
from providers.registry import CLOUDS
from rungway_core.errors import worst
from trainer.gpus import BatchRow, row_for


@dataclass(frozen=True)
class Survey:
    offers: list[tuple[str, Offer]]
    """With their provider's name, in the order of the lists."""
    notes: list[str]


def survey(desk: Desk, compute: list[dict[str, Any]], image: str | None, batch_table: Mapping[str, BatchRow]) -> Survey:
    """Raises for what only the user can mend. A provider that is merely down is left to failover."""
    result = Survey([], [])
    for provider in map(desk.provider, compute):
        try:
            result.notes.extend(provider.check(image))
            offers = provider.offers()
        except AccountError:
            raise
        except ProviderError as error:
            result.notes.append(f"{provider.name} does not answer: {error}")
            continue
        for offer in offers:
            if offer.rented and offer.gpu:
                row_for(offer.gpu, batch_table, rented=True)
            result.offers.append((provider.name, offer))
    return result


def stock_reports(desk: Desk, compute: list[dict[str, Any]], everything: bool) -> list[tuple[str, StockReport]]:
    """Of the clouds in the list. If it has none, of each that there are credentials for."""
    clouds = [entry for entry in compute if entry["provider"] in CLOUDS] or [{"provider": name} for name in CLOUDS]
    reports, errors = [], []
    for provider in map(desk.provider, clouds):
        try:
            report = provider.stock(everything)
        except ProviderError as error:
            errors.append(error)
            report = StockReport([], [], None, [f"{provider.name}: {error}"])
        reports += [(provider.name, report)] if report else []
    if len(errors) == len(clouds):
        raise worst(errors)
    return reports
