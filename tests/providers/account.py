"""The money rules over a real cloud provider and its stand-in, without Prefect."""

from leasing.controller import Desk
from leasing.failover import rent
from leasing.pull import collect
from leasing.reserve import Request
from leasing.teardown import tear_down
from leasing.watch import watch
from ledger.balance import read_balance
from ledger.books import Books
from ledger.settings import BudgetSettings
from providers.job import Job

WRITES = 'echo weights > "$RUNGWAY_OUTPUT_DIR/model"'


class Account:
    cap_usd = 5

    def __init__(self, root, rig):
        self.root, self.rig, self.standin, self.events = root, rig, rig.standin, []
        self.desk = self.new_desk()

    def new_desk(self):
        """As a new process would have it, knowing only what is on disk."""
        return Desk(Books(self.root), notify=self.events.append)

    def request(self, seconds=600):
        return Request("run", "command", BudgetSettings(run_cap_usd=self.cap_usd), seconds)

    def rent(self, script=WRITES, seconds=600, job=None, **settings):
        provider = self.desk.provider(self.rig.provider.settings() | settings)
        job = Job(["one"], ["sh", "-c", script], **(job or {}))
        return rent(self.desk, self.request(seconds), [provider], lambda _: job)

    def finish(self, rental):
        watch(rental)
        collect(rental)
        tear_down(rental)
        return rental.lease

    def model(self):
        return (self.root / "runs" / "run" / "command" / "model").read_text()

    def spent(self):
        return float(read_balance(self.desk.books, BudgetSettings(), self.desk.clock.now()).spent)

    def outcomes(self):
        return [lease.outcome for lease in self.desk.books.leases()]

    def assert_clean_and_booked(self):
        assert (self.rig.machines_alive(), self.rig.stored()) == (0, [])
        assert all(lease.is_settled for lease in self.desk.books.leases())
        assert self.standin.charged() <= self.spent() < self.standin.charged() + 0.002
