"""The in-memory cloud with calls that take time, and with its own account of whose fault each loss was."""

from collections import defaultdict
from dataclasses import replace
from decimal import Decimal
from functools import wraps

from greenlet import getcurrent

from rungway.providers.errors import ProviderError
from tests.standins.cloud import Cloud

LARGE_BYTES = 300_000
NOTHING_FITS = 1
LONGEST_CALL_S = 1.0


def over_the_network(call):
    @wraps(call)
    def timed(self, *arguments):
        getcurrent().act()
        self.clock.sleep(self.rng.uniform(0, LONGEST_CALL_S))
        try:
            return call(self, *arguments)
        except ProviderError:
            self.failed_at[str(arguments[0])].append(self.clock.now())
            raise
        finally:
            getcurrent().act()

    return timed


class RemoteCloud(Cloud):
    poll_s = 20

    def __init__(self, clock, rng, before_deleting):
        super().__init__(clock)
        self.rng, self._before_deleting = rng, before_deleting
        self.storage, self.tells_gone_at = rng.choice(["online", "offline", "offline", "none"]), rng.random() < 0.5
        kept = self.storage != "none"
        self.catalog = [replace(self.catalog[0], storage_hourly_usd=Decimal("0.01") * kept, results_outlive=kept)]
        self.failed_at, self.renters, self.ended_by = defaultdict(list), {}, {}
        self.end_recordable = set()

    machine, stop, inventory, holds_only_copy = map(
        over_the_network, (Cloud.machine, Cloud.stop, Cloud.inventory, Cloud.holds_only_copy)
    )

    @over_the_network
    def launch(self, launch):
        self.job_s = self.rng.choice([None, 20, 60, 60, 150, 400])
        try:
            super().launch(launch)
        finally:
            if pod := self.pods.get(launch.name):
                self.renters[launch.name] = getcurrent()
                model = launch.name.encode().ljust(LARGE_BYTES if self.rng.random() < 0.4 else 0)
                pod.files = {} if launch.offer.recovers else {f"outputs/{launch.name}": model}
                if pod.files and self.rng.random() < 0.3:
                    pod.files["checkpoints/step"] = launch.name.encode()

    @over_the_network
    def terminate(self, name):
        self._before_deleting()
        was_alive = name in self.alive()
        super().terminate(name)
        if was_alive:
            self.ended_by[name] = getcurrent()
            if self.clock.largest_file != NOTHING_FITS:
                self.end_recordable.add(name)

    @over_the_network
    def discard(self, name):
        self._before_deleting()
        super().discard(name)

    def read(self, name, path, offset=0):
        getcurrent().act()
        return super().read(name, path, offset)
