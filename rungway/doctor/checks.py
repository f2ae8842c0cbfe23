"""The free checks, and what the live ones of every cloud share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from leasing.controller import Controller
from leasing.failover import rent
from leasing.pull import collect
from leasing.rental import Rental
from leasing.reserve import Request
from leasing.signals import holding_signals
from leasing.teardown import tear_down
from ledger.balance import read_balance
from ledger.errors import LedgerError
from ledger.money import usd
from ledger.rollup import roll_up
from providers.errors import AccountError, ProviderError
from providers.job import Job
from providers.protocol import Offer, Provider
from rungway_core.config.loading import Config
from rungway_core.planning.offers import survey
from rungway_core.runs.run import new_run_id
from trainer.errors import SetupError

TARGET = "doctor"
# Prints the GPU, and proves that a file makes the whole way home.
PROBE = 'nvidia-smi --query-gpu=name --format=csv,noheader | tee "$RUNGWAY_OUTPUT_DIR/gpu.txt"'


Grade = Literal["ok", "note", "failed"]


@dataclass(frozen=True)
class Check:
    name: str
    result: Grade
    detail: str


Show = Callable[[Check], None]


def free_checks(controller: Controller, config: Config) -> Iterator[Check]:
    try:
        balance = read_balance(controller.books, config.budget, controller.clock.now())
        yield Check("ledger", "ok", f"{usd(balance.spent)} spent, {usd(balance.held)} held")
    except LedgerError as error:
        yield Check("ledger", "failed", str(error))
    for entry in config.compute:
        try:
            found = survey(controller, [entry], config.batch_table)
        except (AccountError, SetupError) as error:
            yield Check(entry["provider"], "failed", str(error))
            continue
        stocked = sum(offer.stock != "NONE" for _, offer in found.offers)
        yield Check(entry["provider"], passed(bool(found.offers)), f"{stocked} of {len(found.offers)} offers to be had")
        yield from (Check(entry["provider"], "note", message) for message in found.notes)


@contextmanager
def trial_lease(
    controller: Controller, config: Config, provider: Provider, offers: list[Offer], script: str, show: Show
) -> Iterator[Rental]:
    """Goes through the same reservation, teardown and booking as any run."""
    request = Request(new_run_id(), TARGET, config.budget, 3600, lambda offer: offer.shortest_s + 4 * offer.margin_s)
    with holding_signals() as controller.cancelled:
        try:
            rental = rent(
                controller, request, [provider], lambda _: Job([TARGET], ["sh", "-c", script]), lambda _: offers
            )
            try:
                yield rental
            finally:
                rental.record(collected=True)  # there is nothing on it worth a recovery
                tear_down(rental)
        finally:
            roll_up(controller.books)
    lease = rental.lease
    show(Check("clean-up", passed(lease.is_settled), f"{lease.name} cost {usd(lease.cost(controller.clock.now()))}"))
    show(Check("billing", "note", "run `rungway ledger reconcile` in a few hours to compare that with the bill"))


def check_output(rental: Rental) -> Check:
    collect(rental)
    result = rental.folder.outputs(TARGET) / "gpu.txt"
    gpu = result.read_text().strip() if result.exists() else ""
    return Check("job", passed(bool(gpu)), f"it ran on {gpu}, and its output verified" if gpu else "it saw no GPU")


def passed(condition: bool) -> Grade:
    return "ok" if condition else "failed"


def comes_true(rental: Rental, condition: Callable[[], object], within_s: float) -> bool:
    controller = rental.controller
    give_up_at = controller.clock.now() + timedelta(seconds=within_s)
    while controller.clock.now() < give_up_at and not controller.cancelled():
        with suppress(ProviderError):
            if condition():
                return True
        controller.clock.sleep(rental.provider.poll_s)
    return False
