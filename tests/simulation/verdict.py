"""Judges a history by what the cloud ran, stored and charged, against the files that the user has at the end."""

from collections import Counter, defaultdict
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise

from tests.support import read_csv

ROUNDING = Decimal("0.00001")


def judge(history):
    cloud = history.cloud
    return [
        *(f"machine leaked: {name}" for name in {*history.leaked, *cloud.alive()}),
        *(f"storage left: {name}" for name, pod in cloud.pods.items() if cloud.has_storage(pod)),
        *_caps_passed(history),
        *_misbooked(history),
        *_calls_misbooked(history),
        *(f"bought again: {text}" for text in history.host.bought_again),
        *_results_lost(history),
    ]


def is_excused(cloud, name):
    """The two exceptions: the provider would not end it, or it had neither a watchdog nor a controller."""
    pod = cloud.pods[name]
    refused = any(moment >= pod.launch.deadline - timedelta(minutes=3) for moment in cloud.failed_at[name])
    return refused or cloud.ended_by.get(name) is not cloud.renters[name]


def only_its_bill_tells(cloud, name):
    """It outlived its deadline, on a cloud that does not say when it went, and nobody could write that down."""
    pod = cloud.pods[name]
    return (
        not (cloud.tells_gone_at or name in cloud.end_recordable) and (pod.dies_at or cloud.now()) > pod.launch.deadline
    )


def _caps_passed(history):
    """Storage may bill on while it holds results, so it counts here for the hours that its machine had."""
    cloud, budget, spent = history.cloud, history.capped, defaultdict(Decimal)
    new_month = [history.capped_until.replace(month=4, day=1, hour=0, minute=0, second=0, microsecond=0)]
    for name, pod in cloud.pods.items():
        if pod.created_at < history.capped_until:
            run_id, target, *_ = pod.launch.label.split()
            end = min(pod.dies_at or cloud.now(), pod.launch.deadline if is_excused(cloud, name) else cloud.now())
            so_far = [0, *(cloud.cost(pod, min(end, each)) for each in new_month * (budget.period == "month"))]
            for period, (before, after) in enumerate(pairwise([*so_far, cost := cloud.cost(pod, end)])):
                spent[f"the hard cap of period {period}", budget.hard_cap_usd] += after - before
            spent[f"the cap of run {run_id}", budget.run_cap] += cost
            if target in budget.rung_caps_usd:
                spent[f"the cap of {target} in run {run_id}", budget.rung_caps_usd[target]] += cost
    for charge in history.host.charges:
        period = (charge.when.month - 3) * (budget.period == "month")
        spent[f"the hard cap of period {period}", budget.hard_cap_usd] += charge.usd
        spent[f"the cap of run {charge.run_id}", budget.run_cap] += charge.usd
    return [f"cap passed: {name} is ${cap}, and ${usd} was charged" for (name, cap), usd in spent.items() if usd > cap]


def _misbooked(history):
    cloud, path = history.cloud, history.root / "ledger" / "cost_ledger.csv"
    rows = read_csv(path) if path.exists() else []
    yield from (f"booked twice: {name}" for name, times in Counter(row["lease"] for row in rows).items() if times > 1)
    booked = {row["lease"]: Decimal(row["est_cost_usd"]) for row in rows}
    billed = {row["lease"]: Decimal(row["actual_cost_usd"] or 0) for row in rows}
    for name, pod in cloud.pods.items():
        usd, charged = booked.get(name, 0), cloud.cost(pod)
        usd = max(usd, billed.get(name, 0)) if only_its_bill_tells(cloud, name) else usd
        if usd < charged - ROUNDING:
            yield f"not booked: {name} was charged ${charged}, and booked at ${usd}"
        # An end that nobody saw is booked at the reservation, or up to now if its teardown was not confirmed.
        hours = (cloud.now() - pod.created_at) // timedelta(hours=1) + 1
        overran = cloud.failed_at[name] or (pod.dies_at or cloud.now()) > pod.launch.deadline
        unseen = pod.hourly_usd * hours if overran else Decimal(pod.launch.label.split()[3])
        if usd > charged + (Decimal("0.01") if cloud.tells_gone_at else unseen) + pod.storage_hourly_usd * hours:
            yield f"overbooked: {name} was charged ${charged}, and booked at ${usd}"


def _calls_misbooked(history):
    """A command that nothing befell is booked to the cent."""
    path = history.root / "ledger" / "cost_ledger.csv"
    rows = [row for row in read_csv(path) if row["target"] == "teacher"] if path.exists() else []
    for run_id in {charge.run_id for charge in history.host.charges}:
        charges = [charge.usd for charge in history.host.charges if charge.run_id == run_id]
        of_the_run = [row for row in rows if row["run_id"] == run_id]
        usd = sum(Decimal(row["est_cost_usd"]) for row in of_the_run)
        calls = sum(int(row["api_calls"]) for row in of_the_run)
        if usd < sum(charges) or calls < len(charges):
            yield f"not booked: run {run_id} made {len(charges)} calls for ${sum(charges)}, and has {calls} for ${usd}"
        went_well = all(row["outcome"] == "completed" for row in of_the_run) and not history.host.fault_rate
        if went_well and usd > sum(charges) + ROUNDING:
            yield f"overbooked: run {run_id} made calls for ${sum(charges)}, and has ${usd}"


def _results_lost(history):
    """Without storage, results last as long as their machine: to its deadline, or until the user insists."""
    cloud = history.cloud
    history.look_for_results()
    for name, pod in cloud.pods.items():
        if pod.files and cloud.has_finished(pod) and name not in history.delivered:
            ender = cloud.ended_by.get(name)
            ended_early = ender and ender.name != "reap --now" and pod.dies_at < pod.launch.deadline
            if cloud.storage != "none" or ended_early:
                yield f"result lost: {name}"
    for path in history.state.glob("rungway/projects/*/shelter/runs/*"):
        yield f"results not brought home: {path.name}"
