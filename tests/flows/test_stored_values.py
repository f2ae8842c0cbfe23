"""What a deployment's run goes by, when its values come from a form, a schedule, the deployment and the project."""

from uuid import uuid4

import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from rungway.errors import ConfigError, TransientJobError
from rungway.flows.inheritance import inherit, keep_earlier_cap
from rungway.jobs.run import Run
from rungway.ladder.recipe_sweep import RecipeSweep
from rungway.settings.loading import flag_layer
from tests.support import free_port

EMPTY = {"cap_usd": None, "gpus": None, "provider": "", "seeds": "", "multi_label": False, "run_id": "", "project": ""}


class Deployment:
    def __init__(self, server, project):
        self.server, self.own = server, {"project": str(project.root)}
        flow_id = server.post("flows/", name="stored-values")["id"]
        self.id = server.post("deployments/", name=str(uuid4()), flow_id=flow_id, enforce_parameter_schema=False)["id"]

    def store(self, **parameters):
        self.server.patch(f"deployments/{self.id}", parameters=self.own | parameters)

    def queue(self, **parameters):
        return self.server.post(f"deployments/{self.id}/create_flow_run", parameters=parameters)["id"]

    def read(self, flow_run_id):
        with get_client(sync_client=True) as client:
            return client.read_flow_run(flow_run_id)

    def values(self, flow_run_id, *, scheduled=False):
        flow_run = self.read(flow_run_id).model_copy(update={"auto_scheduled": scheduled})
        return inherit(flow_run, EMPTY | flow_run.parameters)


@pytest.fixture
def deployment(server, project):
    project.configure(budget={"run_cap_usd": 10})
    with temporary_settings({PREFECT_API_URL: server.url}):
        yield (made := Deployment(server, project))
    server.http.delete(f"deployments/{made.id}")


@pytest.mark.parametrize(
    ("stored", "sent", "scheduled", "cap"),
    [
        (2, None, False, 2),
        (2, None, True, 2),
        (0, None, True, 0),
        (2, 0, False, 0),
        (2, 0, True, 0),
        (2, 5, True, 2),
        (5, 2, True, 2),
        (2, 50, False, 50),
        (50, 50, False, 10),
        (50, None, False, 10),
        (None, 50, True, 10),
        (None, None, True, None),
    ],
)
def test_only_a_cap_that_is_typed_for_one_run_can_be_the_looser(deployment, stored, sent, scheduled, cap):
    deployment.store(cap_usd=stored)
    assert deployment.values(deployment.queue(cap_usd=sent), scheduled=scheduled)["cap_usd"] == cap


@pytest.mark.parametrize(("sent", "scheduled", "cap"), [(5, False, 0.2), (None, True, 0.2), (3, False, 3)])
def test_the_same_sweep_from_an_untouched_form_keeps_its_lower_cap(deployment, project, sent, scheduled, cap):
    def drafted(run_id, cap):
        flags = flag_layer(project.root, data="data.csv", cap=cap)
        flags["sweep"] = {"rung": "classical-floor", "values": {"tfidf_c": [1, 10]}}
        return RecipeSweep.draft(Run(project.root, run_id).configure(None, flags)).run

    drafted("first", 0.2).save()
    deployment.store(cap_usd=5)
    flow_run = deployment.read(deployment.queue(cap_usd=sent)).model_copy(update={"auto_scheduled": scheduled})
    run = drafted("again", inherit(flow_run, EMPTY | flow_run.parameters)["cap_usd"])
    keep_earlier_cap(flow_run, run)
    assert (run.run_id, float(run.config.budget.run_cap)) == ("first", cap)


def test_every_empty_value_is_the_deployments_and_the_hooks_can_see_that(deployment):
    stored = {"gpus": 2, "provider": "local", "seeds": "1,2"}
    deployment.store(**stored, multi_label=True)
    flow_run_id = deployment.queue(**EMPTY | {"seeds": []})
    expected = EMPTY | deployment.own | stored
    assert (deployment.values(flow_run_id), deployment.read(flow_run_id).parameters) == (expected, expected)


def test_a_retry_does_not_take_the_deployments_earlier_cap_for_a_typed_one(deployment):
    deployment.store(cap_usd=8)
    assert deployment.values(flow_run_id := deployment.queue())["cap_usd"] == 8
    deployment.store(cap_usd=3)
    assert deployment.values(flow_run_id)["cap_usd"] == 3


def test_a_stored_cap_does_not_raise_that_of_the_run_it_resumes_or_of_a_file_of_settings(deployment, project):
    run = Run(project.root).configure(flags=flag_layer(project.root, cap=1))
    run.save()
    deployment.store(cap_usd=5)
    assert deployment.values(deployment.queue(run_id=run.run_id, cap_usd=None))["cap_usd"] == 1
    assert deployment.values(deployment.queue(run_id=run.run_id, cap_usd=7))["cap_usd"] == 7
    project.write("thrifty.yaml", "budget: {run_cap_usd: 2}")
    assert deployment.values(deployment.queue(config="thrifty.yaml"))["cap_usd"] == 2


def test_a_run_whose_deployment_cannot_be_read_is_refused(deployment, server):
    deployment.store(cap_usd=2)
    flow_run = deployment.read(deployment.queue(cap_usd=None))
    away = {PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api", PREFECT_CLIENT_MAX_RETRIES: 0}
    with temporary_settings(away), pytest.raises(TransientJobError, match="nothing was rented"):
        inherit(flow_run, EMPTY)
    server.delete(f"deployments/{deployment.id}")
    with pytest.raises(ConfigError, match="nothing was rented"):
        inherit(flow_run, EMPTY)


def test_a_queued_run_does_not_take_the_cap_that_its_form_began_with_for_a_typed_one(deployment):
    deployment.store(cap_usd=50)
    flow_run_id = deployment.queue(cap_usd=50)
    deployment.store(cap_usd=3)
    assert deployment.values(flow_run_id)["cap_usd"] == 3
    assert deployment.values(flow_run_id)["cap_usd"] == 3


def test_a_typed_cap_survives_a_retry_after_the_deployment_was_registered_again(deployment):
    deployment.store(cap_usd=3)
    flow_run = deployment.read(deployment.queue(cap_usd=50))
    deployment.store(cap_usd=3)
    assert inherit(flow_run.model_copy(update={"run_count": 2}), EMPTY | flow_run.parameters)["cap_usd"] == 50
