"""A lease whose records are all lost is rebuilt from the label that its cloud keeps."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from rungway.leasing.controller import Controller
from rungway.leasing.inventory import UNKNOWN_RUN, take_inventory
from rungway.ledger.books import Books


@pytest.mark.parametrize(
    ("label", "run_id", "gpu_count", "lasts_s"),
    [
        ("first lora 3.6 1.5 600 630 4", "first", 4, 600),
        ("first lora 3.6 1.5 600 630", "first", 1, 600),
        ("first lora lots 1.5 600 630", UNKNOWN_RUN, 1, 86400),
        ("first lora -3.6 1.5 600 630", UNKNOWN_RUN, 1, 86400),
        ("first lora 3.6 1.5 600 630 4 more", UNKNOWN_RUN, 1, 86400),
        ("", UNKNOWN_RUN, 1, 86400),
    ],
)
def test_any_label_gives_a_lease_at_the_machines_rate(world, tmp_path, monkeypatch, label, run_id, gpu_count, lasts_s):
    rental = world.rent()
    rental.release()
    pod = world.cloud.pods[rental.name]
    pod.launch = replace(pod.launch, label=label)
    (world.books.lease_folder / f"{rental.name}.json").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-state"))
    books = Books(tmp_path)

    take_inventory(Controller(books, world.clock, lambda *_: world.cloud), [world.cloud])

    [lease] = books.leases()
    assert (lease.run_id, lease.gpu_count, lease.hourly_usd) == (run_id, gpu_count, Decimal("3.6"))
    assert lease.deadline - lease.created_at == timedelta(seconds=lasts_s)
