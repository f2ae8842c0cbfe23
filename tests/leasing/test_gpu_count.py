"""A lease with several GPUs, from the failover to the ledger's row."""

from dataclasses import replace

import pytest

from rungway.leasing.controller import Controller
from rungway.leasing.errors import SoldOutError
from rungway.leasing.events import Failover
from rungway.leasing.failover import rent
from rungway.leasing.inventory import take_inventory
from rungway.leasing.reap import reap_and_book
from rungway.leasing.reserve import Request
from rungway.leasing.status import unsettled_leases
from rungway.ledger.books import Books
from rungway.ledger.rollup import roll_up
from rungway.ledger.settings import BudgetSettings
from rungway.providers.job import Job
from rungway.providers.protocol import ProviderContext
from rungway.providers.registry import build_provider
from tests.support import read_csv


def gpus_booked(books):
    [row], [lease] = read_csv(books.csv), books.leases()
    return float(row["gpu_hours"]) * 3600 / lease.seconds(lease.gone_at)


def test_the_ledger_counts_each_gpu_and_the_place_shows_them(world):
    world.cloud.catalog = [replace(world.cloud.catalog[0], gpu_count=2)]
    rental = world.rent()
    assert rental.lease.place == world.cloud.catalog[0].place("cloud") == "cloud 2 x A100 US-1"
    assert [(each.gpu, each.gpu_count) for each in unsettled_leases(world.controller)[0]] == [("A100", 2)]
    world.finish(rental)
    roll_up(world.books)
    assert gpus_booked(world.books) == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize(("count", "words"), [(1, 7), (4, 7), pytest.param(1, 6, id="an earlier release's label")])
def test_a_lease_that_is_rebuilt_from_its_label_keeps_its_count(world, tmp_path, monkeypatch, count, words):
    world.cloud.catalog = [replace(world.cloud.catalog[0], gpu_count=count)]
    (rental := world.rent()).release()
    pod = world.cloud.pods[rental.name]
    pod.launch = replace(pod.launch, label=" ".join(pod.launch.label.split()[:words]))
    (world.books.lease_folder / f"{rental.name}.json").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-state"))
    controller = Controller(books := Books(tmp_path), world.clock, lambda *_: world.cloud, world.events.append)
    world.clock.sleep(700)
    take_inventory(controller, [world.cloud])
    reap_and_book(controller, now=True)
    assert [(lease.found, lease.run_id) for lease in books.leases()] == [(True, "run")]
    assert gpus_booked(books) == pytest.approx(count, rel=1e-4)


def test_a_machine_with_too_few_gpus_is_passed_over_at_once_and_with_no_lease(world, tmp_path):
    own = build_provider({"provider": "local", "gpus": 2}, ProviderContext(tmp_path))
    request, began = Request("run", "lora", BudgetSettings(), 3600), world.clock.now()
    with pytest.raises(SoldOutError, match="local: 2 GPUs are asked for, and this machine shows none"):
        rent(world.controller, request, [own], lambda _: Job(["unit"], ["train"]))
    assert (world.clock.now(), world.books.leases()) == (began, [])
    assert rent(world.controller, request, [own, world.cloud], lambda _: Job(["unit"], ["train"])).lease.gpu == "A100"
    assert [event.place for event in world.events if isinstance(event, Failover)] == ["local", "local"]
