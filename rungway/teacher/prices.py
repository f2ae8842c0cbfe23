"""What a call cost, and the most that it can.

List prices are read from the installed genai-prices without a network, so they are only as recent as that package.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property

from genai_prices import Usage as PricedUsage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from rungway.errors import ConfigError
from rungway.settings.teacher import TeacherSettings
from rungway.spelling import option
from rungway.teacher.replies import Usage

CACHE_WRITES_COST = Decimal("1.25")
"""A price that the user gives has no rate for these, and this is the usual one."""


@dataclass(frozen=True)
class Price:
    rates: ModelPrice | ModelInfo
    """A listed model's rates may depend on the date, the hour and the tier of service."""
    source: str = ""
    """Words for where a list price is from."""

    def cost(self, usage: Usage) -> Decimal:
        cache_reads = min(usage.cache_reads, usage.input)
        priced = PricedUsage(
            input_tokens=usage.input,
            cache_read_tokens=cache_reads,
            cache_write_tokens=min(usage.cache_writes, usage.input - cache_reads),
            output_tokens=usage.output,
            output_reasoning_tokens=min(usage.reasoning, usage.output),
        )
        by_the_rates = self._at(datetime.now(UTC), usage.service_tier).calc_price(priced)["total_price"]
        if usage.charged_usd is None:
            return by_the_rates
        return usage.charged_usd + by_the_rates if usage.is_also_billed_upstream else usage.charged_usd

    def bound(self, input_tokens: int, output_tokens: int) -> Decimal:
        """Takes each token at the highest rate that it could have."""
        tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        usages = [
            PricedUsage(**tokens, cache_write_tokens=cache_writes, output_reasoning_tokens=reasoning)
            for cache_writes in (0, input_tokens)
            for reasoning in (0, output_tokens)
        ]
        return max(rates.calc_price(usage)["total_price"] for rates in self._within_a_day for usage in usages)

    @property
    def is_free(self) -> bool:
        return not self.bound(1, 1)

    def __str__(self) -> str:
        rates = self._at(datetime.now(UTC))
        amounts = (
            rate.base if isinstance(rate, TieredPrices) else rate for rate in (rates.input_mtok, rates.output_mtok)
        )
        return "${} in and ${} out for a million tokens".format(*amounts)

    @cached_property
    def _within_a_day(self) -> list[ModelPrice]:
        now = datetime.now(UTC)
        distinct: list[ModelPrice] = []
        for rates in (self._at(now + timedelta(hours=hours)) for hours in range(25)):
            if rates not in distinct:
                distinct.append(rates)
        return distinct

    def _at(self, moment: datetime, service_tier: str | None = None) -> ModelPrice:
        if isinstance(self.rates, ModelPrice):
            return self.rates
        return self.rates.get_prices(moment, {"service_tier": service_tier} if service_tier else None)


def price_of(settings: TeacherSettings) -> Price:
    """A host that genai-prices lacks is taken to pass on the price of the model's maker."""
    if settings.price:
        rate_in, rate_out = map(Decimal, settings.price.split(","))
        return Price(ModelPrice(input_mtok=rate_in, output_mtok=rate_out, cache_write_mtok=CACHE_WRITES_COST * rate_in))
    model, listed = str(settings.model).lower(), get_snapshot()
    with suppress(LookupError):
        try:
            provider = listed.find_provider(None, None, settings.url)
        except LookupError:
            provider = listed.find_provider(model, None, None)
        _, info = listed.find_provider_model(model, provider, None, None)
        rates = info.get_prices(datetime.now(UTC))
        if rates.input_mtok and rates.output_mtok:  # an entry may be empty, or hold a zero for want of a price
            return Price(info, f"{provider.name}'s list price for {info.id}")
    raise ConfigError(
        f"The price of {settings.model} at this host is not known. Give its dollars for a million tokens with "
        f"{option('--teacher-price', 'IN,OUT')}, or 0,0 if it is free."
    )


def maker_of(model: str) -> str | None:
    """Gives genai-prices' name for the provider that lists this model as its own."""
    with suppress(LookupError):
        provider, _ = get_snapshot().find_provider_model(model, None, None, None)
        return provider.id
    return None
