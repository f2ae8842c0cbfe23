"""Estimates, strategies and advice, on a cloud in memory."""

from dataclasses import replace
from decimal import Decimal

import pytest

from rungway.jobs.demand import ranking
from rungway.jobs.plan import Plan
from rungway.ladder.estimates import Sample, estimate, speed_of
from rungway.ladder.record import training_of
from rungway.ladder.work import LadderWork
from rungway.leasing.failover import rent
from rungway.leasing.reserve import Request
from rungway.ledger.settings import BudgetSettings
from rungway.models.encoder_facts import Size
from rungway.providers.job import Job
from rungway.providers.protocol import Offer, StockLine, StockReport
from rungway.providers.registry import build_provider
from rungway.trainer.rungs.table import RUNGS
from tests.ledger.helpers import lease
from tests.standins.cloud import Cloud, World
from tests.support import new_run

L4 = Offer(Decimal(1), "L4", memory_gb=24, usual_boot_s=120)
H100 = Offer(Decimal(4), "H100", memory_gb=80, usual_boot_s=120)
B200 = Offer(Decimal(30), "B200", memory_gb=180, usual_boot_s=120)


class CloudWithCatalog(Cloud):
    def check(self, image):
        return []

    def dated_offers(self):
        return [], "never"

    def stock(self, everything):
        return StockReport(
            [], [StockLine(each.gpu, each.memory_gb, each.hourly_usd, {}) for each in (L4, B200)], None, []
        )


@pytest.fixture
def world(project):
    world = World(project.root)
    world.cloud = CloudWithCatalog(world.clock)
    world.controller.build_provider = lambda entry, context: (
        build_provider(entry, context) if entry["provider"] == "local" else world.cloud
    )
    return world


@pytest.fixture
def demand_of(project, tiny_model):
    def demand_of(tokens=None, parameters=150e6, **settings):
        data = {"train": str(project.root / "data.csv")}
        run = new_run(project.root, data=data, model=str(tiny_model), rungs="full-ft", provider="modal", **settings)
        [demand] = LadderWork.draft(run).demands()
        shape = {"parameters": parameters, "block_parameters": parameters, "layers": 22, "width": 768, "longest": 512}
        if size := tokens and Size(**shape, tokens=tokens, distinct_tokens=tokens, attended_pairs=0):
            run.define(training=training_of(run).model_copy(update={"size": size}))
        return demand

    return demand_of


@pytest.mark.parametrize(
    ("strategy", "tokens", "gpu"),
    [("ordered", 1e8, "L4"), ("cheapest", 1e8, "H100"), ("cheapest", 1e4, "L4"), ("fastest", 1e8, "B200")],
)
def test_a_run_takes_the_offer_that_the_plan_names(demand_of, world, strategy, tokens, gpu):
    demand, world.cloud.catalog = demand_of(tokens, strategy=strategy), [L4, H100, B200]
    planned = Plan(world.controller, [demand]).taken["full-ft"]
    rank = ranking(demand.estimate, strategy)
    request = Request("run", "full-ft", BudgetSettings(), 3600, rank=rank, unfit=demand.unfit)
    rental = rent(world.controller, request, [world.cloud], lambda _: Job(["one"], ["true"]))
    assert rental.lease.gpu == planned.offer.gpu == gpu


def test_a_gpu_that_is_too_small_is_named_and_skipped(demand_of, world):
    world.cloud.catalog = [L4, H100]
    plan = Plan(world.controller, [demand_of(1e6, parameters=2e9)])
    assert plan.taken["full-ft"].offer == H100
    assert plan.advice() == ["L4 is too small: full-ft needs over 41 GB, and it has 24."]


def test_a_cheaper_unlisted_gpu_and_a_quicker_local_run_are_pointed_out(demand_of, world):
    world.cloud.catalog = [H100]
    cheaper, local = Plan(world.controller, [demand_of()]).advice()
    assert cheaper.startswith("L4 on cloud is not in your gpu_order")
    assert "before cloud had booted" in local


@pytest.mark.parametrize(("spent", "cap", "most"), [(0, 125, 100), (0, 7, 7), (115, 125, 10)])
def test_the_question_and_the_plan_show_the_limit_that_a_reservation_meets(demand_of, world, project, spent, cap, most):
    project.spend(spent)
    demand, world.cloud.catalog = demand_of(budget={"run_cap_usd": cap}), [B200]
    plan = Plan(world.controller, [demand])
    assert f"at most ${most}.00" in plan.summary("full-ft")
    assert plan.as_json()["worst_case_usd"] == most
    request = Request("run", "full-ft", demand.run.config.budget, 86400)
    assert rent(world.controller, request, [world.cloud], lambda _: Job(["one"], ["true"])).lease.reserved_usd == most


def test_only_the_same_hardware_corrects_an_estimate_and_the_source_is_named(demand_of):
    training, earlier = training_of(demand_of().run), lease("one", compute={"provider": "runpod"}, gpu="L4")
    slow = Sample(earlier, RUNGS["full-ft"], training.model.name, fixed_s=50, work_s=30, modelled_s=10)

    def figure(offer, *history):
        return estimate(
            training, RUNGS["full-ft"], training.recipe_of("full-ft"), offer, list(history), 1, embeds=False
        )

    plain, corrected = figure(L4), figure(L4, replace(slow, rung=RUNGS["lora"], work_s=99), slow)
    assert (corrected.fixed_s, corrected.work_s / plain.work_s, corrected.source) == (
        50,
        pytest.approx(3),
        "1 earlier run",
    )
    assert (
        figure(L4, replace(slow, lease=earlier.model_copy(update={"target": "smoke"}))).source == "1 earlier smoke run"
    )
    assert figure(H100, slow) == figure(H100)
    assert plain.range_s[1] == pytest.approx(plain.seconds * plain.spread * 1.2)


def test_an_a100_has_the_same_rating_whatever_its_memory():
    assert speed_of("NVIDIA A100-SXM-64GB") == speed_of("NVIDIA A100 80GB PCIe") != speed_of("NVIDIA Unheard-of")
