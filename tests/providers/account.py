"""The money rules over a real provider, and the stand-in of a cloud, without Prefect."""

import pytest

from rungway.events import Notice
from rungway.leasing.controller import Controller
from rungway.leasing.download import collect
from rungway.leasing.failover import rent
from rungway.leasing.reserve import Request
from rungway.leasing.teardown import tear_down
from rungway.leasing.watch import watch
from rungway.ledger.balance import read_balance
from rungway.ledger.books import Books
from rungway.ledger.settings import BudgetSettings
from rungway.providers.job import Job
from tests.support import wait_for

WRITES = 'echo weights > "$RUNGWAY_OUTPUT_DIR/model"'


class Account:
    cap_usd = 5

    def __init__(self, root, rig):
        self.root = root
        self.rig = rig
        self.standin = rig.standin
        self.events = []
        self.controller = self.new_controller()

    def new_controller(self):
        """Returns a controller like that of a new process, which knows only what is on disk."""
        return Controller(Books(self.root), notify=self.events.append)

    def request(self, seconds=600):
        return Request("run", "command", BudgetSettings(run_cap_usd=self.cap_usd), seconds)

    def rent(self, script=WRITES, seconds=600, job=None, **settings):
        provider = self.controller.provider(self.rig.provider.settings.model_dump(mode="json") | settings)
        job = Job(["one"], ["sh", "-c", script], **(job or {}))
        return rent(self.controller, self.request(seconds), [provider], lambda _: job)

    def finish(self, rental):
        watch(rental)
        collect(rental)
        tear_down(rental)
        return rental.lease

    def abandon_a_job(self, script=WRITES + "; echo up; sleep 600", **settings):
        """Leaves a job running, as a controller does that is killed."""
        rental = self.rent(script, **settings)
        wait_for(lambda: b"up" in (rental.read("job.log") or b""), "the job")
        rental.release()
        return rental.lease

    def warnings(self):
        return "\n".join(event.message for event in self.events if isinstance(event, Notice))

    def model(self):
        return (self.root / "runs" / "run" / "command" / "model").read_text()

    def spent(self):
        return float(read_balance(self.controller.books, BudgetSettings(), self.controller.clock.now()).spent)

    def outcomes(self):
        return [lease.outcome for lease in self.controller.books.leases()]

    def assert_clean_and_booked(self):
        assert (self.rig.machines_alive(), self.rig.stored()) == (0, [])
        assert all(lease.is_settled for lease in self.controller.books.leases())
        assert self.standin.charged() <= self.spent() < self.standin.charged() + 0.002


def on(*providers):
    """Runs a test with an `account` on each of these."""
    return pytest.mark.parametrize("account", providers, indirect=True)
