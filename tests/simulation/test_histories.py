from decimal import Decimal

import pytest

from rungway.leasing import download, reserve, tab
from rungway.leasing.limits import Limit
from rungway.ledger import lease_files
from rungway.teacher.answer_store import AnswerStore
from tests.simulation import commands
from tests.simulation.run import live, simulate
from tests.standins.cloud import Cloud


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 150), marks=pytest.mark.slow)], ids=str)
def test_no_history_leaks_a_machine_passes_a_cap_leaves_a_cent_unbooked_or_loses_a_result(seeds):
    assert simulate(seeds) == {}


def test_a_seed_replays_its_history():
    first, again = ([line[:20] for line in live(7)[1]] for _ in range(2))
    assert first == again
    assert len(first) > 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "broken", "fault"),
    [
        (download, "download_files", lambda *_, **__: None, "result lost"),
        (Cloud, "discard", lambda *_: None, "storage left"),
        (reserve, "seconds_bought", lambda *_: 2000, "cap passed"),
        (lease_files.Lease, "seconds", lambda *_: 0, "not booked"),
        (tab.Tab, "_limits", lambda tab, balance: [Limit("no cap", Decimal(99), Decimal(0), {}, "")], "cap passed"),
        (tab.Tab, "settle", lambda tab, bound, cost: tab.release(bound), "not booked"),
        (AnswerStore, "refresh", lambda *_: None, "bought again"),
        (commands, "take_inventory", lambda *_: None, "not booked"),
    ],
)
def test_the_simulation_can_fail(monkeypatch, owner, name, broken, fault):
    monkeypatch.setattr(owner, name, broken)
    assert any(each.startswith(fault) for seed in range(100) for each in live(seed)[0])
