"""What a command's upload and its staged data ask of an offer: room, time and money."""

from dataclasses import replace
from decimal import Decimal

from rungway.errors import ConfigError
from rungway.jobs.large_inputs import data_of
from rungway.jobs.run import Run
from rungway.leasing.reserve import seconds_bought
from rungway.ledger.money import HOURS_A_MONTH, rounded_up, usd
from rungway.providers.protocol import HasStaging, Offer, Provider
from rungway.spelling import option
from rungway.wording import amount_of_data, counted, duration

BRIEF_S = 30
"""An upload this short is no reason to refuse. If its lease is shorter still, the caps say so."""


def with_data(run: Run, provider: Provider, offers: list[Offer]) -> list[Offer]:
    data = data_of(run)
    if not data:
        return offers
    if not isinstance(provider, HasStaging):
        raise ConfigError(f"--data: {provider.name} cannot stage data.")
    fitted = provider.with_data(offers, data)
    return [replace(offer, set_aside_usd=offer.set_aside_usd + _keeping_usd(run, offer)) for offer in fitted]


def _keeping_usd(run: Run, offer: Offer) -> Decimal:
    """A lease that stages data reserves its storage too, for as long as that is kept."""
    hourly_usd = offer.staging.hourly_usd if offer.staging and offer.staging.missing_bytes else Decimal(0)
    return rounded_up(hourly_usd * Decimal(run.config.keep_data_days * 24))


def upload_problem(run: Run, code_bytes: int, offer: Offer) -> str | None:
    """Says why the code and the data that the provider lacks cannot get to the machine, if they cannot."""
    missing_bytes = offer.staging.missing_bytes if offer.staging else 0
    return _lack_of_room(offer, code_bytes, missing_bytes) or _lack_of_time(run, offer, code_bytes, missing_bytes)


def _lack_of_room(offer: Offer, code_bytes: int, missing_bytes: int) -> str | None:
    on_disk = code_bytes
    if offer.staging and offer.staging.on_disk:
        on_disk += missing_bytes
    if offer.disk_bytes is None or on_disk <= offer.disk_bytes:
        return None
    advice = "Raise compute.disk_gb" if offer.rented else "Make room there"
    if code_bytes > offer.disk_bytes:
        advice += ", or stage large folders with --data"
    room = amount_of_data(offer.disk_bytes)
    return f"the upload of {amount_of_data(on_disk)} does not fit its disk, which has {room}. {advice}"


def _lack_of_time(run: Run, offer: Offer, code_bytes: int, missing_bytes: int) -> str | None:
    config = run.config
    sent_bytes = missing_bytes + code_bytes if offer.remote else missing_bytes
    upload_s = sent_bytes / (config.upload_mb_per_s * 1e6)
    lease_s = min(config.max_runtime_hours * 3600, offer.longest_s)
    setting = "max_runtime_hours"
    if offer.hourly_usd:
        bought_s = max(seconds_bought(offer, config.budget.run_cap), 0)
        if bought_s < lease_s:
            lease_s = bought_s
            setting = option("--cap")
    if upload_s <= max(lease_s, BRIEF_S):
        return None
    return (
        f"the upload of {amount_of_data(sent_bytes)} takes {duration(upload_s)} at {config.upload_mb_per_s:g} MB a "
        f"second, and the lease can last {duration(lease_s)}. Raise {setting}, or upload_mb_per_s if your link "
        "is faster"
    )


def refuse_hopeless_upload(run: Run, code_bytes: int, offers: list[tuple[str, Offer]]) -> None:
    problems = [upload_problem(run, code_bytes, offer) for _, offer in offers]
    if not problems or not all(problems):
        return
    if any(lease.needs_controller for lease in run.leases()):  # the run must still be able to collect its results
        return
    provider, first = offers[0]
    raise ConfigError(f"Nothing was started. On {first.place(provider)}, {problems[0]}.")


def staging_in_words(run: Run, provider: str, offer: Offer) -> str | None:
    staging = offer.staging
    if staging is None:
        return None
    if not staging.keys:
        if staging.on_disk and staging.missing_bytes:
            return f"The data has no volume in {offer.datacenter}, so each lease there uploads it again."
        return None
    state = f"lacks {amount_of_data(staging.missing_bytes)} of" if staging.missing_bytes else "already has"
    if not staging.hourly_usd:
        return f"{provider} {state} the data, and keeps it until `rungway prune`."
    idle_days = counted(run.config.keep_data_days, "day")
    words = (
        f"{provider} {state} the data. Keeping it costs {usd(staging.hourly_usd * HOURS_A_MONTH)} a month, until "
        f"`rungway prune` deletes it, or `rungway reap` does after {idle_days} without use."
    )
    if keeping_usd := _keeping_usd(run, offer):
        words += f" The cap must have room for those days (keep_data_days), which cost {usd(keeping_usd)}."
    return words
