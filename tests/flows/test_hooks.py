from uuid import uuid4

from prefect.client.schemas.objects import FlowRun
from prefect.states import Cancelling, Crashed

from rungway.flows.current_run import reap_after
from rungway.leasing.controller import Controller
from rungway.leasing.failover import rent
from rungway.leasing.reserve import Request
from rungway.ledger.settings import BudgetSettings
from rungway.providers.job import Job
from tests.support import wait_for


def orphan(project, run_id, *command):
    controller = Controller(project.books)
    request, local = Request(run_id, "command", BudgetSettings(), 120), controller.provider({"provider": "local"})
    rental = rent(controller, request, [local], lambda _: Job(["one"], list(command)))
    rental.release()
    return lambda: local.machine(rental.name).state


def test_a_crash_collects_what_is_finished_and_a_cancellation_also_ends_its_own_job(project, monkeypatch):
    monkeypatch.setenv("STARTED_BY_TEST", str(project.root))
    finished = orphan(project, "finished", "true")
    ours, another = (orphan(project, name, "sleep", "100") for name in ("ours", "another"))
    wait_for(lambda: finished() == "gone", "the job to finish")
    flow_run = FlowRun(flow_id=uuid4(), parameters={"project": str(project.root), "run_id": "ours"})

    reap_after(None, flow_run, Crashed())
    assert ([row["run_id"] for row in project.ledger_rows()], ours()) == (["finished"], "running")
    reap_after(None, flow_run, Cancelling())
    assert ([row["outcome"] for row in project.ledger_rows()], another()) == (["completed", "cancelled"], "running")
