from decimal import Decimal

import pytest

from providers.errors import AccountError, NoCapacityError, ProviderError
from providers.protocol import ProviderContext
from providers.registry import build_provider
from providers.runpod.catalog import stock_report
from providers.runpod.client import Client, find_key
from providers.runpod.images import check_image
from providers.runpod.settings import RunPodSettings
from tests.standins.runpod import KEY, PLACES, Answer, serving_runpod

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
        (Answer(403, "access denied"), NoCapacityError),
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


def test_the_key_comes_from_the_environment_a_block_or_the_saved_profile(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    blocks = {"team": "from-block"}
    with pytest.raises(AccountError, match="RUNPOD_API_KEY"):
        find_key(RunPodSettings(), blocks.get)
    (tmp_path / ".runpod").mkdir()
    (tmp_path / ".runpod" / "config.toml").write_text('apikey = "from-runpodctl"\n[work]\napi_key = "from-profile"\n')
    found = [find_key(RunPodSettings(**each), blocks.get) for each in ({}, {"profile": "work"}, {"key_block": "team"})]
    assert found == ["from-runpodctl", "from-profile", "from-block"]
    monkeypatch.setenv("RUNPOD_API_KEY", "from-environment\n")
    assert find_key(RunPodSettings(key_block="team"), blocks.get) == "from-environment"


def test_the_default_offers_change_the_place_before_the_price(standin, tmp_path):
    offers = provider(tmp_path).offers()
    assert [(offer.gpu, offer.datacenter) for offer in offers[2:4]] == [
        (A100, "US-CA-2"),
        ("NVIDIA A100 80GB PCIe", "US-MD-1"),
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
    assert "balance is $1.00" in provider(tmp_path, gpu_order=[A100]).check(None)[0]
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
