import os
import subprocess
import sys
import time
from decimal import Decimal

import pytest

from rungway.providers.errors import AccountError, NoCapacityError, ProviderError, TooFewGpusError
from rungway.providers.protocol import ProviderContext
from rungway.providers.registry import build_provider
from rungway.providers.runpod.catalog import stock_report
from rungway.providers.runpod.client import Client, DeniedError, find_key
from rungway.providers.runpod.images import check_image
from rungway.providers.runpod.settings import DEFAULT_IMAGE, RunPodSettings
from tests.standins.runpod import KEY, PLACES, Answer, serving_runpod
from tests.support import REPOSITORY

A100, H100 = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3"
POD = {"name": "twin", "image": "x", "gpu": {"id": A100, "count": 1}, "dataCenterIds": ["US-MD-1"]}


@pytest.fixture
def standin(monkeypatch):
    with serving_runpod() as standin:
        for name, value in standin.environment.items():
            monkeypatch.setenv(name, value)
        yield standin


@pytest.fixture
def waits():
    return []


@pytest.fixture
def client(standin, waits):
    return Client(KEY, sleep=waits.append)


def provider(tmp_path, **settings):
    return build_provider({"provider": "runpod", **settings}, ProviderContext(tmp_path))


def test_pods_are_found_by_name_on_any_page(standin, client):
    standin.next_creates += ["never-boots"] * 5
    ids = [client.create_pod(POD | {"name": name})["id"] for name in ("twin", "a", "b", "c", "twin")]
    assert [pod["id"] for pod in client.pods_named("twin")] == [ids[4], ids[0]]


def test_retry_after_is_honoured_even_for_a_create(standin, client, waits):
    standin.next_creates.append("never-boots")
    standin.next_answers.append(("POST", "/v2/pods", Answer(429, "rate limit exceeded", **{"Retry-After": 12})))
    client.create_pod(POD)
    assert (waits, len(standin.pods)) == ([12], 1)


@pytest.mark.parametrize("fault", ["500-after", "drop-after", "500-before"])
def test_an_unclear_create_is_never_sent_again(standin, client, fault):
    standin.next_creates.append(fault)
    with pytest.raises(ProviderError) as raised:
        client.create_pod(POD)
    assert type(raised.value) is ProviderError
    assert standin.requests == [("POST", "/v2/pods")]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (
            Answer(400, "There are no longer any instances available with the requested specifications."),
            NoCapacityError,
        ),
        (Answer(400, "words that we do not know"), NoCapacityError),
        (Answer(401, "missing bearer token"), AccountError),
        (Answer(402, "Your account balance is too low to rent a pod."), AccountError),
        (Answer(403, "access denied"), DeniedError),
        (Answer(422, "Unknown GPU type"), AccountError),
        (Answer(502), ProviderError),
    ],
)
def test_a_failed_create_says_what_to_do_next(standin, client, answer, kind):
    standin.next_answers.append(("POST", "/v2/pods", answer))
    with pytest.raises(ProviderError) as raised:
        client.create_pod(POD)
    assert type(raised.value) is kind


@pytest.mark.parametrize(
    "answer", [Answer(404), Answer(410, "gone"), Answer(500, "no"), Answer(429, "no"), Answer(None)]
)
def test_no_failure_passes_for_a_termination(standin, client, answer):
    standin.next_answers += [("DELETE", "/v2/pods/p", answer)] * 4
    with pytest.raises(ProviderError):
        client.delete_pod("p")


