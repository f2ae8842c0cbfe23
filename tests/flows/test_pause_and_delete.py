"""What the browser's test cannot arrange: a run of the command line that is deleted, after its API has been failing."""

import json

import httpx

from tests.flows.routes import proxy
from tests.support import wait_for


def test_a_failing_api_does_not_pass_for_a_delete_and_a_delete_stops_the_run(project, server):
    failures = []

    def fail(path):
        if failures and path.startswith("/api/flow_runs/"):
            return httpx.Response(failures.pop(0), json={"detail": "Not found"})
        return None

    with proxy(server, fail) as url:
        project.env["PREFECT_API_URL"] = url
        controller = project.start("exec", "--json", "--", "sleep", "600")
        wait_for(project.job_processes, "the job", 240)
        failures += [404, 404, 503, 503, 503, 404]
        wait_for(lambda: not failures, "the outage to pass")
        assert (controller.poll(), [lease.is_open for lease in project.books.leases()]) == (None, [True])

        [flow_run] = server.flow_runs(project, "run-command")
        server.delete(f"flow_runs/{flow_run['id']}")
        wait_for(lambda: not project.job_processes(), "the job to stop")
        assert json.loads(project.finish(controller, expect=143).stdout)["status"] == "cancelled"
    assert [row["outcome"] for row in project.ledger_rows()] == ["cancelled"]
