"""What a command's upload and its staged data ask of an offer: room, time and money."""

from dataclasses import replace
from decimal import Decimal

from rungway.errors import ConfigError
from rungway.jobs.large_inputs import data_of
from rungway.jobs.run import Run
from rungway.leasing.reserve import seconds_bought
from rungway.ledger.money import HOURS_A_MONTH, rounded_up, usd
from rungway.providers.protocol import HasStaging, Offer, Provider
from rungway.wording import amount_of_data, duration

BRIEF_S = 30
"""An upload this short is no reason to refuse. If its lease is shorter still, the caps say so."""


def with_data(run: Run, provider: Provider, offers: list[Offer]) -> list[Offer]:
    if not (data := data_of(run)):
        return offers
    if not isinstance(provider, HasStaging):
        raise ConfigError(f"--data: {provider.name} cannot stage data.")
    fitted = provider.with_data(offers, data)
    return [replace(offer, set_aside_usd=offer.set_aside_usd + _keeping_usd(run, offer)) for offer in fitted]


def _keeping_usd(run: Run, offer: Offer) -> Decimal:
    """A lease that stages data reserves its storage too, for as long as that is kept."""
    hourly_usd = offer.staging.hourly_usd if offer.staging and offer.staging.missing_bytes else Decimal(0)
    return rounded_up(hourly_usd * Decimal(run.config.keep_data_days * 24))


def upload_problem(run: Run, offer: Offer) -> str | None:
    if (command := run.record.command) is None:
        return None
    config, missing = run.config, offer.staging.missing_bytes if offer.staging else 0
    on_disk = command.upload_bytes + (missing if offer.staging and offer.staging.on_disk else 0)
    if offer.disk_bytes is not None and on_disk > offer.disk_bytes:
        advice = "Raise compute.disk_gb" if offer.rented else "Make room there"
        advice += ", or stage large folders with --data" * (command.upload_bytes > offer.disk_bytes)
        room = amount_of_data(offer.disk_bytes)
        return f"the upload of {amount_of_data(on_disk)} does not fit its disk, which has {room}. {advice}"
    sent = missing + command.upload_bytes * offer.remote
    limits = {"Raise max_runtime_hours": min(config.max_runtime_hours * 3600, offer.longest_s)}
    if offer.hourly_usd:
        limits["Raise --cap"] = max(seconds_bought(offer, config.budget.run_cap), 0)
    needs_s, advice = sent / (config.upload_mb_per_s * 1e6), min(limits, key=limits.__getitem__)
    if needs_s > max(limits[advice], BRIEF_S):
        return (
            f"the upload of {amount_of_data(sent)} takes {duration(needs_s)} at {config.upload_mb_per_s:g} MB a "
            f"second, and the lease can last {duration(limits[advice])}. {advice}, or upload_mb_per_s if your link "
            "is faster"
        )
    return None


def refuse_hopeless_upload(run: Run, offers: list[tuple[str, Offer]]) -> None:
    """A run that still has a machine, or results on a provider's storage, must be able to collect them."""
    problems = [(offer.place(provider), upload_problem(run, offer)) for provider, offer in offers]
    if problems and all(reason for _, reason in problems) and not any(each.needs_controller for each in run.leases()):
        raise ConfigError("Nothing was started. On {}, {}.".format(*problems[0]))


def staging_in_words(run: Run, provider: str, offer: Offer) -> str | None:
    if (staging := offer.staging) is None:
        return None
    if not staging.keys:
        alone = f"The data has no volume in {offer.datacenter}, so each lease there uploads it again."
        return alone if staging.on_disk and staging.missing_bytes else None
    state = f"lacks {amount_of_data(staging.missing_bytes)} of" if staging.missing_bytes else "already has"
    if not staging.hourly_usd:
        return f"{provider} {state} the data, and keeps it until `rungway prune`."
    kept_usd = _keeping_usd(run, offer)
    return (
        f"{provider} {state} the data. Keeping it costs {usd(staging.hourly_usd * HOURS_A_MONTH)} a month, until "
        f"`rungway prune` deletes it, or `rungway reap` does after {run.config.keep_data_days:g} days without use."
    ) + f" The cap must have room for those days (keep_data_days), which cost {usd(kept_usd)}." * bool(kept_usd)