def test_the_key_comes_from_the_environment_a_block_or_runpodctl(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    blocks = {"team": "from-block"}
    with pytest.raises(AccountError, match="RUNPOD_API_KEY"):
        find_key(RunPodSettings(), blocks.get)
    (tmp_path / ".runpod").mkdir()
    (tmp_path / ".runpod" / "config.toml").write_text('apikey = "from-runpodctl"\n')
    found = [find_key(RunPodSettings(**each), blocks.get) for each in ({}, {"key_block": "team"})]
    assert found == ["from-runpodctl", "from-block"]
    monkeypatch.setenv("RUNPOD_API_KEY", "from-environment\n")
    assert find_key(RunPodSettings(key_block="team"), blocks.get) == "from-environment"


def test_the_default_offers_change_the_place_before_the_price(standin, tmp_path):
    offers = provider(tmp_path).offers()
    assert [(offer.gpu, offer.datacenter) for offer in offers[2:4]] == [
        (A100, "US-MD-1"),
        ("NVIDIA A100 80GB PCIe", "US-WA-1"),
    ]
    assert (len(offers), sum(offer.gpu == H100 for offer in offers)) == (21, 3)
    assert offers[0].hourly_usd == Decimal("1.795556")
    assert [note.split(" now")[0] for note in provider(tmp_path).check(None)] == [
        "RunPod does not offer NVIDIA H200 NVL",
        "RunPod does not offer NVIDIA A100-SXM4-40GB",
    ]


def test_short_names_and_a_price_limit(standin, tmp_path):
    offers = provider(tmp_path, gpu_order=["h100", "L4"], datacenters="us-wa-1", max_hourly_usd=3.5).offers()
    assert [offer.gpu for offer in offers] == ["NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA L4"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gpu_order": ["NVIDIA L40Z"]}, "no GPU 'NVIDIA L40Z'. Did you mean NVIDIA L4"),
        ({"datacenters": ["US-MD-2"]}, "Did you mean US-MD-1"),
        ({"volume": "mine"}, "0 network volumes called mine"),
        ({"image": "runpod/pytorch:typo"}, "does not exist"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_created(standin, tmp_path, settings, message):
    with pytest.raises(AccountError, match=message):
        provider(tmp_path, **settings).check(None)
    assert not any(method == "POST" and path != "/graphql" for method, path in standin.requests)


def test_a_low_balance_and_an_unreachable_registry_are_only_advice(standin, tmp_path, monkeypatch):
    standin.balance = 1
    for standin.key_lacks in ({"graphql"}, {"billing:read"}):
        renting, volume = provider(tmp_path, gpu_order=[A100]).check(None)
        assert ("balance is $1.00" in renting, "A volume needs $5" in volume) == (True, True)
    standin.key_lacks, standin.billing_mode = set(), "INVOICED"
    assert provider(tmp_path, gpu_order=[A100]).check(None) == []
    monkeypatch.setenv("RUNGWAY_DOCKER_HUB", "http://127.0.0.1:9")
    assert "could not be checked" in check_image("runpod/pytorch:1.0")


def test_a_better_order_is_suggested_when_the_top_is_sold_out(standin, tmp_path):
    runpod = provider(tmp_path, gpu_order=[A100, H100, "L40S"])
    assert stock_report(runpod.catalog(), everything=False).suggested_order is None
    standin.unlisted = {(A100, place) for place in PLACES[:3]}
    report = stock_report(runpod.catalog(), everything=False)
    assert report.suggested_order == ["NVIDIA L40S", H100, A100]
    assert "in stock in EU-RO-1" in report.notes[0]


def test_offers_of_several_gpus_are_priced_and_stocked_as_whole_pods(standin, tmp_path):
    standin.free_gpus["NVIDIA L4"] = 4
    listed = {"gpu_order": ["L40S", "H100 NVL", "L4", A100], "datacenters": "US-WA-1", "max_hourly_usd": 8}
    eight = provider(tmp_path, gpus=8, **listed)
    assert [(offer.gpu, offer.gpu_count, offer.hourly_usd, offer.stock) for offer in eight.offers()] == [
        ("NVIDIA L40S", 8, Decimal("7.925556"), "HIGH"),
        ("NVIDIA L4", 8, Decimal("3.925556"), "NONE"),
    ]
    assert eight.check(None) == [
        "RunPod has no pod with 8 of these, so they are skipped: NVIDIA H100 NVL.",
        f"Over max_hourly_usd, and skipped: {A100}.",
    ]
    assert eight.offers()[0].set_aside_usd < 0.5  # for twelve minutes of one GPU, and three days of the volume
    with pytest.raises(TooFewGpusError, match="no pod has 9"):
        provider(tmp_path, gpus=9).offers()


READS_A_PROFILE = """
import logging, sys
from rungway.providers.runpod import package
from rungway.providers.runpod.client import find_key
from rungway.providers.runpod.settings import RunPodSettings
print("runpod" in sys.modules, find_key(RunPodSettings(profile="work"), None), package.saved_key("work"))
print(logging.root.handlers, logging.root.level, logging.getLogger("urllib3").level)
"""


@pytest.mark.parametrize(
    ("before", "packages_answer"),
    [("", "saved"), *(pytest.param(text, None, marks=pytest.mark.long) for text in ("\ufeff", "[default]\n"))],
)
def test_the_package_reads_a_saved_profile_and_leaves_logging_alone(tmp_path, before, packages_answer):
    (tmp_path / ".runpod").mkdir()
    (tmp_path / ".runpod" / "config.toml").write_text(f'{before}[work]\napi_key = "saved"\n')
    command, env = [sys.executable, "-c", READS_A_PROFILE], os.environ | {"HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == (f"False saved {packages_answer}\n[] 30 0\n", "")


def test_without_rest_pods_are_listed_and_ended_through_the_package(standin, client):
    standin.next_creates += ["never-boots"] * 2
    first, late = (client.create_pod(POD | {"env": {"A": "b=c"}})["id"] for _ in range(2))
    standin.pods[late].listed_at += 3600
    standin.rest_answer = Answer(503, "unavailable")
    assert [(pod["id"], pod["cost"], pod["env"]) for pod in client.pods_named("twin")] == [(first, 1.79, {"A": "b=c"})]
    assert client.pod(late)["status"] == "RUNNING"
    standin.refuses_deletes = True
    with pytest.raises(ProviderError, match=r"503.*GraphQL, the pod is still there"):
        client.delete_pod(first)
    standin.refuses_deletes = False
    client.delete_pod(first)
    assert (client.pod(first), [pod.id for pod in standin.live_pods()]) == (None, [late])
    assert sys.modules["runpod"].api_key != KEY


def test_the_time_is_known_when_rest_drops_every_call(standin, client):
    standin.rest_answer = Answer(None)
    assert client.now().timestamp() == pytest.approx(time.time(), abs=60)


@pytest.mark.parametrize("answer", [Answer(401, "Unauthorized"), Answer(410, "gone"), Answer(502), Answer(None)])
def test_with_neither_api_answering_nothing_is_known(standin, client, answer):
    standin.rest_answer = Answer(503, "unavailable")
    for ask in (client.pods, lambda: client.pod("p")):
        standin.next_answers.append(("POST", "/graphql", answer))
        with pytest.raises(ProviderError) as raised:
            ask()
        assert type(raised.value) is ProviderError


@pytest.mark.parametrize(
    ("account", "message"),
    [
        ({"key_lacks": {"pods:write"}}, r"does not grant pods:write\). Give the key Read and Write on Pods"),
        ({"ever_funded": False}, "no funds yet"),
        ({"keys": {}}, "may have expired"),
    ],
)
def test_what_is_wrong_with_the_account_is_said_and_is_no_stock_out(standin, client, account, message):
    vars(standin).update(account)
    with pytest.raises(AccountError, match=message):
        client.create_pod(POD)


def test_the_default_image_has_the_torch_that_is_tested():
    [version] = (line[7:] for line in (REPOSITORY / "constraints.txt").read_text().split() if line[:7] == "torch==")
    assert f"-torch{version.replace('.', '')}-" in DEFAULT_IMAGE


@pytest.mark.parametrize(
    ("settings", "flag", "cuda"),
    [
        ({}, None, "13.0"),
        ({"min_cuda": "12.8"}, None, "13.0"),
        ({"min_cuda": "13.1"}, None, "13.1"),
        ({}, "runpod/pytorch:1.0.3-cu1281-torch291-ubuntu2404", "12.8"),
        ({"image": "runpod/pytorch:1.0.3-cu1290-torch291-ubuntu2204"}, None, "12.9"),
        ({"image": "me/mine:2.13-cuda13.0-cudnn9"}, None, "13.0"),
        ({"image": "me/docu2025:latest"}, None, "12.8"),
        ({"image": "me/mine:cu128", "min_cuda": "12.4"}, None, "12.4"),
    ],
)
def test_the_driver_that_is_asked_for_follows_the_image(settings, flag, cuda):
    as_stored = RunPodSettings(**settings).model_dump(mode="json")
    assert RunPodSettings(**as_stored).cuda_for(flag) == cuda


def test_datacenters_that_can_keep_results_come_first_at_their_cheapest_tier(standin, tmp_path):
    standin.volume_types["US-WA-1"] = ["HIGH_PERFORMANCE"]
    offers = provider(tmp_path, gpu_order=[A100], volume_gb=72).offers()
    assert [(offer.datacenter, offer.results_outlive, offer.storage_hourly_usd) for offer in offers] == [
        ("US-WA-1", True, Decimal("0.014")),
        ("US-CA-2", True, Decimal("0.007")),
        ("US-MD-1", False, 0),
    ]
    assert provider(tmp_path, volume="none").offers()[0].datacenter == "US-MD-1"
