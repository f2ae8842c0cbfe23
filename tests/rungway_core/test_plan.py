"""Estimates, strategies and advice, on a cloud in memory."""

from dataclasses import replace
from decimal import Decimal

import pytest

from leasing.failover import rent
from leasing.reserve import Request
from ledger.settings import BudgetSettings
from providers.job import Job
from providers.protocol import Offer
from rungway_core.config.settings import Execution, Experiment
from rungway_core.planning.estimates import estimate
from rungway_core.planning.history import Sample
from rungway_core.planning.plan import advise, likely, plan_offers
from rungway_core.runs.run import Size
from rungway_core.runs.training_data import draft_run
from rungway_core.work.base import ranking
from rungway_core.work.ladder import drafted_rungs
from tests.standins.cloud import World

L4 = Offer(Decimal(1), "L4", memory_gb=24, usual_boot_s=120)
H100 = Offer(Decimal(4), "H100", memory_gb=80, usual_boot_s=120)
B200 = Offer(Decimal(30), "B200", memory_gb=180, usual_boot_s=120)
HOME = Offer(Decimal(0), rented=False, remote=False)


@pytest.fixture
def work_of(project, tiny_model):
    training = draft_run(
        Experiment(data={"train": str(project.root / "data.csv")}, model=str(tiny_model), rungs="full-ft")
    ).training

    def work_of(tokens=None, parameters=150e6):
        shape = {"parameters": parameters, "block_parameters": parameters, "layers": 22, "width": 768, "longest": 512}
        size = tokens and Size(**shape, tokens=tokens, distinct_tokens=tokens, attended_pairs=0)
        own = training.model_copy(update={"size": size or training.size})
        return drafted_rungs(project.root, own, Execution())["full-ft"]

    work_of.training = training
    return work_of


@pytest.mark.parametrize(
    ("strategy", "tokens", "gpu"),
    [("ordered", 1e8, "L4"), ("cheapest", 1e8, "H100"), ("cheapest", 1e4, "L4"), ("fastest", 1e8, "B200")],
)
def test_a_run_takes_the_offer_that_the_plan_names(work_of, tmp_path, strategy, tokens, gpu):
    work, world = work_of(tokens), World(tmp_path / "world")
    world.cloud.catalog = [L4, H100, B200]
    request = Request("run", "full-ft", BudgetSettings(), 3600, rank=ranking(work.estimate, strategy), unfit=work.unfit)
    rental = rent(world.desk, request, [world.cloud], lambda _: Job(["one"], ["true"]))
    planned = likely(plan_offers(work, [("cloud", offer) for offer in world.cloud.catalog], strategy))
    assert rental.lease.gpu == planned.offer.gpu == gpu


def test_a_gpu_that_is_too_small_is_named_and_skipped(work_of):
    work = work_of(1e6, parameters=2e9)
    lines = plan_offers(work, [("cloud", L4), ("cloud", H100)], "ordered")
    assert likely(lines).offer == H100
    assert advise(work, lines, [], HOME) == ["L4 is too small: full-ft needs over 40 GB, and it has 24."]


def test_a_cheaper_unlisted_gpu_and_a_quicker_local_run_are_pointed_out(work_of):
    work = work_of()
    cheaper, local = advise(
        work, plan_offers(work, [("cloud", H100)], "ordered"), [("cloud", L4), ("cloud", B200)], HOME
    )
    assert cheaper.startswith("L4 on cloud is not in your gpu_order")
    assert "before cloud had booted" in local


def test_only_the_same_hardware_corrects_an_estimate_and_the_source_is_named(work_of):
    training = work_of.training
    slow = Sample("runpod", "L4", "full-ft", training.model.name, False, fixed_s=50, work_s=30, modelled_s=10)

    def figure(offer, *history):
        return estimate(training, "full-ft", training.experiment.recipe, offer, list(history), 1, embeds=False)

    plain, corrected = figure(L4), figure(L4, replace(slow, rung="lora", work_s=99), slow)
    assert (corrected.fixed_s, corrected.work_s / plain.work_s, corrected.source) == (
        50,
        pytest.approx(3),
        "1 earlier run",
    )
    assert figure(L4, replace(slow, smoke=True)).source == "1 earlier smoke run"
    assert figure(H100, slow) == figure(H100)
    assert plain.range_s[1] == pytest.approx(plain.seconds * plain.spread * 1.2)
