"""What RunPod limits, or leaves out of its answers."""

from rungway.providers.runpod.client import Client
from tests.providers.account import on
from tests.providers.test_runpod_client import POD
from tests.standins.runpod import KEY

pytestmark = on("runpod")
PODS = 12


def test_a_pod_starts_from_a_short_command_and_is_reached_through_its_list_of_ports(account):
    account.standin.fills_ssh_direct = False
    account.finish(account.rent('env > "$RUNGWAY_OUTPUT_DIR/model"'))
    [pod] = account.standin.pods.values()
    assert max(map(len, [*pod.body["cmd"], *pod.body["env"].values()])) < 4000
    assert "RUNGWAY_JOB_DIR" in account.model()
    assert "RUNGWAY_PROGRAM" not in account.model()


def test_many_pods_that_cannot_be_reached_leave_quota_for_their_deletion(account):
    standin, names = account.standin, [f"rungway-test-{number}" for number in range(PODS)]
    standin.next_creates += ["never-boots"] * PODS
    standin.page_size = PODS
    for name in names:
        Client(KEY).create_pod(POD | {"name": name})
    providers = {name: account.new_controller().provider({"provider": "runpod"}) for name in names}
    standin.quota, standin.counted_at = (90, 60), []
    for name in names * 5:
        assert providers[name].machine(name).state == "running"
        assert not standin.throttled
    for name in names:
        providers[name].terminate(name)
        assert not providers[name].machine(name).billing
    assert (standin.live_pods(), standin.throttled) == ([], 0)
